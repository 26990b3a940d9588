"""Refusing a table whose columns would not survive the cast to float32."""

from typing import cast

import numpy as np

from radojax._backend import AnyArray, SparseMatrix
from radojax._data._sparse import is_sparse
from radojax._utils import Data, checks, frames

_SAMPLED_ROWS = 64
# A difference between two rows counts as lost if the cast changes it by more than this share.
_LOST = 0.03
# Smaller relative differences are float64's own rounding, as in a column of computed sums.
_ROUNDING = 1e-13


def require_spreads_survive(X: AnyArray | SparseMatrix, source: Data) -> None:
    """Raises if the cast to `float_dtype` spoils most differences between a column's rows.

    That happens where the offset dwarfs the spread, as in timestamps. Counting differences, rather
    than measuring a variance, keeps an outlier from hiding it.

    Args:
        X: a NumPy, JAX or SciPy matrix, before the cast.
        source: X as the user gave it, for its column names.
    """
    if X.dtype.itemsize <= 2 or X.dtype == checks.float_dtype(X) or checks.is_traced(X):
        return
    rows = np.unique(np.random.default_rng(0).integers(X.shape[0], size=4 * _SAMPLED_ROWS))
    rows = rows[:: -(-len(rows) // _SAMPLED_ROWS)]
    if is_sparse(X):
        sample = cast(SparseMatrix, X).tocsr()[rows]
        columns = np.flatnonzero(2 * np.bincount(sample.indices) > sample.shape[0])
        sample = sample[:, columns].toarray().astype(np.float64)
    else:
        held = checks.on_host(X)
        columns, sample = np.arange(X.shape[1]), held[rows % len(held)].astype(np.float64)
    with np.errstate(all="ignore"):
        rounded = sample.astype(np.float32).astype(np.float64)
        differences = np.diff(sample, axis=0)
        is_real = np.abs(differences) > _ROUNDING * np.abs(sample[1:])
        errors = np.abs(np.diff(rounded, axis=0) - differences)
        is_lost = is_real & np.isfinite(errors) & (errors > _LOST * np.abs(differences))
    erased = columns[2 * is_lost.sum(0) > is_real.sum(0)]
    if len(erased):
        advice = "pass X as float64"
        if X.dtype.kind == "f":
            advice = "call jax.config.update('jax_enable_x64', True)"
        raise ValueError(
            f"This call computes in float32, which would erase the spread of "
            f"{frames.column_name(source, int(erased[0]))} of X: its values differ only in their "
            f"last digits. Subtract the column's mean, or {advice}."
        )
