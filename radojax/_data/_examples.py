"""Labelled examples: the one place that reads X, y, mask and sample_weight.

Compiled code turns bad values into NaN. The host looks for the cause only when a result is not
finite, so good data is never scanned just to be checked.
"""

from typing import Any, NamedTuple, NoReturn, cast

import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from radojax._backend import (
    AnyArray,
    Layout,
    SparseMatrix,
    aligned_empty,
    host_array,
    layout_of,
    nan_unless,
    ops,
    replace,
    xp,
)
from radojax._data._dense import Dense
from radojax._data._design import DenseDesign, Design
from radojax._data._host import HostDense, HostSparse
from radojax._data._precision import require_spreads_survive
from radojax._data._sparse import Sparse, is_sparse
from radojax._utils import Data, checks, frames

_DESIGNS: dict[str, tuple[type[DenseDesign], type[HostSparse] | type[Sparse]]] = {
    "numpy": (HostDense, HostSparse),
    "jax": (Dense, Sparse),
}


class Examples(NamedTuple):
    """A design matrix (m, d), with its labels, sample weights and mask (m,) as they were given.

    A mask is a weight of 0 or 1. It is kept apart only because the rows that it leaves out may
    hold anything, NaN included.
    """

    design: Design
    labels: Array
    sample_weight: Array | None = None
    mask: Array | None = None

    @property
    def X(self) -> Array:
        """The rows, for the functions that take dense data only."""
        assert isinstance(self.design, DenseDesign)
        return self.design.rows

    @property
    def layout(self) -> Layout:
        """How the rows are spread over devices."""
        return layout_of(self.X) if isinstance(self.design, DenseDesign) else Layout()

    def rows(self) -> Design:
        """The design matrix with the rows that the mask leaves out set to zero."""
        return self.design if self.mask is None else self.design.keep_rows(self.mask.astype(bool))

    def signs(self) -> Array:
        """The labels as ±1, or all NaN unless they are ±1 or 0/1."""
        y = self.labels.astype(self.design.dtype)
        if self.mask is not None:
            y = xp.where(self.mask.astype(bool), y, 1)
        valid = (xp.abs(y) == 1).all() | ((y == 0) | (y == 1)).all()
        return 2 * (y > 0).astype(y.dtype) - 1 + nan_unless(valid, y.dtype)

    def weights(self) -> Array:
        """How many times each row counts, or all NaN if the weights or the mask are not valid."""
        dtype = self.design.dtype
        if self.sample_weight is None and self.mask is None:
            return xp.ones(len(self.labels), dtype)
        if self.sample_weight is None:
            weights = xp.ones_like(self.mask, dtype)  # Placed as the mask is.
        else:
            weights = self.sample_weight.astype(dtype)
        weights, is_valid = masked_weights(weights, self.mask)
        return weights + nan_unless(is_valid.all() & (weights > 0).any(), dtype)

    def edges(self) -> Array:
        """The (m, d) edges y·x, and zeros where the mask leaves a row out."""
        return self.rows().dense() * self.signs()[:, None]

    def size(self) -> Array:
        """How many rows count."""
        return (self.weights() != 0).sum(dtype=xp.int32)

    def least_label(self) -> Array:
        """−1 if that is the label of some row that counts, and else 0."""
        return -((self.labels < 0) & (self.weights() != 0)).any().astype(np.int32)

    def padded(self, leading_columns: int = 0) -> "Examples":
        """Rows of weight 0 bring host data to one of a few lengths, which share compilations.

        `leading_columns` of zeros do the same for the width.
        """
        m, d = self.design.shape
        extra = padded_length(m) - m
        if not self.on_host:
            return self

        def longer(values: Any, fill: float) -> Array:
            if values is None or not extra:
                return values
            return host_array(
                np.concatenate([values, np.full((extra, *values.shape[1:]), fill, values.dtype)])
            )

        if not (extra or leading_columns):
            design = self.design
        elif isinstance(self.design, Sparse):
            design = replace(self.design, dimensions=(m + extra, d))
        else:
            rows = aligned_empty((m + extra, leading_columns + d), self.design.dtype)
            rows[:m, leading_columns:], rows[:m, :leading_columns], rows[m:] = self.X, 0, 0
            design = Dense(host_array(rows))
        weights = np.ones(m, design.dtype) if self.sample_weight is None else self.sample_weight
        return Examples(
            design, longer(self.labels, 1), longer(host_array(weights), 0), longer(self.mask, 0)
        )

    @property
    def on_host(self) -> bool:
        """Whether every array is NumPy's."""
        rows = self.X if isinstance(self.design, DenseDesign) else None
        return not any(isinstance(part, Array) for part in (rows, *self[1:]))

    def explain(self, result: AnyArray | float, source: Data, labels_are: Data = None) -> None:
        """Raises on a bad concrete value, unless `result` is finite which shows that there is none.

        Args:
            result: something computed from every row, label and weight.
            source: X as the user gave it, for its column names.
            labels_are: raises on bad labels, if they are not those of two classes.
        """
        if checks.is_clean(result) or checks.is_traced(self.mask):
            return
        kept = np.ones(len(self.labels), bool)
        if self.mask is not None:
            mask = checks.on_host(self.mask)
            if not np.isin(mask, (0, 1)).all():
                raise ValueError(f"mask must be boolean or 0/1, got {_listing(mask)}.")
            if not mask.any():
                raise ValueError("mask leaves no rows; keep at least one.")
            kept = mask != 0
        rows: slice | np.ndarray = slice(None) if self.mask is None else kept
        if not checks.is_traced(self.labels):
            (labels_are or check_labels)(checks.on_host(self.labels)[rows])
        if self.sample_weight is not None and not checks.is_traced(self.sample_weight):
            check_weights(checks.on_host(self.sample_weight)[rows])
        if not isinstance(self.design, DenseDesign):
            _require_finite_entries(source, self.design.dtype, kept)
        else:
            checks.require_finite("X", self.X, source=source, rows=self.mask is None or kept)


def design_of(X: AnyArray | SparseMatrix, dtype: DTypeLike | None = None) -> Design:
    """An array, or a SciPy sparse matrix in some dtype, as the active back end's design matrix."""
    dense, sparse = _DESIGNS[ops.name]
    return sparse.of(X, dtype or X.dtype) if is_sparse(X) else dense(cast(Array, X))


def dense_design(rows: Array) -> DenseDesign:
    """`design_of` an array."""
    design: DenseDesign = _DESIGNS[ops.name][0](rows)
    return design


def padded_length(m: int) -> int:
    """The length that m rows are padded to: coarse while compiling dwarfs a fit, then within 6%."""
    return ops.padded_size(m, unit=128, steps=2 if m < 2**16 else 16)


def read_examples(
    X: Data,
    y: Data,
    mask: Data | None = None,
    sample_weight: Data | None = None,
    *,
    sparse: bool = False,
    num_classes: int | None = None,
) -> Examples:
    """Converts them and checks their shapes. `Examples.explain` checks their values.

    What is on the host stays there. `sparse` says whether a SciPy sparse X is welcome. With
    `num_classes`, the labels may also be rows of that length.
    """
    frames.column_names(X, strict=True)  # Arguments are matched to the columns by their names.
    design: Design
    if sparse and is_sparse(X):
        if X.dtype.kind == "c":
            raise TypeError(f"X must be real, got dtype {X.dtype}.")
        require_spreads_survive(checks.check_matrix("X", X), X)
        design = design_of(X, checks.float_dtype(X))
    else:
        design = design_of(read_matrix(_near(X), X))
    m = design.shape[0]
    frames.require_one_row_order(X=X, y=y, sample_weight=sample_weight, mask=mask)

    def per_row(name: str, value: Data | None) -> Array | None:
        return None if value is None else uniform(_per_row(name, checks.numeric(name, value), m))

    def uniform(array: Array) -> Array:
        # One dtype for every host array, so that the kind of label never costs a compilation.
        array = _near(array)
        with np.errstate(over="ignore"):
            return array if isinstance(array, Array) else array.astype(design.dtype, copy=False)

    if num_classes is None:
        labels = uniform(read_labels(y, m))
    else:
        labels = uniform(checks.numeric("labels", y))
        if labels.shape not in ((m,), (m, num_classes)):
            raise ValueError(
                f"labels must have shape ({m},) for integers, or ({m}, {num_classes}) for "
                f"probabilities; got {labels.shape}."
                + checks.flattening_advice("labels", labels.shape, (m,))
            )
    return Examples(design, labels, per_row("sample_weight", sample_weight), per_row("mask", mask))


def masked_weights(weights: Array, mask: Array | None) -> tuple[Array, Array]:
    """Each row's weight under the mask, and whether its weight and mask are valid."""
    is_valid = (weights >= 0) & (weights < xp.inf)
    if mask is None:
        return weights, is_valid
    mask = mask.astype(weights.dtype)
    return xp.where(mask == 1, weights, 0), xp.where(mask == 1, is_valid, mask == 0)


def read_matrix(X: Data, source: Data) -> Array:
    """A dense X in the dtype that it is computed in, left where it is. `source` has its names."""
    given = checks.check_matrix("X", checks.numeric("X", X))
    require_spreads_survive(given, source)
    return checks.floats_in_place("X", given)


def _near(value: Data) -> Data:
    """A small JAX array that is tied to no device moves to the host, where it can be padded."""
    concrete = isinstance(value, Array) and not checks.is_traced(value)
    return np.asarray(value) if concrete and value.size <= 2**18 and not value.committed else value


def read_labels(y: Data, num_rows: int) -> Array:
    """Numeric labels of the right shape, left where they are."""
    try:
        labels = checks.numeric("y", y)
    except ValueError:
        _refuse_labels(np.asarray(y, dtype=object).astype(str))
    return _per_row("y", labels, num_rows)


def read_weights(sample_weight: Data, num_rows: int, *, may_be_zero: bool = False) -> np.ndarray:
    """Valid sample weights as float64 on the host. `may_be_zero` lets all of them be 0."""
    weights = np.asarray(checks.numeric("sample_weight", sample_weight), np.float64)
    if _per_row("sample_weight", weights, num_rows).any() or not may_be_zero:
        check_weights(weights)
    return weights


def check_labels(labels: np.ndarray) -> None:
    """Raises unless the labels are all ±1 or all 0/1."""
    if not ((np.abs(labels) == 1).all() or ((labels == 0) | (labels == 1)).all()):
        _refuse_labels(labels)


def check_weights(weights: np.ndarray) -> None:
    """Raises unless the weights are finite, non-negative and not all zero."""
    bad = ~((weights >= 0) & (weights < np.inf))
    if bad.any():
        raise ValueError(
            f"sample_weight must be non-negative and finite, got {_listing(weights[bad])}. "
            "A weight of 0 leaves a row out."
        )
    if not weights.any():
        raise ValueError("sample_weight is all zero; give at least one row a positive weight.")


def _require_finite_entries(matrix: SparseMatrix, dtype: DTypeLike, kept: np.ndarray) -> None:
    entries = matrix.tocoo()
    bad = np.flatnonzero(~(np.abs(entries.data) <= np.finfo(dtype).max) & kept[entries.row])
    if len(bad):
        value, column, row = (part[bad[0]] for part in (entries.data, entries.col, entries.row))
        raise ValueError(
            f"X must be finite in {dtype}, got {value} in column {column}, row {row}. Fill or drop "
            "missing values (NaN), and rescale infinite ones."
        )


def _refuse_labels(labels: np.ndarray) -> NoReturn:
    raise ValueError(
        f"y must hold the labels -1/+1, 0/1 or booleans, got {_listing(labels)}. Pass "
        "y == positive_class, or use radojax.estimators, which accept any classes."
    ) from None


def _listing(values: np.ndarray) -> str:
    seen = np.unique(values).tolist()
    return str(seen) if len(seen) <= 10 else f"{seen[:10]} and {len(seen) - 10} more"


def _per_row(name: str, array: checks.ShapedT, num_rows: int) -> checks.ShapedT:
    if array.shape != (num_rows,):
        advice = f" Pass np.ravel({name})." if array.size == num_rows else ""
        raise ValueError(
            f"{name} must have shape ({num_rows},), one entry per row of X, got shape "
            f"{array.shape}.{advice}"
        )
    return array
