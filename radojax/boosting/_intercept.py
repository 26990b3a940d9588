"""Boosting rados that have a constant column.

If the classes are unbalanced, that column has one sign in every rado and would win every round. So
the boosters work on the rados that centred rows of balanced classes would give, in which it is 0,
and its weight is set afterwards.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from radojax._backend import compiled, dot, nan_unless, ratio, replace
from radojax._utils import Data
from radojax.rados import (
    Classes,
    Rados,
    center_and_offsets,
    may_have_intercept,
    require_sound,
    total_weight,
    with_named_intercept,
)
from radojax.regularizers import Regularizer

TOTAL_WEIGHT = 8
"""The total weight that the examples are rescaled to before boosting.

The rados of many examples cluster so tightly that every useful feature has an edge near 1, and the
first one picked would be picked in every round. Rescaling spreads them out.
"""


class Intercept(NamedTuple):
    """The constant column's weight, as a linear function of the other weights.

    Attributes:
        column: (d,), the weights that give every row the score 1.
        origin: (d,), a row on the boundary between the classes.
    """

    column: Array
    origin: Array

    def added_to(self, thetas: Array) -> Array:
        """(..., T, d) weights with the intercept that gives the origin the score 0."""
        scores = (thetas * self.origin[..., None, :]).sum(-1, keepdims=True)
        return thetas - scores * self.column[..., None, :]


class Boosted(NamedTuple):
    """The rados that a booster works on, and the classes if it has an intercept to set."""

    center: Array
    offsets: Array
    classes: Classes | None = None

    @classmethod
    def of(cls, rados: Rados | Data, regularizer: Regularizer | None) -> "Boosted":
        center, offsets = center_and_offsets(rados)
        if isinstance(rados, Rados):
            rados = with_named_intercept(rados, regularizer)
            if may_have_intercept(rados):
                boosted = _balanced(replace(rados, feature_names=None))
                rados.explain(boosted.center)
                require_sound(rados, boosted.center)
                return boosted
        return cls(center, offsets)

    @compiled()
    def completed(self, theta: Array) -> tuple[Array, Intercept]:
        """θ with its intercept, and the rule that gave that."""
        intercept = self.intercept_for(theta)
        return intercept.added_to(theta[None])[0], intercept

    @compiled()
    def intercept_for(self, theta: Array) -> Intercept:
        """The threshold of least error, if each class's scores are normal with one variance."""
        assert self.classes is not None
        classes = self.classes
        gap = dot(classes.difference, theta)
        variance = jnp.square(dot(classes.root, theta)).sum()
        shift = ratio(variance * jnp.log(classes.shares[1] / classes.shares[0]), gap**2)
        origin = classes.means.mean(0) - shift * classes.difference
        return Intercept(classes.intercept, jnp.where(classes.intercept.any(), origin, 0))


@compiled()
def _balanced(rados: Rados) -> Boosted:
    classes, weight = Classes.of(rados), total_weight(rados)
    has_intercept = classes.intercept.any()
    is_constant = has_intercept & (rados.constants != 0)
    center = jnp.where(has_intercept, weight / 4 * classes.difference, rados.center)
    center += nan_unless(classes.is_sound | ~has_intercept, center.dtype)
    mean = dot(classes.shares, classes.means)
    centred = rados.offsets - dot(rados.offsets, classes.intercept)[:, None] * mean[None]
    spread = jnp.where(has_intercept, jnp.sqrt(weight / TOTAL_WEIGHT), 1)
    offsets = jnp.where(is_constant[None], 0, spread * centred)
    return Boosted(jnp.where(is_constant, 0, center), offsets, classes)
