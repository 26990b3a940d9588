"""One pass over batches of any lengths, in constant memory and with one compilation."""

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from radojax._backend import NUMPY, aligned_empty
from radojax._data import check_labels, padded_length, read_labels, read_matrix, read_weights
from radojax._utils import Data, Names, checks, frames
from radojax.rados._notes import ClassNotes

_CHUNK_BYTES = 2**23  # Large enough to hide the cost of a call, and small enough for the cache.

Rows = tuple[np.ndarray, np.ndarray, np.ndarray]


class Batches:
    """Checks batches as they arrive, and repacks their rows into chunks of one size."""

    def __init__(self, batches: Iterable[tuple[Data, ...]]) -> None:
        self._batches = batches
        self._columns: list[Hashable] = []
        self.least_labels: set[float] = set()
        self.names: Names = None
        self.num_rows, self.has_weights = 0, False

    def total(
        self, sums: Callable[..., Any], progress: bool
    ) -> tuple[list[np.ndarray], dict[str, Any]]:
        """Adds up `sums(X, signs, weights, rows before)` over the chunks, in float64.

        `sums` gives a list of arrays, and the chunk's `ClassNotes`. Rows past the end of the data
        have weight 0. The totals come back in the dtype of X, and the notes by name.
        """
        totals: list[np.ndarray] = []
        with _progress_bar(progress) as bar:
            for (X, signs, weights), size in self._chunks():
                parts, new = jax.tree.map(
                    lambda part: np.array(part, np.float64), sums(X, signs, weights, self.num_rows)
                )
                if not totals:
                    totals, notes = list(parts), new
                else:
                    totals = list(map(np.add, totals, parts))
                    with NUMPY.activated():
                        notes = ClassNotes.merged(jax.tree.map(lambda *v: np.stack(v), notes, new))
                self.num_rows += size
                if bar is not None:
                    bar.update(size)
        if not totals:
            raise ValueError("batches held no rows; pass at least one (was the iterator used up?).")
        with NUMPY.activated():
            return [total.astype(X.dtype) for total in totals], notes.fields()

    def _chunks(self) -> Iterator[tuple[Rows, int]]:
        """Yields one reused set of buffers, with the number of rows in it that count."""
        buffers: Any = None
        filled = 0
        for rows in self._checked():
            if buffers is None:
                X = rows[0]
                size = padded_length(min(max(_CHUNK_BYTES // X[0].nbytes, 256), 2**16))
                buffers = aligned_empty((size, X.shape[1]), X.dtype), *np.ones((2, size), X.dtype)
                buffers[0].fill(0)
            while len(rows[0]):
                take = min(len(rows[0]), size - filled)
                for buffer, part in zip(buffers, rows, strict=True):
                    buffer[filled : filled + take] = part[:take]
                rows, filled = (rows[0][take:], rows[1][take:], rows[2][take:]), filled + take
                if filled == size:
                    yield buffers, filled
                    filled = 0
        if filled:
            buffers[2][filled:] = 0
            yield buffers, filled

    def _checked(self) -> Iterator[Rows]:
        for number, batch in enumerate(self._batches):
            try:
                rows = self._read(batch)
            except ValueError as error:
                raise ValueError(f"In batch {number}: {error}") from None
            if rows is not None and len(rows[0]):
                yield rows

    def _read(self, batch: Sequence[Data]) -> Rows | None:
        """A batch as NumPy arrays with labels ±1, less its rows of weight 0; None if empty."""
        if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
            raise ValueError(
                "batches must yield pairs (X, y) or triples (X, y, sample_weight), got "
                f"{type(batch).__name__}."
            )
        source, y, *given = batch
        X = checks.numeric("X", source)
        frames.require_one_row_order(X=source, y=y, sample_weight=given[0] if given else None)
        if X.shape[:1] == (0,) and len(y) == 0:
            return None
        X = read_matrix(np.asarray(X), source)
        y = np.asarray(read_labels(y, len(X)))
        # Two vectorised passes are much cheaper than a mask of the whole batch.
        if not (np.isfinite(X.min()) and np.isfinite(X.max())):
            checks.require_finite("X", X, source=source)
        check_labels(y)
        self.least_labels.add(float(y.min()))
        check_labels(np.array([*self.least_labels]))
        self._check_columns(source, X.shape[1])
        signs = 2 * (y > 0).astype(np.int8) - 1
        if not given:
            return np.asarray(X), signs, np.ones(len(X), np.int8)
        self.has_weights = True
        weights = read_weights(given[0], len(X), may_be_zero=True)
        return np.asarray(X)[weights > 0], signs[weights > 0], weights[weights > 0]

    def _check_columns(self, source: Data, width: int) -> None:
        columns = frames.column_labels(source) or [None] * width
        if not self._columns:
            self._columns, self.names = columns, frames.column_names(source)
        renamed = None not in (columns[0], self._columns[0]) and columns != self._columns
        if renamed or width != len(self._columns):
            raise ValueError(
                f"X must keep the first batch's {len(self._columns)} columns, in order; got "
                f"{columns if renamed else width}."
            )


def _progress_bar(wanted: bool) -> Any:
    if not wanted:
        return contextlib.nullcontext()
    try:
        from tqdm import tqdm
    except ImportError:
        raise ImportError("progress=True needs tqdm: pip install tqdm.") from None
    return tqdm(unit=" examples", unit_scale=True)
