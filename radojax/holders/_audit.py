"""The exact sums behind a private release, so that their sensitivity can be audited."""

import math
from typing import Any

import numpy as np

from radojax.holders.site import PrivateRows
from radojax.privacy import GRID, Budget, inverse

SENSITIVITY = math.nextafter(math.sqrt(2), math.inf) * GRID**2
"""One row moves each of a release's two sums by at most GRID², in the 2-norm."""


def exact_sums(X: Any, signs: np.ndarray, budget: Budget) -> np.ndarray:
    """A release before its noise, as one int64 vector, so that it can be audited."""
    bounds = np.outer([-np.inf, np.inf], np.ones(X.shape[1]))
    sums = PrivateRows(X, signs, bounds, budget.center, inverse(budget.scale)).moments(True)
    return np.concatenate([value.ravel() for value in sums.values.values()])
