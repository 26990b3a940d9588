"""The matrix product, norms and linear solvers."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


def dot(a: Array, b: Array) -> Array:
    """`a @ b` at full precision.

    A GPU's default for float32 is TF32, whose ten mantissa bits swamp the offsets of a rado.
    Products of int8 accumulate in int32, where they are exact.
    """
    exact = jnp.int32 if a.dtype == jnp.int8 else None
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST, preferred_element_type=exact)


def eps(x: Array) -> float:
    """The rounding unit of `x`'s dtype."""
    return float(jnp.finfo(x.dtype).eps)


def magnitude(x: Array) -> Array:
    """`abs(x)` with derivative 0 at 0, where `jnp.abs` has 1."""
    return x * jnp.sign(x)


def ratio(a: Array, b: Array) -> Array:
    """`a / b`, and 0 where `b` is 0, with finite derivatives there."""
    return jnp.where(b == 0, 0, a / jnp.where(b == 0, 1, b))


def power(x: Array, exponent: float) -> Array:
    """`x ** exponent` for `x >= 0`, with value and derivative 0 at 0."""
    safe = jnp.where(x == 0, 1, x)
    return jnp.where(x == 0, 0, jnp.sqrt(safe) if exponent == 0.5 else safe**exponent)


def norm(x: Array, p: float, axis: int = -1) -> Array:
    """The p-norm along an axis, without overflow or underflow, and with gradient 0 at 0."""
    size = magnitude(x)
    if p == 1:
        return size.sum(axis)
    if p == math.inf:
        return size.max(axis)
    top = jax.lax.stop_gradient(size.max(axis, keepdims=True))
    unit = ratio(size, top)
    total = (unit * unit if p == 2 else power(unit, p)).sum(axis)
    return top.squeeze(axis) * power(total, 1 / p)


def conjugate(p: float) -> float:
    """The q with 1/p + 1/q = 1."""
    if p == 1:
        return math.inf
    return 1.0 if p == math.inf else p / (p - 1)


def diagonal_of(matrix: Array) -> Array:
    """A square matrix's diagonal, as a slice. `jnp.diagonal` is a gather, which compiles slowly."""
    return jax.lax.slice(matrix.ravel(), (0,), (matrix.size,), (len(matrix) + 1,))


def plus_diagonal(matrix: Array, diagonal: Array) -> Array:
    """`matrix + diag(diagonal)`."""
    rows, columns = (jax.lax.broadcasted_iota(jnp.int32, matrix.shape, axis) for axis in (0, 1))
    return jnp.where(rows == columns, matrix + diagonal[None], matrix)


def cholesky(matrix: Array, damping: Array) -> tuple[Array, Array]:
    """The lower factor of `matrix + diag(damping)`, and the damping that was used.

    Rounding can leave a semidefinite matrix indefinite; the damping then grows until it factors.
    """

    def failed(state: tuple[Array, Array]) -> Array:
        boost, factor = state
        return ~(diagonal_of(factor) > 0).all() & (boost < 1 / eps(matrix) ** 2)

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        boost, _ = state
        damped = plus_diagonal(matrix, 10 * boost * damping)
        return 10 * boost, jax.lax.linalg.cholesky(damped, symmetrize_input=False)

    start = (jnp.full((), 0.1, matrix.dtype), jnp.zeros_like(matrix))
    boost, factor = jax.lax.while_loop(failed, attempt, start)
    return factor, boost * damping


def solve(factor: Array, b: Array) -> Array:
    """Solves with a factor from `cholesky`."""
    return jax.scipy.linalg.cho_solve((factor, True), b)


class _Search(NamedTuple):
    x: Array
    remainder: Array
    direction: Array
    size: Array
    steps: Array


def conjugate_gradients(
    product: Callable[[Array], Array],
    b: Array,
    precondition: Callable[[Array], Array],
    solved: Callable[[Array, Array], Array],
    max_steps: int,
) -> tuple[Array, Array]:
    """x with `product(x)` = b for a semidefinite product, and the remainder b − `product(x)`.

    `solved(x, remainder)` ends the search. JAX's own version stops on the remainder's plain length,
    which depends on the units of each coordinate, and does not say whether it got there.
    """

    def advance(search: _Search) -> _Search:
        preconditioned = precondition(search.remainder)
        size = (search.remainder * preconditioned).sum()
        direction = preconditioned + ratio(size, search.size) * search.direction
        pushed = product(direction)
        length = ratio(size, (direction * pushed).sum())
        x, remainder = search.x + length * direction, search.remainder - length * pushed
        # With no curvature left along the direction, further steps would change nothing.
        steps = jnp.where(length > 0, search.steps + 1, max_steps)
        return _Search(x, remainder, direction, size, steps)

    def continues(search: _Search) -> Array:
        return ~solved(search.x, search.remainder) & (search.steps < max_steps)

    zero = jnp.zeros_like(b)
    start = _Search(zero, b, zero, jnp.zeros((), b.dtype), jnp.int32(0))
    return jax.lax.while_loop(continues, advance, start)[:2]
