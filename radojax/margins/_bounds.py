"""Generalisation: the growth of ‖X‖_{2,p}, the fat-shattering dimension, and error bounds."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import compiled, largest, norm, ratio
from radojax._utils import Data, Scalar, checks
from radojax.margins._complexity import khintchine_constant, massart_constant, rademacher_bound
from radojax.margins._norms import example_margins, unit_rows


def growth_fit(key: Array, X: Data, p: float) -> tuple[Array, Array]:
    """(c, α) such that ‖X‖_{2,p} ≈ c·m^α·R on this data, where R = max ‖x‖_p.

    α is the log-log slope over nested random subsamples, and c is the least constant that covers
    them. This is a diagnostic and gives no bound: `fat_shattering_bound` needs a (c, α) that holds
    for every sample from the domain.

    Example:
        >>> c, alpha = rj.margins.growth_fit(jax.random.key(0), np.eye(64), 1)
        >>> print(f"{c:.2f} {alpha:.2f}")
        1.00 1.00
    """
    return _growth_fit(checks.key(key), _several_rows(X), checks.exponent("p", p))


@compiled(2)
def _growth_fit(key: Array, X: Array, p: float) -> tuple[Array, Array]:
    sizes = np.unique(np.geomspace(max(len(X) // 32, 1), len(X), 12).round().astype(int))
    norms = norm(jnp.sqrt(_running_squares(key, X, p)[sizes - 1]), p)
    # A subsample of all-zero rows has no logarithm and says nothing about the slope.
    used = (norms != 0).astype(X.dtype)
    log_sizes, log_norms = np.log(sizes).astype(X.dtype), jnp.log(jnp.where(norms != 0, norms, 1))
    centred = used * (log_sizes - ratio((used * log_sizes).sum(), used.sum()))
    alpha = ratio((centred * log_norms).sum(), (centred * centred).sum())
    return largest(norms * jnp.exp(-alpha * log_sizes)), alpha


def alpha_min(key: Array, X: Data, p: float, *, num_orders: int = 10) -> Array:
    """Balcan and Berlind's estimate of the least α with ‖X‖_{2,p} ≤ m^α·R, where R = max ‖x‖_p.

    It is the largest log(‖X_m‖_{2,p}/R)/log m over the first m ≥ 2 rows of `num_orders` random
    orders. Like `growth_fit` it is a diagnostic: other samples from the domain may need more.

    Example:
        >>> print(f"{rj.margins.alpha_min(jax.random.key(0), np.eye(64), 2):.2f}")
        0.50
    """
    keys = jax.random.split(checks.key(key), checks.count("num_orders", num_orders))
    return _alpha_min(keys, _several_rows(X), checks.exponent("p", p))


@compiled(2)
def _alpha_min(keys: Array, X: Array, p: float) -> Array:
    log_sizes = jnp.log(jnp.arange(2, len(X) + 1, dtype=X.dtype))

    def steepest(key: Array) -> Array:
        norms = norm(jnp.sqrt(_running_squares(key, X, p)[1:]), p)
        return largest(jnp.log(norms) / log_sizes)

    return jnp.maximum(largest(jax.lax.map(steepest, keys)), 0)


def _several_rows(X: Data) -> Array:
    rows = checks.matrix("X", X)
    checks.count("the number of rows of X", len(rows), least=2)
    checks.require_finite("X", rows, source=X)
    return rows


def _running_squares(key: Array, X: Array, p: float) -> Array:
    """(m, d): each column's sum of squares over the first rows of a random order, with R = 1."""
    rows = jax.random.permutation(key, ratio(X, largest(norm(X, p))))
    return jnp.cumsum(rows * rows, axis=0)


def fat_shattering_bound(
    gamma: Scalar,
    p: float,
    num_features: int,
    *,
    radius: Scalar = 1.0,
    growth: tuple[Scalar, Scalar] | None = None,
) -> Array:
    """(c·B_p·W·R/γ)^(1/(1 − α)), a bound on the fat-shattering dimension at margin γ.

    Args:
        gamma: the margin γ > 0.
        p: the examples' norm. At p = ∞, √(2·log 2d) replaces B_p.
        num_features: d, which matters only at p = 1 and p = ∞.
        radius: W·R, the product of the bounds on ‖w‖_q and ‖x‖_p.
        growth: (c, α) with α < 1 and ‖X‖_{2,p} ≤ c·m^α·R for every sample from the domain. The
            default always holds: (1, max(½, 1/p)), or (√d, ½) at p = 1.

    Example:
        >>> print(rj.margins.fat_shattering_bound(0.25, 2, 10))
        16.0
    """
    p, d = checks.exponent("p", p), checks.count("num_features", num_features)
    if growth is None:
        growth = (math.sqrt(d), 0.5) if p == 1 else (1.0, max(0.5, 1 / p))
    c = checks.positive("c", growth[0])
    alpha = checks.scalar("alpha", growth[1], "in [0, 1)", lambda a: (a >= 0) & (a < 1))
    constant = massart_constant(d) if p == math.inf else khintchine_constant(p)
    base = c * constant * checks.positive("radius", radius) / checks.positive("gamma", gamma)
    return jnp.power(base, 1 / (1 - alpha))


def separable_bound(
    gamma: Scalar,
    p: float,
    num_features: int,
    num_examples: Scalar,
    *,
    delta: Scalar = 0.05,
    growth: tuple[Scalar, Scalar] | None = None,
) -> Array:
    """A bound on the error of a separator whose margin is at least γ on all m examples.

    With probability 1 − δ it is at most (2/m)·(k·log(8em/k)·log(32m) + log(8m/δ)), where k is
    `fat_shattering_bound` at γ/16. This is Theorem 3 in Balcan and Berlind (2014), who credit it to
    Bartlett and Shawe-Taylor. They give no base for the logarithms, and we take 2, the larger
    reading. A value above 1 says nothing; it takes about a million examples to get under that.

    Example:
        >>> print(f"{rj.margins.separable_bound(0.5, 2, 10, 10**8):.3f}")
        0.014
    """
    m, delta = checks.positive("num_examples", num_examples), checks.fraction("delta", delta)
    fat = fat_shattering_bound(checks.positive("gamma", gamma) / 16, p, num_features, growth=growth)
    # The formula turns down again past k = 8m, long after it has passed 1.
    k = jnp.clip(fat, 1, 8 * m)
    complexity = k * jnp.log2(8 * math.e * m / k) * jnp.log2(32 * m)
    return jnp.asarray(2 / m * (complexity + jnp.log2(8 * m / delta)))


def separable_rate(
    gamma: Scalar,
    p: float,
    num_features: int,
    num_examples: Scalar,
    *,
    delta: Scalar = 0.05,
    growth: tuple[Scalar, Scalar] | None = None,
) -> Array:
    """((c·B_p/γ)^(1/(1 − α))·log²m + log(m/δ))/m, from Theorem 4 of Balcan and Berlind (2014).

    It is how the error of `hard_margin` scales when the target has margin γ. Its constants are
    hidden, so it compares choices of p but cannot be compared with an error; `separable_bound` can.

    Example:
        >>> print(f"{rj.margins.separable_rate(0.5, 2, 10, 10_000):.3f}")
        0.035
    """
    m, delta = checks.positive("num_examples", num_examples), checks.fraction("delta", delta)
    fat = fat_shattering_bound(gamma, p, num_features, growth=growth)
    return (fat * jnp.log(m) ** 2 + jnp.log(m / delta)) / m


def non_realizable_rate(w: Data, X: Data, y: Data, p: float, gamma: Scalar) -> Array:
    """(fat(γ/16) + Σ max(0, γ − margin_i)/γ) / m, with rows and w scaled to unit norm.

    This is a rate, not a bound: the result it comes from hides constants and logarithms, so it
    shows how the error scales and cannot be compared with an error. `error_bound` can.

    Example:
        >>> X, y = np.ones((10_000, 1)), np.ones(10_000)
        >>> print(f"{rj.margins.non_realizable_rate([1.0], X, y, 2, 0.5):.4f}")
        0.1024
    """
    gamma = checks.positive("gamma", gamma)
    margins = example_margins(w, X, y, p)
    fat = fat_shattering_bound(gamma / 16, p, len(w)).astype(margins.dtype)
    return (fat + _shortfalls(margins, gamma).sum()) / len(margins)


def _shortfalls(margins: Array, gamma: Scalar, most: float = math.inf) -> Array:
    """1 − margin/γ, from 0 to `most`. Inside a sum, XLA's maximum may drop a NaN."""
    values = 1 - margins / gamma
    return jnp.where(values < 0, 0, jnp.where(values > most, most, values))


def error_bound(
    w: Data, X: Data, y: Data, p: float, gamma: Scalar, *, delta: Scalar = 0.05
) -> Array:
    """A bound on the error of sign(w·x) that holds with probability 1 − δ over the sample.

    It is mean clip(1 − margin_i/γ, 0, 1) + 2·complexity/γ + 3·√(log(2/δ)/(2m)), with the complexity
    taken from `rademacher_bound` on the rows scaled to ‖x‖_p = 1. γ must be fixed before seeing the
    data. A value above 1 says nothing.

    Example:
        >>> X, y = np.ones((10_000, 1)), np.ones(10_000)
        >>> print(f"{rj.margins.error_bound([1.0], X, y, 2, 0.5):.3f}")
        0.081
    """
    gamma, delta = checks.positive("gamma", gamma), checks.fraction("delta", delta)
    margins = example_margins(w, X, y, p)
    complexity = rademacher_bound(unit_rows(checks.matrix("X", X), float(p)), p)
    confidence = 3 * jnp.sqrt(jnp.log(2 / delta) / (2 * len(margins))).astype(margins.dtype)
    return _shortfalls(margins, gamma, 1).mean() + 2 * complexity / gamma + confidence
