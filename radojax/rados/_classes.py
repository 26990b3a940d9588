"""What rados or their moments say of the two classes."""

from typing import NamedTuple

import numpy as np
from jax import Array

from radojax._backend import dot, eps, ops, ratio, replace, xp
from radojax._utils import checks
from radojax.rados._moments import Moments
from radojax.rados._types import Rados
from radojax.regularizers import FreeIntercept, Regularizer

# A column's estimated mean square counts as 1 if it is within this many standard errors of that.
_STANDARD_ERRORS = 6


def with_named_intercept(
    rados: Rados | Moments, regularizer: Regularizer | None
) -> Rados | Moments:
    """Marks the last column as constant if `FreeIntercept` names it and the rados do not say."""
    if rados.constants is not None or not isinstance(regularizer, FreeIntercept):
        return rados
    if isinstance(rados, Moments):
        square, error = 4 * rados.covariance[-1, -1] / rados.total_weight, 0.0
    else:
        square = (
            4 * xp.square(rados.offsets[:, -1]).mean() / rados.weight.astype(rados.center.dtype)
        )
        error = _STANDARD_ERRORS * (2 / len(rados.offsets)) ** 0.5
    # Its sign does not matter: the other one only swaps the names of the classes.
    value = ops.stop_gradient(xp.where(xp.abs(square - 1) <= error, 1, xp.sqrt(square)))
    return replace(rados, constants=ops.set_at(xp.zeros_like(rados.center), -1, value))


def may_have_intercept(rados: Rados | Moments) -> bool:
    """False if they are known to have no constant column."""
    constants = rados.constants
    return constants is not None and (
        checks.is_traced(constants) or bool(np.asarray(constants).any())
    )


class Classes(NamedTuple):
    """The classes' shares and means, which a constant column reveals.

    Its entry in the center gives Σ y, and its column of the covariance gives Σ x. Without such a
    column, or with one class only, all the edges count as one class and `intercept` is 0.

    Attributes:
        intercept: (d,), the weights that give every row the score 1.
        shares: (2,), of the positive and the negative class.
        mean: (d,), of all the rows.
        edges: (2, d), each class's mean of y·x.
    """

    intercept: Array
    shares: Array
    mean: Array
    edges: Array

    @classmethod
    def of(cls, rados: Rados | Moments) -> "Classes":
        center = rados.center
        edge = 2 * center / total_weight(rados)
        constants = xp.zeros_like(center) if rados.constants is None else rados.constants
        constants = ops.stop_gradient(constants)
        is_last = (constants != 0) & (xp.cumsum((constants != 0)[::-1])[::-1] == 1)
        intercept = ratio(is_last.astype(center.dtype), constants)
        has_both = xp.abs(dot(intercept, edge)) < 1 - 4 * eps(edge)
        intercept = xp.where(has_both, intercept, 0)
        if isinstance(rados, Moments):
            products = dot(rados.covariance, intercept)
        else:
            products = dot(dot(rados.offsets, intercept), rados.offsets)
        mean = ratio(products, dot(intercept, products))
        signs = xp.array([1, -1], center.dtype)
        shares = (1 + signs * dot(intercept, edge)) / 2
        edges = (edge[None] + signs[:, None] * mean[None]) / (2 * shares[:, None])
        return cls(intercept, shares, mean, edges)

    @property
    def difference(self) -> Array:
        """(d,): the positive class's mean row less the negative's."""
        return self.edges.sum(0)

    def centred(self, offsets: Array) -> Array:
        """The offsets that the rows would have given, had their mean been taken off."""
        return offsets - dot(offsets, self.intercept)[:, None] * self.mean[None]


def total_weight(rados: Rados | Moments) -> Array:
    """The examples' total weight, in the dtype of the center."""
    weight = rados.total_weight if isinstance(rados, Moments) else rados.weight
    return xp.asarray(weight, rados.center.dtype)
