"""Checking and copying a site's table, when its holder is built."""

import warnings

import jax
import numpy as np
from numpy.typing import DTypeLike

from radojax._backend import NUMPY
from radojax._data import canonical, is_sparse, over_blocks, read_examples, read_weights
from radojax._tables import CellRule, Schema, read_columns
from radojax._utils import Data, checks, frames
from radojax.holders.site._rows import Rows


def read_rows(X: Data, y: Data, sample_weight: Data | None, schema: Schema | None) -> Rows:
    """Reads and copies the rows, so that later changes to the caller's arrays have no effect."""
    frames.require_one_row_order(X=X, y=y, sample_weight=sample_weight)
    if schema is not None:
        if not isinstance(schema, Schema):
            raise TypeError(f"schema must be a radojax.Schema, got {schema!r}.")
        rows, labels, kept, gaps = schema.read_examples(X, y)
        if isinstance(name := sample_weight, str):
            column = CellRule().numbers(f"column {name!r}", read_columns(X, [name])[name])
            sample_weight = np.where(kept, column, 0)
        weights = None if sample_weight is None else read_weights(sample_weight, len(kept))[kept]
        coding, dropped = np.array([0, 1]), int((~kept).sum())
        return Rows(
            rows[kept], labels[kept], weights, schema.names, coding, schema, dropped, gaps=gaps
        )
    names = frames.column_names(X, strict=True)
    rows = canonical(X) if is_sparse(X) else np.asarray(checks.numeric("X", X))
    dtype = np.float32 if rows.dtype == np.float32 else np.float64
    rows = rows.astype(dtype) if is_sparse(rows) else _copied(rows, dtype)
    _require_two_classes(y)
    with jax.enable_x64(True), NUMPY.activated():
        examples = read_examples(rows, y, None, sample_weight, sparse=True)
        examples.explain(np.nan, X)
    weights = None if sample_weight is None else np.array(examples.sample_weight, float)
    is_boolean = np.asarray(y).dtype == bool
    coding = np.array([False, True] if is_boolean else [int(examples.labels.min()), 1])
    return Rows(rows, np.asarray(examples.labels > 0, int), weights, names, coding)


def warn_of_values_out_of_bounds(rows: Rows) -> None:
    """Tells the site's owner how many values are out of bounds, which a refusal must not reveal."""
    if found := [f"{n:,} in {name!r}" for name, n in rows.count_out_of_bounds().items()]:
        warnings.warn(
            f"Some values lie outside the schema's bounds: {', '.join(found)}. Exact answers about "
            "those columns will be refused, and private ones clip. Correct the values or, if they "
            "are codes for a gap, list them in gaps in a site's settings, or make them NaN.",
            UserWarning,
            stacklevel=3,
        )


def _copied(rows: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    if rows.ndim != 2 or not rows.size:  # The reader of examples says what is wrong.
        return rows.astype(dtype)
    copy = np.empty(rows.shape, dtype)
    over_blocks(lambda block: np.copyto(copy[block], rows[block]), rows)
    return copy


def _require_two_classes(y: Data) -> None:
    labels = np.asarray(y).ravel()
    if labels.dtype.kind in "biuf" and (
        np.isin(labels, (0, 1)).all() or np.isin(labels, (-1, 1)).all()
    ):
        return
    seen = sorted(set(labels.tolist()), key=str)
    if seen and not set(seen) <= {0, 1} and not set(seen) <= {-1, 1}:
        raise ValueError(
            f"y must hold the labels -1/+1, 0/1 or booleans, got {seen[:10]}. Pass "
            f"Holder(X, y == {seen[-1]!r}) if that is the positive class, or declare the labels: "
            f"Holder(X, y, schema=radojax.Schema(numbers=[...], classes={seen[:10]}))."
        )
