"""Column names, which travel with rados and moments so that merging cannot mix up columns."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from radojax._backend import replace
from radojax._utils import Data
from radojax._utils.frames import Names, numbered

T = TypeVar("T")

_BY_COLUMN = (
    *("center", "offsets", "covariance", "theta", "constants"),
    *("means", "spreads", "class_means", "class_spreads"),
)


def read_names(names: Data, num_features: int) -> Names:
    """One distinct name for each feature, or None."""
    if names is None:
        return None
    listed = tuple(names) if np.ndim(names) == 1 else ()
    if not all(isinstance(name, str) for name in listed) or not (
        len(set(listed)) == len(listed) == num_features
    ):
        raise ValueError(f"feature_names must be {num_features} different strings, got {names!r}.")
    return tuple(map(str, listed))


def align_columns(
    names: Sequence[Names], owners: Sequence[str]
) -> tuple[Names, list[np.ndarray | slice]]:
    """The names of the first part that has any, and for each part an index into that order.

    A part with no names is taken to be in that order already. So is one that pandas numbered,
    beside others with names in words. `owners` says what errors call them.
    """
    if any(not name.isdigit() for own in names for name in own or ()):
        names = [None if own and own == numbered(len(own)) else own for own in names]
    first = next((i for i, own in enumerate(names) if own is not None), 0)
    common = names[first]
    plain = numbered(len(common or ()))
    is_numbered = common is not None and set(common) == set(plain)
    if first and is_numbered:
        common = plain  # The first part has these too, in their plain order.
    orders: list[np.ndarray | slice] = []
    for own, owner in zip(names, owners, strict=True):
        if own is None and is_numbered:
            own = plain
        if own is None or common is None or own == common:
            orders.append(slice(None))
            continue
        if set(own) != set(common):
            missing, extra = sorted(set(common) - set(own)), sorted(set(own) - set(common))
            raise ValueError(
                f"The columns of {owner} differ from those of {owners[first]}: it lacks {missing} "
                f"and has {extra} instead. Use the same columns everywhere, in any order."
            )
        position = {name: index for index, name in enumerate(own)}
        orders.append(np.array([position[name] for name in common], np.int32))
    return common, orders


def reordered(rados: T, order: np.ndarray | slice, names: Names = None) -> T:
    """Rados or moments of any kind with their columns in another order, under other names."""
    fields = {
        name: v[..., order]
        for name, v in vars(rados).items()
        if name in _BY_COLUMN and v is not None
    }
    if "covariance" in fields:
        fields["covariance"] = fields["covariance"][order]
    return replace(rados, feature_names=names, **fields)
