"""Differential privacy: one noisy message for the square loss, or noisy rounds for the logistic.

Data sets are neighbours if they differ by adding or removing one example, label included. The noise
is OpenDP's discrete Gaussian, on sums taken in integers, and costs add up in zero-concentrated
privacy. The manual's page on privacy states the assumptions. There has been no outside audit.
"""

from radojax.privacy._budget import Budget, Spent, inverse, public_scaling
from radojax.privacy._noise import (
    GRID,
    LEAST_RHO,
    MOST_RHO,
    SCALE_CLIP,
    add_noise,
    concentrated_budget,
    deviation,
    epsilon_of,
    share_of_noise,
)

__all__ = ["Budget", "Spent"]
