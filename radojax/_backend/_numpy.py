"""The host's back end: Python loops around NumPy, BLAS and LAPACK. It compiles nothing."""

import types
from collections.abc import Callable
from typing import TypeVar, cast

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import blas, lapack

from radojax._backend._operations import Backend, T
from radojax._backend._types import Flag, Index

U = TypeVar("U")
V = TypeVar("V")


def _where(condition: ArrayLike, a: ArrayLike, b: ArrayLike) -> ArrayLike:
    # NumPy would make two Python numbers float64 or int64, and so widen whatever they meet next.
    if type(a) in (int, float) and type(b) in (int, float) and not np.ndim(condition):
        return a if condition else b
    return np.where(condition, a, b)


def _clip(x: np.ndarray, low: ArrayLike, high: ArrayLike) -> np.ndarray:
    return np.minimum(np.maximum(x, low), high)  # A third of `np.clip`'s overhead.


def _flat_indices(columns: np.ndarray) -> np.ndarray:
    """The flat index of one entry in each row, for a matrix in column-major order."""
    return np.arange(len(columns)) + len(columns) * columns.astype(np.intp)


class NumPy(Backend[np.ndarray]):
    name, compiles = "numpy", False
    xp = types.SimpleNamespace(**{**vars(np), "where": _where, "clip": _clip})

    def fori_loop(self, start: int, stop: int, body: Callable[[np.ndarray, T], T], state: T) -> T:
        for index in range(start, stop):
            state = body(cast(np.ndarray, index), state)
        return state

    def scan(self, body: Callable[[T, U], tuple[T, V]], state: T, items: U) -> tuple[T, V]:
        leaves, structure = jax.tree.flatten(items)
        results = []
        for item in zip(*leaves, strict=True):
            state, result = body(state, jax.tree.unflatten(structure, item))
            results.append(result)
        return state, jax.tree.map(lambda *rows: np.array(rows), *results)

    def select(self, condition: Flag, a: T, b: T) -> T:
        return a if condition else b

    def subset(self, is_needed: np.ndarray) -> np.ndarray | None:
        if 2 * np.count_nonzero(is_needed) > len(is_needed):
            return None  # A copy would cost more than it saves.
        rows = np.flatnonzero(is_needed)
        return rows if len(rows) else np.zeros(1, rows.dtype)  # No array is then empty.

    def take_rows(self, array: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
        if rows is None:
            return array
        # `take` is faster than an index, but would first copy an array that is not in row order.
        if array.flags.c_contiguous:
            return array.take(rows, 0)
        return array.T.take(rows, -1).T if array.flags.f_contiguous else array[rows]

    def put_rows(
        self, buffer: np.ndarray, rows: np.ndarray | None, values: np.ndarray
    ) -> np.ndarray:
        return values if rows is None else self.overwrite(buffer, rows, values)

    def place(self, array: np.ndarray) -> np.ndarray:
        return array

    def set_at(self, array: np.ndarray, index: Index, values: ArrayLike) -> np.ndarray:
        return self.overwrite(np.array(array), index, values)

    def overwrite(self, buffer: np.ndarray, row: Index, values: ArrayLike) -> np.ndarray:
        buffer[row] = values
        return buffer

    def add_at(self, array: np.ndarray, index: Index, values: ArrayLike) -> np.ndarray:
        result = np.array(array)
        np.add.at(result, index, values)
        return result

    def pick(self, matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return matrix.ravel("F").take(_flat_indices(columns))

    def put(
        self, buffer: np.ndarray, columns: np.ndarray, values: np.ndarray | float
    ) -> np.ndarray:
        buffer = np.asfortranarray(buffer)
        buffer.ravel("F")[_flat_indices(columns)] = values
        return buffer

    def ratio(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if isinstance(b, np.floating) and b:  # Most are scalars, where a ufunc is mostly overhead.
            return a / b
        quotient, is_zero = np.divide(a, b), np.equal(b, 0)
        return np.where(is_zero, 0, quotient) if np.count_nonzero(is_zero) else quotient

    def row_dots(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", a, b)

    def dot(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a @ b

    def diagonal(self, matrix: np.ndarray) -> np.ndarray:
        return matrix.diagonal()

    def plus_diagonal(self, matrix: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
        result = matrix.copy()
        result.reshape(-1)[:: len(matrix) + 1] += diagonal
        return result

    # NumPy and SciPy each ship a BLAS, and the idle threads of one slow the other. So every call
    # that is large enough to use threads goes to NumPy's.
    def cholesky(self, matrix: np.ndarray) -> np.ndarray:
        try:
            return np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            return np.full_like(matrix, np.nan)

    def cho_solve(self, lower: np.ndarray, b: np.ndarray) -> np.ndarray:
        if b.ndim == 2:
            return np.array([self.cho_solve(lower, column) for column in b.T]).T
        substitute = blas.strsv if lower.dtype == np.float32 else blas.dtrsv
        return substitute(lower.T, substitute(lower.T, b, trans=1))

    def invert_triangular(self, lower: np.ndarray) -> np.ndarray:
        invert = lapack.strtri if lower.dtype == np.float32 else lapack.dtrtri
        return invert(lower.T)[0].T

    def eigh(self, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        try:
            return np.linalg.eigh(matrix)
        except np.linalg.LinAlgError:
            return np.full_like(matrix[0], np.nan), np.full_like(matrix, np.nan)

    # NumPy's exp and log1p are vectorised, where SciPy's expit and `np.logaddexp` are not.
    # They work in place, since a long vector's new memory costs as much as its arithmetic.
    def sigmoid(self, x: np.ndarray) -> np.ndarray:
        terms = np.asarray(-x)
        np.exp(terms, out=terms)
        terms += 1
        return np.reciprocal(terms, out=terms)

    def softplus(self, x: np.ndarray) -> np.ndarray:
        terms = np.asarray(np.copysign(x, -1))
        np.log1p(np.exp(terms, out=terms), out=terms)
        terms += np.maximum(x, 0)
        return terms

    def round_mantissa(self, x: np.ndarray, bits: int) -> np.ndarray:
        mantissa, exponent = np.frexp(x)
        return np.ldexp(np.rint(mantissa * 2.0 ** (bits + 1)), exponent - (bits + 1))

    def largest(self, values: np.ndarray, count: int) -> np.ndarray:
        return np.sort(np.argpartition(values, -count)[-count:]).astype(np.int32)

    def decreasing_fit(self, y: np.ndarray) -> np.ndarray:
        from scipy.optimize import isotonic_regression  # Its package takes a while to import.

        return isotonic_regression(y, increasing=False).x.astype(y.dtype)


NUMPY = NumPy()
