"""A user's regularizer whose methods close over traced arrays."""

from typing import Any, ClassVar, Self

import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from radojax._backend import Closure, Tree, assign, replace, xp
from radojax._utils import Scalar
from radojax.regularizers._regularizer import Regularizer, is_built_in


class _Closed(Regularizer):
    """The regularizer, as a pytree that has those arrays among its leaves."""

    regularizer: Regularizer
    closure: Closure
    omega: ClassVar[Any] = property(lambda self: self.regularizer.omega)  # type: ignore[misc]
    is_norm: ClassVar[Any] = property(lambda self: self.regularizer.is_norm)

    def __init__(self, regularizer: Regularizer, closure: Closure) -> None:
        assign(self, regularizer=regularizer, closure=closure)

    def _call(self, hook: str, *arguments: Array) -> Array:
        return self.closure.call(
            getattr(type(self.regularizer), hook), self.regularizer, *arguments
        )

    def penalty(self, theta: Array) -> Array:
        return self._call("penalty", theta)

    def penalty_prox(self, theta: Array, weight: Array) -> Array:
        return self._call("penalty_prox", theta, weight)

    def growth(self, direction: Array) -> Array:
        return self._call("growth", direction)

    def split(self, theta: Array) -> tuple[Array, Regularizer | None]:
        quadratic, rest = self._call("split", theta)
        return quadratic, None if rest is None else replace(self, regularizer=rest)

    def metric(self, curvature: Array) -> Array:
        return self._call("metric", curvature)

    def scaled_prox(self, theta: Array, metric: Array) -> Array:
        return self._call("scaled_prox", theta, metric)

    def unpenalized_indices(self, num_features: int) -> np.ndarray:
        return self.regularizer.unpenalized_indices(num_features)

    def with_omega(self, omega: Scalar) -> Self:
        return replace(self, regularizer=self.regularizer.with_omega(omega))

    def _innermost(self) -> Regularizer:
        return self.regularizer._innermost()


def with_closure_as_leaves(
    regularizer: Regularizer | None, d: int, dtype: DTypeLike
) -> Regularizer | None:
    """A bound regularizer that a fit can be differentiated through, in whatever it closes over."""
    if regularizer is None or is_built_in(regularizer):
        return regularizer

    def trial(own: Regularizer) -> Tree:
        theta = xp.ones(d, dtype)
        quadratic, rest = own.split(theta)
        parts = [part for part in (own, rest) if part is not None]
        return quadratic, [(p.penalty(theta), p.scaled_prox(theta, p.metric(theta))) for p in parts]

    closure = Closure.of(trial, regularizer)
    return regularizer if closure is None else _Closed(regularizer, closure)
