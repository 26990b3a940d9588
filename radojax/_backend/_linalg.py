"""The matrix product, norms and linear solvers."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from radojax._backend._operations import TRUE, ops, xp

HESSIAN_ROUNDING = 4
"""The rounding in a Hessian's entries, in units of eps, against which it is damped."""


def dot(a: Array, b: Array) -> Array:
    """`a @ b` at full precision."""
    return ops.dot(a, b)


def eps(x: Array | np.ndarray) -> float:
    """The rounding unit of `x`'s dtype."""
    return float(np.finfo(x.dtype).eps)


def magnitude(x: Array) -> Array:
    """`abs(x)` with derivative 0 at 0, where `xp.abs` has 1."""
    return x * xp.sign(x)


def ratio(a: Array, b: Array) -> Array:
    """`a / b`, and 0 where `b` is 0, with finite derivatives there."""
    return ops.ratio(a, b)


def nan_unless(valid: Array, dtype: DTypeLike) -> Array:
    """0 where `valid`, and NaN elsewhere: added to a result, it marks bad input under `jit`.

    A literal NaN would trip `jax.debug_nans` and `checkify` on good input too. And the CPU compiler
    folds 0/`valid` into such a literal, which it then drops from a product.
    """
    return xp.sqrt(xp.asarray(valid).astype(dtype) - 1)


def largest(x: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """`x.max(axis)`, and NaN if an entry is. On a CPU, XLA's own maximum may drop a NaN."""
    if not ops.compiles:
        return x.max(axis, keepdims=keepdims)
    is_clean = ~xp.isnan(x).any(axis, keepdims=keepdims)
    return x.max(axis, keepdims=keepdims) + nan_unless(is_clean, x.dtype)


def power(x: Array, exponent: float) -> Array:
    """`x ** exponent` for `x >= 0`, with value and derivative 0 at 0."""
    safe = xp.where(x == 0, 1, x)
    return xp.where(x == 0, 0, xp.sqrt(safe) if exponent == 0.5 else safe**exponent)


def norm(x: Array, p: float, axis: int = -1) -> Array:
    """The p-norm along an axis, without overflow or underflow, and with gradient 0 at 0."""
    size = magnitude(x)
    if p == 1:
        return size.sum(axis)
    if p == math.inf:
        return largest(size, axis)
    top = ops.stop_gradient(size.max(axis, keepdims=True))
    unit = size / xp.where(top == 0, 1, top)
    total = (unit * unit if p == 2 else power(unit, p)).sum(axis)
    return top.squeeze(axis) * power(total, 1 / p)


def logsumexp(x: Array) -> Array:
    """log Σ e^x along the last axis."""
    top = ops.stop_gradient(x.max(-1, keepdims=True))
    top = xp.where(xp.isfinite(top), top, 0)
    return top[..., 0] + xp.log(xp.exp(x - top).sum(-1))


def softmax(x: Array) -> Array:
    """e^x over its sum along the last axis."""
    terms = xp.exp(x - ops.stop_gradient(x.max(-1, keepdims=True)))
    return terms / terms.sum(-1, keepdims=True)


def typical(values: Array) -> Array:
    """The geometric mean of the non-zero values, or 1."""
    known = values != 0
    logs = xp.log(xp.where(known, values, 1))
    return xp.exp(logs.sum() / xp.maximum(known.sum(dtype=values.dtype), 1))


def conjugate(p: float) -> float:
    """The q with 1/p + 1/q = 1."""
    if p == 1:
        return math.inf
    return 1.0 if p == math.inf else p / (p - 1)


def after(earlier: Array, matrix: Array) -> Array:
    """`matrix`, as a value that a compiled program has only once it has the `earlier` one.

    In jaxlib 0.10, a batched LAPACK call waits for the CPU's other threads. On two cores, two such
    calls that run at once can wait for each other for ever.
    """
    return matrix + 0 * earlier[0, 0]


def cholesky(matrix: Array, damping: Array, added: Array | float = 0) -> tuple[Array, Array]:
    """The lower factor of `matrix + diag(added + damping)`, and the damping that was used.

    Rounding can leave a semidefinite matrix indefinite; the damping then grows until it factors.
    """

    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        # Under `vmap`, a run that has succeeded repeats its last attempt.
        boost = xp.where(state[0], 10, 1) * state[1]
        lower = ops.cholesky(ops.plus_diagonal(matrix, added + boost * damping))
        return xp.isnan(lower[-1, -1]) & (boost < 1 / eps(matrix) ** 2), boost, lower

    start = (TRUE, xp.full((), 0.1, matrix.dtype), xp.zeros_like(matrix))
    _, boost, lower = ops.while_loop(lambda state: ops.in_any_run(state[0]), attempt, start)
    return lower, boost * damping


class Factor(NamedTuple):
    """The Cholesky factor of a matrix plus a diagonal.

    `diagonal` is that of the sum. `damping` is what was added, including any that the factorisation
    needed to succeed. The method's rounding does not depend on the scales of the columns.
    """

    lower: Array
    diagonal: Array
    damping: Array

    @classmethod
    def of(cls, matrix: Array, added: Array) -> "Factor":
        diagonal = xp.abs(ops.diagonal(matrix)) + added
        rounding = HESSIAN_ROUNDING * eps(diagonal) * diagonal
        lower, damping = cholesky(matrix, rounding, added)
        return cls(lower, diagonal, added + damping)

    def solve(self, b: Array) -> Array:
        return ops.cho_solve(self.lower, b)

    def whitening(self) -> Array:
        """The inverse factor W, for which WᵀW is the inverse of the factored matrix."""
        return ops.invert_triangular(self.lower)

    def pivots(self) -> Array:
        """The squared pivots over the diagonal; near 0 if a column depends on earlier ones."""
        return xp.square(ops.diagonal(self.lower)) / self.diagonal


class Search(NamedTuple):
    """Where conjugate gradients stand.

    Attributes:
        remainder: b − `product(x)`.
        energy: its squared length under the preconditioner.
        first_energy: that of b.
    """

    x: Array
    remainder: Array
    direction: Array
    energy: Array
    first_energy: Array
    steps: Array


def conjugate_gradients(
    product: Callable[[Array], Array],
    b: Array,
    precondition: Callable[[Array], Array],
    solved: Callable[[Search], Array],
    max_steps: int,
) -> Search:
    """Seeks the x with `product(x)` = b for a semidefinite product, until it is `solved`.

    JAX's own version stops on the remainder's plain length, which depends on the units of each
    coordinate, and does not say whether it got there.
    """

    def advance(last: Search) -> Search:
        pushed = product(last.direction)
        length = ratio(last.energy, dot(last.direction, pushed))
        x, remainder = last.x + length * last.direction, last.remainder - length * pushed
        preconditioned = precondition(remainder)
        energy = dot(remainder, preconditioned)
        direction = preconditioned + ratio(energy, last.energy) * last.direction
        # With no curvature left along the direction, further steps would change nothing.
        steps = xp.where(length > 0, last.steps + 1, max_steps)
        return Search(x, remainder, direction, energy, last.first_energy, steps)

    direction = precondition(b)
    energy = dot(b, direction)
    start = Search(xp.zeros_like(b), b, direction, energy, energy, xp.int32(0))
    return ops.while_loop(lambda at: ~solved(at) & (at.steps < max_steps), advance, start)
