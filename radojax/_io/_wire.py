"""Messages as bytes: a length in eight bytes, most significant first, and then an .npz archive."""

import io
import socket
import time
from collections.abc import Callable, Mapping

import numpy as np

from radojax._io._arrays import read_arrays

MAX_MESSAGE_BYTES = 2**26
"""The largest request by default: room for a matrix of 2,800 columns."""


def encode(message: Mapping[str, np.ndarray]) -> bytes:
    """A message as an archive."""
    buffer = io.BytesIO()
    np.savez(buffer, **message)  # type: ignore[arg-type]
    return buffer.getvalue()


def decode(data: bytes, max_bytes: int) -> dict[str, np.ndarray]:
    """Anything but plain arrays of at most this size in all is a `ValueError`."""
    try:
        return read_arrays(io.BytesIO(data), max_bytes)
    except ValueError as error:
        raise ValueError(f"the message cannot be read: {error}") from None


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
