"""Labelled examples: one place that reads X, y and mask.

Compiled code turns bad values into NaN. The host looks for the cause only when a result is not
finite, so good data is never scanned just to be checked.
"""

from typing import Any, NamedTuple, NoReturn

import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax import _checks
from radojax._checks import Data


class Examples(NamedTuple):
    """X (m, d) as floats, the labels (m,) as given, and which rows (m,) count."""

    X: Array
    y: Array
    mask: Array | None

    def signs(self) -> Array:
        """The labels as ±1: 0 in rows left out, and all NaN unless they are ±1 or 0/1."""
        y = self.y.astype(self.X.dtype)
        if self.mask is not None:
            y = jnp.where(self.mask, y, 1)
        valid = (jnp.abs(y) == 1).all() | ((y == 0) | (y == 1)).all()
        signs = jnp.where(y > 0, 1, -1).astype(y.dtype)
        if self.mask is not None:
            valid &= ((self.mask == 0) | (self.mask == 1)).all() & self.mask.any()
            signs = jnp.where(self.mask, signs, 0)
        return signs * jnp.where(valid, 1, jnp.nan)

    def rows(self) -> Array:
        """X with the rows left out set to zero, whatever they held."""
        return self.X if self.mask is None else jnp.where(self.mask[:, None], self.X, 0)

    def edges(self) -> Array:
        """The (m, d) edges y·x."""
        return self.rows() * self.signs()[:, None]

    def size(self) -> Array:
        """How many rows count."""
        if self.mask is None:
            return jnp.asarray(len(self.X), jnp.int32)
        return (self.mask != 0).sum(dtype=jnp.int32)

    def explain(self, result: Any, source: Data) -> None:
        """Raises on a bad concrete value, unless `result` is finite and so vouches for them all.

        Args:
            result: something computed from every row and label.
            source: X as the user gave it, for its column names.
        """
        if _checks.is_clean(result) or _checks.is_traced(self.mask):
            return
        rows: Any = True
        if self.mask is not None:
            rows = _checks.on_host(self.mask)
            if not np.isin(rows, (0, 1)).all():
                raise ValueError(f"mask must be boolean or 0/1, got {_listing(rows)}.")
            if not rows.any():
                raise ValueError("mask leaves no rows; keep at least one.")
            rows = rows != 0
        if not _checks.is_traced(self.y):
            check_labels(_checks.on_host(self.y)[rows])
        _checks.require_finite("X", self.X, source=source, rows=rows)


def read(X: Data, y: Data, mask: Data | None = None) -> Examples:
    """Converts the three and checks their shapes. `Examples.explain` checks their values."""
    X = _checks.matrix("X", X)
    kept = None if mask is None else _per_row("mask", _checks.numeric("mask", mask), len(X))
    return Examples(X, _placed(read_labels(y, len(X))), _placed(kept))


def read_labels(y: Data, num_rows: int) -> Any:
    """Numeric labels of the right shape, left where they are."""
    try:
        labels = _checks.numeric("y", y)
    except ValueError:
        _refuse_labels(np.asarray(y, dtype=object).astype(str))
    return _per_row("y", labels, num_rows)


def check_labels(labels: np.ndarray) -> None:
    """Raises unless the labels are all ±1 or all 0/1."""
    if not ((np.abs(labels) == 1).all() or ((labels == 0) | (labels == 1)).all()):
        _refuse_labels(labels)


def _refuse_labels(labels: np.ndarray) -> NoReturn:
    raise ValueError(
        f"y must hold the labels -1/+1, 0/1 or booleans, got {_listing(labels)}. Pass "
        "y == positive_class, or use radojax.estimators, which accept any classes."
    ) from None


def _listing(values: np.ndarray) -> str:
    seen = np.unique(values).tolist()
    return str(seen) if len(seen) <= 10 else f"{seen[:10]} and {len(seen) - 10} more"


def _per_row(name: str, array: Any, num_rows: int) -> Any:
    if array.shape != (num_rows,):
        advice = f" Pass {name}.ravel()." if array.size == num_rows else ""
        raise ValueError(
            f"{name} must have shape ({num_rows},), one entry per row of X, got shape "
            f"{array.shape}.{advice}"
        )
    return array


def _placed(array: Any) -> Any:
    # One dtype for every host array, so that the kind of label never costs a compilation.
    return _checks.to_device(array.astype(np.float32)) if isinstance(array, np.ndarray) else array
