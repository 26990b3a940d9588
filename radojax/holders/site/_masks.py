"""Masking a site's replies."""

import os
import secrets

import numpy as np

from radojax._utils import extended
from radojax.holders.protocol import Message, Request, num_limbs, reply_fields
from radojax.secure import Group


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

    def claim(self, request: Request) -> None:
        """Refuses a request whose masks may have been used."""
        salts, roster = request.get("salts", ()), self.group.roster
        if len(salts) != len(roster):
            raise ValueError("its secure sums need a salt from every site on the roster.")
        if salts[roster.index(self.group.public)] != self.introduction()["salt"]:
            raise ValueError("it has restarted since this fit began. Run the fit again.")
        mark = object()
        if self._answered.setdefault(request.digest(), mark) is not mark:  # Atomic among threads.
            raise ValueError("it has answered this request before, and never uses a mask twice.")

    def applied(self, request: Request, sums: Message, about: str) -> Message:
        """What the site sends in place of its sums. `about` is what all the sites' must share."""
        terms, is_private = [np.zeros((2, 0))], request.kind.is_private
        for name, axes in reply_fields(request).items():
            is_extended = axes[:1] == "e" or is_private
            terms.append((sums[name] if is_extended else extended.of(sums[name])).reshape(2, -1))
        vector = self.group.mask(np.hstack(terms), num_limbs(request.name), request.digest(about))
        return {"masked": vector, **self.introduction()}
