"""The learner's view of the holders: it asks them all at once, and checks what they say."""

import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from radojax._data import ColumnSummary
from radojax.holders._messages import (
    EXCHANGES,
    PRIVATE,
    PRIVATE_FILE,
    SUMMARY_FILE,
    Fields,
    Message,
    checked,
    reordered,
    stamped,
)
from radojax.rados import align_columns, read_names


class HolderError(ValueError):
    """A holder failed, refused, or said something that cannot be used. The message names it.

    Example:
        >>> rj.fit_holders([rj.Holder([[1.0]], [1], name="north")], rj.LOG_EXP)
        Traceback (most recent call last):
        radojax.holders._sites.HolderError: holder 0 (north) raised ValueError: it has fewer ...
    """


class Sites:
    """Holders, stand-ins for them, published files or releases, with their columns aligned.

    Attributes:
        names: the common feature names, once the holders have been met; None if none has any.
        class_weights: (2,), factors on the negative and the positive rows, or None.
        num_exchanges: how many times the holders have been asked.
        num_bytes: the size of all the arrays that went either way.
    """

    def __init__(self, holders: Iterable[Any], names: Any = None) -> None:
        if isinstance(holders, str | os.PathLike | Mapping) or not np.iterable(holders):
            raise TypeError(f"holders must be a list, got {type(holders).__name__}. Pass [holder].")
        self._holders = list(holders)
        if not self._holders:
            raise ValueError("holders is empty; pass at least one.")
        self.owners = [_owner(number, holder) for number, holder in enumerate(self._holders)]
        seen: dict[Any, str] = {}
        for holder, owner in zip(self._holders, self.owners, strict=True):
            if not (_is_path(holder) or isinstance(holder, Mapping) or hasattr(holder, "answer")):
                raise TypeError(
                    f"{owner} must have an answer method, as a Holder has, or be a path or a "
                    f"release; got {type(holder).__name__}."
                )
            first = seen.setdefault(
                os.path.realpath(holder) if _is_path(holder) else id(holder), owner
            )
            if first != owner:
                raise HolderError(f"{owner} is {first} again, so its rows would count twice.")
        self.names = None if names is None else read_names(names, len(names))
        self.class_weights: np.ndarray | None = None
        self.num_exchanges = self.num_bytes = 0
        self._orders: list[Any] = [slice(None)] * len(self._holders)

    def __len__(self) -> int:
        return len(self._holders)

    def meet(self, kind: str) -> list[Message]:
        """The first exchange, a "describe" or a "summary", which also aligns the columns."""
        self._orders = [slice(None)] * len(self)
        replies = self.ask(kind, {})
        private = [
            owner for owner, reply in zip(self.owners, replies, strict=True) if "sigma" in reply
        ]
        if 0 < len(private) < len(self):
            raise HolderError(
                f"{private[0]} is a private release, whose rows were clipped, but some others are "
                "not, so their sums do not add. Publish every site's with the same kind of budget."
            )
        widths = [len(reply["center" if private else "mean"]) for reply in replies]
        names = [self.names]
        for reply, width, owner in zip(replies, widths, self.owners, strict=True):
            try:
                names.append(read_names(reply.get("feature_names"), width))
                _check_values(reply)
            except ValueError as error:
                raise HolderError(f"From {owner}, the message is malformed: {error}") from None
        try:
            self.names, (_, *self._orders) = align_columns(names, ["the model", *self.owners])
        except ValueError as error:
            raise HolderError(str(error)) from None
        for width, owner in zip(widths, self.owners, strict=True):
            if width != widths[0]:
                raise HolderError(
                    f"{owner} has {width} columns, but {self.owners[0]} has {widths[0]}."
                )
        fields = PRIVATE if private else EXCHANGES[kind].reply
        return [
            reordered(reply, fields, order)
            for reply, order in zip(replies, self._orders, strict=True)
        ]

    def ask(self, kind: str, request: Mapping[str, Any], keys: Any = None) -> list[Message]:
        """Every holder's reply, in the common order of columns. `keys` has one for each holder."""
        exchange = EXCHANGES[kind]
        common = stamped({"kind": kind, "class_weights": self.class_weights, **request})
        lengths = {"n": int(common["n"])} if "n" in common else {}
        for name, axes in exchange.request.items():
            if name in common:
                lengths |= dict(zip(axes, common[name].shape, strict=True))

        def ask_one(number: int) -> tuple[Message, int]:
            order = self._orders[number]
            back = order if isinstance(order, slice) else np.argsort(order)
            own = stamped({**common, "key": None if keys is None else keys[number]})
            own = reordered(own, exchange.request, back)
            reply = self._reply(number, own, exchange.reply, lengths)
            size = sum(array.nbytes for array in (*own.values(), *reply.values()))
            return reordered(reply, exchange.reply, order), size

        with ThreadPoolExecutor(len(self)) as pool:
            replies, sizes = zip(*pool.map(ask_one, range(len(self))), strict=True)
        self.num_exchanges += 1
        self.num_bytes += sum(sizes)
        return list(replies)

    def total(self, kind: str, request: Mapping[str, Any], keys: Any = None) -> Message:
        """The sums of the replies' fields; for booleans, whether all are true."""
        replies = self.ask(kind, request, keys)
        stacks: dict[str, Any] = {
            name: np.array([reply[name] for reply in replies]) for name in replies[0]
        }
        return {k: v.all(0) if v.dtype == bool else v.sum(0, np.float64) for k, v in stacks.items()}

    def _reply(
        self, number: int, request: Message, fields: Fields, lengths: dict[str, int]
    ) -> Message:
        holder, owner = self._holders[number], self.owners[number]
        is_live = hasattr(holder, "answer")
        if not is_live and (request["kind"] != "summary" or "class_weights" in request):
            raise HolderError(
                f"{owner} is one published message, which serves only the square loss, with no n, "
                "margin or class weights. Anything else takes rounds with a Holder."
            )
        try:
            reply = holder.answer(request) if is_live else _load(holder)
        except Exception as error:
            raise HolderError(f"{owner} raised {type(error).__name__}: {error}") from error
        if not is_live and "sigma" in reply:
            d = np.size(reply.get("center", ()))
            fields, lengths = PRIVATE, {"d": d, "w": d + 1}
        try:
            return checked(reply, fields, lengths)
        except ValueError as error:
            raise HolderError(f"From {owner}, {error}") from None


def _is_path(holder: Any) -> bool:
    return isinstance(holder, str | os.PathLike)


def _owner(number: int, holder: Any) -> str:
    name = holder if _is_path(holder) else getattr(holder, "name", None)
    return f"holder {number}" + (f" ({name})" if _is_path(name) else "")


def _load(source: Any) -> Mapping[str, Any]:
    if not _is_path(source):
        return source
    with SUMMARY_FILE.load(source, also=PRIVATE_FILE) as arrays:
        return stamped(arrays)


def _check_values(reply: Message) -> None:
    """Refuses what no set of rows could give."""
    for name in ("total_weight", "sigma", "scale"):
        if name in reply and not (reply[name] > 0).all():
            raise ValueError(f"its {name} is not positive.")
    if "mean" in reply and (column_summary(reply).scatter < 0).any():
        raise ValueError("a sum of squares is negative.")


def column_summary(reply: Message) -> ColumnSummary:
    """What a "describe" or a "summary" says of each column."""
    squares = reply["squares"] if "squares" in reply else np.diagonal(reply["scatter"])
    return ColumnSummary(float(reply["total_weight"]), reply["mean"].astype(np.float64), squares)


def class_totals(replies: list[Message]) -> np.ndarray:
    """The weights of all the negative rows and of all the positive ones."""
    total, signed = (
        sum(reply[name] for reply in replies) for name in ("total_weight", "label_sum")
    )
    sizes = np.array([total - signed, total + signed]) / 2
    return np.where(sizes > 1e-12 * total, sizes, 0)  # A class that is absent leaves only rounding.
