"""The back end: an array namespace, and the few operations that NumPy and JAX do differently.

An entry point chooses one and activates it. Everything below writes `xp.where` and `ops.scan`,
and never asks which it has. Outside an entry point, JAX is active.
"""

import abc
import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Generic, TypeVar, cast

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from radojax._backend._types import Flag, Index, Tree

T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")
ArrayT = TypeVar("ArrayT", Array, np.ndarray)

# Flags for a solver's state. Unlike Python's own, `~` negates them on either back end.
TRUE, FALSE = cast(Array, np.True_), cast(Array, np.False_)


class Backend(abc.ABC, Generic[ArrayT]):
    """What the solvers need beyond an array namespace."""

    name: ClassVar[str]
    xp: ClassVar[Any]

    compiles: ClassVar[bool]
    """Whether each new shape costs a compilation."""

    def padded_size(self, size: int, *, unit: int, steps: int) -> int:
        """The size to pad an axis to, so that nearby sizes share a compilation.

        It is a multiple of `unit`, and one of `steps` sizes in each doubling. NumPy pads nothing.
        """
        unit = max(unit, 2 ** (size.bit_length() - 1) // steps)
        return -(-size // unit) * unit if self.compiles else size

    @contextlib.contextmanager
    def activated(self) -> Iterator[None]:
        """Makes this the back end of the current thread."""
        token = _active.set(self)
        try:
            with np.errstate(all="ignore"):  # As in JAX, a bad value shows as NaN in the result.
                yield
        finally:
            _active.reset(token)

    def while_loop(self, condition: Callable[[T], Flag], body: Callable[[T], T], state: T) -> T:
        """As in `jax.lax`. Outside a trace it is a Python loop, which may have side effects."""
        while condition(state):
            state = body(state)
        return state

    def only_if(self, condition: Flag, compute: Callable[[U], T], operand: U, otherwise: T) -> T:
        """`compute(operand)` if the condition holds."""
        return compute(operand) if condition else otherwise

    def in_any_run(self, flag: Flag) -> Flag:
        """Under `vmap`, whether the flag holds for any run of the batch; otherwise the flag."""
        return flag

    def in_own_run(self, flag: Flag, new: T, old: T) -> T:
        """Where `in_any_run(flag)` is known to hold: `new`, but `old` for runs without the flag."""
        return new

    @abc.abstractmethod
    def fori_loop(self, start: int, stop: int, body: Callable[[ArrayT, T], T], state: T) -> T: ...

    @abc.abstractmethod
    def scan(self, body: Callable[[T, U], tuple[T, V]], state: T, items: U) -> tuple[T, V]:
        """As in `jax.lax`."""

    def map(self, function: Callable[[U], T], items: U) -> T:
        """The stacked results for each row of `items`, computed one at a time."""
        return self.scan(lambda _, item: (None, function(item)), None, items)[1]

    def vectorized_map(self, function: Callable[[U], T], items: U) -> T:
        """`map`, for rows that are small enough to be computed together."""
        return self.map(function, items)

    def unless_batched(
        self, alone: Callable[..., T], batched: Callable[..., T], *arguments: Tree
    ) -> T:
        """`alone(*arguments)`, except under `vmap`, which maps `batched` instead."""
        return alone(*arguments)

    @abc.abstractmethod
    def select(self, condition: Flag, a: T, b: T) -> T:
        """The tree `a` where the scalar condition holds, and `b` otherwise."""

    def stop_gradient(self, tree: T) -> T:
        return tree

    def clamped(self, x: ArrayT) -> ArrayT:
        """Infinite values as huge finite ones, with a derivative of 1. Host data has none."""
        return x

    def barrier(self, tree: T) -> T:
        """The same values, which a compiler may not reorder arithmetic across."""
        return tree

    def with_derivative_rule(self, attach: Callable[[T], T], value: T) -> T:
        """`attach(value)`, which adds a custom derivative; just `value` if none can be taken."""
        return value

    def placeholder(self, compute: Callable[..., T], *arguments: Tree) -> T | None:
        """What a loop carries until it has run `compute`: zeros, where its type is fixed."""
        return None

    def subset(self, is_needed: ArrayT) -> ArrayT | None:
        """The rows to work on, where the others would change nothing; None for all of them.

        A compiled program has fixed shapes, so only the host leaves rows out.
        """
        return None

    def take_rows(self, array: ArrayT, rows: ArrayT | None) -> ArrayT:
        """The rows of a `subset`."""
        return array

    def put_rows(self, buffer: ArrayT, rows: ArrayT | None, values: ArrayT) -> ArrayT:
        """Replaces the rows of a `subset`, in a buffer that the caller has no use for."""
        return values

    @abc.abstractmethod
    def place(self, array: np.ndarray) -> ArrayT:
        """A host array as this back end's."""

    @abc.abstractmethod
    def set_at(self, array: ArrayT, index: Index, values: ArrayLike) -> ArrayT:
        """A copy with some entries replaced. No entry may be named twice."""

    @abc.abstractmethod
    def overwrite(self, buffer: ArrayT, row: Index, values: ArrayLike) -> ArrayT:
        """`set_at` for a buffer that the caller has no more use for.

        Under `vmap`, a run may name the row past the end, and so write nothing.
        """

    @abc.abstractmethod
    def add_at(self, array: ArrayT, index: Index, values: ArrayLike) -> ArrayT:
        """A copy with values added at some entries, which may repeat."""

    @abc.abstractmethod
    def pick(self, matrix: ArrayT, columns: ArrayT) -> ArrayT:
        """(m,): each row's entry in its own column."""

    @abc.abstractmethod
    def put(self, buffer: ArrayT, columns: ArrayT, values: ArrayT | float) -> ArrayT:
        """Replaces the entries that `pick` reads, in a buffer that the caller has no use for."""

    @abc.abstractmethod
    def dot(self, a: ArrayT, b: ArrayT) -> ArrayT: ...

    @abc.abstractmethod
    def ratio(self, a: ArrayT, b: ArrayT) -> ArrayT: ...

    @abc.abstractmethod
    def row_dots(self, a: ArrayT, b: ArrayT) -> ArrayT:
        """`(a * b).sum(1)`, in one pass."""

    @abc.abstractmethod
    def diagonal(self, matrix: ArrayT) -> ArrayT: ...

    @abc.abstractmethod
    def plus_diagonal(self, matrix: ArrayT, diagonal: ArrayT) -> ArrayT:
        """`matrix + diag(diagonal)`."""

    @abc.abstractmethod
    def cholesky(self, matrix: ArrayT) -> ArrayT:
        """The lower factor, or NaN if the matrix is not positive definite."""

    @abc.abstractmethod
    def cho_solve(self, lower: ArrayT, b: ArrayT) -> ArrayT: ...

    @abc.abstractmethod
    def invert_triangular(self, lower: ArrayT) -> ArrayT: ...

    @abc.abstractmethod
    def eigh(self, matrix: ArrayT) -> tuple[ArrayT, ArrayT]:
        """A symmetric matrix's eigenvalues and eigenvectors; NaN if it is not finite."""

    @abc.abstractmethod
    def sigmoid(self, x: ArrayT) -> ArrayT: ...

    @abc.abstractmethod
    def softplus(self, x: ArrayT) -> ArrayT: ...

    @abc.abstractmethod
    def round_mantissa(self, x: ArrayT, bits: int) -> ArrayT:
        """`x` rounded to so many bits after the leading one. With 0, a power of two."""

    @abc.abstractmethod
    def largest(self, values: ArrayT, count: int) -> ArrayT:
        """The indices of the largest values, in increasing order of index."""

    @abc.abstractmethod
    def decreasing_fit(self, y: ArrayT) -> ArrayT:
        """The non-increasing vector nearest to `y`."""


_active: contextvars.ContextVar[Backend] = contextvars.ContextVar("backend")
_default: list[Backend] = []


def set_default(backend: Backend) -> None:
    """Names the back end that is active outside any entry point."""
    _default[:] = [backend]


class _Operations:
    def __getattribute__(self, name: str) -> object:
        return getattr(_active.get(_default[0]), name)


class _Namespace:
    def __getattribute__(self, name: str) -> object:
        return getattr(_active.get(_default[0]).xp, name)


ops = cast(Backend[Array], _Operations())
"""The active back end."""

xp: Any = _Namespace()
"""Its array namespace."""
