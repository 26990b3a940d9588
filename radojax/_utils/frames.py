"""Data frames of any library that narwhals knows, and the names of their columns."""

import collections
import itertools
from collections.abc import Hashable, Mapping, Sequence

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import is_into_dataframe, is_pandas_dataframe, is_pandas_series

from radojax._utils._types import Data

Names = tuple[str, ...] | None


def as_frame(source: Data) -> nw.DataFrame | None:
    """A narwhals frame, or None for anything that is no frame. Repeated names are an error."""
    if isinstance(source, np.ndarray) or not is_into_dataframe(source):
        return None
    return nw.from_native(source, eager_only=True)


def column_labels(source: Data) -> list[Hashable] | None:
    """A frame's column labels as they are, repeats included."""
    if isinstance(source, np.ndarray) or not is_into_dataframe(source):
        return None
    if is_pandas_dataframe(source):
        return source.columns.tolist()
    return list(getattr(source, "column_names", None) or nw.from_native(source).columns)


def numbered(count: int) -> tuple[str, ...]:
    """The names that pandas gives to columns that have none."""
    return tuple(map(str, range(count)))


def column_names(source: Data, *, strict: bool = False) -> Names:
    """A frame's column labels as text.

    Repeated labels and pandas' own numbering count as no names, unless `strict`: then the first
    are an error, and the second are kept.
    """
    labels = column_labels(source)
    if not labels:
        return None
    names = tuple(map(str, labels))
    if len(set(names)) < len(names):
        if strict:
            repeated = sorted({name for name in names if names.count(name) > 1})
            raise ValueError(f"X has duplicate column names {repeated}. Rename or drop them.")
        return None
    return names if strict or labels != list(range(len(labels))) else None


def column_name(source: Data, index: int) -> str:
    """How an error refers to a column: by position, and by name if it has one."""
    labels = column_labels(source)
    unnamed = labels is None or labels[index] == index
    return f"column {index}" + ("" if unnamed else f" ({labels[index]!r})")  # type: ignore[index]


def as_array(source: Data) -> np.ndarray:
    """`np.asarray`, except that a frame's dates and text never turn into numbers."""
    frame = None if is_pandas_dataframe(source) else as_frame(source)
    if frame is None:
        return np.asarray(source)
    if all(dtype.is_numeric() or dtype == nw.Boolean for dtype in frame.schema.dtypes()):
        return frame.to_numpy()
    return np.array(frame.rows(), object).reshape(frame.shape)


def has_dates(source: Data) -> bool:
    """Whether this is a frame with a column of dates, times or durations."""
    if is_pandas_dataframe(source):
        return any(dtype.kind in "Mm" for dtype in source.dtypes)
    frame = as_frame(source)
    return frame is not None and any(dtype.is_temporal() for dtype in frame.schema.dtypes())


def feature_labels(value: Data) -> Names:
    """A per-feature argument's names: a mapping's keys, a Series' index or a frame's columns."""
    if isinstance(value, Mapping):
        return tuple(map(str, value))
    if is_pandas_series(value):
        labels = value.index.tolist()
        return None if labels == list(range(len(labels))) else tuple(map(str, labels))
    return column_names(value)


def order_by_name(name: str, labels: Names, names: Sequence[str] | None) -> np.ndarray | slice:
    """An index that puts the labelled entries of the argument `name` in the columns' order."""
    if labels is None:
        return slice(None)
    if names is None:
        if set(labels) != set(numbered(len(labels))):
            return slice(None)
        names = numbered(len(labels))
    if sorted(labels) != sorted(names):
        if tuple(names) == numbered(len(names)):
            return slice(None)
        missing, extra = sorted(set(names) - set(labels)), sorted(set(labels) - set(names))
        raise ValueError(
            f"{name} must name each column once; it lacks {missing} and has {extra} besides. To "
            "match by position, pass a plain array."
        )
    position = {label: index for index, label in enumerate(labels)}
    return np.array([position[column] for column in names])


def by_name(name: str, value: Data, names: Sequence[str] | None) -> Data:
    """A per-feature argument, with its last axis in the columns' order if it has names."""
    labels = feature_labels(value)
    if labels is None:
        return value
    values = np.array(list(value.values())) if isinstance(value, Mapping) else as_array(value)
    return values[..., order_by_name(name, labels, names)]


def require_one_row_order(**per_row: Data) -> None:
    """Refuses pandas arguments whose indexes hold the same labels in different orders.

    Rows are paired by position, so one of them was most likely sorted or shuffled without the
    others. Indexes with other labels say nothing about the order.
    """
    indexed = [
        (name, value.index)
        for name, value in per_row.items()
        if is_pandas_series(value) or is_pandas_dataframe(value)
    ]
    for (first, index), (name, other) in itertools.combinations(indexed, 2):
        if len(index) != len(other) or index.equals(other):
            continue
        if collections.Counter(index) == collections.Counter(other):
            raise ValueError(
                f"The indexes of {first} and {name} hold the same labels in another order, so it "
                f"is unclear which rows belong together. To pair them by index, pass "
                f"{name}.loc[{first}.index]; by position, {name}.to_numpy()."
            )
