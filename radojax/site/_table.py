"""From a site's file to its holder. A file that does not fit is refused, with the key to set."""

import codecs
import csv
import gzip
import lzma
import pathlib
import warnings
import zipfile
import zlib
from typing import Any

from radojax._tables import CellRule, SchemaError, read_columns
from radojax.holders import Holder
from radojax.site._settings import Settings

_ADVICE = {
    "columns": "Check separator and encoding, and that the first line is the header.",
    "number": "Set decimal if it has another decimal mark, take out any mark between thousands, "
    "or list it in gaps if it marks a gap.",
    "level": "Correct it, set encoding if its letters look wrong, or list it in gaps.",
    "gap": "If those rows are whole in the file, check separator and gaps.",
}


def _pandas() -> Any:
    try:
        import pandas
    except ImportError:
        raise ImportError("A site needs pandas: install radojax's 'site' extra.") from None
    return pandas


def _records(path: pathlib.Path, settings: Settings) -> tuple[list[tuple[str, ...]], list[int]]:
    """The records that are not blank, and the line on which each starts."""
    is_utf8 = codecs.lookup(settings.encoding).name == "utf-8"
    options = {"encoding": "utf-8-sig" if is_utf8 else settings.encoding, "compression": "infer"}
    records, lines, spans, start = [], [], [], 1
    with _pandas().io.common.get_handle(path, "r", **options) as file:
        reader = csv.reader(file.handle, delimiter=settings.separator, strict=True)
        try:
            for record in reader:
                if "".join(record).strip():
                    records.append(tuple(record))
                    lines.append(start)
                if reader.line_num > start:
                    spans.append(f"{start} to {reader.line_num}")
                start = reader.line_num + 1
        except csv.Error as error:
            raise ValueError(
                f"the record from line {start} to line {reader.line_num} is malformed ({error}). "
                "Look there for a stray quote, and check separator."
            ) from None
    if spans:
        warnings.warn(
            f"In {path.name}, a quoted field runs over lines {', '.join(spans[:10])}"
            f"{' and more' * (len(spans) > 10)}. Each is one row; look for a stray quote.",
            stacklevel=2,
        )
    return records, lines


def _read_csv(path: pathlib.Path, settings: Settings) -> tuple[Any, list[int]]:
    """All the cells as text, so that nothing is guessed, and each row's line."""
    records, lines = _records(path, settings)
    if len(records) < 2:
        raise ValueError("it has no rows under a header.")
    header, *rows = records
    if {len(row) for row in rows} == {len(header) + 1}:
        if not any(row[-1] for row in rows):  # Each line ends with a separator.
            header = (*header, "")
        elif len({row[0] for row in rows}) == len(rows):  # R writes no name over the rows' names.
            header = ("", *header)
    for row, line in zip(rows, lines[1:], strict=True):
        if len(row) != len(header):
            raise ValueError(
                f"line {line} has {len(row)} fields, and the header on line {lines[0]} has "
                f"{len(header)}. Correct the line. {_ADVICE['columns']}"
            )
    return _pandas().DataFrame(rows, columns=list(header), dtype=object), lines[1:]


def _read(settings: Settings) -> tuple[Any, list[int] | None]:
    path = settings.folder / settings.table
    try:
        if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise ValueError("it is a spreadsheet. Save it as CSV or as Parquet.")
        if path.suffix.lower() not in (".parquet", ".pq"):
            return _read_csv(path, settings)
        if (settings.separator, settings.encoding) != (Settings.separator, Settings.encoding):
            warnings.warn("A Parquet file has no separator or encoding to set.", stacklevel=2)
        return _pandas().read_parquet(path, dtype_backend="pyarrow"), None
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path} is not in the encoding {settings.encoding!r} ({error}). Set encoding, for "
            'example to "cp1252" or "utf-16".'
        ) from None
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is truncated or damaged ({error}). Get a new copy.") from None
    except ValueError as error:
        raise ValueError(f"{path} cannot be read: {error}") from None


def _typed(table: Any, settings: Settings) -> Any:
    """The columns in use, as the schema's numbers and levels, by the site's gaps and decimal."""
    rule, schema = CellRule(tuple(settings.gaps), settings.decimal), settings.schema
    levels, typed = {**schema.categories, settings.label: schema.classes}, {}
    names = [*schema.columns, settings.label, *filter(None, [settings.weights])]
    for name, column in read_columns(table, names).items():
        if name in levels:
            codes = rule.codes(f"column {name!r}", column, levels[name])
            typed[name] = _pandas().Series([*levels[name], None], dtype=object).to_numpy()[codes]
        else:
            typed[name] = rule.numbers(f"column {name!r}", column)
    return _pandas().DataFrame(typed)


def load_holder(settings: Settings, with_ledger: bool) -> Holder:
    """Reads the table, and encodes it by the schema."""
    table, lines = _read(settings)
    try:
        holder = Holder(
            _typed(table, settings),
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
            advice = "" if "match in case" in problem else advice
        raise ValueError(
            " ".join([f"{settings.table} does not fit the schema.", problem, *found, advice])
        ) from None
    if not holder.num_rows[0]:
        raise ValueError(f"{settings.table} has no row without a gap. {_ADVICE['gap']}")
    return holder
