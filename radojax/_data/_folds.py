"""Holding rows out: which of them belong together, and folds that balance the classes."""

from typing import NamedTuple

import numpy as np

from radojax._backend import HostMatrix
from radojax._data._sparse import canonical, is_sparse

NUM_FOLDS = 5

# Equal rows are copies, and no coincidence, if half of the columns tell this share of the distinct
# examples apart, as a continuous column does. A row that makes up over the second share of the
# table is a common value all the same, as a row of zeros may be.
_TOLD_APART, _COMMON = 0.9, 0.05


def example_hashes(X: HostMatrix, labels: np.ndarray) -> np.ndarray:
    """64 bits for each labelled row."""
    return _row_hashes(X) + labels.astype(np.uint64)


def held_out_together(
    X: HostMatrix, labels: np.ndarray, groups: np.ndarray | None = None
) -> np.ndarray | None:
    """A number for each row, shared with its copies and its group; None if every row is alone."""
    _, firsts, numbers, counts = np.unique(
        example_hashes(X, labels), return_index=True, return_inverse=True, return_counts=True
    )
    if len(firsts) == len(labels):
        return groups
    halves = (X[firsts][:, start::2] for start in range(min(X.shape[1], 2)))
    if all(len(np.unique(_row_hashes(half))) < _TOLD_APART * len(firsts) for half in halves):
        return groups
    is_common = counts > max(_COMMON * len(labels), 4 * np.median(counts))
    numbers = np.where(is_common[numbers], len(firsts) + np.arange(len(labels)), numbers)
    if groups is None:
        return numbers
    from scipy.sparse import coo_array, csgraph

    size = int(numbers.max() + groups.max()) + 2
    links = coo_array((np.ones(len(labels)), (numbers, size - 1 - groups)), (size, size))
    return csgraph.connected_components(links, directed=False)[1][numbers]


def fold_numbers(labels: np.ndarray, together: np.ndarray | None = None) -> np.ndarray:
    """A fixed fold number for each row; −1 for rows that are the only ones of some class.

    Rows that are `together` share a fold. The folds balance the rarest class of each such set.
    """
    if together is None:
        together = np.arange(len(labels))
    # Numbered by their first rows, sets fall into the same folds wherever their numbers came from.
    _, firsts, together = np.unique(together, return_index=True, return_inverse=True)
    together, count = np.argsort(np.argsort(firsts))[together], len(firsts)
    sets, classes = np.divmod(np.unique(together * (labels.max() + 1) + labels), labels.max() + 1)
    holders = np.bincount(classes)  # How many sets have each class.
    order = np.argsort(-holders[classes], kind="stable")
    rarest = np.empty(count, int)
    rarest[sets[order]] = classes[order]
    shuffled, folds = np.random.default_rng(0).permutation(count), np.empty(count, int)
    folds[shuffled[np.argsort(rarest[shuffled], kind="stable")]] = np.arange(count) % NUM_FOLDS
    return np.where(holders[rarest] > 1, folds, -1)[together]


def weights_together(weights: np.ndarray, together: np.ndarray | None) -> np.ndarray:
    """For each row, the total weight of the rows that are held out with it."""
    return weights if together is None else np.bincount(together, weights)[together]


class Fold(NamedTuple):
    """The rows of one fold if `held_out`, and else all the others."""

    number: int
    held_out: bool

    @property
    def share(self) -> float:
        """Roughly what share of the rows these are."""
        return 1 / NUM_FOLDS if self.held_out else 1 - 1 / NUM_FOLDS

    def mask(self, folds: np.ndarray) -> np.ndarray:
        return (folds == self.number) == self.held_out


def _row_hashes(X: HostMatrix) -> np.ndarray:
    """64 bits for each row, to which zeros add nothing, so that sparse and dense rows agree."""
    # A fixed odd multiplier for each column.
    columns = np.asarray(np.random.default_rng(0).bit_generator.random_raw(X.shape[1])) | np.uint64(
        1
    )

    def mixed(values: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        bits = (values.astype(np.float64) + 0.0).view(np.uint64)  # Adding 0 turns −0 into 0.
        for _ in range(2):
            bits = (bits ^ (bits >> np.uint64(32))) * multipliers
        return bits

    if is_sparse(X):
        rows = canonical(X)
        sums = np.cumsum(np.append(np.uint64(0), mixed(rows.data, columns[rows.indices])))
        return np.diff(sums[rows.indptr])
    blocks = np.array_split(X, max(X.size // 2**16, 1))
    return np.concatenate([mixed(block, columns).sum(1) for block in blocks])
