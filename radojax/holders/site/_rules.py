"""Holding a request for exact sums to a site's policy."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from radojax._data import as_dense, dense_column, is_sparse, row_blocks
from radojax._tables import Terms
from radojax._utils import checks
from radojax.holders.site._policy import Policy, PolicyError
from radojax.holders.site._rows import Rows

_SAMPLED_ROWS = 64  # So many rows show that most columns have more than two values.
_ROWS_PER_COLUMN = 8  # So many rows usually span all the columns.
# Thresholds on the eigenvalues of a Gram matrix with a unit diagonal. Below the first, a direction
# is null. Above the second, the rows certainly span it.
_FLAT, _SPANNED = 1e-12, 1e-6
_WHOLE_LEVERAGE = 1 - 1e-7


def require_exact_answers(policy: Policy) -> None:
    if policy.epsilon is not None:
        raise PolicyError("epsilon", "it gives private answers only. Pass privacy=Budget(...)")


def require_allowed_terms(policy: Policy, terms: Terms) -> None:
    is_plain = all(len(term) == 1 and term[0].function in ("value", "one") for term in terms)
    if not (policy.allow_terms or is_plain):
        raise PolicyError("allow_terms", "it takes no products or functions of its columns")


def require_count(weights: np.ndarray, min_examples: int, advice: str = "") -> None:
    """The holder's own rule, which holds with no policy too."""
    if np.count_nonzero(weights) < min_examples:
        raise ValueError(
            f"it has fewer than min_examples = {min_examples} rows of positive weight, so its "
            f"sums would all but disclose them.{advice}"
        )


def require_enough_rows(policy: Policy, weights: np.ndarray) -> float:
    """Returns how many rows these weights count as."""
    size = float(_effective_sizes(np.zeros(len(weights), int), weights).sum())
    if size < policy.min_examples:
        raise PolicyError("min_examples", "too few rows carry the weight")
    return size


def require_few_parameters(policy: Policy, count: int, size: float) -> None:
    if count > policy.max_parameter_share * size:
        raise PolicyError("max_parameter_share", "the model has too many parameters")


def require_large_cells(policy: Policy, rows: Rows, weights: np.ndarray, by_class: bool) -> None:
    """With `by_class`, the learner can tell each class's sums apart, so every cell is split."""
    if (_effective_sizes(rows.labels, weights) < policy.min_cell).any():
        raise PolicyError(
            "min_cell",
            "a class has too few rows that carry weight. Leave this site out, or have its owner "
            "lower min_cell",
        )
    reasons, notes = {}, []
    for column, what, cells, levels, is_split in _partitions(rows, weights > 0):
        count = rows.num_classes if by_class or is_split else 1
        cells = cells * count + rows.labels % count
        is_small = _effective_sizes(cells, weights) < policy.min_cell
        if is_small.any() and column not in reasons:
            reasons[column] = (
                f"{'one class in ' * (count > 1)}{what} has too few rows that carry weight"
            )
            small = np.unique(np.unique(cells[weights > 0])[is_small] // count)
            if levels:
                notes.append(f"In {column}, that is {', '.join(repr(levels[k]) for k in small)}.")
    _refuse_columns(reasons, notes)


def _refuse_columns(reasons: Mapping[str, str], notes: Sequence[str] = ()) -> None:
    """Raises if any column has a reason, and names them all, so that one change can mend it."""
    if not reasons:
        return
    error = PolicyError(
        "min_cell",
        "; ".join(f"in {column}, {reason}" for column, reason in list(reasons.items())[:20])
        + ". Merge rare levels in the schema's categories, leave such a column out with columns= "
        "or the formula, or have the site's owner lower min_cell",
    )
    for note in notes:
        error.add_note(note)
    raise error


def require_large_bins(policy: Policy, totals: np.ndarray, squares: np.ndarray) -> None:
    """From each bin's Σ w and Σ w²."""
    if ((totals > 0) & (_kish(totals, squares) < policy.min_cell)).any():
        raise PolicyError("min_cell", "a bin of scores has too few rows that carry weight")


def require_no_row_alone(policy: Policy, rows: Rows, counted: np.ndarray) -> None:
    """Refuses columns by which products with each other, or with the label, give a row's values."""
    if policy.min_cell == 1:
        return
    # Σ y·x gives each class's sum of a column, which gives one row's value if the others hold 0, or
    # hold the value that most rows do.
    members = counted & (rows.labels == np.arange(rows.num_classes)[:, None])
    X, is_rare = rows.X, np.zeros(rows.X.shape[1], bool)
    blocks = row_blocks(X, X.shape[0] if is_sparse(X) else 1024)
    for usual in _usual_values(rows, counted):
        counts = [members[:, own].astype(np.float32) @ (X[own] != usual) for own in blocks]
        others = np.sum(counts, axis=0)
        is_rare |= ((others > 0) & (others < policy.min_cell)).any(0)
    if is_rare.any():
        is_rare[[index for index, _ in _two_valued(rows, counted)]] = False
    reason = "all but too few rows of one class hold one value"
    _refuse_columns({rows.column_of(index): reason for index in np.flatnonzero(is_rare).tolist()})
    if len(columns := _singling_columns(rows, np.flatnonzero(counted))):
        names = list(dict.fromkeys(map(rows.column_of, columns)))
        _refuse_columns({" with ".join(names[:20]): "some combination singles out one row"})


def _usual_values(rows: Rows, counted: np.ndarray) -> Iterator[np.ndarray | int]:
    """0; and then each column's own value, if some column has another in most of a sample."""
    yield 0
    if isinstance(rows.X, np.ndarray):
        chosen = np.flatnonzero(counted)
        sample = np.sort(rows.X[chosen[:: -(-len(chosen) // _SAMPLED_ROWS)]], 0)
        middle = sample[len(sample) // 2]
        if (usual := np.where(2 * (sample == middle).sum(0) > len(sample), middle, 0)).any():
            yield usual


def _singling_columns(rows: Rows, counted: np.ndarray) -> np.ndarray:
    """The columns that give a row a leverage of 1 in a model with an intercept, if any do.

    A row has a leverage of 1 if some combination of the columns is 0 in every other row. XᵀX times
    that combination is then the row.
    """
    d, origin = rows.X.shape[1] + 1, _dense(rows, counted[:1])
    checks.require_room(f"The covariance of {d - 1:,} features", (d, d), np.float64, "Use fewer.")

    def design(chosen: np.ndarray) -> np.ndarray:
        return np.column_stack([_dense(rows, chosen) - origin, np.ones(len(chosen))])

    def spectrum(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sizes = np.sqrt(np.diagonal(gram)) + (np.diagonal(gram) == 0)
        values, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes))
        return values, vectors / sizes[:, None]

    # If two disjoint sets of rows each span all the columns, no row has a leverage of 1.
    sample = counted[:: max(len(counted) // (2 * _ROWS_PER_COLUMN * d), 1)]
    halves = (design(sample[start::2]) for start in (0, 1))
    if all(spectrum(half.T @ half)[0][0] > _SPANNED for half in halves):
        return np.zeros(0, int)
    blocks = np.array_split(counted, -(-len(counted) // 4096))
    whole = np.asarray(sum(block.T @ block for block in map(design, blocks)))
    values, vectors = spectrum(whole)
    is_spanned = values > _FLAT * values[-1]
    root = vectors[:, is_spanned] / np.sqrt(values[is_spanned])
    # Whitening twice regains the digits that the Gram matrix lost.
    gram = sum(block.T @ block for block in (design(own) @ root for own in blocks))
    root = np.linalg.solve(np.linalg.cholesky(gram), root.T).T
    leverages = np.concatenate([np.square(design(block) @ root).sum(1) for block in blocks])
    parts = (
        np.abs(root @ (design(counted[[leverages.argmax()]]) @ root)[0]) * np.diagonal(whole) ** 0.5
    )
    return np.flatnonzero((leverages.max() > _WHOLE_LEVERAGE) & (parts[:-1] > 1e-6 * parts.max()))


def _dense(rows: Rows, chosen: np.ndarray) -> np.ndarray:
    return as_dense(rows.X[chosen]).astype(np.float64)


def _two_valued(rows: Rows, counted: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each column with two values at most among the counted rows, after its index."""

    def has_two(block: np.ndarray) -> np.ndarray:
        return ((block == block.min(0)) | (block == block.max(0))).all(0)

    X, sampled = rows.X, np.flatnonzero(counted)[:_SAMPLED_ROWS]
    if isinstance(X, np.ndarray):
        candidates = np.flatnonzero(has_two(X[sampled]))
    else:  # Most columns of a wide matrix may be empty, and the others are read one at a time.
        X = X.tocsc()
        used = np.flatnonzero(np.diff(X.indptr))
        candidates = used[has_two(as_dense(rows.X[sampled][:, used]))]
    for index in candidates.tolist():
        if has_two((column := dense_column(X, index))[counted]):
            yield index, column


class _Partition(NamedTuple):
    """The cells of a column or a term: their kind, each row's, and their names if they have any.

    Attributes:
        is_split: whether they are always split by class. A product's sums with the label are those
            of one class within one cell.
    """

    column: str
    what: str
    cells: np.ndarray
    levels: Sequence[object] = ()
    is_split: bool = False


def _partitions(rows: Rows, counted: np.ndarray) -> Iterator[_Partition]:
    for name, (levels, columns) in rows.categories().items():
        cells = (rows.X[:, columns] != 0) @ np.arange(1, len(columns) + 1)
        yield _Partition(f"column {name!r}", "a level", cells, levels)
    for names, cells in zip(rows.term_columns, rows.term_cells, strict=True):
        if len(names) > 1:
            yield _Partition(f"term {':'.join(names)!r}", "a cell of the product", cells, (), True)
        elif names:
            yield _Partition(f"column {names[0]!r}", "a cell of its term", cells)
    for index, column in _two_valued(rows, counted):
        values = np.unique(column[counted])
        cells = (column == values[-1]).astype(int)
        yield _Partition(
            rows.column_of(index), "one of two values", cells, values[[0, -1]].tolist()
        )


def _effective_sizes(cells: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The effective number of rows in each cell that has any weight, from each row's cell."""
    weights = weights / (weights.max(initial=0) or 1)
    totals, squares = np.bincount(cells, weights), np.bincount(cells, weights * weights)
    return _kish(totals, squares)[totals > 0]


def _kish(totals: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """(Σ w)²/Σ w², the number of equal weights that would give a mean the same variance."""
    return np.divide(
        totals**2 * (1 + 1e-9), squares, out=np.zeros_like(totals, float), where=squares > 0
    )
