"""Differential privacy: one noisy message for the square loss, or noisy rounds for the logistic.

Data sets are neighbours if they differ by adding or removing one example, label included. The noise
is OpenDP's discrete Gaussian, on sums taken in integers, and costs add up in zero-concentrated
privacy. The manual's page on privacy states the assumptions. There has been no outside audit.
"""

from radojax.privacy._budget import Budget, Spent
from radojax.privacy._budget import public_scaling
from radojax.privacy._learner import PrivateLearner
from radojax.privacy._ledger import BudgetError
from radojax.privacy._ledger import Ledger
from radojax.privacy._noise import concentrated_budget
from radojax.privacy._release import SENSITIVITY
from radojax.privacy._release import exact_sums
from radojax.privacy._release import inverse
from radojax.privacy._release import pooled
from radojax.privacy._release import release
from radojax.privacy._sums import PrivateRows

__all__ = ["Budget", "Spent"]
