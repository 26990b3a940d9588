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

_TO_BOUNDARY = 0.99  # The share of the way to the nearest zero that a step may go.


class Duals(NamedTuple):
    """P and s for one block of terms, with a row for each; or a change in them."""

    multipliers: Array
    slacks: Array

    @classmethod
    def centred(cls, values: Array, room: Array) -> "Duals":
        """A start for these values v, whose slacks are at least `room`."""
        slacks = values.max(1, keepdims=True) - values + room
        return cls(xp.full_like(slacks, 1 / slacks.shape[1]), slacks)

    def stiffness(self, cap: Array) -> Array:
        """About P/s, and under the cap."""
        return self.multipliers / (self.slacks + self.multipliers / cap)


class Iterate(NamedTuple):
    theta: Array
    duals: list[Duals]


def predicted_and_corrected(
    iterate: Iterate,
    weights: list[Array],
    solve: Callable[[list[Array]], tuple[Array, list[Array]]],
) -> Iterate:
    """The next iterate.

    Args:
        weights: each block's w.
        solve: gives the Newton step in θ and in each block's P, when offsets are added to each v.
    """

    def toward(products: list[Array]) -> tuple[Iterate, Array]:
        """The step that makes P·s equal these products, and how much of it can be taken."""
        offsets = [
            own / duals.multipliers for own, duals in zip(products, iterate.duals, strict=True)
        ]
        move, changes = solve(offsets)
        steps, falls = [], []
        for (P, s), dP, offset, w in zip(iterate.duals, changes, offsets, weights, strict=True):
            dP, ds = (xp.where(w[:, None] > 0, v, 0) for v in (dP, offset - s * (1 + dP / P)))
            steps.append(Duals(dP, ds))
            falls.append(xp.maximum(-dP / P, -ds / s).max())
        fall = functools.reduce(xp.maximum, falls)
        return Iterate(move, steps), 1 / xp.maximum(fall / _TO_BOUNDARY, 1)

    def moved(step: Iterate, length: Array) -> Iterate:
        result: Iterate = jax.tree.map(lambda now, by: now + length * by, iterate, step)
        return result

    def complementarity(at: Iterate) -> Array:
        totals = (dot(w, ops.row_dots(*duals)) for w, duals in zip(weights, at.duals, strict=True))
        return functools.reduce(xp.add, totals)

    predictor, length = toward([xp.zeros_like(duals.slacks) for duals in iterate.duals])
    count = sum(
        w.sum() * duals.slacks.shape[1] for w, duals in zip(weights, iterate.duals, strict=True)
    )
    now = complementarity(iterate)
    centring = now / count * (complementarity(moved(predictor, length)) / now) ** 3
    theta, blocks = moved(*toward([centring - length * dP * ds for dP, ds in predictor.duals]))
    return Iterate(theta, [Duals(P / P.sum(1, keepdims=True), s) for P, s in blocks])
