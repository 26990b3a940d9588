"""A site's own rules on what it answers."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from radojax._backend import assign
from radojax._data import is_sparse
from radojax._tables import Terms
from radojax._utils import checks
from radojax.holders.site._rows import Rows
from radojax.privacy import Spent

# Private answers skip the rules on rows, since a refusal would depend on the rows. With next to no
# noise they would be a way round those rules, so even a policy with no cap of its own has this one.
_DEFAULT_CAP = Spent(10.0, 1e-6)


class PolicyError(ValueError):
    """A refusal. It names the rule, and quotes no count or value."""

    def __init__(self, rule: str, reason: str = "") -> None:
        super().__init__(f"its policy's rule {rule} refuses this: {reason}." if reason else rule)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Policy:
    """Rules that no request can change. They stop accidents, and carry no formal guarantee.

    Rows of unequal weight count as (Σ w)²/Σ w² rows, so no weight can single a few of them out.

    Args:
        min_examples: the fewest rows that an exact answer may sum over.
        min_cell: the fewest rows in a class, in a level, on either side of a two-valued column, or
            of one class in a bin of scores. None at all is fine.
        max_parameter_share: the most parameters that a model may have for each row.
        epsilon: with `delta`, a cap on all the private answers together. Exact ones are refused.
        delta: see `epsilon`.
        honest_sites: how many sites of its group, itself included, it trusts to add their shares
            of the noise and keep them secret. Above 1 it needs `epsilon`, and a larger group.
        allow_terms: whether a formula may ask for more than a sum of the table's own columns.

    Example:
        >>> holder = rj.Holder(np.arange(20.0)[:, None], np.arange(20) < 2, policy=rj.Policy())
        >>> holder.release()
        Traceback (most recent call last):
        radojax.holders.site._policy.PolicyError: its policy's rule min_cell refuses this: ...
    """

    min_examples: int = 10
    min_cell: int = 3
    max_parameter_share: float = 0.33
    epsilon: float | None = None
    delta: float | None = None
    honest_sites: int = 1
    allow_terms: bool = True

    def __post_init__(self) -> None:
        names = ("min_examples", "min_cell", "honest_sites")
        counts = {name: checks.count(name, getattr(self, name)) for name in names}
        share = checks.scalar(
            "max_parameter_share", self.max_parameter_share, "positive", lambda s: s > 0
        )
        assign(self, **counts, max_parameter_share=share)
        checks.flag("allow_terms", self.allow_terms)
        if (self.epsilon is None) != (self.delta is None):
            raise ValueError("A cap on privacy loss needs both epsilon and delta.")
        if self.honest_sites > 1 and self.epsilon is None:
            raise ValueError("honest_sites above 1 needs a cap: give epsilon and delta.")
        if self.epsilon is not None:
            epsilon = checks.positive("epsilon", self.epsilon)
            assign(self, epsilon=epsilon, delta=checks.fraction("delta", self.delta))

    @property
    def cap(self) -> Spent:
        """What all the private answers together may disclose."""
        return _DEFAULT_CAP if self.epsilon is None else Spent(self.epsilon, self.delta)  # type: ignore[arg-type]

    def require_exact_answers(self) -> None:
        if self.epsilon is not None:
            raise PolicyError("epsilon", "it gives private answers only. Pass privacy=Budget(...)")

    def check_terms(self, terms: Terms) -> None:
        is_plain = all(len(term) == 1 and term[0].function in ("value", "one") for term in terms)
        if not (self.allow_terms or is_plain):
            raise PolicyError("allow_terms", "it takes no products or functions of its columns")

    def check_rows(self, rows: Rows, weights: np.ndarray, by_class: bool = False) -> float:
        """Refuses sums over these rows with these weights, or returns how many they count as.

        With `by_class`, the learner can tell each class's sums apart, so the cells are split too.
        """
        weights = weights / (weights.max(initial=0) or 1)
        size = float(_effective_sizes(np.zeros(len(weights), int), weights).sum())
        if size < self.min_examples:
            raise PolicyError("min_examples", "too few rows carry the weight")
        for what, cells in _partitions(rows, weights > 0):
            cells = cells * rows.num_classes + rows.labels if by_class else cells
            if (_effective_sizes(cells, weights) < self.min_cell).any():
                what = f"one class in {what}" if by_class and what != "a class" else what
                raise PolicyError("min_cell", f"{what} has too few rows that carry weight")
        return size

    def check_parameters(self, count: int, size: float) -> None:
        if count > self.max_parameter_share * size:
            raise PolicyError("max_parameter_share", "the model has too many parameters")

    def check_bins(self, totals: np.ndarray, squares: np.ndarray) -> None:
        """From each bin's Σ w and Σ w²."""
        if ((totals > 0) & (_kish(totals, squares) < self.min_cell)).any():
            raise PolicyError("min_cell", "a bin of scores has too few rows that carry weight")


def _effective_sizes(cells: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The effective number of rows in each cell that has any weight, from each row's cell."""
    totals, squares = np.bincount(cells, weights), np.bincount(cells, weights * weights)
    return _kish(totals, squares)[totals > 0]


def _kish(totals: np.ndarray, squares: np.ndarray) -> np.ndarray:
    return np.divide(totals**2 * (1 + 1e-9), squares, out=np.zeros_like(totals), where=squares > 0)


def _partitions(rows: Rows, counted: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """The kinds of cell, each with the number of every row's cell."""
    yield "a class", rows.labels
    for columns in rows.categories():
        yield "a level", (rows.X[:, columns] != 0) @ np.arange(1, len(columns) + 1)
    for cells in rows.term_cells:
        yield "a cell of a term", cells
    for start in range(0, rows.X.shape[1], 64):
        block = rows.X[:, start : start + 64]
        block = block.toarray() if is_sparse(block) else block
        low, high = block == block[counted].min(0), block == block[counted].max(0)
        for side in high.T[(low | high)[counted].all(0)]:
            yield "one side of a two-valued column", side.astype(int)


def coarsened(values: np.ndarray, weights: np.ndarray, size: int, cuts: Any = ()) -> np.ndarray:
    """Each value as the mean of a run of neighbours that counts as `size` rows or more.

    A run crosses one of the `cuts` only if there are too few rows between two of them.
    """
    if size == 1 or not len(values):
        return values
    order, result = np.argsort(values), np.empty(len(values))
    values, weights = values[order], weights[order] / weights.max()
    parts = np.searchsorted(cuts, values)
    blocks = _runs(np.bincount(parts, weights), np.bincount(parts, weights**2), size)[parts]
    for block in np.unique(blocks):
        x, w = values[blocks == block], weights[blocks == block]
        runs = _runs(w, w * w, size)
        result[order[blocks == block]] = (np.bincount(runs, x * w) / np.bincount(runs, w))[runs]
    return result


def _runs(totals: np.ndarray, squares: np.ndarray, size: int) -> np.ndarray:
    """Numbers consecutive runs of parts that each count as `size` rows, from their Σ w and Σ w²."""

    def is_enough(total: float, square: float) -> bool:
        return total > 0 and total * total * (1 + 1e-10) >= size * square

    starts, total, square = [0], 0.0, 0.0
    for part, (a, b) in enumerate(zip(totals.tolist(), squares.tolist(), strict=True)):
        if is_enough(total := total + a, square := square + b):
            starts.append(part + 1)
            total = square = 0.0
    while len(starts) > 1 and not is_enough(*(v[starts[-1] :].sum() for v in (totals, squares))):
        starts.pop()
    return np.searchsorted(starts, np.arange(len(totals)), "right") - 1
