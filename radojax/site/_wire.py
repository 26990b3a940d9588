"""Messages as bytes: a length in eight bytes, most significant first, and then an .npz archive."""

import contextlib
import errno
import io
import os
import socket
import time
from collections.abc import Callable, Mapping

import numpy as np

from radojax.rados import read_arrays

MAX_MESSAGE_BYTES = 2**26
"""The largest request by default: room for a matrix of 2,800 columns."""

_MAX_REPLY_BYTES = 2**31

Message = dict[str, np.ndarray]


def encode(message: Mapping[str, np.ndarray]) -> bytes:
    """A message as an archive."""
    buffer = io.BytesIO()
    np.savez(buffer, **message)  # type: ignore[arg-type]
    return buffer.getvalue()


def decode(data: bytes, max_bytes: int) -> Message:
    """Anything but plain arrays of at most this size in all is a `ValueError`."""
    try:
        return read_arrays(io.BytesIO(data), max_bytes)
    except ValueError as error:
        raise ValueError(f"the message cannot be read: {error}") from None


def decode_reply(data: bytes) -> Message:
    """A site's reply. If it is a refusal, that is raised."""
    reply = decode(data, _MAX_REPLY_BYTES)
    if "error" in reply:
        raise ValueError(str(reply["error"]))
    return reply


def send(connection: socket.socket, data: bytes) -> None:
    connection.sendall(len(data).to_bytes(8, "big") + data)


def receive(
    connection: socket.socket,
    max_bytes: int,
    timeout: float,
    admit: Callable[[int], None] = lambda size: None,
) -> bytes:
    """One message, all within the timeout. Its size is checked, and admitted, before it is read."""
    deadline = time.monotonic() + timeout

    def exactly(size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            connection.settimeout(max(deadline - time.monotonic(), 1e-3))
            if not (part := connection.recv(min(size - len(data), 2**20))):
                raise ConnectionError("the connection closed in the middle of a message")
            data += part
            if len(data) < size and time.monotonic() > deadline:
                raise TimeoutError("timed out")
        return bytes(data)

    if (size := int.from_bytes(exactly(8), "big")) > max_bytes:
        raise ValueError(f"the message has {size:,} bytes, past the limit of {max_bytes:,}.")
    admit(size)
    return exactly(size)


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
        radojax.holders._connection.HolderError: holder 0 (north.sock) raised ConnectionError: ...
    """

    def __init__(
        self, path: str | os.PathLike[str], *, name: str | None = None, timeout: float = 120.0
    ) -> None:
        self.path, self.name, self.timeout = path, name or os.fspath(path), timeout

    def answer(self, request: Mapping[str, np.ndarray]) -> Message:
        """The site's reply."""
        return decode_reply(exchange(self.path, encode(request), self.timeout))
