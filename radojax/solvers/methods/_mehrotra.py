"""Mehrotra's predictor-corrector step, for an objective with terms of the form w_i·max_k v_ik(θ).

Each v_ik has a multiplier P_ik, which sum to 1 over k, and a slack s_ik below the max. The steps
take the products P_ik·s_ik to 0 together. The ratio P/s is capped, as in Friedlander and Orban's
(2012) exact regularization, so that float32 can follow them all the way.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
from jax import Array

from radojax._backend import dot, ops, xp

_TO_BOUNDARY = 0.995  # The share of the way to the nearest zero that a step may go.
_LONGER = 0.3  # What each recentring tries to add to the step's length.


class Duals(NamedTuple):
    """P and s for one block of terms, with a row for each; or a change in them."""

    multipliers: Array
    slacks: Array

    @classmethod
    def centred(cls, values: Array, room: Array) -> "Duals":
        """A start for these values v, whose slacks are at least `room`."""
        slacks = values.max(1, keepdims=True) - values + room
        return cls(xp.full_like(slacks, 1 / slacks.shape[1]), slacks)

    def barrier(self, cap: Array) -> Array:
        """About P/s, and under the cap."""
        return self.multipliers / (self.slacks + self.multipliers / cap)


class Iterate(NamedTuple):
    """θ, a smooth loss's slopes as a dual variable or None, and each block's P and s."""

    theta: Array
    slopes: Array | None
    duals: list[Duals]


class _Trial(NamedTuple):
    """A step, how much of it can be taken, the products that it aims at, and their typical size."""

    step: Iterate
    length: Array
    products: list[Array]
    centring: Array


def complementarity(iterate: Iterate, weights: list[Array]) -> Array:
    """Σ w·P·s over all the blocks."""
    totals = (dot(w, ops.row_dots(*duals)) for w, duals in zip(weights, iterate.duals, strict=True))
    return functools.reduce(xp.add, totals)


def predicted_and_corrected(
    iterate: Iterate,
    weights: list[Array],
    solve: Callable[[list[Array]], tuple[Array, Array | None, list[Array]]],
    recentrings: int = 0,
) -> Iterate:
    """The next iterate.

    Args:
        weights: each block's w.
        solve: gives the Newton step in θ, the slopes and each block's P, with offsets on each v.
        recentrings: at most so many more solves are spent on a longer step (Gondzio, 1996).
    """

    def toward(products: list[Array]) -> tuple[Iterate, Array]:
        """The step that makes P·s equal these products, and how much of it can be taken."""
        offsets = [
            own / duals.multipliers for own, duals in zip(products, iterate.duals, strict=True)
        ]
        move, slopes, changes = solve(offsets)
        steps, falls = [], []
        for (P, s), dP, offset, w in zip(iterate.duals, changes, offsets, weights, strict=True):
            dP, ds = (xp.where(w[:, None] > 0, v, 0) for v in (dP, offset - s * (1 + dP / P)))
            steps.append(Duals(dP, ds))
            falls.append(xp.maximum(-dP / P, -ds / s).max())
        fall = functools.reduce(xp.maximum, falls)
        return Iterate(move, slopes, steps), 1 / xp.maximum(fall / _TO_BOUNDARY, 1)

    def moved(step: Iterate, length: Array) -> Iterate:
        result: Iterate = jax.tree.map(lambda now, by: now + length * by, iterate, step)
        return result

    count = sum(
        w.sum() * duals.slacks.shape[1] for w, duals in zip(weights, iterate.duals, strict=True)
    )
    now = complementarity(iterate, weights)

    def correct(turn: Array, last: _Trial) -> _Trial:
        """The predictor in the first turn, and the corrector in the second."""
        reduction = complementarity(moved(last.step, last.length), weights) / now
        centring = xp.where(turn == 0, 0, now / count * reduction**3)
        products = [centring - last.length * dP * ds for dP, ds in last.step.duals]
        return _Trial(*toward(products), products, centring)

    def recentre(carry: tuple[_Trial, Array]) -> tuple[_Trial, Array]:
        """Aims to bring the outlying products of a longer step to within a factor of ten."""
        last, left = carry
        longer = moved(last.step, xp.minimum(last.length + _LONGER, 1))
        low, high = last.centring / 10, 10 * last.centring
        products = [
            own + xp.maximum(xp.clip(P * s, low, high) - P * s, -high)
            for own, (P, s) in zip(last.products, longer.duals, strict=True)
        ]
        trial = _Trial(*toward(products), products, last.centring)
        return ops.select(trial.length > last.length, (trial, left - 1), (last, 0 * left))

    still, zero = jax.tree.map(xp.zeros_like, iterate), xp.zeros_like(now)
    trial = ops.fori_loop(0, 2, correct, _Trial(still, zero, [s for _, s in still.duals], zero))
    if recentrings:
        trial, _ = ops.while_loop(
            lambda at: (at[1] > 0) & (at[0].length < 1), recentre, (trial, xp.int32(recentrings))
        )
    return moved(trial.step, trial.length)
