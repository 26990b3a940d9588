"""Reaching a site's process through its socket."""

import os
from collections.abc import Mapping

import numpy as np

from radojax._io import decode_reply, encode, exchange


class Client:
    """Stands for the holder in a site's process on this machine.

    Args:
        path: its socket.
        name: what the learner's errors call it; by default, the path.
        timeout: the seconds to wait for each reply.

    Example:
        >>> rj.fit_holders([rj.site.Client("north.sock")], rj.LOG_EXP)
        Traceback (most recent call last):
        radojax...HolderError: holder 0 (north.sock) raised ...
    """

    def __init__(
        self, path: str | os.PathLike[str], *, name: str | None = None, timeout: float = 120.0
    ) -> None:
        self.path, self.name, self.timeout = path, name or os.fspath(path), timeout

    def answer(self, request: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The site's reply."""
        return decode_reply(exchange(self.path, encode(request), self.timeout))
