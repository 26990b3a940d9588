"""A formula's terms as the fields of a request: one row for each variable of each term."""

from collections.abc import Mapping

import numpy as np

from radojax._tables import MOST_COLUMNS, Terms, Variable, variable

TERM_FIELDS = {"term_numbers": "f", "term_functions": "f", "term_columns": "f"}
TERM_FIELDS |= {"term_knot_counts": "f", "term_knots": "fq"}


def term_fields(terms: Terms) -> dict[str, tuple[object, ...]]:
    """The fields for some terms."""
    most = max(len(own.knots) for term in terms for own in term) + 1
    rows = [
        (number, function, column, len(knots), [*knots, *[0.0] * (most - len(knots))])
        for number, term in enumerate(terms)
        for function, column, knots in term
    ]
    return dict(zip(TERM_FIELDS, zip(*rows, strict=True), strict=True))


def terms_of(message: Mapping[str, np.ndarray]) -> Terms | None:
    """The terms in a checked message, if it has any."""
    if not (present := TERM_FIELDS.keys() & message.keys()):
        return None
    if len(present) < len(TERM_FIELDS) or len(message["term_numbers"]) > 4 * MOST_COLUMNS:
        raise ValueError("the message is malformed: its terms are incomplete, or too many.")
    terms: dict[int, list[Variable]] = {}
    rows = zip(*(message[name].tolist() for name in TERM_FIELDS), strict=True)
    for number, function, column, count, knots in rows:
        terms.setdefault(number, []).append(variable(function, column, knots[:count]))
    if any(len(set(term)) < len(term) for term in terms.values()):
        raise ValueError("the message is malformed: a product repeats one of its factors.")
    return Terms(map(tuple, terms.values()))
