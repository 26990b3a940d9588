"""The one rule for when a cell is a level, a number or a gap, in any format and any frame.

An error here may be passed on to a learner, so its message never quotes a cell. The cell is in a
note, which only a traceback at the site shows.
"""

import dataclasses
import functools
import math
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from numbers import Real
from typing import TypeVar, cast

import narwhals.stable.v2 as nw
import numpy as np

from radojax._utils import Data, Label, frames

T = TypeVar("T")

_BOOLEANS = {"true": 1, "false": 0}
_CURRENCY = re.compile(r"[$¢-¥₠-₿] ?")
_CURRENCY_INSIDE = re.compile(rf"\d.*{_CURRENCY.pattern}.*\d")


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
    return unicodedata.normalize("NFC", str(text).strip())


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
    """

    gaps: tuple[Label, ...] = ()
    decimal: str = "."
    thousands: str = ""
    ignores_case: bool = False

    @functools.cached_property
    def _grouped(self) -> re.Pattern[str]:
        """A number whose digits are in groups of three, between one of the marks for thousands."""
        mark, point = re.escape(self.thousands or "_"), re.escape(self.decimal)
        return re.compile(rf"[+-]?[1-9]\d{{0,2}}([{mark}])\d{{3}}(\1\d{{3}})*({point}\d*)?")

    def _unformatted(self, text: str) -> str:
        """Without what a spreadsheet's number format adds."""
        text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
        if len(currency := _CURRENCY.findall(text)) == 1 and not _CURRENCY_INSIDE.search(text):
            text = text.replace(currency[0], "").strip()
        if negative := re.fullmatch(r"\((\d.*)\)|(\d.*)-", text):  # As accountants write them.
            text = f"-{negative[1] or negative[2]}"
        grouped = self._grouped.fullmatch(text)
        return text.replace(grouped[1], "") if grouped else text

    def _value(self, cell: object) -> Decimal | None:
        """The number that a cell is or spells, or None."""
        if not isinstance(cell, Real | Decimal | str | np.bool_):
            return None
        text = str(cell).strip()
        if self.thousands and isinstance(cell, str):
            text = self._unformatted(text)
        if isinstance(cell, str) and self.decimal != ".":  # 1.234 is then no number.
            text = text.replace(".", "_").replace(self.decimal, ".")
        try:
            return None if "_" in text else Decimal(_BOOLEANS.get(text.lower(), text))
        except InvalidOperation:
            return None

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

        currencies: set[str] = set()

        @functools.lru_cache(2**16)
        def number(cell: object) -> float | None:
            if self._is_gap(cell, value := self._value(cell)):
                return math.nan
            currencies.update(sign.strip() for sign in _CURRENCY.findall(str(cell)))
            if len(currencies) > 1:  # Amounts in two currencies are no numbers on one scale.
                return None
            return None if value is None or math.isinf(value) else float(value)

        advice = "no finite number. Make it one, or a gap."
        return np.array(_converted(number, column, what, advice, "number"), np.float64)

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
        row = results.index(None)
        error = SchemaError(f"In {what}, row {row} holds {problem}", cause, row)
        error.add_note(f"It holds {cells[row]!r}.")
        raise error
    return cast(list[T], results)


def require_no_gaps(gaps: Mapping[str, np.ndarray], advice: str) -> None:
    """Raises on the first column that has any."""
    for what, rows in gaps.items():
        if rows.any():
            row = int(rows.argmax())
            raise SchemaError(f"There are gaps in {what}, from row {row}. {advice}", "gap", row)
