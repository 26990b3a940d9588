"""Finding the columns that hold one value in every row, as an intercept's column of ones does."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import Layout, while_loop
from radojax._data._design import Design

_SAMPLED_ROWS = 16


def constant_columns(design: Design, counted: Array, layout: Layout) -> Array:
    """(d,): the value of each column that is the same in all the counted rows, and 0 elsewhere.

    A few rows rule out most columns, and only the others are read in full. It runs on JAX, inside
    `over_rows`.
    """
    design, (m, d) = jax.lax.stop_gradient(design), design.shape
    counted = jax.lax.optimization_barrier(counted)  # XLA would take minutes to fold a constant.
    spaced = np.linspace(0, m - 1, _SAMPLED_ROWS).astype(np.int32)
    # This is `counted.argmax()`, which XLA does not vectorise.
    earliest = jnp.where(counted, jnp.arange(m, dtype=jnp.int32), m).min()
    rows = jnp.append(jnp.minimum(earliest, m - 1), spaced)
    sample = design.take_rows(rows)
    first = sample[0]
    candidates = (first != 0) & ((sample == first[None]) | ~counted[rows][:, None]).all(0)

    def check_one(state: tuple[Array, Array]) -> tuple[Array, Array]:
        pending, confirmed = state
        column = pending.argmax()
        holds = ((design.take_column(column) == first[column]) | ~counted).all()
        is_this = jnp.arange(d, dtype=column.dtype) == column
        return pending & ~is_this, confirmed | (is_this & holds)

    start = candidates, candidates & False
    confirmed = while_loop(lambda state: state[0].any(), check_one, start)[1]
    values = jnp.where(confirmed, first, 0)
    # The devices must agree on the value. Those with no counted row are ignored.
    high, low = (layout.largest(jnp.where(earliest < m, v, -jnp.inf)) for v in (values, -values))
    return jnp.where(high == -low, high, 0)


def common_constants(a: Array | None, b: Array | None) -> Array | None:
    """The `constant_columns` of the union of two sets of rows; None if either's are unknown."""
    return None if a is None or b is None else jnp.where(a == b, a, 0)
