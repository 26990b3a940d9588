"""A CSV file's cells, as text. The schema's names show where its header is, and its separator."""

import csv
import itertools
import re
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from radojax._tables import folded
from radojax.site._settings import Settings

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 100  # Lines.
_NUMBER = re.compile(r"[\d\s.,'’eE+−-]*")


class Cells(NamedTuple):
    """The columns in use, by the schema's names, and the line on which each row starts."""

    columns: dict[str, list[str]]
    lines: list[int]
    separator: str


class _Record(NamedTuple):
    fields: list[str]
    first_line: int
    last_line: int


def read_cells(lines: list[str], settings: Settings) -> Cells:
    """Raises a `ValueError` that names the line and the cause."""
    csv.field_size_limit(sys.maxsize)  # A note may be of any length.
    start, separator, header = _find_header(lines, settings)
    records = [
        own for own in _records(lines, start, separator) if "".join(own.fields).strip("` \t")
    ]
    if not records:
        raise ValueError("it has no rows under a header.")
    rows = [record.fields for record in records]
    if {len(row) for row in rows} == {len(header) + 1}:
        if not any(row[-1] for row in rows):  # Each line ends with a separator.
            header = [*header, ""]
        elif len({row[0] for row in rows}) == len(rows):  # R writes no name over the rows' names.
            header = ["", *header]
    places = {name: _place(name, header) for name in settings.columns}
    if len(records) > 1 and _holds_units(records[0].fields, places, settings):
        del records[0]
    if len(records) > 1 and _holds_totals(records[-1].fields, places, settings):
        del records[-1]
    for fields, first, last in records:
        spanned = (_fields_of(line, separator) for line in lines[first - 1 : last])
        if last > first and sum(_is_row(own, places, settings) for own in spanned) > 1:
            raise ValueError(
                f"a quoted field runs from line {first} to line {last}, but those lines are "
                "themselves rows. Take out the stray quotes there."
            )
        if len(fields) != len(header):
            raise ValueError(
                f"line {first} has {len(fields)} fields, and the header on line {start} has "
                f"{len(header)}. Correct the line, or check separator."
            )
    columns = {name: [own.fields[place] for own in records] for name, place in places.items()}
    return Cells(columns, [record.first_line for record in records], separator)


def _find_header(lines: list[str], settings: Settings) -> tuple[int, str, list[str]]:
    """The number of the first line that holds every name in use, its separator, and its fields."""
    stated = re.fullmatch(r'"?sep=(.)"?\s*', lines[0] if lines else "")
    separators = settings.separator or (stated[1] if stated else _SEPARATORS)
    wanted = {folded(name): name for name in settings.columns}
    nearest: tuple[list[str], list[str]] | None = None
    for start, separator in itertools.product(range(min(len(lines), _HEADER_WITHIN)), separators):
        reader = csv.reader(
            lines[start : start + _HEADER_WITHIN],
            delimiter=separator,
            skipinitialspace=separator != " ",
        )
        header = next(reader)
        missing = [wanted[name] for name in wanted.keys() - set(map(folded, header))]
        if not missing:
            return start + reader.line_num, separator, header
        if header and (nearest is None or len(missing) < len(nearest[0])):
            nearest = sorted(missing), header
    if nearest is None:
        raise ValueError("it has no rows under a header.")
    raise ValueError(
        f"no line holds all the schema's names. The nearest lacks the columns {nearest[0]}, and "
        f"has {[name[:40] for name in nearest[1][:20]]}. Check those, separator and encoding."
    )


def _place(name: str, header: list[str]) -> int:
    """The column of this name; failing that, of this name in another case."""
    places = [k for k, own in enumerate(header) if folded(own) == folded(name)]
    places = [k for k in places if header[k].strip() == name.strip()] or places
    if len(places) > 1:
        raise ValueError(f"it repeats the column {name!r}, as {[header[k] for k in places]}.")
    return places[0]


def _records(lines: list[str], start: int, separator: str) -> Iterator[_Record]:
    reader = csv.reader(
        lines[start:], delimiter=separator, strict=True, skipinitialspace=separator != " "
    )
    first = start + 1
    try:
        for fields in reader:
            yield _Record(fields, first, start + reader.line_num)
            first = start + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"the record from line {first} to line {start + reader.line_num} is malformed "
            f"({error}). Look there for a stray quote, and check separator."
        ) from None


def _fields_of(line: str, separator: str) -> list[str]:
    """A line's fields if it stood alone, and a quote that has no partner meant nothing."""
    try:
        return next(csv.reader([line], delimiter=separator, strict=True), [])
    except csv.Error:
        return [field.strip().strip('"') for field in line.split(separator)]


def _fits(name: str, cell: str, settings: Settings) -> bool:
    """Whether a cell could be a number, a level or a gap."""
    words = (*settings.gaps, *settings.levels.get(name, ()), "true", "false")
    return bool(_NUMBER.fullmatch(cell)) or folded(cell) in map(folded, words)


def _is_row(fields: Sequence[str], places: dict[str, int], settings: Settings) -> bool:
    return len(fields) > max(places.values()) and all(
        _fits(name, fields[place], settings) for name, place in places.items()
    )


def _holds_units(fields: Sequence[str], places: dict[str, int], settings: Settings) -> bool:
    """Whether a line under the header gives units: words where numbers belong, and no label."""
    cells = {name: fields[k] for name, k in places.items() if k < len(fields) and fields[k].strip()}
    cells = {name: cell for name, cell in cells.items() if cell.strip() != "-"}  # No unit.
    has_words = any(name not in settings.levels for name in cells)
    return has_words and not any(_fits(name, cell, settings) for name, cell in cells.items())


def _holds_totals(fields: Sequence[str], places: dict[str, int], settings: Settings) -> bool:
    """Whether a last line gives totals: it says so, and has no label."""
    has_label = "".join(fields[places[settings.label] :][:1]).strip()
    return not has_label and any(folded(field) in ("total", "totals", "sum") for field in fields)
