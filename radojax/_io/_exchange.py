"""One request and its reply, over a site's Unix socket."""

import contextlib
import errno
import os
import socket
import time

import numpy as np

from radojax._io._wire import decode, receive, send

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
