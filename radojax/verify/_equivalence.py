"""Compares a pair's example loss with its rado loss over all 2^m rados."""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import compiled, dot, eps, largest
from radojax._utils import Scalar, checks
from radojax.objectives import penalty, regularize_rados
from radojax.pairs import PAIRS, LossPair, check_pair
from radojax.rados import Rados
from radojax.regularizers import Lq, Regularizer, Unpenalized, bind
from radojax.verify._classes import equivalence_in_classes
from radojax.verify._draws import draw_margins, generator_from, limited_examples, subset_sums
from radojax.verify._report import Check, Report, worst

_BLOCK_BITS = 16
_SCALES = (1.0, 0.4, 2.5)  # Three, so that each meets each of the five kinds of draw.
_OTHER_SIZES = (5, 3)  # The first that is not m is checked too.
_ORDINARY_REACH = 10  # No exponential of a sum of 30 margins up to this size overflows.
_RELATIVE = 2.0**-42  # About a thousand rounding units, since 2^m terms are summed.


def equivalence(
    key: Array,
    pair: LossPair,
    *,
    num_classes: int = 2,
    num_examples: int | None = None,
    mu: Scalar | None = None,
    regularizer: Regularizer | None = None,
    num_features: int | None = None,
) -> Report:
    """Checks that a pair's two losses agree in value and gradient, by enumerating every rado.

    The losses are the paper's formulas, so the hinge has its kink at 0.

    Margins are drawn ordinary, small, large, zero and tied: 100 draws up to m = 20, falling to 5
    from m = 25, and 5 more at another m. At a kink, equal functions may return different
    subgradients, so for a pair that is not `smooth` the zero and tied draws compare gradients just
    beside the point. If a loss overflows, the report says so, and compares the other draws.

    Args:
        key: a JAX key.
        pair: the pair to test.
        num_classes: K. Above 2, one of the four pairs is checked on all K^m rados, through
            `multiclass_loss`, with hard and soft labels and with a margin.
        num_examples: m. By default 12, or for K classes as many as give up to 4,096 rados. At most
            30 for the four pairs, whose rados are streamed, 22 for others, and a million rados for
            K classes.
        mu: the scale μ > 0. By default the draws take turns at several, and the losses must depend
            on it.
        regularizer: if given, checks Theorem 7 of Nock (2016): the example loss plus ω·Ω(θ) against
            the rado loss of the rados that `regularize_rados` moves.
        num_features: the length of θ; by default 5, or what the regularizer's arrays imply.

    Example:
        >>> rj.verify.equivalence(jax.random.key(0), rj.LOG_EXP, regularizer=rj.Lasso(0.3)).ok
        True
    """
    if checks.count("num_classes", num_classes, least=2) > 2:
        if regularizer is not None:
            raise ValueError("Theorem 7 is checked for two classes only. Leave out regularizer.")
        return equivalence_in_classes(key, pair, num_classes, num_examples, mu)
    rng, streams = generator_from(key), check_pair(pair).facts.join_blocks is not None
    limit = (30, "for the four pairs") if streams else (22, "for a pair that cannot be streamed")
    m = limited_examples(12 if num_examples is None else num_examples, *limit)
    scales = _SCALES if mu is None else (checks.positive("mu", mu),)
    d = _width(regularizer) if num_features is None else checks.count("num_features", num_features)
    draws = draw_margins(rng, m, 1.0, rounds=int(np.clip(2.0 ** (25 - m), 1, 20)))
    if pair not in PAIRS:
        # A second size, which costs a compilation, catches a constant that stands in place of m.
        draws += draw_margins(rng, _OTHER_SIZES[m == _OTHER_SIZES[0]], 1.0, rounds=1)
    rows = []
    with jax.enable_x64(True):
        bound = bind(regularizer, d, np.float64)
        for draw, scale in zip(draws, itertools.cycle(scales)):
            z, theta = scale * draw["z"], rng.normal(size=d) * draw["z"].any()
            draw |= {"m": len(z), "z": z, "mu": scale} | (
                {} if regularizer is None else {"theta": theta}
            )
            value, gradient = _gaps(z, theta, pair, bound, scale)
            if not pair.smooth and draw["kind"] in ("zero", "tied"):
                beside = z + 1e-6 * scale * rng.normal(size=len(z))
                _, gradient = _gaps(beside, theta, pair, bound, scale)
            rows.append(np.array([value, gradient]))
        claims, notes = _compare(np.array(rows), draws)
        if mu is None and len({float(_example_loss(pair, draws[0]["z"], s)) for s in scales}) == 1:
            claims.append(Check("losses depend on mu", np.inf, 0.0, draws[0]))
            notes.append("The example loss ignores mu, which should divide the margins.")
    moved = "" if regularizer is None else f", moved for {type(regularizer).__name__}"
    listed = ", ".join(f"{scale:g}" for scale in scales)
    title = f"{pair.name} on all 2^{m} rados{moved}, mu = {listed}, {len(draws)} draws"
    return Report(title, tuple(claims), tuple(notes))


def _compare(results: np.ndarray, draws: list[dict[str, Any]]) -> tuple[list[Check], list[str]]:
    """Checks from each draw's gap and tolerance, in value and in gradient."""
    finite = np.isfinite(results).all((1, 2))
    reaches = np.array([np.abs(draw["z"]).max() / draw["mu"] for draw in draws])
    # NaN on margins that are small is no overflow, and stays a plain failure.
    overflowed = ~finite & (reaches > _ORDINARY_REACH)
    kept = [draw for draw, lost in zip(draws, overflowed, strict=True) if not lost]
    sides = zip(("value", "gradient"), results[~overflowed].transpose(1, 2, 0), strict=True)
    claims = [worst(name, gaps, limits, kept) for name, (gaps, limits) in sides]
    if not overflowed.any():
        return claims, []
    first = np.where(overflowed, reaches, np.inf).argmin()
    rest = "hold" if all(claim.ok for claim in claims) else "fail too"
    note = (
        f"A loss overflowed on {overflowed.sum()} draws, from |z|/mu = {reaches[first]:.3g}. The "
        f"identities {rest} on the others, which include all up to |z|/mu = "
        f"{reaches[reaches < reaches[first]].max():.3g}. Write the loss with jax.nn.softplus or "
        "jax.nn.logsumexp, which do not overflow."
    )
    return [*claims, Check("no overflow", np.inf, 0.0, draws[first])], [note]


def _width(regularizer: Regularizer | None) -> int:
    if isinstance(regularizer, Unpenalized):
        needed = max(
            (index + 1 if index >= 0 else -index for index in regularizer.indices), default=0
        )
        return max(_width(regularizer.regularizer) + len(set(regularizer.indices)), needed)
    if isinstance(regularizer, Lq) and regularizer.groups is not None:
        return len(regularizer.groups)
    return next((len(leaf) for leaf in jax.tree.leaves(regularizer) if np.ndim(leaf)), 5)


@compiled()
def _example_loss(pair: LossPair, z: Array, mu: Array) -> Array:
    return pair.example_loss(z, mu)


@compiled(work=lambda z, *_: 2 ** len(z))
def _gaps(
    z: Array, theta: Array, pair: LossPair, regularizer: Regularizer | None, mu: Array
) -> tuple[Array, Array]:
    """(gap, tolerance) for the value, and for the gradient in z and θ."""
    m = len(z)

    def example_side(z: Array, theta: Array) -> Array:
        return pair.example_loss(z, mu) + penalty(regularizer, theta)

    def moved_margin(theta: Array) -> Array:
        """What moving a rado adds to its margin: the margin of the moved empty rado."""
        if regularizer is None:
            return jnp.zeros(())
        empty = Rados(jnp.zeros_like(theta), jnp.zeros_like(theta)[None], m)
        return dot(regularize_rados(theta, empty, pair, regularizer, mu=mu).values[0], theta)

    def rado_side(z: Array, theta: Array) -> Array:
        return pair.to_example_scale(_rado_loss(pair, z, moved_margin(theta), mu), m)

    (left, left_slopes), (right, right_slopes) = (
        jax.value_and_grad(side, (0, 1))(z, theta) for side in (example_side, rado_side)
    )
    # Rounding in a rado's margin, which is as large as `reach`, moves the loss and its weights.
    reach = (jnp.abs(z).sum() + jnp.abs(moved_margin(theta))) / mu
    steepest = mu * jnp.abs(left_slopes[0]).max()
    # The loss near 0 may be a difference of larger terms. Its values at margins of ±μ show their
    # size.
    near = (pair.example_loss(jnp.full_like(z, side * mu), mu) for side in (-1, 0, 1))
    terms = sum(map(jnp.abs, near))
    steepest += terms / m
    size = jnp.abs(left) + terms + reach * steepest
    slope_size = (1 + reach) * steepest * (1 / mu + jnp.abs(left_slopes[1]).max())
    slope_gap = largest(jnp.abs(jnp.concatenate(left_slopes) - jnp.concatenate(right_slopes)))
    # The blocks' terms are nearly equal, so their rounding errors can share a sign and add up.
    relative = _RELATIVE + 2.0 ** (m - _BLOCK_BITS) * eps(z)
    return (
        jnp.stack([jnp.abs(left - right), relative * size]),
        jnp.stack([slope_gap, relative * slope_size]),
    )


def _rado_loss(pair: LossPair, z: Array, common: Array, mu: Array) -> Array:
    """The rado loss of the margins `common + s_J`, each formed and handed to the pair."""
    if pair.facts.join_blocks is None or len(z) <= _BLOCK_BITS:
        return pair.rado_loss(common + subset_sums(z), mu)
    low, high = z[:_BLOCK_BITS], common + subset_sums(z[_BLOCK_BITS:])
    # The pair's rule holds for any numbers cut into equal blocks, not only for subset sums.
    means = (subset_sums(low).mean() + high) / mu
    return pair.facts.join_blocks(_block_losses(pair, low, high, mu), means)


def _block_loss(pair: LossPair, low: Array, start: Array, mu: Array) -> Array:
    half = len(low) // 2
    margins = (start + subset_sums(low[half:]))[:, None] + subset_sums(low[:half])[None]
    return pair.rado_loss(margins.ravel(), mu)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _block_losses(pair: LossPair, low: Array, high: Array, mu: Array) -> Array:
    return jax.lax.map(lambda start: _block_loss(pair, low, start, mu), high)


@_block_losses.defjvp
def _block_losses_jvp(pair: LossPair, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # Each block is differentiated while it is in the cache, so the rados are formed once.
    low, high, mu = primals
    differentiate = jax.value_and_grad(functools.partial(_block_loss, pair), (0, 1))
    losses, slopes = jax.lax.map(lambda start: differentiate(low, start, mu), high)
    return losses, dot(slopes[0], tangents[0]) + slopes[1] * tangents[1]
