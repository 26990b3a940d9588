"""Regularizers ω·Ω(θ), each with its value and its proximal map."""

from radojax.regularizers._base import FreeIntercept, Regularizer, Unpenalized
from radojax.regularizers._base import bind as bind
from radojax.regularizers._base import grows_everywhere as grows_everywhere
from radojax.regularizers._base import widened as widened
from radojax.regularizers._lq import Lq
from radojax.regularizers._separable import ElasticNet, Lasso, Ridge
from radojax.regularizers._sorted import LInf, Slope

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
