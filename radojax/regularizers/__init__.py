"""Regularizers ω·Ω(θ), each with its value and its proximal map."""

from radojax.regularizers._base import Regularizer
from radojax.regularizers._base import bind
from radojax.regularizers._base import face
from radojax.regularizers._base import for_classes
from radojax.regularizers._base import grows_everywhere
from radojax.regularizers._base import is_built_in
from radojax.regularizers._base import unpenalized_columns
from radojax.regularizers._base import widened
from radojax.regularizers._closed import with_closure_as_leaves
from radojax.regularizers._lq import Lq
from radojax.regularizers._separable import ElasticNet, Lasso, Ridge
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
