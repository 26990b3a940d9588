"""From a site's file to its holder. A file that does not fit is refused, with the key to set."""

import csv
import lzma
import pathlib
import tarfile
import warnings
import zipfile
import zlib
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from radojax._tables import CellRule, SchemaError, read_columns
from radojax.holders import Holder
from radojax.site._csv import read_cells
from radojax.site._settings import Settings

if TYPE_CHECKING:
    import pandas as pd

_ADVICE = {
    "columns": "",
    "number": "Correct it, set decimal if it has another decimal mark, or list it in gaps if it "
    "marks a gap.",
    "level": "Correct it, set encoding if its letters look wrong, or list it in gaps.",
    "gap": "If those rows are whole in the file, check separator and gaps.",
}


_DAMAGE = (EOFError, OSError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error)
_OTHER_THOUSANDS = " '’"


class _File(NamedTuple):
    """A pandas frame; and if it is of text from a CSV file, each row's line and the separator."""

    table: "pd.DataFrame"
    lines: list[int] | None = None
    separator: str | None = None


def _pandas() -> ModuleType:
    try:
        import pandas
    except ImportError:
        raise ImportError("A site needs pandas: install radojax's 'site' extra.") from None
    return pandas


def _read_csv(path: pathlib.Path, settings: Settings) -> _File:
    # This reads whole lines, decompressed and decoded. `read_cells` splits them.
    whole_lines = {"sep": "\x1f", "quoting": csv.QUOTE_NONE, "names": ["line"], "index_col": False}
    whole_lines |= {"dtype": object, "na_filter": False, "skip_blank_lines": False}
    text = _pandas().read_csv(path, encoding=settings.encoding, engine="python", **whole_lines)
    columns, lines, separator = read_cells([f"{line or ''}\n" for line in text["line"]], settings)
    return _File(_pandas().DataFrame(columns, dtype=object), lines, separator)


def _read(settings: Settings) -> _File:
    path = settings.folder / settings.table
    try:
        if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise ValueError("it is a spreadsheet. Save it as CSV or as Parquet.")
        if path.suffix.lower() not in (".parquet", ".pq"):
            return _read_csv(path, settings)
        if (settings.separator, settings.encoding) != (Settings.separator, Settings.encoding):
            warnings.warn("A Parquet file has no separator or encoding to set.", stacklevel=2)
        return _File(_pandas().read_parquet(path, dtype_backend="pyarrow"))
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path} is not in the encoding {settings.encoding!r} ({error}). Set encoding, for "
            'example to "cp1252" or "utf-16".'
        ) from None
    except (FileNotFoundError, IsADirectoryError, PermissionError):
        raise
    except _DAMAGE as error:
        raise ValueError(f"{path} is truncated or damaged ({error}). Get a new copy.") from None
    except ValueError as error:
        raise ValueError(f"{path} cannot be read: {error}") from None


def _typed(file: _File, settings: Settings, decimal: str) -> "pd.DataFrame":
    """The columns in use, as the schema's numbers and levels, given the decimal mark.

    The frame's `attrs` hold each numeric column's unit.
    """
    thousands = _OTHER_THOUSANDS + {".": ",", ",": "."}.get(decimal, "")
    rule = CellRule(tuple(settings.gaps), decimal, thousands, True, settings.decimal is not None)
    typed, units = {}, {}
    for name, column in read_columns(file.table, settings.columns).items():
        if (levels := settings.levels.get(name)) is not None:
            codes = rule.codes(f"column {name!r}", column, levels)
            typed[name] = _pandas().Series([*levels, None], dtype=object).to_numpy()[codes]
        else:
            typed[name], units[name] = rule.numbers(f"column {name!r}", column), rule.unit(column)
    frame = _pandas().DataFrame(typed)
    frame.attrs = units
    return frame


def _only_reading(file: _File, settings: Settings) -> "pd.DataFrame":
    """`_typed` with the decimal mark that is set, or else with the one that fits the cells."""
    readings, errors = [], []
    for decimal in settings.decimal or ".,":
        try:
            readings.append(_typed(file, settings, decimal))
        except SchemaError as error:
            errors.append(error)
    if not readings:  # The reading that got furthest is most likely the one that was meant.
        order = [f"column {name!r}" for name in settings.columns]
        raise max(errors, key=lambda e: ([own in str(e) for own in order][::-1], e.row or 0))
    first, last = readings[0], readings[-1]
    differs = np.argwhere(((first != last) & first.notna()).to_numpy())
    for row, place in differs:
        name = first.columns[place]
        cell = read_columns(file.table, [name])[name][int(row)]
        # A file whose separator is the comma, or is set, has decimal points unless it says not.
        if "," in cell or not (settings.separator or file.separator in (",", None)):
            where = f"row {row}" if file.lines is None else f"line {file.lines[row]}"
            raise ValueError(
                f"{settings.table} can be read in two ways. In column {name!r}, {where} holds "
                f'{cell!r}, which is {first.iloc[row, place]} with decimal = "." and '
                f'{last.iloc[row, place]} with decimal = ",". Set one of them.'
            )
    return first


def load_holder(
    settings: Settings, with_ledger: bool, tell: Callable[[str], None] = lambda _: None
) -> Holder:
    """Reads the table, and encodes it by the schema. `tell` gets what its owner should know."""
    table, lines, _ = file = _read(settings)
    try:
        holder = Holder(
            frame := _only_reading(file, settings),
            settings.label,
            sample_weight=settings.weights,
            schema=settings.schema,
            policy=settings.policy,
            secure=settings.group(),
            ledger=settings.folder / settings.ledger if with_ledger else None,
        )
    except SchemaError as error:
        # This is said at the site, to its owner, so it may quote the table.
        problem, advice = str(error), _ADVICE[error.cause]
        if lines is not None and error.row is not None:
            problem = problem.replace(f"row {error.row}", f"line {lines[error.row]}")
        found = getattr(error, "__notes__", [])
        if error.cause == "columns":
            found = [f"It has {table.columns.tolist()[:20]}."]
        raise ValueError(
            " ".join([f"{settings.table} does not fit the schema.", problem, *found, advice])
        ) from None
    if not holder.num_rows[0]:
        raise ValueError(f"{settings.table} has no row without a gap. {_ADVICE['gap']}")
    for name, unit in frame.attrs.items():
        if unit:
            tell(f"Every number in column {name!r} has {unit}, and is read as it is written.")
    return holder
