"""From a site's file to its holder. A file that does not fit is refused, with the key to set."""

from typing import Any

from radojax.holders import Holder, SchemaError
from radojax.site._settings import Settings

_ADVICE = {
    "columns": "Check separator and encoding, and that the first line is the header.",
    "number": "Set decimal if it has another decimal mark, or list it in gaps if it marks a gap.",
    "level": "Correct it, set encoding if its letters look wrong, or list it in gaps.",
    "gap": "If those rows are whole in the file, check separator and gaps.",
}


def _read(settings: Settings) -> Any:
    try:
        import pandas as pd
    except ImportError:
        raise ImportError("A site needs pandas: install radojax's 'site' extra.") from None
    path = settings.folder / settings.table
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return pd.read_parquet(path)
        # Everything is read as text, the header too, so that nothing is guessed or renamed.
        cells = pd.read_csv(
            path,
            sep=settings.separator,
            encoding=settings.encoding,
            header=None,
            dtype=str,
            na_filter=False,
        )
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path} is not in the encoding {settings.encoding!r} ({error}). Set encoding, for "
            'example to "cp1252" or "utf-16".'
        ) from None
    except ValueError as error:
        raise ValueError(
            f"{path} cannot be read: {str(error).strip()}. {_ADVICE['columns']}"
        ) from None
    cells = cells.apply(lambda column: column.str.strip())
    table = cells[1:].set_axis(cells.iloc[0].tolist(), axis=1)
    table = table[(table != "").any(axis=1)].reset_index(drop=True)
    return _with_points(table.mask(table.isin(list(map(str, settings.gaps)))), settings)


def _with_points(table: Any, settings: Settings) -> Any:
    """Swaps another decimal mark with the point, so that 1.234 is no number, not a wrong one."""
    if settings.decimal == ".":
        return table
    if len(settings.decimal) != 1:
        raise ValueError(f"decimal must be one character, got {settings.decimal!r}.")
    swap = str.maketrans("." + settings.decimal, settings.decimal + ".")
    levels = {**settings.schema.categories, settings.label: settings.schema.classes}
    coded = [name for name, own in levels.items() if not any(isinstance(v, str) for v in own)]
    for position, name in enumerate(table.columns):
        if name in (*settings.schema.numbers, *coded):
            table.isetitem(position, table.iloc[:, position].str.translate(swap))
    return table


def load_holder(settings: Settings, with_ledger: bool) -> Holder:
    """Reads the table, and encodes it by the schema."""
    table = _read(settings)
    try:
        holder = Holder(
            table,
            settings.label,
            schema=settings.schema,
            policy=settings.policy,
            secure=settings.group(),
            ledger=settings.folder / settings.ledger if with_ledger else None,
        )
    except SchemaError as error:
        # This is said at the site, to its owner, so it may quote the table.
        found = getattr(
            error,
            "__notes__",
            [f"It has {table.columns.tolist()[:20]}."] * (error.cause == "columns"),
        )
        cause = " ".join([str(error), *found, _ADVICE[error.cause]])
        raise ValueError(f"{settings.table} does not fit the schema. {cause}") from None
    if not holder.num_rows[0]:
        raise ValueError(f"{settings.table} has no row without a gap. {_ADVICE['gap']}")
    return holder
