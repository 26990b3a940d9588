"""The learner's view of one holder."""

import os
from collections.abc import Mapping
from typing import TypeGuard, cast

import numpy as np

from radojax._tables import Schema
from radojax.holders.learner._columns import Columns
from radojax.holders.learner._pooled import Pooled
from radojax.holders.learner._unmasking import masked_length
from radojax.holders.protocol import (
    KINDS,
    MEMBER,
    MULTINOMIAL,
    PRIVATE,
    PRIVATE_FILE,
    PUBLIC,
    SUMMARY_FILE,
    Answering,
    HolderLike,
    Message,
    checked,
    num_limbs,
    read_summary,
    reply_fields,
    require_version,
    width_of,
)
from radojax.rados import read_names


class HolderError(ValueError):
    """A holder failed, refused, or said something that cannot be used. The message names it.

    Example:
        >>> rj.fit_holders([rj.Holder([[1.0]], [1], name="north")], rj.LOG_EXP)
        Traceback (most recent call last):
        radojax...HolderError: holder 0 (north) raised ...
    """


def is_path(holder: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(holder, str | os.PathLike)


class Connection:
    """A holder, a stand-in for one, a published file or a release.

    Attributes:
        owner: what errors call it.
        local_shape: the shape of its rows, if NumPy sums them in this process; (0, 0) for a stored
            message; None if the answer comes from elsewhere.
        release_version: that of its format, if it is a private release.
        public: what its greeting said beside its sums.
        columns: where the learner's columns are among its own.
    """

    def __init__(self, number: int, holder: HolderLike) -> None:
        name = holder if is_path(holder) else getattr(holder, "name", None)
        self.owner = f"holder {number}" + (f" ({name})" if is_path(name) else "")
        self._holder, self.is_live = holder, hasattr(holder, "answer")
        if not (self.is_live or is_path(holder) or isinstance(holder, Mapping)):
            raise TypeError(
                f"{self.owner} must have an answer method, as a Holder has, or be a path or a "
                f"release; got {type(holder).__name__}."
            )
        self.local_shape: tuple[int, int] | None = None if self.is_live else (0, 0)
        if self.is_live:
            self.local_shape = getattr(type(holder), "local_shape", None) and getattr(
                holder, "local_shape", None
            )
        self.identity = os.path.realpath(holder) if is_path(holder) else id(holder)
        self.release_version, self.num_bytes = 0, 0
        self.public: Message = {}
        self.schema: Schema | None = None
        self.columns: Columns

    @property
    def names(self) -> tuple[str, ...] | None:
        """Its columns, in the order of its sums."""
        return read_names(self.public.get("feature_names"), int(self.public["shape"][0]))

    def num_scores(self, request: Message) -> int:
        return int(self.public["shape"][1]) if request.get("pair") == MULTINOMIAL else 1

    def lengths(self, request: Message) -> dict[str, int]:
        """The expected lengths of its reply's axes, for a request in the learner's columns."""
        d, classes = map(int, self.public["shape"])
        lengths = {"t": 2, "x": 10, "n": int(request.get("n", 0))}
        for written, axes in KINDS[str(request["kind"])].request.items():
            lengths |= dict(zip(axes, np.shape(request.get(written.rstrip("?"), 0)), strict=False))
        return lengths | {"d": d, "c": classes, "w": width_of(request, d, classes)}

    def ask(self, request: Message) -> Message:
        """Its sums in its own columns, or its masked vector, or its private release."""
        name = str(request["kind"])
        if not self.is_live and (name != "summary" or "class_weights" in request):
            raise HolderError(
                f"{self.owner} is one published message, which serves only the square loss, with "
                "no n, margin, class weights, robust errors or further privacy. Anything else "
                "takes rounds with a Holder."
            )
        own = request
        if not KINDS[name].greets:
            own = self.columns.scattered(request, KINDS[name].request, self.num_scores(request))
        try:
            reply = cast(Answering, self._holder).answer(own) if self.is_live else self._load()
        except Exception as error:
            raise HolderError(f"{self.owner} raised {type(error).__name__}: {error}") from error
        try:
            result = self._read(request, reply)
        except ValueError as error:
            raise HolderError(f"From {self.owner}, {error}") from None
        self.num_bytes += sum(np.asarray(v).nbytes for v in (*own.values(), *reply.values()))
        return result

    def _load(self) -> Mapping[str, np.ndarray]:
        if not is_path(self._holder):
            return cast(Mapping[str, np.ndarray], self._holder)
        with SUMMARY_FILE.load(self._holder, also=[PRIVATE_FILE]) as arrays:
            return arrays

    def _read(self, request: Message, reply: Mapping[str, np.ndarray]) -> Message:
        kind = str(request["kind"])
        if self.is_live:
            require_version(reply)
            if checked(reply, {"nonce": ""}, {})["nonce"] != request["nonce"]:
                raise ValueError("the reply is to another request than the one that was sent.")
        elif "sigma" in reply:
            return self._read_release(reply)
        else:
            SUMMARY_FILE.read_version(reply)
            reply = read_summary(reply)
        if KINDS[kind].greets:
            self._introduce(checked(reply, PUBLIC, {}))
        wanted, lengths = reply_fields(request), self.lengths(request)
        if "roster" in reply:
            sizes = {"l": num_limbs(kind), "z": masked_length(wanted, lengths)}
            more = {"masked": "lz"} if "salts" in request else {"salt": ""}
            return checked(reply, MEMBER | more, sizes)
        sums = checked(reply, wanted, lengths)
        try:
            if kind in ("describe", "summary"):
                Pooled.of(sums)
            if "covariance" in sums and (np.diagonal(sums["covariance"]) < 0).any():
                raise ValueError("a variance is negative.")
        except ValueError as error:
            raise ValueError(f"the message is malformed: {error}") from None
        return sums

    def _read_release(self, reply: Mapping[str, np.ndarray]) -> Message:
        self.release_version = PRIVATE_FILE.read_version(reply)
        d = np.size(reply.get("center", ()))
        release = checked(reply, PRIVATE, {"d": d, "w": d + 1})
        for name in ("sigma", "scale"):
            if not (release[name] > 0).all():
                raise ValueError(f"the message is malformed: its {name} is not positive.")
        self._introduce(release | {"shape": np.array([d, 2])})
        return release

    def _introduce(self, public: Message) -> None:
        self.public = public
        self.schema = Schema.from_text(str(public["schema"])) if "schema" in public else None
        if sorted(public.get("table_order", self.names or ())) != sorted(self.names or ()):
            raise ValueError("the message is malformed: its two lists of columns differ.")
