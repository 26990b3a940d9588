"""A table of text under a heading and over some notes, for a terminal or a notebook."""

import html
import textwrap
from collections.abc import Sequence


def as_text(heading: Sequence[str], rows: list[list[str]], notes: Sequence[str]) -> str:
    """The first row is the header, and the first column holds the names."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
    notes = [textwrap.fill(note, max(len(lines[0]), 80)) for note in notes]
    return "\n".join(map(str.rstrip, [*heading, "", *lines, *[""] * bool(notes), *notes]))


def as_html(heading: Sequence[str], rows: list[list[str]], notes: Sequence[str]) -> str:
    """The same, with every text escaped."""

    def tag(name: str, *texts: str) -> str:
        return "".join(f"<{name}>{html.escape(text)}</{name}>" for text in texts)

    body = "".join(f"<tr>{tag('th', row[0])}{tag('td', *row[1:])}</tr>" for row in rows[1:])
    table = f"<table><thead><tr>{tag('th', *rows[0])}</tr></thead><tbody>{body}</tbody></table>"
    # These classes keep a notebook from reading a name with dollar signs as mathematics.
    content = tag("p", *heading) + table + tag("p", *notes)
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'
