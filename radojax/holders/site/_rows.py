"""A site's rows, and the columns that a request makes of them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from radojax._backend import HostMatrix
from radojax._tables import Levels, Schema, Terms, Variable, decoded
from radojax._utils import Label, frames


class Rows(NamedTuple):
    """Finite rows in float32 or float64, and the number of each one's class.

    Attributes:
        coding: how the two labels were written, if there is no schema; (1, 1) if all are positive.
        num_dropped: the rows that the schema left out for their gaps.
        table_order: the names as the table or the request had them, if they have been sorted.
        gaps: by encoded column, how many the table's column has, the dropped rows included.
        term_bounds: if the columns were made by terms, the range of each, by name.
        term_cells: for each term, the cell of every row among its levels, cuts and knots.
        term_columns: the table's columns in each term.
        out_of_bounds: for terms, the table's columns that they read and that break their bounds.

    """

    X: HostMatrix
    labels: np.ndarray
    weights: np.ndarray | None
    names: frames.Names
    coding: np.ndarray
    schema: Schema | None = None
    num_dropped: int = 0
    table_order: frames.Names = None
    gaps: Mapping[str, int] | None = None
    term_bounds: Mapping[str, np.ndarray] | None = None
    term_cells: tuple[np.ndarray, ...] = ()
    term_columns: tuple[tuple[str, ...], ...] = ()
    out_of_bounds: tuple[str, ...] = ()

    @property
    def num_classes(self) -> int:
        return 2 if self.schema is None else len(self.schema.classes)

    def signs(self, positive: int = 1) -> np.ndarray:
        """±1, for one class against the rest."""
        return 2.0 * (self.labels == positive) - 1

    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.labels)) if self.weights is None else self.weights

    def count_out_of_bounds(self) -> dict[str, int]:
        """For each of the table's columns that has any, the values outside the schema's bounds."""
        if self.schema is None or self.term_bounds is not None:
            return {}
        return self.schema.count_out_of_bounds(self.X, self.names or ())

    def require_within_bounds(self) -> None:
        """Refuses values out of bounds, which are most likely codes for missing values."""
        if names := [*self.out_of_bounds, *self.count_out_of_bounds()]:
            raise ValueError(
                f"its columns {names} have values outside the schema's bounds, so it gives no "
                "exact answer about them. Its owner must correct them, or list them in gaps."
            )

    def bounds(self) -> np.ndarray:
        """(2, d): each column's public range, which may be infinite."""
        if self.term_bounds is not None:
            return np.array([self.term_bounds[name] for name in self.names or ()]).T
        if self.schema is None:
            return np.outer([-np.inf, np.inf], np.ones(self.X.shape[1]))
        return self.schema.bounds_of(self.names or ())

    def categories(self) -> dict[str, tuple[Sequence[Label], list[int]]]:
        """For each categorical column here, its levels, and where its encoded columns are."""
        if self.schema is None or self.names is None:
            return {}
        encoded = {name: self.schema.names_of(name) for name in self.schema.categories}
        return {
            name: (self.schema.categories[name], list(map(self.names.index, own)))
            for name, own in encoded.items()
            if set(own) <= set(self.names)
        }

    def column_of(self, index: int) -> str:
        """What a refusal calls an encoded column: by the table's own, since a level is a value."""
        if self.names is None:
            return f"column {index}"
        name = self.names[index]
        for column in self.schema.categories if self.schema else ():
            for encoded in self.schema.names_of(column) if self.schema else ():
                name = name.replace(encoded, column)
        return f"column {name!r}"

    def with_terms(self, terms: Terms, is_private: bool) -> "Rows":
        """The same rows with the columns that terms make. If private, no error depends on them."""
        if self.names is None:
            raise ValueError("a formula needs a table whose columns have names.")
        levels, ranges = (self.schema.categories, self.schema.bounds) if self.schema else ({}, {})
        values = decoded(self.X, self.names, levels, terms.columns)
        names, bounds = terms.names(levels), terms.bounds(ranges, levels)
        if is_private:
            # A function of a column may fail on some value, unless public bounds rule that out.
            made = (Terms([term]) for term in terms if len(term) > 1 or term[0].function != "value")
            is_open = (own for own in made if not np.isfinite(own.bounds(ranges, levels)).all())
            if unbounded := [own.names(levels)[-1] for own in is_open if own.columns]:
                raise ValueError(f"no bounds follow from the schema's for the terms {unbounded}.")
            values = {c: x.clip(*ranges[c]) if c in ranges else x for c, x in values.items()}
        X = terms.evaluate(values, levels, len(self.labels))
        if not is_private and not np.isfinite(X).all():
            raise ValueError("a term overflows. Rescale its columns.")
        cells = tuple(_cells(term, values, levels, len(X)) for term in terms)
        term_bounds = dict(zip(names, bounds.T, strict=True))
        return self._replace(
            X=np.nan_to_num(X),
            names=names,
            term_bounds=term_bounds,
            term_cells=cells,
            term_columns=tuple(tuple(own.column for own in term) for term in terms),
            out_of_bounds=tuple(c for c in self.count_out_of_bounds() if c in terms.columns),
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
