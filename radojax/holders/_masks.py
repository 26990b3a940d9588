"""A reply's sums as one masked vector, and the total of such vectors as sums again."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from radojax.holders._messages import GREETINGS, Fields, Message, digest
from radojax.secure import Group, unmask


def num_limbs(kind: str) -> int:
    """Raw sums of squares get 512 bits, and the sums of scaled columns 256."""
    return 16 if kind in GREETINGS else 8


def _layout(fields: Fields, lengths: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(lengths[a] for a in axes.lstrip("e")) for name, axes in fields.items()}


def masked_length(fields: Fields, lengths: Mapping[str, int]) -> int:
    return sum(map(math.prod, _layout(fields, lengths).values())) + 1


def masked(group: Group, request: Message, sums: Message, fields: Fields, about: str) -> Message:
    """What a site sends in place of its sums. `about` is what all the sites' sums must share."""
    parts = 2 if request["kind"] in GREETINGS else 1
    terms = [np.zeros((parts, 0))]
    for name, axes in fields.items():
        values = sums[name].reshape(2 if axes[:1] == "e" else 1, -1)
        terms.append(np.pad(values, ((0, parts - len(values)), (0, 0))))
    context = digest(request | {"about": np.array(about)})
    vector = group.mask(np.hstack(terms, dtype=float), num_limbs(str(request["kind"])), context)
    return {"masked": vector, "roster": np.array(group.roster), "site": np.array(group.public)}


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
