"""What every regularizer offers, and the wrappers that leave coordinates out of one."""

import abc
import dataclasses
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._ground import STATIC, Data, Node, Scalar, assign, checks, compiled, replace


class Regularizer(Node, abc.ABC):
    """A convex penalty ω·Ω(θ) with Ω(0) = 0 and Ω ≥ 0.

    To add one, subclass this and write `penalty` and `penalty_prox`; the booster and every solver
    then accept it. Annotated attributes become constructor arguments and pytree leaves. The other
    hooks have defaults that are right for any Ω, and exist to make a particular one faster.

    Example:
        >>> class Euclidean(rj.Regularizer):
        ...     is_norm = True
        ...
        ...     def penalty(self, theta):
        ...         return jnp.linalg.norm(theta)
        ...
        ...     def penalty_prox(self, theta, weight):
        ...         return theta * jnp.maximum(0, 1 - weight / jnp.linalg.norm(theta))
        >>> print(Euclidean(2.0)([3.0, 4.0]))
        10.0
    """

    omega: Any

    is_norm: ClassVar[bool] = False
    """Whether Ω(tθ) = t·Ω(θ) for t > 0, which lets a solver prove an objective unbounded."""

    def __post_init__(self) -> None:
        assign(self, omega=checks.non_negative("omega", self.omega))

    def __call__(self, theta: Data) -> Array:
        """ω·Ω(θ), for `theta` of shape (d,)."""
        theta = checks.vector("theta", theta)
        return _value(self.bind(len(theta), theta.dtype), theta)

    def prox(self, theta: Data, step: Scalar) -> Array:
        """The minimiser of ½‖x − θ‖² + step·ω·Ω(x), for `theta` of shape (d,)."""
        theta = checks.vector("theta", theta)
        step = checks.cast(checks.non_negative("step", step), theta.dtype)
        return _prox(self.bind(len(theta), theta.dtype), theta, step)

    @abc.abstractmethod
    def penalty(self, theta: Array) -> Array:
        """Ω(θ), without ω."""

    @abc.abstractmethod
    def penalty_prox(self, theta: Array, weight: Array) -> Array:
        """The minimiser of ½‖x − θ‖² + weight·Ω(x)."""

    def bind(self, num_features: int, dtype: Any) -> Self:
        """A copy checked against the data's width and cast to its dtype, as the solvers use it."""
        omega = checks.non_negative("omega", self.omega)
        return jax.tree.map(lambda leaf: checks.cast(leaf, dtype), replace(self, omega=omega))

    def coordinate_costs(self, theta: Array, steps: Array) -> Array:
        """Ω(θ + steps[k]·1_k) − Ω(θ) for every k, which the booster needs each round."""
        return jax.vmap(self.penalty)(theta[None] + jnp.diag(steps)) - self.penalty(theta)

    def growth(self, direction: Array) -> Array:
        """The slope of ω·Ω far along a direction, or an upper bound on it."""
        size = self.omega * self.penalty(direction)
        return size if self.is_norm else jnp.where((self.omega > 0) & direction.any(), jnp.inf, 0)

    def split(self, theta: Array) -> tuple[Array, "Regularizer | None"]:
        """Writes ω·Ω as ½θᵀQθ plus a rest: Q, of shape (d,) if diagonal, and the rest, if any."""
        return jnp.zeros_like(theta), self

    def metric(self, curvature: Array) -> Array:
        """The diagonal metric nearest to `curvature` in which `scaled_prox` works."""
        return jnp.full_like(curvature, jnp.exp(jnp.log(curvature).mean()))

    def scaled_prox(self, theta: Array, metric: Array) -> Array:
        """The minimiser of ½ Σ metric_k (x_k − θ_k)² + ω·Ω(x), for a multiple of `metric()`."""
        return self.penalty_prox(theta, self.omega / metric[0])

    def on_subset(self, size: int) -> "Regularizer | None":
        """ω·Ω on any `size` coordinates that include the last, the others being 0; or None.

        If Ω makes θ sparse, this lets wide problems be solved on a few columns at a time.
        """
        return None

    def on_columns(self, columns: Array) -> "Regularizer | None":
        """`on_subset` for given coordinates, which an Ω that tells them apart needs."""
        return self.on_subset(len(columns))

    def unpenalized_indices(self, num_features: int) -> np.ndarray:
        """The coordinates that Ω ignores, whatever its parameters."""
        return np.zeros(0, np.int32)

    def with_omega(self, omega: Any) -> Self:
        """A copy with another ω."""
        return replace(self, omega=omega)

    def _widened(self, extra: int, num_features: int) -> "Regularizer | None":
        return None


def _is_built_in(regularizer: Regularizer) -> bool:
    """A user's subclass may have changed Ω in a way that its parent's shortcuts do not cover."""
    return type(regularizer).__module__.startswith("radojax.")


def widened(regularizer: Regularizer, extra: int, num_features: int) -> Regularizer | None:
    """A bound ω·Ω for data with `extra` leading columns of zeros, or None if there is none."""
    return regularizer._widened(extra, num_features) if _is_built_in(regularizer) else None


def grows_everywhere(regularizer: Regularizer | None) -> bool:
    """Whether ω·Ω is known, from concrete parameters, to grow along every direction."""
    if regularizer is None or isinstance(regularizer, Unpenalized) or not _is_built_in(regularizer):
        return False
    parameters = (regularizer.omega, getattr(regularizer, "weights", None))
    return all(not checks.is_traced(p) and np.all(p > 0) for p in jax.tree.leaves(parameters))


@compiled()
def _value(regularizer: Regularizer, theta: Array) -> Array:
    return regularizer.omega * regularizer.penalty(theta)


@compiled()
def _prox(regularizer: Regularizer, theta: Array, step: Array) -> Array:
    weight = step * regularizer.omega
    valid = jnp.isfinite(weight) & jnp.isfinite(theta).all()
    return jnp.where(valid, regularizer.penalty_prox(theta, weight), jnp.nan)


def bind(regularizer: Any, num_features: int, dtype: Any) -> Regularizer | None:
    """Checks an entry point's `regularizer` argument and binds it to the data."""
    if regularizer is None:
        return None
    return require_regularizer(regularizer).bind(num_features, dtype)


def require_regularizer(regularizer: Any) -> Regularizer:
    if not isinstance(regularizer, Regularizer):
        raise TypeError(f"regularizer must be one such as radojax.Ridge(1.0), got {regularizer!r}.")
    return regularizer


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

    def __init__(self, regularizer: Regularizer, indices: Any) -> None:
        listed = np.atleast_1d(indices)
        if listed.ndim != 1 or (listed.size and listed.dtype.kind not in "iu"):
            raise ValueError(
                f"indices must be a list of integers, got {indices!r}. For a boolean mask, pass "
                "np.flatnonzero(mask)."
            )
        assign(self, regularizer=require_regularizer(regularizer), indices=tuple(listed.tolist()))

    def _parts(self, d: int) -> tuple[np.ndarray, np.ndarray]:
        """The penalised coordinates and the others."""
        if not all(-d <= index < d for index in self.indices):
            raise ValueError(f"indices must lie within the {d} features, got {self.indices}.")
        free = np.unique(np.array(self.indices, np.int32) % d)
        return np.setdiff1d(np.arange(d, dtype=np.int32), free), free

    def _where(self, d: int) -> Any:
        """An index for the penalised coordinates: a slice if it can be, which costs no gather."""
        inside, _ = self._parts(d)
        unbroken = len(inside) and inside[-1] - inside[0] + 1 == len(inside)
        return slice(int(inside[0]), int(inside[-1]) + 1) if unbroken else inside

    def _inside(self, values: Array) -> Array:
        return values[self._where(len(values))]

    def _merged(self, inside: Array, outside: Array) -> Array:
        """`outside`, with `inside` at the penalised coordinates."""
        where = self._where(len(outside))
        if isinstance(where, slice):
            return jnp.concatenate([outside[: where.start], inside, outside[where.stop :]])
        return jnp.asarray(outside).at[where].set(inside)

    def bind(self, num_features: int, dtype: Any) -> Self:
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
        return self._merged(costs, jnp.zeros_like(theta))

    def growth(self, direction: Array) -> Array:
        return self.regularizer.growth(self._inside(direction))

    def split(self, theta: Array) -> tuple[Array, Regularizer | None]:
        inner, rest = self.regularizer.split(self._inside(theta))
        if inner.ndim == 1:
            quadratic = self._merged(inner, jnp.zeros_like(theta))
        else:
            block = np.ix_(*[self._parts(len(theta))[0]] * 2)
            quadratic = jnp.zeros((len(theta),) * 2, inner.dtype).at[block].set(inner)
        return quadratic, None if rest is None else replace(self, regularizer=rest)

    def metric(self, curvature: Array) -> Array:
        return self._merged(self.regularizer.metric(self._inside(curvature)), curvature)

    def scaled_prox(self, theta: Array, metric: Array) -> Array:
        moved = self.regularizer.scaled_prox(self._inside(theta), self._inside(metric))
        return self._merged(moved, theta)

    def unpenalized_indices(self, num_features: int) -> np.ndarray:
        inside, free = self._parts(num_features)
        return np.union1d(free, inside[self.regularizer.unpenalized_indices(len(inside))])

    def with_omega(self, omega: Any) -> Self:
        return replace(self, regularizer=self.regularizer.with_omega(omega))

    def on_columns(self, columns: Array) -> Regularizer | None:
        # Increasing columns that hold all the unpenalised ones keep those at either end in place.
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
