"""A site's rows, checked and copied."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from radojax._backend import NUMPY
from radojax._data import canonical, is_sparse, over_blocks, read_examples, read_weights
from radojax._utils import Data, checks, frames
from radojax.holders.protocol import (
    CellRule,
    Levels,
    Schema,
    Terms,
    Variable,
    decoded,
    read_columns,
)


class Rows(NamedTuple):
    """Finite rows in float32 or float64, and the number of each one's class.

    Attributes:
        coding: how the two labels were written, if there is no schema; (1, 1) if all are positive.
        num_dropped: the rows that the schema left out for their gaps.
        table_order: the names as the table or the request had them, if they have been sorted.
        gaps: by encoded column, how many the table's column has, the dropped rows included.
        term_bounds: if the columns were made by terms, the range of each, by name.
        term_cells: for each term, the cell of every row among its levels, cuts and knots.
    """

    X: Any
    labels: np.ndarray
    weights: np.ndarray | None
    names: frames.Names
    coding: np.ndarray
    schema: Schema | None = None
    num_dropped: int = 0
    table_order: frames.Names = None
    gaps: Any = None
    term_bounds: Any = None
    term_cells: tuple[np.ndarray, ...] = ()

    @classmethod
    def read(cls, X: Data, y: Data, sample_weight: Data | None, schema: Schema | None) -> "Rows":
        """They are copied, so that the answers cannot change under a learner's feet."""
        frames.warn_of_other_indexes(X, y=y, sample_weight=sample_weight)
        if schema is not None:
            if not isinstance(schema, Schema):
                raise TypeError(f"schema must be a radojax.Schema, got {schema!r}.")
            rows, labels, kept, gaps = schema.read_examples(X, y)
            if isinstance(name := sample_weight, str):
                column = CellRule().numbers(f"column {name!r}", read_columns(X, [name])[name])
                sample_weight = np.where(kept, column, 0)
            weights = (
                None if sample_weight is None else read_weights(sample_weight, len(kept))[kept]
            )
            coding, dropped = np.array([0, 1]), int((~kept).sum())
            return cls(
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
        return cls(rows, (examples.labels > 0).astype(int), weights, names, coding)

    @property
    def num_classes(self) -> int:
        return 2 if self.schema is None else len(self.schema.classes)

    def signs(self, positive: int = 1) -> np.ndarray:
        """±1, for one class against the rest."""
        return 2.0 * (self.labels == positive) - 1

    def bounds(self) -> np.ndarray:
        """(2, d): each column's public range, which may be infinite."""
        if self.term_bounds is not None:
            return np.array([self.term_bounds[name] for name in self.names or ()]).T
        if self.schema is None:
            return np.outer([-np.inf, np.inf], np.ones(self.X.shape[1]))
        return self.schema.bounds_of(self.names or ())

    def warn_of_values_out_of_bounds(self) -> None:
        """Private answers clip such values, but exact ones take them as they are."""
        if self.schema is None or not self.schema.bounds:
            return
        low, high = self.bounds()
        counts = ((low > self.X) | (high < self.X)).sum(0)
        found = [
            f"{n:,} in {name!r}" for name, n in zip(self.schema.names, counts, strict=True) if n
        ]
        if found:
            warnings.warn(
                f"Some values lie outside the schema's bounds: {', '.join(found)}. An exact fit "
                "uses them as they are, so correct them, or make them gaps if they are codes.",
                UserWarning,
                stacklevel=3,
            )

    def categories(self) -> list[list[int]]:
        """For each categorical column that is here, where its encoded columns are."""
        if self.schema is None or self.names is None:
            return []
        groups = map(self.schema.names_of, self.schema.categories)
        return [list(map(self.names.index, group)) for group in groups if group[0] in self.names]

    def with_terms(self, terms: Terms, is_private: bool) -> "Rows":
        """The same rows with the columns that terms make. If private, no error depends on them."""
        if self.names is None:
            raise ValueError("a formula needs a table whose columns have names.")
        levels, ranges = (self.schema.categories, self.schema.bounds) if self.schema else ({}, {})
        values = decoded(self.X, self.names, levels, terms.columns)
        names, bounds = terms.names(levels), terms.bounds(ranges, levels)
        if is_private:
            made = set(names) - set(self.names)
            if unbounded := [
                n for n, high in zip(names, bounds[1], strict=True) if n in made and high == np.inf
            ]:
                raise ValueError(f"no bounds follow from the schema's for the terms {unbounded}.")
            values = {c: x.clip(*ranges[c]) if c in ranges else x for c, x in values.items()}
        X = terms.evaluate(values, levels, len(self.labels))
        if not is_private and not np.isfinite(X).all():
            raise ValueError("a term overflows. Rescale its columns.")
        cells = tuple(_cells(term, values, levels, len(X)) for term in terms)
        term_bounds = dict(zip(names, bounds.T, strict=True))
        return self._replace(
            X=np.nan_to_num(X), names=names, term_bounds=term_bounds, term_cells=cells
        )

    def with_columns(self, columns: Sequence[str] | None, in_sorted_order: bool) -> "Rows":
        """The same rows with some of the table's columns. Rows with no names keep all of theirs."""
        if self.names is None:
            return self
        wanted = self.names if columns is None else tuple(dict.fromkeys(columns))
        if columns is not None and self.schema is not None:
            wanted = self.schema.select(columns).names
        if offending := sorted(set(wanted) - set(self.names)):
            raise ValueError(f"it has no columns {offending}.")
        names = tuple(sorted(wanted)) if in_sorted_order else wanted
        X = self.X if names == self.names else self.X.take(list(map(self.names.index, names)), 1)
        return self._replace(X=X, names=names, table_order=wanted if in_sorted_order else None)


def _cells(term: Sequence[Variable], values: dict, levels: Levels, m: int) -> np.ndarray:
    cells = np.zeros(m, int)
    for _, column, knots in (own for own in term if own.column in values):
        x = np.searchsorted(knots, values[column]) if knots else values[column]
        distinct, codes = np.unique(x, return_inverse=True)
        if knots or column in levels or len(distinct) == 2:
            cells = np.unique(cells * len(distinct) + codes, return_inverse=True)[1]
    return cells


def _copied(rows: np.ndarray, dtype: Any) -> np.ndarray:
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
