"""Sums of the edges over subsets that take example i with its own probability."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from radojax._backend import by_platform, dot
from radojax._data import Design
from radojax._utils import checks
from radojax.rados import _bits
from radojax.rados._sample import require_room_for_rados

_PHASES = 8  # The top three bits of a hash choose one.
_RUN = 64  # Rows that go to a group together, so that their sums are one small matrix product.


class TiltedPlan(NamedTuple):
    """How many rados to draw, and whether from groups of examples."""

    n: int
    grouped: bool

    @classmethod
    def choose(cls, n: int | None, design: Design) -> "TiltedPlan":
        """Checks `n`, or picks enough rados for a well-conditioned estimate of the Hessian."""
        m, d = design.shape
        n = max(256, 8 * d) if n is None else checks.count("n", n)
        require_room_for_rados(n, d, design.dtype)
        return cls(n, m >= _RUN * _num_groups(n))


def _num_groups(n: int) -> int:
    # The groups times their phases must be several times n, or they would limit the sample's rank.
    return max(n // 2, 64)


def tilted_offsets(
    key: Array, design: Design, factors: Array, margins: Array, plan: TiltedPlan, first: Array | int
) -> Array:
    """(n, d): Σ_i (b_ji − p_i)·factors_i·x_i, with b_ji = 1 at the rate p_i = sigmoid(−margins_i).

    Example i gets one hash, (a_i, c_i), and is drawn when a number made from it falls below p_i.
    That number is uniform, so each row is an exact draw, to 2^-32 in each probability. The rows
    depend on each other, but their second moment is unbiased, which is what a round needs.
    """
    example_key, phase_key = jax.random.split(_bits.threefry(key))
    seeds = jax.random.key_data(_bits.keys_at(example_key, first, len(margins)))
    # Draw the rarer outcome, whose probability has full relative precision. Taking the complement
    # flips the sign.
    rare = jax.nn.sigmoid(-jnp.abs(margins))[:, None]
    flipped = jnp.where(margins < 0, -factors, factors)[:, None]

    def centred(draws: Array) -> Array:
        drawn = draws < jnp.round(rare * 2.0**32).astype(jnp.uint32)
        return flipped * jnp.where(drawn, 1 - rare, -rare)

    if not plan.grouped:

        def one_by_one(numbers: Array) -> Array:
            draws = _bits.scramble(seeds[:, :1] + (seeds[:, 1:] | 1) * numbers[None])
            return design.transpose_times(centred(draws)).T

        return _in_batches(one_by_one, plan.n, len(margins))

    # Phase k turns every a_i by k/8 of a circle. A rado takes one phase from each group.
    groups = _num_groups(plan.n)
    turns = jnp.arange(_PHASES, dtype=jnp.uint32) * jnp.uint32(2**32 // _PHASES)
    table = design.run_sums(centred(seeds[:, :1] + turns[None]), _RUN, groups, first)
    group_seeds = jax.random.bits(phase_key, (2, groups), jnp.uint32)

    def from_table(numbers: Array) -> Array:
        phases = _bits.scramble(group_seeds[:1] + (group_seeds[1:] | 1) * numbers[:, None]) >> 29
        chosen = jax.nn.one_hot(phases, _PHASES, dtype=table.dtype).reshape(len(numbers), -1)
        return dot(chosen, table.reshape(groups * _PHASES, -1))

    return _in_batches(from_table, plan.n, groups * _PHASES)


def _in_batches(draw: Callable[[Array], Array], n: int, scratch: int) -> Array:
    """Draws rados by number, a few at a time, when each needs `scratch` numbers."""

    def with_batches(on_cpu: bool) -> Array:
        count = -(-n // max((2**20 if on_cpu else 2**22) // scratch, 16))
        numbers = jnp.arange(count * -(-n // count), dtype=jnp.uint32).reshape(count, -1)
        return jax.lax.map(draw, numbers).reshape(numbers.size, -1)[:n]

    return by_platform(with_batches)
