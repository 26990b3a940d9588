"""The matrix product and the norms that every layer shares."""

import math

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


def cholesky(matrix: Array, damping: Array) -> Array:
    """The lower factor of `matrix + diag(damping)`.

    Rounding can leave a semidefinite matrix indefinite; the damping then grows until it factors.
    """

    def failed(state: tuple[Array, Array]) -> Array:
        boost, factor = state
        return ~(jnp.diagonal(factor) > 0).all() & (boost < 1 / eps(matrix) ** 2)

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        boost, _ = state
        return 10 * boost, jnp.linalg.cholesky(matrix + jnp.diag(boost * damping))

    start = (jnp.ones((), matrix.dtype), jnp.zeros_like(matrix))
    return jax.lax.while_loop(failed, attempt, start)[1]


def solve(factor: Array, b: Array) -> Array:
    """Solves with a factor from `cholesky`."""
    return jax.scipy.linalg.cho_solve((factor, True), b)
