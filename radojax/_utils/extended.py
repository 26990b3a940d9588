"""Numbers of about 32 digits, each the sum of two float64 along a leading axis (Dekker, 1971).

Raw sums of squares need them: beside a timestamp's square, float64 has no digit for its spread.
"""

import numpy as np
from numpy.typing import ArrayLike


def of(x: ArrayLike) -> np.ndarray:
    """Plain numbers in this form."""
    x = np.asarray(x, np.float64)
    return np.array([x, np.zeros_like(x)])


def _exact_sum(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def add(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    high, error = _exact_sum(a[0], b[0])
    return np.array(_exact_sum(high, error + (a[1] + b[1])))


def _halves(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    spread = (2.0**27 + 1) * x
    high = spread - (spread - x)
    return high, x - high


def times(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The product with plain numbers, which broadcast against `a[0]`."""
    high, (a1, a2), (b1, b2) = a[0] * b, _halves(a[0]), _halves(b)
    error = ((a1 * b1 - high) + a1 * b2 + a2 * b1) + a2 * b2
    return np.array(_exact_sum(high, error + a[1] * b))
