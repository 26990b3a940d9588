"""Regularizers ω·Ω(θ), each with its value and its proximal map.

Start with `_regularizer.py`, which lists what a regularizer must and may supply. The built-in ones
are in `_separable.py`, `_sorted.py` and `_lq.py`, and `_unpenalized.py` wraps any of them.
"""

from radojax.regularizers._closed import with_closure_as_leaves
from radojax.regularizers._lq import Groups, Lq
from radojax.regularizers._regularizer import (
    Regularizer,
    bind,
    face,
    for_classes,
    grows_everywhere,
    in_order,
    is_built_in,
    unpenalized_columns,
    widened,
)
from radojax.regularizers._separable import ElasticNet, Lasso, Ridge, column_ridge
from radojax.regularizers._sorted import LInf, Slope
from radojax.regularizers._unpenalized import FreeIntercept, Unpenalized

__all__ = [
    "ElasticNet",
    "FreeIntercept",
    "LInf",
    "Lasso",
    "Lq",
    "Regularizer",
    "Ridge",
    "Slope",
    "Unpenalized",
]
