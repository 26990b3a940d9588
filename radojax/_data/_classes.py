"""Labels of K classes, as integers or as rows of probabilities."""

from typing import cast

import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from radojax._backend import xp
from radojax._utils import checks

_SUM_TOLERANCE = 1e-2  # Wide enough for probabilities that were computed in bfloat16.


def are_probabilities(labels: Array | np.ndarray) -> Array:
    """Whether each row, along the last axis, is non-negative and sums to 1."""
    return cast(Array, (labels >= 0).all(-1) & (abs(labels.sum(-1) - 1) <= _SUM_TOLERANCE))


def class_labels(labels: Array, count: int, counted: Array) -> Array:
    """Checks float labels of shape (m,) or (m, K) under `jit`.

    The result is all NaN if any `counted` row is invalid. Rows that do not count get a valid label.
    """
    if labels.ndim == 1:
        labels = xp.where(counted, labels, 0)
        valid = ((labels >= 0) & (labels < count) & (labels == xp.round(labels))).all()
    else:
        labels = xp.where(counted[None], labels.T, 1 / count).T
        valid = are_probabilities(labels).all()
    return xp.where(valid, labels, xp.nan)


def check_class_labels(labels: np.ndarray, count: int) -> None:
    """Raises on the labels that `class_labels` turns into NaN."""
    if labels.ndim == 1:
        offending = np.setdiff1d(labels, np.arange(count))
        if len(offending):
            raise ValueError(
                f"labels must be integers from 0 to {count - 1}, got {offending[:10]}."
            )
        return
    bad = ~are_probabilities(labels)
    if bad.any():
        raise ValueError(
            f"Each row of labels must be probabilities that sum to 1, got {labels[bad][0]}. For "
            "counts, divide each row by its sum. For several yes-or-no questions, use binary_loss."
        )


def require_room_for_classes(count: int, length: int, dtype: DTypeLike) -> None:
    """Refuses so many classes that a matrix with a column for each is past the size limit.

    `length` is the larger of the counts of rows and of features that such matrices have.
    """
    advice = "Merge rare classes. If the labels are measurements, this is a job for regression."
    checks.require_room(f"A fit of {count:,} classes", (max(length, count), count), dtype, advice)
