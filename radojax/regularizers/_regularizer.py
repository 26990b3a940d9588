"""What every regularizer offers."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from radojax._backend import Node, assign, compiled, replace, xp
from radojax._utils import Data, Scalar, checks, frames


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

    def bind(self, num_features: int, dtype: DTypeLike) -> Self:
        """A copy checked against the data's width and cast to its dtype, as the solvers use it."""
        omega = checks.non_negative("omega", self.omega)
        return jax.tree.map(lambda leaf: checks.cast(leaf, dtype), replace(self, omega=omega))

    def coordinate_costs(self, theta: Array, steps: Array) -> Array:
        """Ω(θ + steps[k]·1_k) − Ω(θ) for every k, which the booster needs each round."""
        return jax.vmap(self.penalty)(theta[None] + xp.diag(steps)) - self.penalty(theta)

    def growth(self, direction: Array) -> Array:
        """The slope of ω·Ω far along a direction, or an upper bound on it."""
        size = self.omega * self.penalty(direction)
        return size if self.is_norm else xp.where((self.omega > 0) & direction.any(), xp.inf, 0)

    def split(self, theta: Array) -> tuple[Array, "Regularizer | None"]:
        """Writes ω·Ω as ½θᵀQθ plus a rest: Q, of shape (d,) if diagonal, and the rest, if any."""
        return xp.zeros_like(theta), self

    def metric(self, curvature: Array) -> Array:
        """The diagonal metric nearest to `curvature` in which `scaled_prox` works."""
        return xp.full_like(curvature, xp.exp(xp.log(curvature).mean()))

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

    def with_omega(self, omega: Scalar) -> Self:
        """A copy with another ω."""
        return replace(self, omega=omega)

    def _widened(self, extra: int, num_features: int) -> "Regularizer | None":
        return None

    def _for_classes(self, count: int, num_features: int) -> "Regularizer":
        """ω·Ω on a flattened (features, classes) matrix, with per-feature parameters repeated."""
        return self

    def _face(self, theta: Array) -> Callable[[Array], Array] | None:
        """The projection on the directions in which Ω is smooth at θ, if that is known."""
        return None

    def _in_order(self, names: frames.Names, num_features: int) -> "Regularizer":
        """With parameters that were given by name put in the order of these columns."""
        return self

    def _order(self, parameter: str, names: frames.Names) -> np.ndarray | slice:
        return frames.order_by_name(parameter, vars(self).get("_labels"), names)

    def _keep_labels(self, parameter: Data) -> None:
        if labels := frames.feature_labels(parameter):
            assign(self, _labels=labels)

    def _innermost(self) -> "Regularizer":
        return self


def is_built_in(regularizer: Regularizer) -> bool:
    """A user's subclass may have changed Ω in a way that its parent's shortcuts do not cover."""
    parts = (regularizer, regularizer._innermost())
    return all(type(part).__module__.partition(".")[0] == "radojax" for part in parts)


def widened(regularizer: Regularizer, extra: int, num_features: int) -> Regularizer | None:
    """A bound ω·Ω for data with `extra` leading columns of zeros, or None if there is none."""
    return regularizer._widened(extra, num_features) if is_built_in(regularizer) else None


def for_classes(
    regularizer: Regularizer | None, count: int, num_features: int, names: frames.Names = None
) -> Regularizer | None:
    """An entry point's `regularizer`, for a (features, classes) matrix that is flattened."""
    regularizer = in_order(regularizer, names, num_features)
    return None if regularizer is None else regularizer._for_classes(count, num_features)


def unpenalized_columns(regularizer: Regularizer | None, size: int, num_scores: int) -> np.ndarray:
    """For each row of a flattened (features, scores) matrix of this size, whether Ω ignores it."""
    is_free = np.full(size, regularizer is None)
    if regularizer is not None:
        is_free[regularizer.unpenalized_indices(size)] = True
    return np.asarray(is_free.reshape(-1, num_scores).all(axis=1))


def face(regularizer: Regularizer | None, theta: Array) -> Callable[[Array], Array] | None:
    """The projection on the directions in which a built-in norm is smooth at θ, or None."""
    return regularizer._face(theta) if regularizer and is_built_in(regularizer) else None


def grows_everywhere(regularizer: Regularizer | None) -> bool:
    """Whether ω·Ω is known, from concrete parameters, to grow along every direction."""
    if regularizer is None or regularizer._innermost() is not regularizer:
        return False
    if not is_built_in(regularizer):
        return False
    parameters = (regularizer.omega, getattr(regularizer, "weights", None))
    return all(not checks.is_traced(p) and np.all(p > 0) for p in jax.tree.leaves(parameters))


@compiled()
def _value(regularizer: Regularizer, theta: Array) -> Array:
    return regularizer.omega * regularizer.penalty(theta)


@compiled()
def _prox(regularizer: Regularizer, theta: Array, step: Array) -> Array:
    weight = step * regularizer.omega
    valid = xp.isfinite(weight) & xp.isfinite(theta).all()
    return xp.where(valid, regularizer.penalty_prox(theta, weight), xp.nan)


def bind(
    regularizer: Regularizer | None, num_features: int, dtype: DTypeLike, names: frames.Names = None
) -> Regularizer | None:
    """Checks an entry point's `regularizer` argument and binds it to the data."""
    regularizer = in_order(regularizer, names, num_features)
    return None if regularizer is None else regularizer.bind(num_features, dtype)


def in_order(
    regularizer: Regularizer | None, names: frames.Names, num_features: int
) -> Regularizer | None:
    """An entry point's `regularizer`, with what it gives by name in the order of the columns."""
    if regularizer is None:
        return None
    return require_regularizer(regularizer)._in_order(names, num_features)


def require_regularizer(regularizer: object) -> Regularizer:
    if not isinstance(regularizer, Regularizer):
        raise TypeError(f"regularizer must be one such as radojax.Ridge(1.0), got {regularizer!r}.")
    return regularizer
