"""A formula's text as terms. Python's own parser reads it, and nothing is evaluated."""

import ast
import re

from radojax._tables._terms import MOST_COLUMNS, Terms, Variable, variable
from radojax._utils import checks

# A name, which may hold dots or stand between backticks; or a colon.
_TOKEN = re.compile(r"`([^`]+)`|(?<![\w.])([^\W\d][\w.]*)|:")

_FUNCTIONS = ("log", "rcs", "cut")

Products = list[tuple[Variable, ...]]


def parse_formula(formula: str) -> Terms:
    """The terms, in the order in which they are written."""
    if not isinstance(formula, str):
        raise TypeError(f"formula must be text such as 'age + sex * log(rate)', got {formula!r}.")
    names: dict[str, str] = {}

    def stand_in(token: re.Match[str]) -> str:
        if token[0] == ":":
            return "**"  # It binds more tightly than *, as a colon must.
        names[key := f"v{len(names)}"] = token[1] or token[2]
        return key

    try:
        if "**" in formula or "#" in _TOKEN.sub("", formula):
            raise SyntaxError
        tree = ast.parse(" ".join(_TOKEN.sub(stand_in, formula).split()), mode="eval")
        products = _products(tree.body, names)
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(
            f"Cannot read the formula {formula!r}. It takes +, :, *, log(x), rcs(x, [knots]), "
            "cut(x, [points]) and 1, with no left side. Put an unusual name between backticks."
        ) from None
    return Terms([term for term in products if term] or [(Variable("one", ""),)])


def _products(node: ast.expr, names: dict[str, str]) -> Products:
    match node:
        case ast.Constant(value=1):
            return [()]
        case ast.Name(id=key) if key in names:
            return [(Variable("value", names[key]),)]
        case ast.Call(func=ast.Name(id=key), args=[ast.Name(id=column), *rest], keywords=[]):
            if names[key] not in _FUNCTIONS:
                raise ValueError(f"A formula knows {', '.join(_FUNCTIONS)}; got {names[key]!r}.")
            return [(variable(names[key], names[column], _numbers(rest)),)]
        case ast.BinOp(left=left, op=ast.Add() | ast.Mult() | ast.Pow() as operator, right=right):
            a, b = _products(left, names), _products(right, names)
            terms = [] if isinstance(operator, ast.Pow) else a + b
            if not isinstance(operator, ast.Add):
                terms += [tuple(dict.fromkeys(s + t)) for s in a for t in b]
            distinct: dict[frozenset[Variable], tuple[Variable, ...]] = {}
            for term in terms:
                distinct.setdefault(frozenset(term), term)
            if len(distinct) > MOST_COLUMNS:
                raise ValueError(
                    f"The formula makes too many columns; the limit is {MOST_COLUMNS}."
                )
            return list(distinct.values())
    raise SyntaxError


def _numbers(arguments: list[ast.expr]) -> list[float]:
    try:
        (knots,) = map(ast.literal_eval, arguments) if arguments else ([],)
        return [checks.finite("knot", knot) for knot in knots]
    except (ValueError, TypeError):
        raise SyntaxError from None
