"""The total of the sites' masked vectors, as sums again."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from radojax.holders.protocol._messages import Fields, Message
from radojax.secure import unmask


def _layout(fields: Fields, lengths: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(lengths[a] for a in axes.lstrip("e")) for name, axes in fields.items()}


def masked_length(fields: Fields, lengths: Mapping[str, int]) -> int:
    return sum(map(math.prod, _layout(fields, lengths).values())) + 1


def unmasked(
    replies: Sequence[Message], fields: Fields, lengths: Mapping[str, int]
) -> Message | None:
    """The total of every site's sums, or None if the masks did not cancel."""
    total = unmask(reply["masked"] for reply in replies)
    if total is None:
        return None
    sums, start = {}, 0
    for name, shape in _layout(fields, lengths).items():
        values = total[:, start : start + math.prod(shape)].reshape(2, *shape)
        sums[name] = values if fields[name][:1] == "e" else np.asarray(values[0])
        start += math.prod(shape)
    return sums
