"""One frame, encoded by a schema and a formula as each site of a study would encode its own."""

from typing import NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from radojax._data import is_sparse
from radojax._tables import CellRule, Schema, Terms, decoded, read_columns
from radojax._utils import Data, checks, frames
from radojax.estimators._base import group_numbers, row_weights


class ModelTable(NamedTuple):
    """The rows that count, in the model's columns. `schema` covers only the columns in use."""

    X: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None
    names: tuple[str, ...]
    classes: tuple[object, ...]
    schema: Schema | None
    num_dropped: int


def model_table(
    frame: Data,
    y: Data,
    sample_weight: Data | None,
    groups: Data | None,
    given: Schema | None,
    terms: Terms | None,
) -> ModelTable:
    """With no schema, the terms' columns are numbers, and the classes are the sorted labels."""
    if not isinstance(given, Schema | None):
        raise TypeError(f"schema must be a radojax.Schema, got {given!r}.")
    frames.require_one_row_order(X=frame, y=y, sample_weight=sample_weight, groups=groups)
    schema = given or _numeric_schema(frame, y, terms)
    X, labels, kept, _ = schema.read_examples(frame, y)
    if isinstance(name := sample_weight, str):
        column = CellRule().numbers(f"column {name!r}", read_columns(frame, [name])[name])
        sample_weight = np.where(kept, column, 0)
    weights, names = row_weights(sample_weight, len(kept)), schema.names
    groups = read_columns(frame, [groups])[groups].to_numpy() if isinstance(groups, str) else groups
    counted = kept & (weights > 0)
    X, used = X[counted], schema.columns if terms is None else terms.columns
    outside = schema.count_out_of_bounds(X, names)
    if found := [f"{count:,} in {column!r}" for column, count in outside.items() if column in used]:
        raise ValueError(
            f"Some values lie outside the schema's bounds: {', '.join(found)}. Correct them, or "
            "make them NaN if they are codes for a gap."
        )
    if terms is not None:
        values, names = decoded(X, names, schema.categories, used), terms.names(schema.categories)
        X = terms.evaluate(values, schema.categories, len(X))
        checks.require_finite("The formula's columns", X)
    in_use = given and (given.select(used) if used else given)
    dropped = int((~kept).sum())
    return ModelTable(
        X,
        labels[counted],
        weights[counted],
        group_numbers(groups, counted),
        names,
        tuple(schema.classes),
        in_use,
        dropped,
    )


def without_gaps(
    frame: Data, y: Data, sample_weight: Data | None, schema: Schema
) -> tuple[Data, np.ndarray, np.ndarray]:
    """The frame's rows that have no gap, with the numbers of their classes and their weights."""
    _, labels, kept, _ = schema.read_examples(frame, y)
    rows = nw.from_native(frame)[np.flatnonzero(kept)].to_native()
    return rows, labels[kept], row_weights(sample_weight, len(kept))[kept]


def _numeric_schema(frame: Data, y: Data, terms: Terms | None) -> Schema:
    if terms is None or not terms.columns:
        raise ValueError("The formula '1' needs a schema, which says which rows to fit it to.")
    labels = read_columns(frame, [y])[y].to_numpy() if isinstance(y, str) else np.asarray(y)
    return Schema(numbers=terms.columns, classes=np.unique(labels).tolist())


def encoded(X: Data, schema: Schema | None, terms: Terms | None, names: frames.Names) -> np.ndarray:
    """A raw frame in a fitted model's columns, given its schema, its terms or both."""
    if terms is None:
        assert schema is not None
        return schema.encode(X)[:, [schema.names.index(name) for name in names or schema.names]]
    schema = schema or Schema(numbers=terms.columns, classes=[0, 1])
    rows = schema.encode(X)
    values = decoded(rows, schema.names, schema.categories, schema.columns)
    return terms.evaluate(values, schema.categories, len(rows))


def cut_down(X: Data, columns: tuple[str, ...]) -> Data:
    """Selects a sub-model's columns from a wider X, by name or by position; else returns X."""
    if (labels := frames.column_labels(X)) is not None:
        names = [str(label) for label in labels]
        if set(columns) <= set(names):
            return nw.from_native(X)[:, [names.index(column) for column in columns]].to_native()
    elif all(map(str.isdigit, columns)) and np.shape(X)[-1] > len(columns):
        return (X.tocsr() if is_sparse(X) else np.asarray(X))[:, list(map(int, columns))]
    return X
