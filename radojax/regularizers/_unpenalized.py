"""The wrappers that leave coordinates out of a regularizer."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from radojax._backend import STATIC, assign, ops, replace, xp
from radojax._utils import Scalar, frames
from radojax.regularizers._regularizer import Regularizer, require_regularizer, widened


@functools.lru_cache(maxsize=64)
def _partition(
    indices: tuple[int, ...], d: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray | slice]:
    """The penalised coordinates, the others, and an index for the first: a slice if it can be."""
    if not all(-d <= index < d for index in indices):
        raise ValueError(f"indices must lie within the {d} features, got {indices}.")
    is_free = np.zeros(d, bool)
    is_free[list(indices)] = True
    inside, free = (np.flatnonzero(part).astype(np.int32) for part in (~is_free, is_free))
    unbroken = len(inside) and inside[-1] - inside[0] + 1 == len(inside)
    return inside, free, slice(int(inside[0]), int(inside[-1]) + 1) if unbroken else inside


class Unpenalized(Regularizer):
    """Applies a regularizer to all coordinates but some.

    Args:
        regularizer: ω·Ω on the other coordinates, in their order. Its own arrays cover only those.
        indices: the coordinates to leave out; negative ones count from the end. Static.

    Example:
        >>> print(rj.Unpenalized(rj.Lasso(1.0), [0, 2]).prox([3.0, 3.0, 3.0], 1.0))
        [3. 2. 3.]
    """

    regularizer: Regularizer
    indices: tuple[int, ...] = dataclasses.field(default=(-1,), metadata=STATIC)
    omega: ClassVar[Any] = property(lambda self: self.regularizer.omega)  # type: ignore[misc]
    is_norm: ClassVar[Any] = property(lambda self: self.regularizer.is_norm)

    def __init__(
        self, regularizer: Regularizer, indices: int | str | Sequence[int] | Sequence[str]
    ) -> None:
        listed = np.atleast_1d(indices)
        if listed.ndim != 1 or (listed.size and listed.dtype.kind not in "iu"):
            raise ValueError(
                f"indices must be a list of integers, got {indices!r}. For a boolean mask, pass "
                "np.flatnonzero(mask)."
            )
        assign(self, regularizer=require_regularizer(regularizer), indices=tuple(listed.tolist()))

    def _parts(self, d: int) -> tuple[np.ndarray, np.ndarray]:
        """The penalised coordinates and the others."""
        return _partition(self.indices, d)[:2]

    def _where(self, d: int) -> np.ndarray | slice:
        return _partition(self.indices, d)[2]

    def _inside(self, values: Array) -> Array:
        return values[self._where(len(values))]

    def _merged(self, inside: Array, outside: Array) -> Array:
        """`outside`, with `inside` at the penalised coordinates."""
        where = self._where(len(outside))
        if isinstance(where, slice):
            return xp.concatenate([outside[: where.start], inside, outside[where.stop :]])
        return ops.set_at(outside, where, inside)

    def bind(self, num_features: int, dtype: DTypeLike) -> Self:
        inside, _ = self._parts(num_features)
        if not len(inside):
            raise ValueError(
                f"{type(self).__name__} needs a feature beside the unpenalised ones, got "
                f"{num_features} column{'s' * (num_features > 1)}. Pass regularizer=None."
            )
        return replace(self, regularizer=self.regularizer.bind(len(inside), dtype))

    def penalty(self, theta: Array) -> Array:
        return self.regularizer.penalty(self._inside(theta))

    def penalty_prox(self, theta: Array, weight: Array) -> Array:
        return self._merged(self.regularizer.penalty_prox(self._inside(theta), weight), theta)

    def coordinate_costs(self, theta: Array, steps: Array) -> Array:
        costs = self.regularizer.coordinate_costs(self._inside(theta), self._inside(steps))
        return self._merged(costs, xp.zeros_like(theta))

    def growth(self, direction: Array) -> Array:
        return self.regularizer.growth(self._inside(direction))

    def split(self, theta: Array) -> tuple[Array, Regularizer | None]:
        inner, rest = self.regularizer.split(self._inside(theta))
        if inner.ndim == 1:
            quadratic = self._merged(inner, xp.zeros_like(theta))
        else:
            block = np.ix_(*[self._parts(len(theta))[0]] * 2)
            quadratic = ops.set_at(xp.zeros((len(theta),) * 2, inner.dtype), block, inner)
        return quadratic, None if rest is None else replace(self, regularizer=rest)

    def metric(self, curvature: Array) -> Array:
        return self._merged(self.regularizer.metric(self._inside(curvature)), curvature)

    def scaled_prox(self, theta: Array, metric: Array) -> Array:
        moved = self.regularizer.scaled_prox(self._inside(theta), self._inside(metric))
        return self._merged(moved, theta)

    def unpenalized_indices(self, num_features: int) -> np.ndarray:
        inside, free = self._parts(num_features)
        return np.sort(np.append(free, inside[self.regularizer.unpenalized_indices(len(inside))]))

    def with_omega(self, omega: Scalar) -> Self:
        return replace(self, regularizer=self.regularizer.with_omega(omega))

    def on_columns(self, columns: Array) -> Regularizer | None:
        # The columns are sorted and include all the unpenalised ones, so indices at either end of θ
        # remain valid.
        first = sum(index >= 0 for index in set(self.indices))
        last = len(set(self.indices)) - first
        if set(self.indices) != set(range(-last, first)):
            return None
        inner = self.regularizer.on_columns(columns[first : len(columns) - last] - first)
        return None if inner is None else replace(self, regularizer=inner)

    def _widened(self, extra: int, num_features: int) -> Regularizer | None:
        inner = widened(self.regularizer, extra, len(self._parts(num_features)[0]))
        indices = tuple(index + extra * (index >= 0) for index in self.indices)
        return None if inner is None else replace(self, regularizer=inner, indices=indices)

    def _for_classes(self, count: int, num_features: int) -> Regularizer:
        inner = self.regularizer._for_classes(count, len(self._parts(num_features)[0]))
        return Unpenalized(inner, [count * j + k for j in self.indices for k in range(count)])

    def _face(self, theta: Array) -> Callable[[Array], Array] | None:
        project = self.regularizer._face(self._inside(theta))
        return None if project is None else lambda v: self._merged(project(self._inside(v)), v)

    def _in_order(self, names: frames.Names, num_features: int) -> Regularizer:
        inside = self._parts(num_features)[0]
        names = None if names is None else tuple(names[index] for index in inside)
        return replace(self, regularizer=self.regularizer._in_order(names, len(inside)))

    def _innermost(self) -> Regularizer:
        return self.regularizer._innermost()


class FreeIntercept(Unpenalized):
    """Applies a regularizer to all coordinates but the last.

    Example:
        >>> print(rj.FreeIntercept(rj.Lasso(1.0)).prox([3.0, 3.0], 1.0))
        [2. 3.]
    """

    indices: ClassVar[tuple[int, ...]] = (-1,)  # type: ignore[misc]

    def __init__(self, regularizer: Regularizer) -> None:
        assign(self, regularizer=require_regularizer(regularizer))

    def on_subset(self, size: int) -> Regularizer | None:
        inner = self.regularizer.on_subset(size - 1)
        return None if inner is None else FreeIntercept(inner)

    def _widened(self, extra: int, num_features: int) -> Regularizer | None:
        inner = widened(self.regularizer, extra, num_features - 1)
        return None if inner is None else FreeIntercept(inner)
