"""A reply's sums as one masked vector, and the total of such vectors as sums again."""

import math
import os
import secrets
from collections.abc import Mapping, Sequence

import numpy as np

from radojax._utils import extended
from radojax.holders.protocol._messages import GREETINGS, Fields, Message, digest
from radojax.secure import Group, unmask


def num_limbs(kind: str) -> int:
    """Raw sums of squares get 512 bits, and the sums of scaled columns 256."""
    return 16 if kind in GREETINGS else 8


def _layout(fields: Fields, lengths: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(lengths[a] for a in axes.lstrip("e")) for name, axes in fields.items()}


def masked_length(fields: Fields, lengths: Mapping[str, int]) -> int:
    return sum(map(math.prod, _layout(fields, lengths).values())) + 1


class Masks:
    """One holder's masks, none of which is used twice.

    The difference of two replies under one mask would be in the clear. So a request is answered
    once, and must carry this object's random salt, which no restart, copy or fork inherits.
    """

    def __init__(self, group: Group) -> None:
        self.group, self._process, self._salt = group, os.getpid(), secrets.token_hex(16)
        self._answered: dict[bytes, object] = {}

    def __reduce__(self) -> tuple[type, tuple[Group]]:
        return Masks, (self.group,)

    def introduction(self) -> Message:
        """Who this site is in its group."""
        own = {"site": self.group.public, "salt": f"{self._salt}{os.getpid() - self._process}"}
        return {name: np.array(v) for name, v in {**own, "roster": self.group.roster}.items()}

    def claim(self, request: Message) -> None:
        """Refuses a request whose masks may have been used."""
        salts, roster = request.get("salts", ()), self.group.roster
        if len(salts) != len(roster):
            raise ValueError("its secure sums need a salt from every site on the roster.")
        if salts[roster.index(self.group.public)] != self.introduction()["salt"]:
            raise ValueError("it has restarted since this fit began. Run the fit again.")
        mark = object()
        if self._answered.setdefault(digest(request), mark) is not mark:  # Atomic among threads.
            raise ValueError("it has answered this request before, and never uses a mask twice.")

    def applied(self, request: Message, sums: Message, fields: Fields, about: str) -> Message:
        """What the site sends in place of its sums. `about` is what all the sites' must share."""
        terms = [np.zeros((2, 0))]
        for name, axes in fields.items():
            values = sums[name] if axes[:1] == "e" else extended.of(sums[name])
            terms.append(values.reshape(2, -1))
        context, limbs = (
            digest(request | {"about": np.array(about)}),
            num_limbs(str(request["kind"])),
        )
        return {"masked": self.group.mask(np.hstack(terms), limbs, context), **self.introduction()}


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
