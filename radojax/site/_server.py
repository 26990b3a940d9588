"""Answering requests on a Unix socket."""

import contextlib
import logging
import shutil
import socket
import threading
from collections.abc import Iterator

import numpy as np

from radojax._io import decode, encode, receive, send
from radojax.holders import Holder
from radojax.site._settings import Settings

_PATIENCE = 30.0  # The seconds in which a request must arrive, and its reply be taken.

# Limits on memory: the number of open connections, the size from which a request counts as large,
# and the number of large requests that are read at once.
_MOST_CONNECTIONS, _LARGE, _large_requests = 900, 2**20, threading.Semaphore(8)


@contextlib.contextmanager
def listening(settings: Settings) -> Iterator[socket.socket]:
    """The socket, which only its owner and the named group can reach."""
    path = settings.folder / settings.socket
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(path)) == 0:
                raise ValueError(f"Another site process is listening on {path}.")
        path.unlink()  # A crash left it.
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(str(path))
        except OSError as error:
            raise ValueError(
                f"Cannot listen on {path}: {error}. Set socket to another path."
            ) from None
        try:
            # Nobody can connect before `listen`, so the permissions are in place in time.
            if settings.socket_group is not None:
                shutil.chown(path, group=settings.socket_group)
            path.chmod(0o600 if settings.socket_group is None else 0o660)
            listener.listen()
            yield listener
        finally:
            path.unlink(missing_ok=True)


def serve(listener: socket.socket, holder: Holder, max_bytes: int) -> None:
    """A stalled connection holds up only its own thread. Requests are answered one at a time."""
    turn, room = threading.Lock(), threading.Semaphore(_MOST_CONNECTIONS)

    def converse(connection: socket.socket) -> None:
        try:
            with connection, contextlib.suppress(OSError):
                reply = reply_to(connection, holder, max_bytes, turn)
                connection.settimeout(_PATIENCE)
                send(connection, reply)
        finally:
            room.release()

    while room.acquire():
        threading.Thread(target=converse, args=(listener.accept()[0],), daemon=True).start()


def reply_to(
    connection: socket.socket, holder: Holder, max_bytes: int, turn: threading.Lock
) -> bytes:
    """The encoded answer to whatever arrives, or a refusal."""
    held = contextlib.ExitStack()

    def admit(size: int) -> None:
        if size > _LARGE:
            held.enter_context(_large_requests)

    with held:
        try:
            data = receive(connection, max_bytes, _PATIENCE, admit)
            held.enter_context(turn)
            request = decode(data, max_bytes)
        except ValueError as error:
            holder.note_refusal(str(error))
            return encode({"error": np.array(str(error))})
        return _answer(holder, request)


def _answer(holder: Holder, request: dict[str, np.ndarray]) -> bytes:
    try:
        return encode(holder.answer(request))
    except ValueError as error:
        return encode({"error": np.array(str(error))})
    except Exception:  # Any other error might quote a row, so it is only logged here.
        logging.getLogger(__name__).exception("A request failed.")
        return encode({"error": np.array("it could not answer; the site's own log says why.")})
