"""Turning a frame's columns into numbers, for a schema.

An error here may be passed on to a learner, so its message never quotes a cell. The cell is in a
note, which only a traceback at the site shows.
"""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NoReturn

import narwhals as nw
import numpy as np

from radojax._utils import frames


class SchemaError(ValueError):
    """A table does not fit its schema. Its `cause` is "columns", "number", "level" or "gap"."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause


def read_columns(source: Any, names: Iterable[str]) -> dict[str, Any]:
    """Some columns of a frame, by name. The others may be anything."""
    labels = frames.column_labels(source)
    if labels is None:
        raise TypeError(
            f"A schema needs a pandas, polars or pyarrow table, got {type(source).__name__}."
        )
    texts = list(map(str, labels))
    for problem, count in (("lacks", lambda n: n == 0), ("repeats", lambda n: n > 1)):
        if offending := [name for name in names if count(texts.count(name))]:
            raise SchemaError(f"The table {problem} the columns {offending}.", "columns")
    own = {name: labels[texts.index(name)] for name in names}
    return {name: nw.from_native(source[label], series_only=True) for name, label in own.items()}


def _cells(column: Any) -> list[Any]:
    """Python values, with None for a null."""
    column = nw.from_native(column, series_only=True, pass_through=True)
    if not isinstance(column, nw.Series):
        return np.asarray(column, object).tolist()
    pairs = zip(column.to_list(), column.is_null().to_list(), strict=True)
    return [None if is_null else cell for cell, is_null in pairs]


def _is_gap(cell: Any) -> bool:
    return cell is None or cell != cell or (isinstance(cell, str) and not cell.strip())


def _number(cell: Any) -> float | None:
    """The cell as a finite number, also if it is written as text."""
    try:
        number = float(cell) if isinstance(cell, Real | Decimal | str | np.bool_) else math.nan
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def encode_numbers(what: str, column: Any) -> np.ndarray:
    """(m,) float64, with NaN at the gaps."""
    if column.dtype.is_integer() or column.dtype.is_float():
        values = column.to_numpy().astype(np.float64)  # Arrow's own cast would quote a cell.
        if not np.isinf(values).any():
            return values
    cells = _cells(column)
    numbers = [math.nan if _is_gap(cell) else _number(cell) for cell in cells]
    if None in numbers:
        _refuse(what, cells, numbers, "no finite number", "Make it one, or a gap.", "number")
    return np.array(numbers, np.float64)


def encode_levels(what: str, column: Any, levels: Sequence[Any]) -> np.ndarray:
    """(m,): the number of each cell's level, and −1 at the gaps."""
    exact = {level: code for code, level in enumerate(levels)}
    numbers = [_number(level) for level in levels]
    by_value = {
        n: code for code, n in enumerate(numbers) if n is not None and numbers.count(n) == 1
    }

    @functools.cache
    def code_of(cell: Any) -> int | None:
        return -1 if _is_gap(cell) else exact.get(cell, by_value.get(_number(cell)))  # type: ignore[arg-type]

    cells = _cells(column)
    codes = list(map(code_of, cells))
    if None in codes:
        advice = f"The schema declares {list(levels)}."
        _refuse(what, cells, codes, "an undeclared value", advice, "level")
    return np.array(codes, int)


def _refuse(
    what: str, cells: list[Any], results: list[Any], problem: str, advice: str, cause: str
) -> NoReturn:
    row = results.index(None)
    error = SchemaError(f"In {what}, row {row} holds {problem}. {advice}", cause)
    error.add_note(f"It holds {cells[row]!r}.")
    raise error


def require_no_gaps(gaps: Mapping[str, np.ndarray], advice: str) -> None:
    """Raises on the first column that has any."""
    for what, rows in gaps.items():
        if rows.any():
            raise SchemaError(
                f"There are gaps in {what}, from row {rows.argmax()}. {advice}", "gap"
            )
