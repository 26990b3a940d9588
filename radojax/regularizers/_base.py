"""What every regularizer offers, and the wrapper that frees an intercept."""

import abc
import dataclasses
from typing import Any, ClassVar, Self, dataclass_transform

import chex
import jax
import jax.numpy as jnp
from jax import Array

from radojax import _checks
from radojax._checks import Data
from radojax._pytree import assign, pytree, replace


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
class _Node:
    """Makes each subclass a frozen dataclass and a pytree."""

    def __init_subclass__(cls) -> None:
        pytree(dataclasses.dataclass(frozen=True, eq=False)(cls))


class Regularizer(_Node, abc.ABC):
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
        assign(self, omega=_checks.non_negative("omega", self.omega))

    def __call__(self, theta: Data) -> Array:
        """ω·Ω(θ), for `theta` of shape (d,)."""
        theta = _checks.vector("theta", theta)
        return _value(self.bind(len(theta), theta.dtype), theta)

    def prox(self, theta: Data, step: chex.Numeric) -> Array:
        """The minimiser of ½‖x − θ‖² + step·ω·Ω(x), for `theta` of shape (d,)."""
        theta = _checks.vector("theta", theta)
        step = _checks.cast(_checks.non_negative("step", step), theta.dtype)
        return _prox(self.bind(len(theta), theta.dtype), theta, step)

    @abc.abstractmethod
    def penalty(self, theta: Array) -> Array:
        """Ω(θ), without ω."""

    @abc.abstractmethod
    def penalty_prox(self, theta: Array, weight: Array) -> Array:
        """The minimiser of ½‖x − θ‖² + weight·Ω(x)."""

    def bind(self, num_features: int, dtype: Any) -> Self:
        """A copy checked against the data's width and cast to its dtype; hooks run on this."""
        omega = _checks.non_negative("omega", self.omega)
        return jax.tree.map(lambda leaf: _checks.cast(leaf, dtype), replace(self, omega=omega))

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


@jax.jit
def _value(regularizer: Regularizer, theta: Array) -> Array:
    return regularizer.omega * regularizer.penalty(theta)


@jax.jit
def _prox(regularizer: Regularizer, theta: Array, step: Array) -> Array:
    weight = step * regularizer.omega
    valid = jnp.isfinite(weight) & jnp.isfinite(theta).all()
    return jnp.where(valid, regularizer.penalty_prox(theta, weight), jnp.nan)


def bind(regularizer: Any, num_features: int, dtype: Any) -> Regularizer | None:
    """Checks an entry point's `regularizer` argument and binds it to the data."""
    if regularizer is None:
        return None
    return _require(regularizer).bind(num_features, dtype)


def _require(regularizer: Any) -> Regularizer:
    if not isinstance(regularizer, Regularizer):
        raise TypeError(f"regularizer must be one such as radojax.Ridge(1.0), got {regularizer!r}.")
    return regularizer


class FreeIntercept(Regularizer):
    """Applies a regularizer to all coordinates but the last.

    Example:
        >>> print(rj.FreeIntercept(rj.Lasso(1.0)).prox([3.0, 3.0], 1.0))
        [2. 3.]
    """

    regularizer: Regularizer
    omega: ClassVar[Any] = property(lambda self: self.regularizer.omega)  # type: ignore[misc]

    def __init__(self, regularizer: Regularizer) -> None:
        assign(self, regularizer=_require(regularizer))

    def bind(self, num_features: int, dtype: Any) -> Self:
        if num_features < 2:
            raise ValueError("FreeIntercept needs a feature beside the intercept, got 1 column.")
        return replace(self, regularizer=self.regularizer.bind(num_features - 1, dtype))

    def penalty(self, theta: Array) -> Array:
        return self.regularizer.penalty(theta[:-1])

    def penalty_prox(self, theta: Array, weight: Array) -> Array:
        return jnp.append(self.regularizer.penalty_prox(theta[:-1], weight), theta[-1])

    def coordinate_costs(self, theta: Array, steps: Array) -> Array:
        return jnp.pad(self.regularizer.coordinate_costs(theta[:-1], steps[:-1]), (0, 1))

    def growth(self, direction: Array) -> Array:
        return self.regularizer.growth(direction[:-1])

    def split(self, theta: Array) -> tuple[Array, Regularizer | None]:
        quadratic, rest = self.regularizer.split(theta[:-1])
        return jnp.pad(quadratic, (0, 1)), None if rest is None else FreeIntercept(rest)

    def metric(self, curvature: Array) -> Array:
        return jnp.append(self.regularizer.metric(curvature[:-1]), curvature[-1])

    def scaled_prox(self, theta: Array, metric: Array) -> Array:
        return jnp.append(self.regularizer.scaled_prox(theta[:-1], metric[:-1]), theta[-1])

    def on_subset(self, size: int) -> Regularizer | None:
        inner = self.regularizer.on_subset(size - 1)
        return None if inner is None else FreeIntercept(inner)
