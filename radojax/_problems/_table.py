"""The training data as the estimators hand it to the functions: weighted, scaled and padded."""

from typing import NamedTuple

import numpy as np

from radojax._backend import Backend, HostMatrix
from radojax._data import ColumnSummary, example_hashes, padded_length
from radojax._problems._scaling import Scaling


class Table(NamedTuple):
    """An estimator's raw rows of positive weight, with their class numbers and their scaling.

    The weights are the sample weights times the `class_weights`, of which each class has one.
    `groups` numbers the rows that the user says belong together.
    """

    X: HostMatrix
    labels: np.ndarray
    weights: np.ndarray
    class_weights: np.ndarray
    columns: ColumnSummary
    scaling: Scaling
    backend: Backend
    groups: np.ndarray | None = None

    @property
    def positives(self) -> tuple[int, ...]:
        """The classes that get a separator against the rest."""
        count = int(self.labels.max()) + 1
        return (1,) if count == 2 else tuple(range(count))

    def padded(self) -> tuple[HostMatrix, np.ndarray, np.ndarray]:
        """The scaled rows, labels and weights; padded on JAX, so that folds share a compilation."""
        m = len(self.labels)
        with self.backend.activated():
            extra = padded_length(m) - m
        labels, weights = (np.pad(values, (0, extra)) for values in (self.labels, self.weights))
        return self.scaling.apply(self.X, m + extra), labels, weights

    def merged(self) -> "Table":
        """Each distinct example once, with its copies' total weight, in an order set by its values.

        A random fit of this depends neither on the order of the rows, nor on whether a weight of k
        was given as k copies.
        """
        keys = example_hashes(self.X, self.labels)
        _, firsts, copies = np.unique(keys, return_index=True, return_inverse=True)
        X, labels, weights = self.X[firsts], self.labels[firsts], np.bincount(copies, self.weights)
        groups = None if self.groups is None else self.groups[firsts]
        return self._replace(X=X, labels=labels, weights=weights, groups=groups)
