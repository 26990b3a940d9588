"""Reading a cell as a number. All of the cell must be one, and a column writes them in one way."""

import collections
import functools
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from numbers import Real
from typing import NamedTuple

import numpy as np

_BOOLEANS = {"true": 1, "false": 0}
_UNIT = r"[$¢-¥₠-₿%]|[A-Z]{3}"
_SAME_SIGNS = str.maketrans(
    "\N{MINUS SIGN}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
    "\N{FULLWIDTH FULL STOP}\N{FULLWIDTH COMMA}\N{FULLWIDTH HYPHEN-MINUS}",
    "-   .,-",
)


class Number(NamedTuple):
    """A value, and how it was written.

    Attributes:
        unit: a currency's sign or code, "%", or "".
        mark: what stands between its thousands; "" if it has none, and None if it is under 1,000.
        minus: "-" before it, "()" or "after"; None if it is not negative.
        has_decimals: whether it has a decimal mark.
    """

    value: Decimal
    is_boolean: bool = False
    unit: str = ""
    mark: str | None = None
    minus: str | None = None
    has_decimals: bool = False


GAP = Number(Decimal("NaN"))


@functools.cache
def _digits(decimal: str, thousands: str) -> re.Pattern[str]:
    marks, point = re.escape(thousands or "\0"), re.escape(decimal)
    whole = rf"[1-9]\d{{0,2}}(?P<mark>[{marks}])\d{{3}}(?:(?P=mark)\d{{3}})*|\d+|(?={point}\d)"
    return re.compile(rf"(?P<whole>{whole})(?P<part>{point}\d*)?(?P<power>[eE][+-]?\d{{1,4}})?")


def read_number(cell: object, decimal: str, thousands: str) -> Number | None:
    """With any marks for `thousands`, text may also have a unit, or an accountant's minus."""
    if not isinstance(cell, Real | Decimal | str | np.bool_):
        return None
    text = str(cell).strip()
    if text.lower() in _BOOLEANS:
        return Number(Decimal(_BOOLEANS[text.lower()]), is_boolean=True)
    if text.lower().lstrip("+-") == "nan":
        return GAP
    if not isinstance(cell, str):
        decimal, thousands = ".", ""
    text, unit = text.translate(_SAME_SIGNS), ""
    if thousands and (
        found := re.fullmatch(rf"([-+(]?)({_UNIT}) ?(.*)|(.*?) ?({_UNIT})([-)]?)", text)
    ):
        unit, text = found[2] or found[5], "".join(filter(None, found.group(1, 3, 4, 6)))
    minus = "-" if text.startswith("-") else None
    if thousands and (found := re.fullmatch(r"\((.*)\)|(.*)-", text)):
        minus, text = "after" if found[1] is None else "()", found[1] or found[2] or ""
    elif text.startswith(("+", "-")):
        text = text[1:]
    if not (found := _digits(decimal, thousands).fullmatch(text)):
        return None
    whole, part = found["whole"].replace(found["mark"] or " ", ""), found["part"] or ""
    value = Decimal(f"{'-' * bool(minus)}0{whole}.{part[1:]}{found['power'] or ''}")
    mark = found["mark"] or ("" if len(whole) > 3 else None)
    return Number(value, False, unit, mark, minus, bool(part))


_WAYS: dict[str, Callable[[Number], object]] = {
    "a mix of numbers with true or false": lambda number: number.is_boolean,
    "another unit than the column's other numbers": lambda number: number.unit,
    "thousands that are marked otherwise than in the column's other numbers": lambda own: own.mark,
    "another form of minus than the column's other numbers": lambda number: number.minus,
}


def first_odd_one(numbers: Sequence[Number], is_decimal_known: bool) -> tuple[int, str] | None:
    """The first row that is not written as the rest of its column is, and how it differs."""
    rows = {row: number for row, number in enumerate(numbers) if number is not GAP}
    for problem, way in _WAYS.items():
        counts = collections.Counter(map(way, rows.values()))
        del counts[None]
        if len(counts) > 1:
            usual = counts.most_common(1)[0][0]
            row = next(row for row, own in rows.items() if way(own) not in (None, usual))
            return row, f"{problem}. Write them all in one way."
    odd = [row for row, own in rows.items() if own.minus in ("()", "after") and not own.unit]
    if len(odd) == 1:
        return odd[0], "the column's only number with brackets or a last dash. Write a plain minus."
    # 29,500 among 29.4 and 31.2 may have the other decimal mark, unless 1,234.5 shows otherwise.
    grouped = {row: own for row, own in rows.items() if own.mark in (",", ".")}
    is_shown = any(own.has_decimals or abs(own.value) >= 10**6 for own in grouped.values())
    if (
        grouped
        and not (is_shown or is_decimal_known)
        and any(n.has_decimals for n in rows.values())
    ):
        return min(grouped), "either thousands, or another decimal mark than the column's others."
    return None
