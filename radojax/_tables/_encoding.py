"""The one rule for when a cell is a level, a number or a gap, in any format and any frame.

An error here may be passed on to a learner, so its message never quotes a cell. The cell is in a
note, which only a traceback at the site shows.
"""

import dataclasses
import functools
import math
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import TypeVar, cast

import narwhals.stable.v2 as nw
import numpy as np

from radojax._tables._numbers import GAP, Number, first_odd_one, read_number
from radojax._utils import Data, Label, frames

T = TypeVar("T")


class SchemaError(ValueError):
    """A table does not fit its schema.

    Attributes:
        cause: "columns", "number", "level" or "gap".
        row: the first one to blame, from 0, if any is.
    """

    def __init__(self, message: str, cause: str = "", row: int | None = None) -> None:
        super().__init__(message)
        self.cause, self.row = cause, row


def _tidy(text: object) -> str:
    """Without the spaces around it, and with each accent in one form."""
    return unicodedata.normalize(
        "NFC", str(text).replace("\N{ZERO WIDTH NO-BREAK SPACE}", "").strip()
    )


def folded(text: object) -> str:
    """A name or a level as it is compared where case does not matter."""
    return _tidy(text).casefold()


def read_columns(source: Data, names: Iterable[str]) -> dict[str, nw.Series]:
    """Some columns of a frame, or of its pandas index, by name. The others may be anything."""
    labels = frames.column_labels(source)
    if labels is None:
        raise TypeError(
            f"A schema needs a pandas, polars or pyarrow table, got {type(source).__name__}."
        )
    if nw.dependencies.is_pandas_dataframe(source) and (
        indexes := [name for name in source.index.names if name not in (None, *labels)]
    ):
        source, labels = source.reset_index(indexes), indexes + labels
    texts = list(map(_tidy, labels))
    for problem, count in (("lacks", lambda n: n == 0), ("repeats", lambda n: n > 1)):
        if offending := [name for name in names if count(texts.count(_tidy(name)))]:
            wanted = {_tidy(name).casefold() for name in offending}
            near = [text for text in texts if text.casefold() in wanted and problem == "lacks"]
            hint = f" It has {near}, but names must match in case." * bool(near)
            raise SchemaError(f"The table {problem} the columns {offending}.{hint}", "columns")
    own = {name: labels[texts.index(_tidy(name))] for name in names}
    return {name: nw.from_native(source[label], series_only=True) for name, label in own.items()}


def _cells(column: nw.Series) -> list[object]:
    """Python values, with None for a null."""
    column = nw.from_native(column, series_only=True, pass_through=True)
    if not isinstance(column, nw.Series):
        return np.asarray(column, object).tolist()
    if column.dtype == nw.Float32:  # Each is the shortest decimal that rounds to it.
        return column.to_numpy().astype(str).astype(float).tolist()
    cells = column.to_list()
    for row in np.flatnonzero(column.is_null().to_numpy()):
        cells[row] = None
    return cells


@dataclasses.dataclass(frozen=True)
class CellRule:
    """A cell is a declared level if it can be, or else a gap if it can be, or else a number.

    Text matches text exactly. If either side is a number or a boolean, they match by exact value.
    A gap is a null, a NaN, empty text, or one of the `gaps`.

    Attributes:
        decimal: the decimal mark in text.
        thousands: the characters that may stand between its thousands. With any, a
            spreadsheet's other number formats are read too.
        ignores_case: whether text that matches no level exactly may match one in another case.
        is_decimal_known: False if `decimal` is only being tried.
    """

    gaps: tuple[Label, ...] = ()
    decimal: str = "."
    thousands: str = ""
    ignores_case: bool = False
    is_decimal_known: bool = True

    def _value(self, cell: object) -> Decimal | None:
        """The number that a cell is or spells, or None. With a unit, it is no level or gap."""
        number = read_number(cell, self.decimal, self.thousands)
        return None if number is None or number.unit else number.value

    @functools.cached_property
    def _gap_values(self) -> list[Decimal]:
        return [value for value in map(self._value, self.gaps) if value is not None]

    def _is_gap(self, cell: object, value: Decimal | None) -> bool:
        if value is not None:
            return value.is_nan() or value in self._gap_values
        return cell is None or (isinstance(cell, str) and _tidy(cell) in ("", *self.gaps))

    def numbers(self, what: str, column: nw.Series) -> np.ndarray:
        """(m,) float64, with NaN at the gaps."""
        if column.dtype.is_integer() or column.dtype.is_float():
            values = column.to_numpy().astype(np.float64)  # Arrow's own cast would quote a cell.
            codes = np.array(self._gap_values, np.float32 if column.dtype == nw.Float32 else float)
            values[np.isin(values, codes)] = np.nan
            if not np.isinf(values).any():
                return values

        @functools.lru_cache(2**16, typed=True)
        def number(cell: object) -> Number | None:
            if self._is_gap(cell, self._value(cell)):
                return GAP
            found = read_number(cell, self.decimal, self.thousands)
            return found if found is not None and math.isfinite(found.value) else None

        advice = "no finite number. Make it one, or a gap."
        numbers = _converted(number, column, what, advice, "number")
        if odd := first_odd_one(numbers, self.is_decimal_known):
            raise _cell_error(what, odd[0], _cells(column), odd[1], "number")
        return np.array([float(own.value) for own in numbers])

    def unit(self, column: nw.Series) -> str:
        """The unit that the cells of a column of `numbers` carry, or ""."""
        cells = _cells(column) if column.dtype in (nw.String, nw.Object) else []
        numbers = (read_number(cell, self.decimal, self.thousands) for cell in cells)
        is_there = (
            own
            for own, cell in zip(numbers, cells, strict=True)
            if not self._is_gap(cell, self._value(cell))
        )
        return next((own.unit for own in is_there if own is not None), "")

    def codes(self, what: str, column: nw.Series, levels: Sequence[Label]) -> np.ndarray:
        """(m,): the number of each cell's level, and −1 at the gaps."""
        texts = {v: code for code, v in enumerate(levels) if isinstance(v, str)}
        texts = {_tidy(level): code for level, code in texts.items()} | texts
        values = [CellRule()._value(level) for level in levels]

        @functools.lru_cache(2**16, typed=True)
        def code_of(cell: object) -> int | None:
            is_text, value = isinstance(cell, str), self._value(cell)
            if is_text and (code := texts.get(str(cell), texts.get(_tidy(cell)))) is not None:
                return code
            is_number = value is not None and not value.is_nan()
            equal = [code for code, own in enumerate(values) if is_number and own == value]
            exact = [code for code in equal if code not in texts.values()]
            if len(matches := exact if exact or is_text else equal) == 1:
                return matches[0]
            if self._is_gap(cell, value):
                return -1
            alike = {code for text, code in texts.items() if folded(text) == folded(cell)}
            return alike.pop() if self.ignores_case and is_text and len(alike) == 1 else None

        advice = f"an undeclared value. The schema declares {list(levels)}."
        return np.array(_converted(code_of, column, what, advice, "level"), int)


def _converted(
    convert: Callable[[object], T | None], column: nw.Series, what: str, problem: str, cause: str
) -> list[T]:
    cells = _cells(column)
    results = [convert(cell) if isinstance(cell, Hashable) else None for cell in cells]
    if None in results:
        raise _cell_error(what, results.index(None), cells, problem, cause)
    return cast(list[T], results)


def _cell_error(what: str, row: int, cells: list[object], problem: str, cause: str) -> SchemaError:
    error = SchemaError(f"In {what}, row {row} holds {problem}", cause, row)
    error.add_note(f"It holds {cells[row]!r}.")
    return error


def require_no_gaps(gaps: Mapping[str, np.ndarray], advice: str) -> None:
    """Raises on the first column that has any."""
    for what, rows in gaps.items():
        if rows.any():
            row = int(rows.argmax())
            raise SchemaError(f"There are gaps in {what}, from row {row}. {advice}", "gap", row)
