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
_SPLIT = re.compile(r"\D*\d+,\d[\d.]*\D*")
_TOTALS = re.compile(r"(grand |overall )?(totals?|sum) ?:?")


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
    # Files that were joined end to end repeat their header.
    records = [own for own in records if _named(own.fields) != _named(header)]
    if not records:
        raise ValueError("it has no rows under a header.")
    if {len(own.fields) for own in records} == {len(header) + 1} and any(
        own.fields[-1] for own in records
    ):
        # R writes no name over the rows' names, and quotes them.
        if not all(lines[own.first_line - 1].startswith('"') for own in records):
            raise ValueError(
                f"every row has one field more than the header on line {start}. Either each starts "
                f"with a row name, or a number holds an unquoted {separator!r}, between its "
                "thousands or as its decimal mark. Add a name for the first column, or quote the "
                "numbers."
            )
        header = ["", *header]
    places = {name: _place(name, header) for name in settings.columns}
    if len(records) > 1 and _holds_units(records[0].fields, places, settings):
        del records[0]
    if len(records) > 1 and _holds_totals(records, places, settings):
        del records[-1]
    width = len(_named(header))
    for fields, first, last in records:
        spanned = (_fields_of(line, separator) for line in lines[first - 1 : last])
        if last > first and sum(_is_row(own, places, settings) for own in spanned) > 1:
            raise ValueError(
                f"a quoted field runs from line {first} to line {last}, but those lines are "
                "themselves rows. Take out the stray quotes there."
            )
        if len(fields) < width or any(field.strip() for field in fields[len(header) :]):
            raise ValueError(
                f"line {first} has {len(fields)} fields, and the header on line {start} has "
                f"{len(header)}. Correct the line, or check separator."
            )
    if separator == "," and (line := _maybe_split(records, len(header), places, settings.label)):
        raise ValueError(
            f"line {line} has more fields than the header. Either it ends with spare commas, or a "
            "number in it holds an unquoted comma. Take out the spare ones, or quote the number."
        )
    columns = {name: [own.fields[place] for own in records] for name, place in places.items()}
    return Cells(columns, [record.first_line for record in records], separator)


def _named(fields: Sequence[str]) -> list[str]:
    """The folded fields, up to the last that is not empty."""
    names = list(map(folded, fields))
    return names[: max((k + 1 for k, name in enumerate(names) if name), default=0)]


def _maybe_split(
    records: list[_Record], width: int, places: dict[str, int], label: str
) -> int | None:
    """A line whose spare last field may be an empty cell, pushed there by a comma in a number."""

    def joints(fields: list[str]) -> set[int]:
        return {k for k in range(width - 1) if _SPLIT.fullmatch(f"{fields[k]},{fields[k + 1]}")}

    longer = [own for own in records if len(own.fields) > width and own.fields[width - 1].strip()]
    if any(not "".join(own.fields[width - 1 :]).strip() for own in records):
        # The last column may be empty, so one line may be such.
        lengths = {len(own.fields) for own in records}
        suspects = (own for own in longer if len(own.fields) > min(lengths) and joints(own.fields))
        return next((own.first_line for own in suspects), None)
    # Or it is always empty, and all the lines are. Before the label, that would spoil the labels.
    if len(longer) < len(records) or width - 1 in places.values():
        return None
    shared = set.intersection(*(joints(own.fields) for own in longer))
    # A shifted line ends with a number, unless the commas are plainly those of thousands.
    is_number = all(_NUMBER.fullmatch(own.fields[width - 1]) for own in longer)
    suspect = (
        k
        for k in shared
        if is_number or all(len(own.fields[k + 1].partition(".")[0]) == 3 for own in longer)
    )
    return records[0].first_line if max(suspect, default=-1) > places[label] else None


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
    has_label = set(map(folded, settings.levels[settings.label])) & set(map(folded, fields))
    return (
        has_words
        and not has_label
        and not any(_fits(name, cell, settings) for name, cell in cells.items())
    )


def _holds_totals(records: list[_Record], places: dict[str, int], settings: Settings) -> bool:
    """Whether the last line gives totals: it says so, and its label is empty or a count."""
    *labels, label = ("".join(own.fields[places[settings.label] :][:1]).strip() for own in records)
    levels = {places[name]: set(map(folded, own)) for name, own in settings.levels.items()}
    words = {k: folded(field) for k, field in enumerate(records[-1].fields)}
    saying = [
        k for k, word in words.items() if _TOTALS.fullmatch(word) and word not in levels.get(k, ())
    ]
    if not saying or not (label.isdecimal() or not label or places[settings.label] in saying):
        return False
    if label not in levels[places[settings.label]] or set(saying) & set(places.values()):
        return True
    if labels.count("1") == int(label):
        raise ValueError(
            f"line {records[-1].first_line} may be a row, or the totals. If totals, take it out."
        )
    return False
