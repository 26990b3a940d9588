"""The four pairs of Nock (2016), with what the solvers know of each."""

import math
from typing import Any

import jax
from jax import Array

from radojax._backend import assign, largest, logsumexp, ops, softmax, xp
from radojax.pairs._pair import BUILT_IN, Facts, LossPair, RadoRay


def _log(z: Array, mu: Array) -> Array:
    return ops.softplus(-z / mu).sum()


def _log_curvature(u: Array) -> Array:
    rare = ops.sigmoid(-xp.abs(u))  # Computing the smaller probability avoids cancellation.
    return rare * (1 - rare)


def _exp(s: Array, mu: Array) -> Array:
    return logsumexp(-s / mu) - math.log(len(s))


def _exp_curvature(v: Array, change: Array) -> Array:
    shares = xp.broadcast_to(softmax(-v), change.shape)
    return shares * (change - (shares * change).sum(-1, keepdims=True))


def _exp_to_log(value: Array, m: Array) -> Array:
    return m * math.log(2) + value


def _exp_is_unbounded(ray: RadoRay, growth: Array) -> Array:
    gains = ray.mean + ray.deviations - growth
    # With no penalty, a margin of exactly 0 (the empty rado's) must pass despite rounding. With a
    # penalty, no such allowance is made.
    allowed = xp.where(growth == 0, ray.mean_rounding + ray.deviation_rounding, 0)
    return (gains >= -allowed).all() & (gains > allowed).any()


def _join_exp(losses: Array, means: Array) -> Array:
    return jax.nn.logsumexp(losses) - math.log(len(losses))


def _square(z: Array, mu: Array) -> Array:
    return xp.square(1 - z / mu).sum()


def _mean_variance(s: Array, mu: Array) -> Array:
    return xp.var(s / mu) - xp.mean(s / mu)


def _mean_variance_to_square(value: Array, m: Array) -> Array:
    return m + 4 * value


def _mean_variance_is_unbounded(ray: RadoRay, growth: Array) -> Array:
    level = xp.abs(ray.deviations).max() <= ray.deviation_rounding
    # A variance below the rounding level could still bound the objective if the mean is tiny, so
    # the mean must exceed its own rounding a hundredfold.
    return level & (4 * (ray.mean - 100 * ray.mean_rounding) > growth)


def _variance_less_mean(mean: Array, variance: Array) -> Array:
    return variance - mean


def _join_mean_variance(losses: Array, means: Array) -> Array:
    return losses.mean() + xp.var(means)


def _hinge(z: Array, mu: Array) -> Array:
    return xp.maximum(0, -z / mu).sum()


def _max(s: Array, mu: Array) -> Array:
    # `where`, not `maximum`: at a tie with 0 the tied rados keep their whole share of the
    # gradient, which then equals the hinge's ½ for each example on the kink.
    top = largest(-s / mu)
    return xp.where(top < 0, 0, top)


def _max_to_hinge(value: Array, m: Array) -> Array:
    return value


def _join_max(losses: Array, means: Array) -> Array:
    return largest(losses)


def _linear(z: Array, mu: Array) -> Array:
    return -z.sum() / mu


def _mean(s: Array, mu: Array) -> Array:
    return -s.mean() / mu


def _mean_to_linear(value: Array, m: Array) -> Array:
    return 2 * value


def _mean_is_unbounded(ray: RadoRay, growth: Array) -> Array:
    return 2 * (ray.mean - ray.mean_rounding) > growth


def _minus_mean(mean: Array, variance: Array) -> Array:
    return -mean


def _join_mean(losses: Array, means: Array) -> Array:
    return losses.mean()


def _with_facts(pair: LossPair, **facts: Any) -> LossPair:
    return assign(pair, facts=Facts(**facts))


LOG_EXP = _with_facts(
    LossPair("log/exp", _log, _exp, _exp_to_log, shift=1.0, smooth=True),
    commutes_with_shift=True,
    non_negative=True,
    tails=(-1.0, 0.0),
    never_flat=True,
    is_unbounded_on_rados=_exp_is_unbounded,
    join_blocks=_join_exp,
    terms=lambda u: ops.softplus(-u),
    slope=lambda u: -ops.sigmoid(-u),
    curvature=_log_curvature,
    rado_slopes=lambda v: -softmax(-v),
    rado_curvature=_exp_curvature,
    misleads_when_sampled=True,
)
"""Σ log(1 + e^(−z/μ)) = m·log 2 + log mean e^(−s/μ)."""

SQUARE_MEAN_VARIANCE = _with_facts(
    LossPair(
        "square/mean-variance",
        _square,
        _mean_variance,
        _mean_variance_to_square,
        shift=0.25,
        smooth=True,
    ),
    commutes_with_shift=True,
    quadratic=True,
    non_negative=True,
    is_unbounded_on_rados=_mean_variance_is_unbounded,
    from_moments=_variance_less_mean,
    join_blocks=_join_mean_variance,
    terms=lambda u: xp.square(1 - u),
    slope=lambda u: 2 * (u - 1),
    curvature=lambda u: xp.full_like(u, 2),
    rado_slopes=lambda v: (8 * (v - v.mean()) - 4) / len(v),
    rado_curvature=lambda v, change: 8 * (change - change.mean(-1, keepdims=True)) / len(v),
)
"""Σ (1 − z/μ)² = m + 4·(var(s/μ) − mean(s/μ))."""

HINGE_MAX = _with_facts(
    LossPair("hinge/max", _hinge, _max, _max_to_hinge, shift=1.0),
    non_negative=True,
    margin=1.0,
    smoothed=LOG_EXP,
    join_blocks=_join_max,
    terms=lambda u: xp.maximum(0, -u),
    slope=lambda u: (xp.sign(u) - 1) / 2,
    curvature=lambda u: xp.zeros_like(u),
    misleads_when_sampled=True,
)
"""Σ max(0, −z/μ) = max(0, max(−s/μ)).

That is the paper's formula, with its kink at 0. The fits and the training losses take a margin of 1
off every z unless given another, which makes it the support vector machine's hinge.
"""

LINEAR_MEAN = _with_facts(
    LossPair("linear/mean", _linear, _mean, _mean_to_linear, shift=0.5, smooth=True),
    commutes_with_shift=True,
    quadratic=True,
    tails=(-1.0, -1.0),
    is_unbounded_on_rados=_mean_is_unbounded,
    from_moments=_minus_mean,
    join_blocks=_join_mean,
    terms=lambda u: -u,
    slope=lambda u: xp.full_like(u, -1),
    curvature=lambda u: xp.zeros_like(u),
    rado_slopes=lambda v: xp.full_like(v, -2 / len(v)),
    rado_curvature=lambda v, change: xp.zeros_like(change),
)
"""−Σ z/μ = −2·mean(s/μ)."""

PAIRS = (LOG_EXP, SQUARE_MEAN_VARIANCE, HINGE_MAX, LINEAR_MEAN)
"""The four pairs."""
BUILT_IN.extend(PAIRS)
