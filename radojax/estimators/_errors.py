"""The standard errors of an estimator's coefficients. Pickles of version 0.2 name this module."""

from typing import Any, NamedTuple


class StandardErrors(NamedTuple):
    """The errors in the user's units, or the reason why there are none."""

    coef: Any = None
    intercept: Any = None
    why_not: str = ""
