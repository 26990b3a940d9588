"""Regularized objectives on examples and on rados, both on the examples' scale."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from radojax import _checks, _examples
from radojax._checks import Data
from radojax._examples import Examples
from radojax._linalg import dot, norm, ratio
from radojax._pytree import replace
from radojax.pairs import LINEAR_MEAN, LOG_EXP, SQUARE_MEAN_VARIANCE, LossPair, check_pair
from radojax.rados._types import Rados, check_rados
from radojax.regularizers._base import Regularizer, bind


def example_objective(
    theta: Data,
    X: Data,
    y: Data,
    pair: LossPair,
    *,
    regularizer: Regularizer | None = None,
    mu: chex.Numeric = 1.0,
    mask: Data | None = None,
) -> Array:
    """ℓ_e(θ) + ω·Ω(θ), where ℓ_e is a sum over the examples.

    Args:
        theta: (d,) weights.
        X: (m, d) features.
        y: (m,) labels: ±1, 0/1 or booleans.
        pair: the pair whose example loss to use.
        regularizer: ω·Ω, or None.
        mu: the scale μ > 0 that divides the margins.
        mask: (m,) booleans; rows where it is False are left out.

    Example:
        >>> print(rj.example_objective([1.0], [[3.0], [1.0]], [1, -1], rj.SQUARE_MEAN_VARIANCE))
        8.0
    """
    examples = _examples.read(X, y, mask)
    arguments = _arguments(theta, examples.X, pair, regularizer, mu)
    value = _example_objective(examples, *arguments)
    examples.explain(value, X)
    return value


def rado_objective(
    theta: Data,
    rados: Rados,
    pair: LossPair,
    *,
    regularizer: Regularizer | None = None,
    mu: chex.Numeric = 1.0,
) -> Array:
    """The rado loss on the examples' scale, plus ω·Ω(θ). On `all_rados` it is `example_objective`.

    On sampled rados, mean-variance and mean estimate their example losses well. Exp and max do not,
    unless n is of the order of 2^m: a model can drive the sampled exp loss far below zero while its
    logistic loss rises. Use mean-variance, tilted rados or boosting instead.

    Args:
        theta: (d,) weights.
        rados: uniform rados.
        pair: the pair whose rado loss to use.
        regularizer: ω·Ω, or None.
        mu: the scale μ > 0 that divides the margins.

    Example:
        >>> rados = rj.all_rados([[3.0], [1.0]], [1, -1])
        >>> print(rj.rado_objective([1.0], rados, rj.SQUARE_MEAN_VARIANCE))
        8.0
    """
    arguments = _arguments(theta, check_rados(rados).offsets, pair, regularizer, mu)
    value = _rado_objective(rados, *arguments)
    rados.explain(value)
    return value


def regularize_rados(
    theta: Data, rados: Rados, pair: LossPair, regularizer: Regularizer, *, mu: chex.Numeric = 1.0
) -> Rados:
    """Moves every rado by −a_e·ω·Ω(θ)/‖θ‖²·θ, as in Theorem 7 of Nock (2016).

    At this θ, the unregularized objective of the moved rados is the regularized objective of the
    given ones. For the max loss, that needs a rado of margin ≤ 0, such as the empty one. Nothing
    moves at θ = 0. This is for inspection; `rado_objective` adds ω·Ω directly.

    Example:
        >>> rados = rj.all_rados([[2.0]], [1])
        >>> print(rj.regularize_rados([1.0], rados, rj.LOG_EXP, rj.Lasso(0.5)).values.ravel())
        [-0.5  1.5]
    """
    arguments = _arguments(theta, check_rados(rados).offsets, pair, regularizer, mu)
    if pair.shift is None:
        raise ValueError(
            f"pair {pair.name!r} has no shift, so Theorem 7 cannot move its rados. Build it with "
            "shift=a_e/mu, or pass the regularizer to rado_objective."
        )
    rados.explain(jnp.nan)
    return _move(rados, *arguments)


def _arguments(
    theta: Data, data: Array, pair: LossPair, regularizer: Regularizer | None, mu: chex.Numeric
) -> tuple[Array, LossPair, Regularizer | None, Array]:
    weights = _checks.vector("theta", theta, size=data.shape[1])
    # A list has no dtype of its own, so it must not widen float32 data.
    dtype = jnp.result_type(weights, data) if hasattr(theta, "dtype") else data.dtype
    mu = _checks.cast(_checks.positive("mu", mu), dtype)
    return weights.astype(dtype), check_pair(pair), bind(regularizer, len(weights), dtype), mu


def penalty(regularizer: Regularizer | None, theta: Array) -> Array:
    """ω·Ω(θ) for a bound regularizer, and 0 for none."""
    if regularizer is None:
        return jnp.zeros((), theta.dtype)
    return regularizer.omega * regularizer.penalty(theta)


def masked_loss(pair: LossPair, z: Array, mu: Array, mask: Array | None) -> Array:
    """The example loss of the margins that the mask keeps."""
    if mask is None:
        return pair.example_loss(z, mu)
    terms = jax.vmap(pair.example_loss, (0, None))(z[:, None], mu)
    return jnp.where(mask, terms, 0).sum()


def split_loss(pair: LossPair, common: Array, spread: Array, m: Array, mu: Array) -> Array:
    """The rado loss of the margins `common + spread`, on the scale of m examples."""
    if pair in (LOG_EXP, SQUARE_MEAN_VARIANCE, LINEAR_MEAN):
        # These commute with a shift, so the large common part never rounds the spread.
        return pair.to_example_scale(pair.rado_loss(spread, mu) - common / mu, m)
    return pair.to_example_scale(pair.rado_loss(common + spread, mu), m)


@jax.jit
def _example_objective(
    examples: Examples, theta: Array, pair: LossPair, regularizer: Regularizer | None, mu: Array
) -> Array:
    signs = examples.signs()
    loss = masked_loss(pair, signs * dot(examples.rows(), theta), mu, examples.mask)
    return jnp.where(jnp.isnan(signs).any(), jnp.nan, loss) + penalty(regularizer, theta)


@jax.jit
def _rado_objective(
    rados: Rados, theta: Array, pair: LossPair, regularizer: Regularizer | None, mu: Array
) -> Array:
    common, spread = dot(rados.center, theta), dot(rados.offsets, theta)
    return split_loss(pair, common, spread, rados.num_examples, mu) + penalty(regularizer, theta)


@jax.jit
def _move(
    rados: Rados, theta: Array, pair: LossPair, regularizer: Regularizer | None, mu: Array
) -> Rados:
    length = norm(theta, 2)
    distance = mu * jnp.asarray(pair.shift, mu.dtype) * ratio(penalty(regularizer, theta), length)
    center = rados.center - distance * ratio(theta, length)
    return replace(rados, center=center, offsets=rados.offsets.astype(center.dtype))
