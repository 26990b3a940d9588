"""A study over Flower, which brings the network, TLS and the authentication of nodes.

A SuperNode runs whatever app the coordinator sends. So `client_app` holds nothing: it passes bytes
to the site's own process, whose socket the node's configuration names, and passes the reply back.
Flower starts a process for each message, so this module must import little, and no JAX.
"""

import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from radojax._io import decode_reply, encode, exchange

try:
    from flwr.app import ConfigRecord, Context, Error, Message, RecordDict
    from flwr.clientapp import ClientApp
except ImportError as error:
    raise ImportError("radojax.flower needs Flower: install the 'flower' extra.") from error

if TYPE_CHECKING:
    from flwr.serverapp import Grid

__all__ = ["client_app", "holders"]

_POLL = 0.1  # The seconds between looks for a reply.

client_app = ClientApp()
"""The relay. Start each SuperNode with `--node-config 'socket="/path/to/site.sock"'`."""


def _content(data: bytes, **more: float) -> RecordDict:
    return RecordDict({"radojax": ConfigRecord({"message": data, **more})})


@client_app.query()
def _relay(message: Message, context: Context) -> Message:
    record: Any = message.content["radojax"]
    if "socket" not in context.node_config:
        return Message(Error(0, "its SuperNode's --node-config names no socket"), reply_to=message)
    try:
        reply = exchange(str(context.node_config["socket"]), record["message"], record["timeout"])
    except (OSError, ValueError) as error:
        return Message(Error(0, str(error)), reply_to=message)
    return Message(_content(reply), reply_to=message)


class _Node:
    """Stands for the holder behind one SuperNode."""

    def __init__(
        self, grid: "Grid", lock: threading.Lock, node_id: int, name: str, timeout: float
    ) -> None:
        self._grid, self._lock, self._node_id, self._timeout = grid, lock, node_id, timeout
        self.name = name

    def answer(self, request: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        # A pull blocks while a reply is half uploaded, so it runs in a thread that can be left.
        reply: Future[bytes] = Future()

        def converse() -> None:
            try:
                reply.set_result(self._exchange(encode(request)))
            except Exception as error:
                reply.set_exception(error)

        threading.Thread(target=converse, daemon=True).start()
        try:
            return decode_reply(reply.result(self._timeout))
        except TimeoutError:
            raise TimeoutError(f"it did not answer within {self._timeout:g} s") from None

    def _exchange(self, data: bytes) -> bytes:
        deadline, content = time.monotonic() + self._timeout, _content(data, timeout=self._timeout)
        message = Message(content, self._node_id, "query", ttl=self._timeout)
        with self._lock:  # The learner asks from several threads, and a push is not made for that.
            sent = list(self._grid.push_messages([message]))
        if not sent:
            raise ValueError(f"Flower refused a request of {len(data):,} bytes. Use fewer columns.")
        if not sent[0]:
            raise ConnectionError(
                "the SuperLink did not store the request. Its node may have gone offline or been "
                "unregistered; the SuperLink's log says why."
            )
        while time.monotonic() < deadline:
            time.sleep(_POLL)
            for reply in self._grid.pull_messages(sent):
                if reply.metadata.reply_to_message_id != sent[0]:
                    continue
                if reply.has_error():
                    raise ConnectionError(reply.error.reason)
                return cast(bytes, reply.content["radojax"]["message"])
        raise TimeoutError


def holders(grid: "Grid", count: int, *, timeout: float = 120.0) -> list["_Node"]:
    """A holder for each node of a ServerApp's grid, once all of them are online.

    Errors call a node by the name that it was registered with, or else by its number.

    Args:
        grid: what a ServerApp's `main` is given.
        count: how many nodes the study has. Any other number is an error.
        timeout: the seconds to wait for them, and then for each reply.

    Example:
        >>> model.fit_holders(rj.flower.holders(grid, 3))  # doctest: +SKIP
    """
    from radojax._utils import checks
    from radojax.holders import HolderError

    count, timeout = checks.count("count", count), checks.positive("timeout", timeout)
    deadline = time.monotonic() + timeout
    while len(nodes := list(grid.get_nodes())) < count and time.monotonic() < deadline:
        time.sleep(_POLL)
    named = sorted((node.name or f"node {node.node_id}", node.node_id) for node in nodes)
    if len(named) != count:
        raise HolderError(
            f"The study has {count} sites, but the nodes online are {[name for name, _ in named]}."
        )
    lock = threading.Lock()
    return [_Node(grid, lock, node_id, name, timeout) for name, node_id in named]
