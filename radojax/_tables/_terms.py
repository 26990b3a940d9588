"""A model's terms as data: products of a few named functions of the table's columns."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from radojax._utils import Label, checks

MOST_COLUMNS, _MOST_KNOTS = 500, 30

_LEAST_KNOTS = {"value": 0, "log": 0, "one": 0, "cut": 1, "rcs": 3}

Levels = Mapping[str, Sequence[Label]]


class Variable(NamedTuple):
    """A function of one column, whose values are numbers, or for a category its levels' numbers."""

    function: str
    column: str
    knots: tuple[float, ...] = ()

    def names(self, levels: Levels) -> list[str]:
        """The names of its columns. If it `is_discrete`, the first is the reference."""
        function, column, knots = self
        if function != "value" and column in levels:
            raise ValueError(f"{function} needs a numeric column, and {column!r} is categorical.")
        if function == "cut":
            ends = [f"{end:.10g}" for end in (-math.inf, *knots, math.inf)]
            return [f"{column}({low},{high}]" for low, high in itertools.pairwise(ends)]
        if function == "rcs":
            return [column + "'" * j for j in range(len(knots) - 1)]
        if column in levels:
            return [f"{column}[{level}]" for level in levels[column]]
        return [{"log": f"log({column})", "one": "intercept"}.get(function, column)]

    def is_discrete(self, levels: Levels) -> bool:
        return self.function == "cut" or self.column in levels

    def basis(self, x: np.ndarray, levels: Levels) -> np.ndarray:
        """(m, names): its columns at x. For a numeric variable, each is non-decreasing in x."""
        if self.is_discrete(levels):
            codes = np.searchsorted(self.knots, x) if self.knots else x
            return codes[:, None] == np.arange(len(self.names(levels)))
        if self.function == "rcs":  # Harrell (2015), section 2.4.5.
            t = np.array(self.knots)
            cubes = np.maximum((x[:, None] - t) / (t[-1] - t[0]) ** (2 / 3), 0) ** 3
            tails = cubes[:, -1:] * (t[-2] - t[:-2]) - cubes[:, -2:-1] * (t[-1] - t[:-2])
            return np.column_stack([x, cubes[:, :-2] + tails / (t[-1] - t[-2])])
        return (np.log(x) if self.function == "log" else x)[:, None]


class Terms(tuple[tuple[Variable, ...], ...]):
    """Each term is a product of variables. The null model's one term is the function "one"."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The table's columns that they read."""
        return tuple({v.column: 0 for term in self for v in term if v.function != "one"})

    def _coded(self, levels: Levels) -> Iterator[list[tuple[Variable, slice]]]:
        """As in R, a product drops a reference level if the model has the term without it."""
        present = {frozenset(), *map(frozenset, self)}
        for term in self:
            drops = (v.is_discrete(levels) and frozenset(term) - {v} in present for v in term)
            yield [(v, np.s_[int(drop) :]) for v, drop in zip(term, drops, strict=True)]

    def names(self, levels: Levels) -> tuple[str, ...]:
        """The names of the columns that the terms make."""
        parts = [[v.names(levels)[kept] for v, kept in term] for term in self._coded(levels)]
        if sum(math.prod(map(len, term)) for term in parts) > MOST_COLUMNS:
            raise ValueError(f"the terms make too many columns; the limit is {MOST_COLUMNS}.")
        names = [":".join(own) for term in parts for own in itertools.product(*term)]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"the terms make the columns {repeated} more than once.")
        return tuple(names)

    def evaluate(self, values: Mapping[str, np.ndarray], levels: Levels, m: int) -> np.ndarray:
        """(m, names), from each column's values."""
        blocks = []
        for term in self._coded(levels):
            block = np.ones((m, 1))
            for own, kept in term:
                x = np.ones(m) if own.function == "one" else values[own.column]
                if own.function == "log" and not (x > 0).all():
                    raise ValueError(f"log({own.column}) needs positive values, and some are not.")
                with np.errstate(all="ignore"):
                    products = block[:, :, None] * own.basis(x, levels)[:, None, kept]
                block = products.reshape(m, math.prod(products.shape[1:]))
            blocks.append(block)
        return np.hstack(blocks)

    def bounds(self, ranges: Mapping[str, tuple[float, float]], levels: Levels) -> np.ndarray:
        """(2, names): what follows from the columns' ranges; infinite if nothing does."""
        blocks = []
        for term in self._coded(levels):
            block = np.ones((2, 1))
            for own, kept in term:
                with np.errstate(all="ignore"):
                    ends = own.basis(np.array(ranges.get(own.column, (np.nan,) * 2)), levels)
                    ends = np.indices(ends.shape)[0] if own.is_discrete(levels) else ends
                    corners = block[:, None, :, None] * ends[None, :, None, kept]
                block = np.array([corners.min((0, 1)).ravel(), corners.max((0, 1)).ravel()])
            blocks.append(np.where(np.isfinite(block).all(0), block, [[-np.inf], [np.inf]]))
        return np.hstack(blocks)


def variable(function: str, column: str, knots: Sequence[float]) -> Variable:
    """A `Variable`, after checking its function and its numbers."""
    least = _LEAST_KNOTS[checks.choice("a term's function", function[:40], _LEAST_KNOTS)]
    if not least <= len(knots) <= _MOST_KNOTS * bool(least) or sorted(set(knots)) != list(knots):
        wanted = f"from {least} to {_MOST_KNOTS} increasing" if least else "no"
        raise ValueError(f"{function} of {column[:80]!r} takes {wanted} numbers.")
    return Variable(function, "" if function == "one" else column, tuple(t + 0.0 for t in knots))


def decoded(X: np.ndarray, names: Sequence[str], levels: Levels, columns: Iterable[str]) -> dict:
    """The values of some of the table's columns, from rows that a schema encoded."""
    encoded = {f"{column}[{level}]" for column in levels for level in levels[column]}
    # A function of one level's indicator could single out a rare level.
    known = {*levels, *names} - encoded
    if unknown := [name for name in columns if name not in known]:
        raise ValueError(f"it has no columns {unknown}.")

    def values(column: str) -> np.ndarray:
        if column not in levels:
            return X[:, names.index(column)].astype(float)
        own = [names.index(f"{column}[{level}]") for level in levels[column][1:]]
        return X[:, own].astype(int) @ np.arange(1, len(own) + 1)

    return {column: values(column) for column in columns}
