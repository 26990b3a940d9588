"""Reaching a site's process through its socket."""

import contextlib
import errno
import os
import socket
import time
from collections.abc import Mapping

import numpy as np

from radojax._io import decode, encode, receive, send

_MAX_REPLY_BYTES = 2**31


def decode_reply(data: bytes) -> dict[str, np.ndarray]:
    """A site's reply. If it is a refusal, that is raised."""
    reply = decode(data, _MAX_REPLY_BYTES)
    if "error" in reply:
        raise ValueError(str(reply["error"]))
    return reply


def exchange(path: str | os.PathLike[str], data: bytes, timeout: float) -> bytes:
    """Sends an encoded request to the site that listens at a path, and returns its reply."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout)
        deadline = time.monotonic() + timeout
        while (code := connection.connect_ex(os.fspath(path))) == errno.EAGAIN:  # A full queue.
            if time.monotonic() > deadline:
                raise TimeoutError(f"the site's process was busy for {timeout:g} s")
            time.sleep(0.02)
        if code in (errno.ENOENT, errno.ECONNREFUSED):
            raise ConnectionError("the site's process is not running")
        if code:
            raise OSError(code, os.strerror(code))
        with contextlib.suppress(BrokenPipeError):  # A site that refuses early has said why.
            send(connection, data)
        try:
            return receive(connection, _MAX_REPLY_BYTES, timeout)
        except TimeoutError:
            raise TimeoutError(f"the site's process did not answer within {timeout:g} s") from None


class Client:
    """Stands for the holder in a site's process on this machine.

    Args:
        path: its socket.
        name: what the learner's errors call it; by default, the path.
        timeout: the seconds to wait for each reply.

    Example:
        >>> rj.fit_holders([rj.site.Client("north.sock")], rj.LOG_EXP)
        Traceback (most recent call last):
        radojax.holders.learner._connection.HolderError: holder 0 (north.sock) raised ...
    """

    def __init__(
        self, path: str | os.PathLike[str], *, name: str | None = None, timeout: float = 120.0
    ) -> None:
        self.path, self.name, self.timeout = path, name or os.fspath(path), timeout

    def answer(self, request: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The site's reply."""
        return decode_reply(exchange(self.path, encode(request), self.timeout))
