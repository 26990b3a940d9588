"""Regularizers ω·Ω(θ), each with its value and its proximal map."""

from radojax.regularizers._base import Regularizer
from radojax.regularizers._base import bind as bind
from radojax.regularizers._base import face as face
from radojax.regularizers._base import for_classes as for_classes
from radojax.regularizers._base import grows_everywhere as grows_everywhere
from radojax.regularizers._base import is_built_in as is_built_in
from radojax.regularizers._base import unpenalized_columns as unpenalized_columns
from radojax.regularizers._base import widened as widened
from radojax.regularizers._closed import with_closure_as_leaves as with_closure_as_leaves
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
