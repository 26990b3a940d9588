"""Pairs of equivalent losses: one on the examples' margins, one on the rados'."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array

from radojax import _checks
from radojax._checks import Data
from radojax._pytree import assign

Loss = Callable[[Array, Array], Array]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, init=False, repr=False)
class LossPair:
    """A loss on examples, and the loss on rados that equals it over all 2^m of them.

    A pair is static under `jit`. `radojax.verify.equivalence` tests a pair of your own.

    Args:
        name: how reports and errors refer to the pair.
        example_loss: maps margins z (m,) and μ to a scalar, a sum of one term per example.
        rado_loss: maps rado margins s (n,) and μ to a scalar.
        to_example_scale: maps the rado loss and m to the example loss.
        shift: a_e/μ in Theorem 7 of Nock (2016); only `regularize_rados` needs it.
        smooth: whether both losses are twice differentiable, as Newton and L-BFGS need.

    Example:
        >>> linear = rj.LossPair(
        ...     "linear",
        ...     lambda z, mu: -z.sum() / mu,
        ...     lambda s, mu: -s.mean() / mu,
        ...     lambda value, m: 2 * value,
        ... )
        >>> print(linear.example_loss([1.0, 2.0]))
        -3.0
        >>> print(linear.to_example_scale(linear.rado_loss([0.0, 1.0, 2.0, 3.0]), 2))
        -3.0
    """

    name: str
    shift: float | None
    smooth: bool
    _example_loss: Loss
    _rado_loss: Loss
    _to_example_scale: Loss

    def __init__(
        self,
        name: str,
        example_loss: Loss,
        rado_loss: Loss,
        to_example_scale: Loss,
        *,
        shift: float | None = None,
        smooth: bool = False,
    ) -> None:
        functions = {
            "example_loss": example_loss,
            "rado_loss": rado_loss,
            "to_example_scale": to_example_scale,
        }
        for role, function in functions.items():
            if not callable(function):
                raise TypeError(f"{role} must be a function of two arguments, got {function!r}.")
        shift = None if shift is None else _checks.positive("shift", shift)
        assign(self, name=name, shift=shift, smooth=bool(smooth))
        assign(self, **{f"_{role}": function for role, function in functions.items()})

    def __repr__(self) -> str:
        return f"LossPair({self.name!r})"

    def example_loss(self, z: Data, mu: chex.Numeric = 1.0) -> Array:
        """The loss of the margins `z`, of shape (m,)."""
        return _evaluate(self._example_loss, _checks.vector("z", z), mu)

    def rado_loss(self, s: Data, mu: chex.Numeric = 1.0) -> Array:
        """The loss of the rado margins `s`, of shape (n,)."""
        return _evaluate(self._rado_loss, _checks.vector("s", s), mu)

    def to_example_scale(self, value: chex.Numeric, m: chex.Numeric) -> Array:
        """The loss of `m` examples, given the loss `value` of all their rados."""
        loss = _checks.floats("value", value)
        return self._to_example_scale(loss, jnp.asarray(m, loss.dtype))


def _evaluate(loss: Loss, margins: Array, mu: chex.Numeric) -> Array:
    value = loss(margins, _checks.cast(_checks.positive("mu", mu), margins.dtype))
    if jnp.ndim(value) != 0:
        raise ValueError(f"A pair's loss must return a scalar, got shape {jnp.shape(value)}.")
    # An infinite margin has a finite loss, which would hide infinite data under jit.
    return (value * jnp.where(jnp.isfinite(margins).all(), 1, jnp.nan)).astype(margins.dtype)


def check_pair(pair: Any) -> LossPair:
    """Refuses anything but a `LossPair`."""
    if not isinstance(pair, LossPair):
        raise TypeError(f"pair must be a LossPair such as radojax.LOG_EXP, got {pair!r}.")
    return pair


@jax.custom_jvp
def _softplus(x: Array) -> Array:
    return jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x)))


# Through the sigmoid, derivatives of every order are right at 0 and finite far from it.
_softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))


def _log(z: Array, mu: Array) -> Array:
    return _softplus(-z / mu).sum()


def _exp(s: Array, mu: Array) -> Array:
    return jax.nn.logsumexp(-s / mu) - math.log(len(s))


def _exp_to_log(value: Array, m: Array) -> Array:
    return m * math.log(2) + value


def _square(z: Array, mu: Array) -> Array:
    return jnp.square(1 - z / mu).sum()


def _mean_variance(s: Array, mu: Array) -> Array:
    return jnp.var(s / mu) - jnp.mean(s / mu)


def _mean_variance_to_square(value: Array, m: Array) -> Array:
    return m + 4 * value


def _hinge(z: Array, mu: Array) -> Array:
    return jnp.maximum(0, -z / mu).sum()


def _max(s: Array, mu: Array) -> Array:
    # `where`, not `maximum`: at a tie with 0 the tied rados keep their whole share of the
    # gradient, which then equals the hinge's ½ for each example on the kink.
    top = jnp.max(-s / mu)
    return jnp.where(top < 0, 0, top)


def _max_to_hinge(value: Array, m: Array) -> Array:
    return value


def _linear(z: Array, mu: Array) -> Array:
    return -z.sum() / mu


def _mean(s: Array, mu: Array) -> Array:
    return -s.mean() / mu


def _mean_to_linear(value: Array, m: Array) -> Array:
    return 2 * value


LOG_EXP = LossPair("log/exp", _log, _exp, _exp_to_log, shift=1.0, smooth=True)
"""Σ log(1 + e^(−z/μ)) = m·log 2 + log mean e^(−s/μ)."""

SQUARE_MEAN_VARIANCE = LossPair(
    "square/mean-variance",
    _square,
    _mean_variance,
    _mean_variance_to_square,
    shift=0.25,
    smooth=True,
)
"""Σ (1 − z/μ)² = m + 4·(var(s/μ) − mean(s/μ))."""

HINGE_MAX = LossPair("hinge/max", _hinge, _max, _max_to_hinge, shift=1.0)
"""Σ max(0, −z/μ) = max(0, max(−s/μ)). The kink is at 0, so θ = 0 minimises it."""

LINEAR_MEAN = LossPair("linear/mean", _linear, _mean, _mean_to_linear, shift=0.5, smooth=True)
"""−Σ z/μ = −2·mean(s/μ)."""

PAIRS = (LOG_EXP, SQUARE_MEAN_VARIANCE, HINGE_MAX, LINEAR_MEAN)
"""The four pairs."""
