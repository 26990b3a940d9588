"""Differential privacy: one noisy message for the square loss, or noisy rounds for the logistic.

Data sets are neighbours if they differ by adding or removing one example, label included. The noise
is OpenDP's discrete Gaussian, on sums taken in integers, and costs add up in zero-concentrated
privacy. The manual's page on privacy states the assumptions. There has been no outside audit.
"""

from radojax.privacy._budget import Budget, Spent
from radojax.privacy._budget import public_scaling as public_scaling
from radojax.privacy._learner import PrivateLearner as PrivateLearner
from radojax.privacy._ledger import BudgetError as BudgetError
from radojax.privacy._ledger import Ledger as Ledger
from radojax.privacy._noise import concentrated_budget as concentrated_budget
from radojax.privacy._release import SENSITIVITY as SENSITIVITY
from radojax.privacy._release import exact_sums as exact_sums
from radojax.privacy._release import inverse as inverse
from radojax.privacy._release import pooled as pooled
from radojax.privacy._release import release as release
from radojax.privacy._sums import PrivateRows as PrivateRows

__all__ = ["Budget", "Spent"]
