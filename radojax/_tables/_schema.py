"""The public description of a study's table, which every site encodes its rows by."""

import dataclasses
import json
import math
import os
import pathlib
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, Self, TypeVar

import numpy as np

from radojax._backend import assign
from radojax._tables._encoding import CellRule, read_columns, require_no_gaps
from radojax._utils import Data, Label, checks

T = TypeVar("T")

_FORMAT, _VERSIONS = "radojax.schema", (1, 2)  # The second is for schemas that merge levels.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schema:
    """The columns, levels and classes of a study. It is public, and agreed beforehand.

    The level 1 matches a cell that was saved as 1, 1.0 or "1.0", and True one saved as "true". Text
    matches text exactly. A gap is a null, a NaN or empty text.

    Args:
        numbers: the names of the numeric columns.
        categories: each categorical column's levels. The first is the reference, and every other
            gets a column of 0 and 1 named `column[level]`. The level None takes the gaps. To merge
            levels, give a dict from each new level to the values that it takes in the table.
        classes: the labels: the negative and then the positive, or K with the reference first.
        bounds: (low, high) for numeric columns. Private fits need them, and clip to them. An
            exact fit refuses a value outside them.
        missing: "error", or "drop" to leave out the rows that have a gap.
        merges: set from such dicts. For each of their columns, it lists each level's values.

    Example:
        >>> schema = rj.Schema(numbers=["age"], categories={"pain": [1, 2, 3]}, classes=[0, 1])
        >>> schema.names
        ('age', 'pain[2]', 'pain[3]')
        >>> rj.Schema.from_text(schema.to_text()) == schema
        True
    """

    numbers: Sequence[str] = ()
    categories: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    classes: Sequence[Label]
    bounds: Mapping[str, tuple[float, float]] = dataclasses.field(default_factory=dict)
    missing: str = "error"
    merges: Mapping[str, Sequence[Sequence[Label]]] | None = None

    def __post_init__(self) -> None:
        for name in ("categories", "bounds"):
            if not isinstance(getattr(self, name) or {}, Mapping):
                raise TypeError(
                    f"{name} must be a dict from column names, got {getattr(self, name)!r}."
                )
        numbers = tuple(map(str, _listed("numbers", self.numbers)))
        categories = {
            str(name): _levels(f"The levels of {name!r}", levels)
            for name, levels in (self.categories or {}).items()
        }
        given = {
            str(name): levels.values()
            for name, levels in (self.categories or {}).items()
            if isinstance(levels, Mapping)
        }
        merges = {
            name: _merged(name, values, len(categories[name]))
            for name, values in {**(self.merges or {}), **given}.items()
            if name in categories
        }
        assign(self, merges=merges or None)
        bounds = {str(name): _range(name, ends) for name, ends in (self.bounds or {}).items()}
        checks.choice("missing", self.missing, ("error", "drop"))
        classes = _levels("classes", self.classes)
        if len({isinstance(label, str) for label in classes}) > 1 or None in classes:
            raise ValueError(f"classes must be all text or all numbers, got {list(classes)}.")
        assign(self, numbers=numbers, categories=categories, bounds=bounds, classes=classes)
        if not self.columns or any(len(set(v)) < len(v) for v in (self.columns, self.names)):
            raise ValueError(f"A schema needs columns, each listed once; got {list(self.columns)}.")
        if offending := sorted(set(bounds) - set(numbers)):
            raise ValueError(f"bounds are for columns in numbers, which lacks {offending}.")

    def __hash__(self) -> int:
        return hash((self.numbers, self.classes))

    @property
    def columns(self) -> tuple[str, ...]:
        """The table's columns that it reads."""
        return (*self.numbers, *self.categories)

    def values_of(self, column: str) -> dict[Label, int]:
        """The values that a categorical column may hold, each with its level's number."""
        merged = (self.merges or {}).get(column) or [[level] for level in self.categories[column]]
        return {value: number for number, values in enumerate(merged) for value in values}

    def names_of(self, column: str) -> tuple[str, ...]:
        """The encoded columns that come from one of the table's."""
        if column not in self.categories:
            return (column,)
        return tuple(f"{column}[{level}]" for level in self.categories[column][1:])

    @property
    def names(self) -> tuple[str, ...]:
        """The encoded columns."""
        return tuple(name for column in self.columns for name in self.names_of(column))

    def bounds_of(self, names: Iterable[str]) -> np.ndarray:
        """(2, d): the public range of some encoded columns; infinite where none is given."""
        ranges = dict.fromkeys(self.numbers, (-math.inf, math.inf)) | dict(self.bounds)
        return np.array([ranges.get(name, (0.0, 1.0)) for name in names]).T

    def count_out_of_bounds(self, X: np.ndarray, names: Sequence[str]) -> dict[str, int]:
        """For each of these encoded columns of X that has any, the values outside its bounds."""
        bounded = {name: X[:, k] for k, name in enumerate(names) if name in self.bounds}
        counts = {
            name: np.count_nonzero((x < self.bounds[name][0]) | (x > self.bounds[name][1]))
            for name, x in bounded.items()
        }
        return {name: int(count) for name, count in counts.items() if count}

    def select(self, columns: Iterable[str]) -> Self:
        """The schema of a sub-model."""
        columns = list(map(str, _listed("columns", columns)))
        if offending := [column for column in columns if column not in self.columns]:
            raise ValueError(f"columns lists {offending}, but the schema has {list(self.columns)}.")
        return dataclasses.replace(
            self,
            numbers=[column for column in columns if column in self.numbers],
            categories={c: self.categories[c] for c in columns if c in self.categories},
            bounds={column: self.bounds[column] for column in columns if column in self.bounds},
        )

    def encode(self, frame: Data) -> np.ndarray:
        """(m, len(names)): a frame's rows as numbers. A gap is an error, whatever `missing` is."""
        X, gaps, _ = self._encode(frame)
        require_no_gaps(gaps, "Fill them, or drop those rows first.")
        return X

    def encode_examples(self, frame: Data, y: Data) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows, the numbers of their classes, and which rows have no gap."""
        return self.read_examples(frame, y)[:3]

    def read_examples(
        self, frame: Data, y: Data
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, dict[str, int]]:
        """`encode_examples`, and for each encoded column the number of gaps in the table's."""
        X, gaps, counts = self._encode(frame)
        if isinstance(y, str) and y in self.columns:
            raise ValueError(f"The label column {y!r} must not be a feature of the schema too.")
        column = read_columns(frame, [y])[y] if isinstance(y, str) else y
        if np.shape(column) != (len(X),):
            raise ValueError(
                f"y must have shape ({len(X)},), one for each row; got {np.shape(column)}."
            )
        labels = CellRule().codes("the labels", column, self.classes)
        gaps["the labels"] = labels < 0
        if self.missing == "error":
            require_no_gaps(gaps, "Fill them, or give the schema missing='drop'.")
        return X, labels, ~np.any(list(gaps.values()), axis=0), counts

    def _encode(self, frame: Data) -> tuple[np.ndarray, dict[str, np.ndarray], dict[str, int]]:
        parts, gaps, counts = [], {}, dict[str, int]()
        for name, column in read_columns(frame, self.columns).items():
            what = f"column {name!r}"
            if name in self.categories:
                values = self.values_of(name)
                codes = CellRule().codes(what, column, list(values))
                of_gaps = next((level for value, level in values.items() if value is None), -1)
                is_gap, codes = codes < 0, np.array([*values.values(), of_gaps])[codes]
                parts.append(codes[:, None] == np.arange(1, len(self.categories[name])))
                gaps[what] = codes < 0
            else:
                parts.append(CellRule().numbers(what, column)[:, None])
                gaps[what] = is_gap = np.isnan(parts[-1][:, 0])
            counts |= dict.fromkeys(self.names_of(name), int(is_gap.sum()))
        return np.hstack(parts, dtype=np.float64), gaps, counts

    def difference(self, other: "Schema") -> str:
        """The first way in which another schema differs, or "". The columns' order is none."""
        claims: dict[str, tuple[object, object]] = {
            "the numeric columns are": (sorted(self.numbers), sorted(other.numbers)),
            "the categorical columns are": (sorted(self.categories), sorted(other.categories)),
            "the classes are": (self.classes, other.classes),
            "missing is": (self.missing, other.missing),
        }
        for name, levels in self.categories.items():
            claims[f"the levels of {name!r} are"] = (levels, other.categories.get(name))
            if name in other.categories:
                claims[f"the values of {name!r} are"] = self.values_of(name), other.values_of(name)
        for name in self.numbers:
            claims[f"the bounds of {name!r} are"] = (self.bounds.get(name), other.bounds.get(name))
        differences = (f"{what} {b!r}, not {a!r}" for what, (a, b) in claims.items() if a != b)
        return next(differences, "")

    def to_text(self) -> str:
        """The schema as JSON."""
        fields = {"format": _FORMAT, "version": _VERSIONS[bool(self.merges)], **vars(self)}
        fields = {name: value for name, value in fields.items() if value is not None}
        return json.dumps(fields, indent=2, ensure_ascii=False)

    @classmethod
    def from_text(cls, text: str | bytes) -> Self:
        """The inverse of `to_text`."""
        try:
            fields = json.loads(text)
            if fields.pop("format") != _FORMAT or fields.pop("version") not in _VERSIONS:
                raise ValueError("it is of another format or a later version")
            return cls(**fields)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ValueError(f"This is not a schema that radojax can read: {error}") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes `to_text` to a file, in UTF-8."""
        pathlib.Path(path).write_text(self.to_text() + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a file from `save`."""
        return cls.from_text(pathlib.Path(path).read_bytes())


def _listed(name: str, values: Iterable[T]) -> list[T]:
    if isinstance(values, str | set | frozenset) or not np.iterable(values):
        raise TypeError(f"{name} must be a list, in a fixed order; got {values!r}.")
    return [value.item() if isinstance(value, np.generic) else value for value in values]


def _levels(name: str, values: Iterable[Label]) -> tuple[Label, ...]:
    levels = _listed(name, values)
    is_valid = (
        v != "" if isinstance(v, str) else v is None or (isinstance(v, Real) and v == v)
        for v in levels
    )
    if not all(is_valid) or len(set(levels)) < max(len(levels), 2):
        raise ValueError(f"{name} must be two or more different numbers or texts, got {levels}.")
    return tuple(int(v) if isinstance(v, float) and v.is_integer() else v for v in levels)


def _merged(
    name: str, merged: Iterable[Iterable[Label]], count: int
) -> tuple[tuple[Label, ...], ...]:
    what = f"The values that the levels of {name!r} take"
    lists = [_listed(what, values) for values in merged]
    if len(lists) != count or not all(lists):
        raise ValueError(f"{what} must be one or more for each level, got {lists}.")
    values = iter(_levels(what, [value for own in lists for value in own]))
    return tuple(tuple(next(values) for _ in own) for own in lists)


def _range(name: str, ends: Iterable[float]) -> tuple[float, float]:
    values = np.asarray(checks.numeric(f"The bounds of {name!r}", ends), float)
    if values.shape != (2,) or not -math.inf < values[0] < values[1] < math.inf:
        raise ValueError(f"The bounds of {name!r} must be finite, as (low, high); got {ends!r}.")
    return float(values[0]), float(values[1])
