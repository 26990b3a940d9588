"""Generated data. Each returns X (m, d), labels y (m,) of ±1, and the target separator (d,)."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from radojax._backend import compiled, dot
from radojax._utils import checks

__all__ = [
    "blocks",
    "correlated_logistic",
    "gaussian_with_margin",
    "majority",
    "two_sided_disjunction",
]


def _entries(key: Array, m: int, d: int, *_: object) -> int:
    return m * d


def two_sided_disjunction(
    key: Array, m: int, d: int, k: int, *, density: float = 0.25
) -> tuple[Array, Array, Array]:
    """Boolean examples that set at least one indicator of their own class, and none of the other.

    The target is +1 on the positive indicators, −1 on the negative ones and 0 on the last k
    features. Its margin at p = 1 is at least 1/(k + 1) (Balcan and Berlind, 2014).

    Args:
        key: a JAX key.
        m: the number of examples.
        d: the number of features, at least k + 2.
        k: the number of non-indicators.
        density: the chance that any other feature that may be set is set.

    Example:
        >>> X, y, w = rj.datasets.two_sided_disjunction(jax.random.key(0), 100, 8, 3)
        >>> print(f"{rj.margins.margin(w, X, y, 1):.2f}")
        0.33
    """
    m, k = checks.count("m", m), checks.count("k", k, least=0)
    d, density = checks.count("d", d, least=k + 2), checks.fraction("density", density)
    return _disjunction(checks.key(key), m, d, k, density)


@compiled(1, 2, 3, work=_entries)
def _disjunction(key: Array, m: int, d: int, k: int, density: Array) -> tuple[Array, Array, Array]:
    w, y, order, noise_key = _ranked_votes(key, m, d, d - k)
    own = y[:, None] * w[None] > 0
    X = (own | (w == 0)[None]) & jax.random.bernoulli(noise_key, density, (m, d))
    return (X | own & (order == 0)).astype(w.dtype), y, w


def majority(
    key: Array, m: int, d: int, alpha: float, *, num_active: int | None = None
) -> tuple[Array, Array, Array]:
    """Boolean examples in which a fraction α or more of the set features agree with the label.

    The target is +1 on half the features and −1 on the rest. Its margin at p = 1 is at least
    2α − 1 (Balcan and Berlind, 2014).

    Args:
        key: a JAX key.
        m: the number of examples.
        d: the number of features, at least 2.
        alpha: α, in (½, 1].
        num_active: the features set in each example, at most d/2; about d/4 by default.

    Example:
        >>> X, y, w = rj.datasets.majority(jax.random.key(0), 100, 16, 0.75)
        >>> print(rj.margins.margin(w, X, y, 1))
        0.5
    """
    m, d = checks.count("m", m), checks.count("d", d, least=2)
    alpha = checks.scalar("alpha", alpha, "in (0.5, 1]", lambda a: (a > 0.5) & (a <= 1))
    active = max(d // 4, 1) if num_active is None else checks.count("num_active", num_active)
    if active > d // 2:
        raise ValueError(f"num_active must be at most d // 2 = {d // 2}, got {active}.")
    agreeing = max(math.ceil(alpha * active - 1e-9), active // 2 + 1)
    return _majority(checks.key(key), m, d, agreeing, active - agreeing)


@compiled(1, 2, work=_entries)
def _majority(key: Array, m: int, d: int, yes: Array, no: Array) -> tuple[Array, Array, Array]:
    w, y, order, _ = _ranked_votes(key, m, d, d)
    return (order < jnp.where(y[:, None] * w[None] > 0, yes, no)).astype(w.dtype), y, w


def _ranked_votes(key: Array, m: int, d: int, indicators: int) -> tuple[Array, Array, Array, Array]:
    """A target, labels, each example's random ranking of each class's indicators, and a key."""
    keys = jax.random.split(key, 4)
    sizes = (indicators // 2, indicators - indicators // 2)
    w = jnp.concatenate([jnp.ones(sizes[0]), -jnp.ones(sizes[1]), jnp.zeros(d - indicators)])
    ranks = [
        jax.random.permutation(key, jnp.tile(jnp.arange(size), (m, 1)), axis=1, independent=True)
        for key, size in zip(keys[:2], sizes, strict=True)
    ]
    order = jnp.pad(jnp.hstack(ranks), ((0, 0), (0, d - indicators)))
    return w, jax.random.rademacher(keys[2], (m,), w.dtype), order, keys[3]


def blocks(key: Array, m: int, d: int = 90, k: int = 9) -> tuple[Array, Array, Array]:
    """The "Blocks" distribution of Balcan and Berlind (2014), whose margin at p = 1 is 1.

    The features form k equal blocks, and the target is +1 or −1 on all of a block. Half the
    examples set a random half of one block, and the others set a single feature. The defaults are
    those of their Figure 1.

    Example:
        >>> X, y, w = rj.datasets.blocks(jax.random.key(0), 100)
        >>> print(rj.margins.margin(w, X, y, 1))
        1.0
    """
    m, d, k = checks.count("m", m), checks.count("d", d), checks.count("k", k)
    if d % (2 * k):
        raise ValueError(f"d must be a multiple of 2·k = {2 * k}, got {d}.")
    return _blocks(checks.key(key), m, d, k)


@compiled(1, 2, 3, work=_entries)
def _blocks(key: Array, m: int, d: int, k: int) -> tuple[Array, Array, Array]:
    keys, size = jax.random.split(key, 4), d // k
    w = jnp.repeat(jax.random.rademacher(keys[0], (k,), float), size)
    chosen = jax.random.randint(keys[1], (m, 1, 1), 0, k) == jnp.arange(k)[None, :, None]
    ranks = jax.random.permutation(keys[2], jnp.tile(jnp.arange(size), (m, 1, 1)), 2, True)
    active = jnp.where(jax.random.bernoulli(keys[3], shape=(m, 1, 1)), size // 2, 1)
    X = (chosen & (ranks < active)).reshape(m, d).astype(w.dtype)
    return X, jnp.sign(dot(X, w)), w


def gaussian_with_margin(
    key: Array, m: int, d: int = 100, margin: float = 0.075
) -> tuple[Array, Array, Array]:
    """Standard Gaussian examples, kept only if their margin at p = 1 is at least `margin`.

    The target is a random vector of ±1. The defaults are those of Figure 1 in Balcan and Berlind
    (2014). `margin` may be at most 3/√d, where about one draw in sixty is kept.

    Example:
        >>> X, y, w = rj.datasets.gaussian_with_margin(jax.random.key(0), 100)
        >>> print(f"{rj.margins.margin(w, X, y, 1):.3f}")
        0.076
    """
    m, d = checks.count("m", m), checks.count("d", d)
    most = min(3 / math.sqrt(d), 1)
    margin = checks.scalar(
        "margin", margin, f"in [0, {most:.3g}]", lambda g: (g >= 0) & (g <= most)
    )
    return _gaussian_with_margin(checks.key(key), m, d, margin)


@compiled(1, 2, work=_entries)
def _gaussian_with_margin(key: Array, m: int, d: int, margin: Array) -> tuple[Array, Array, Array]:
    w = jax.random.rademacher(jax.random.fold_in(key, 0), (d,), float)

    def rejected(X: Array) -> Array:
        return (jnp.abs(dot(X, w)) < margin * jnp.abs(X).sum(1)) | (X == 0).all(1)

    def redraw(state: tuple[Array, Array]) -> tuple[Array, Array]:
        X, count = state
        fresh = jax.random.normal(jax.random.fold_in(key, count), (m, d))
        return jnp.where(rejected(X)[:, None], fresh, X), count + 1

    start = (jnp.zeros((m, d)), jnp.int32(1))
    X = jax.lax.while_loop(lambda state: rejected(state[0]).any(), redraw, start)[0] + 0 * margin
    return X, jnp.sign(dot(X, w)), w


def correlated_logistic(
    key: Array, m: int, d: int, *, correlation: float = 0.9, num_informative: int | None = None
) -> tuple[Array, Array, Array]:
    """Unit Gaussian features with correlation ρ^|j − k|, and labels from a logistic model.

    The target is scaled so that its scores have standard deviation 3.

    Args:
        key: a JAX key.
        m: the number of examples.
        d: the number of features.
        correlation: ρ, in [0, 1).
        num_informative: the target's non-zero weights; min(d, 20) by default.

    Example:
        >>> X, y, w = rj.datasets.correlated_logistic(jax.random.key(0), 50, 30)
        >>> print(X.shape, jnp.count_nonzero(w))
        (50, 30) 20
    """
    m, d = checks.count("m", m), checks.count("d", d)
    rho = checks.scalar("correlation", correlation, "in [0, 1)", lambda r: (r >= 0) & (r < 1))
    k = min(d, 20) if num_informative is None else checks.count("num_informative", num_informative)
    if k > d:
        raise ValueError(f"num_informative must be at most d = {d}, got {k}.")
    return _correlated_logistic(checks.key(key), m, d, rho, k)


@compiled(1, 2, work=_entries)
def _correlated_logistic(
    key: Array, m: int, d: int, rho: Array, informative: Array
) -> tuple[Array, Array, Array]:
    keys = jax.random.split(key, 5)
    w = jax.random.normal(keys[0], (d,)) * (
        jax.random.permutation(keys[1], d) < informative
    ).astype(float)

    def next_feature(last: Array, noise: Array) -> tuple[Array, Array]:
        feature = rho * last + jnp.sqrt(1 - rho**2) * noise
        return feature, feature

    noise = jax.random.normal(keys[3], (d, m))
    X = jax.lax.scan(next_feature, jax.random.normal(keys[2], (m,)), noise)[1].T
    # wᵀΣw in O(d): Σ is the sum of a decaying lower triangle and its transpose, less the identity.
    decayed = jax.lax.scan(lambda last, x: (rho * last + x,) * 2, jnp.zeros(()), w)[1]
    w *= 3 / jnp.sqrt(dot(w, 2 * decayed - w))
    positive = jax.random.bernoulli(keys[4], jax.nn.sigmoid(dot(X, w)))
    return X, jnp.where(positive, 1, -1).astype(X.dtype), w
