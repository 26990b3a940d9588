"""What may be said between a learner and a holder, and the files that hold one message.

A message is a dict from names to NumPy arrays. Each field's axes are written as letters: d runs
over the features, w over the features and then any intercept (and within each over the classes, in
a multinomial fit), c over the classes, e over the two parts of an extended number, and the others
over whatever the request sets. A field whose name ends in ? may be left out.

Version 2 adds fields to the requests, so a holder that knows only version 1 can read any of them.
A learner's first request has version 1 and `newest` 2, and each holder replies in the newest that
it knows. In version 2, every field of a reply is either public or a sum over the rows.
"""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from radojax._io import Archive, Field
from radojax.pairs import PAIRS, LossPair, check_pair

VERSION = 3

MULTINOMIAL = "multinomial"
"""What a request's `pair` says for the loss over all the classes at once."""

Message = dict[str, np.ndarray]
Fields = Mapping[str, str]

_NAMES_BY_DTYPE_KINDS = {
    "U": "kind pair precision feature_names table_order nonce columns schema joint roster site"
    " salt salts",
    "b": "sparse intercept follows boolean with_labels own_key",
    "iu": "n newest positive fold shape smallest_cell",
    "u": "key masked",
    "biu": "classes",
}
_KINDS = {name: kinds for kinds, names in _NAMES_BY_DTYPE_KINDS.items() for name in names.split()}


class Exchange(NamedTuple):
    """The fields of a request, and the sums in its reply."""

    request: Fields
    reply: Fields


ENVELOPE = {"kind": "", "newest?": "", "nonce?": "", "columns?": "s", "salts?": "r"}
"""What any request may hold."""

_ROWS = {"class_weights?": "c", "fold?": "t"}
_LOSS = {**_ROWS, "pair": "", "mu": "", "margin?": "", "positive?": ""}
_MODEL = {**_LOSS, "center": "d", "factors": "d", "intercept": "", "temperature?": ""}
_MODEL |= {"inverse_units": "w"}
_STEP = {**_MODEL, "start": "w", "end": "w"}
_NOISY = {"rho": "", "delta": "", "center": "d", "factors": "d"}

_COUNTS = {"total_weight": "e", "class_totals": "c", "num_rows": "", "num_dropped": ""}
_COUNTS |= {"zero_labels": "", "minus_labels": "", "sums": "ed"}
_MOMENTS = {"center": "w", "covariance": "ww"}
_ALONG = {"loss": "k", "hard_loss": "k", "rate": "", "gainers": "", "tangent": "", "predicted": ""}
_ERRORS = {"loss": "k", "false_positives": "k", "false_negatives": "k"}

EXCHANGES = {
    "describe": Exchange(_ROWS, {**_COUNTS, "squares": "ed"}),
    "summary": Exchange(
        _ROWS, {**_COUNTS, "products": "edd", "label_sum": "e", "label_sums": "ed"}
    ),
    "moments": Exchange({**_MODEL, "theta": "w"}, {"loss": "", **_MOMENTS}),
    "rados": Exchange(
        {**_MODEL, "theta": "w", "n": "", "key?": "t"},
        {"loss": "", "center": "w", "offsets": "nw", "variances": "w"},
    ),
    "step": Exchange(
        {**_STEP, "overweight": "", "lengths": "k", "moments?": ""}, {**_ALONG, "infeasible": ""}
    ),
    "products": Exchange({**_STEP, "directions": "kw"}, {"products": "kw", "energies": "k"}),
    "rays": Exchange({**_MODEL, "directions": "kw"}, {"rate": "k", "gainers": "k"}),
    "scores": Exchange(
        {**_LOSS, "models": "kd", "intercepts": "k", "joint?": ""}
        | {"edges?": "kb", "smallest_cell?": ""},
        _ERRORS,
    ),
    "sandwich": Exchange({**_MODEL, "theta": "w"}, {"score_products": "ww"}),
    "leave_one_out": Exchange({**_MODEL, "theta": "w", "root": "wk"}, {"loss": ""}),
    "announce": Exchange({"rho": ""}, {}),
    "private_spreads": Exchange(_NOISY, {"count": "", "sums": "d", "sizes": "d"}),
    "private_moments": Exchange({**_NOISY, "with_labels": ""}, {"second": "ww"}),
    "private_center": Exchange({**_NOISY, "theta": "w", "whitening": "wk"}, {"center": "k"}),
}

# A request that holds the key gets these sums too. `moments` says at which length of its step.
_ON_REQUEST = {"moments": _MOMENTS, "edges": {"bins": "ktb"}, "with_labels": {"first": "w"}}

GREETINGS = ("describe", "summary", "announce")
"""The kinds that open a conversation. Their replies also hold the public fields."""

PUBLIC = {"shape": "t", "feature_names?": "d", "table_order?": "d", "schema?": ""}
PUBLIC |= {"precision": "", "sparse": "", "boolean": "", "smallest_cell": "", "own_key?": ""}

MASKED = {"masked?": "lz", "roster": "r", "site": "", "salt?": ""}
"""What stands in place of the sums, from a site with secure sums. A first greeting gets no sums."""

_ABOUT = {"total_weight": "", "label_sum": "", "mean": "d", "classes": "t", "feature_names?": "d"}

VERSION_1_REPLIES = {
    kind: EXCHANGES[kind].reply for kind in ("moments", "rados", "products", "rays")
}
VERSION_1_REPLIES |= {
    "describe": {**_ABOUT, "squares": "d", "precision": "", "sparse": ""},
    "summary": {**_ABOUT, "scatter": "dd", "label_products": "d", "schema?": ""},
    "step": {**_ALONG, "follows": ""},
    "scores": _ERRORS,
}

PRIVATE = {"epsilon": "", "delta": "", "sigma": "", "center": "d", "scale": "d", "first": "w"}
PRIVATE |= {"second": "ww", "feature_names?": "d", "schema?": ""}


def _field(name: str, axes: str) -> Field:
    return Field(_KINDS.get(name.rstrip("?"), "f"), len(axes), name.endswith("?"))


def _archive(name: str, version: int, fields: Fields) -> Archive:
    arrays = {name.rstrip("?"): _field(name, axes) for name, axes in fields.items()}
    return Archive(name, version, "published file", "Holder.publish", arrays)


SUMMARY_FILE = _archive("radojax.summary", 1, VERSION_1_REPLIES["summary"])
PRIVATE_FILE = _archive("radojax.private_summary", 2, PRIVATE)


def check_known(pair: LossPair) -> None:
    """Refuses a user's own pair: a message carries a pair's name, never its code."""
    if check_pair(pair) not in PAIRS:
        raise ValueError(f"pair must be one of the four that holders know, got {pair!r}.")


def reply_fields(request: Mapping[str, Any]) -> dict[str, str]:
    """The sums that a request of version 2 asks for."""
    fields = dict(EXCHANGES[str(request["kind"])].reply)
    for name, more in _ON_REQUEST.items():
        if name in request and (name == "edges" or request[name]):
            fields |= more
    return fields


def stamped(fields: Mapping[str, Any], version: int = VERSION) -> Message:
    """A message of a version. Fields that are None are left out."""
    arrays = {name: np.array(value) for name, value in fields.items() if value is not None}
    return arrays | {"version": np.array(version)}


def version_of(message: Any) -> int:
    """A message's version, if it is one that this release knows."""
    if not isinstance(message, Mapping):
        raise ValueError(f"a message must be a dict of NumPy arrays, got {type(message).__name__}.")
    version = np.asarray(message.get("version", "none"))
    if version.shape or version.dtype.kind not in "iu" or not 1 <= version <= VERSION:
        raise ValueError(
            f"the message has version {str(version)[:20]}, and this radojax speaks versions 1 to "
            f"{VERSION}. Upgrade it."
        )
    return int(version)


def checked(message: Mapping[str, Any], fields: Fields, lengths: Mapping[str, int]) -> Message:
    """The message's fields, if they are well formed and finite.

    `lengths` gives those of the axes that are known. The others need only agree with each other.
    """
    known, result = {"t": 2, "e": 2, **lengths}, {}
    for written, axes in fields.items():
        name, field = written.rstrip("?"), _field(written, axes)
        if name not in message:
            if field.optional:
                continue
            version = message.get("version")
            raise ValueError(
                f"the message is malformed: it has version {version}, but no {name!r}."
            )
        value = np.asarray(message[name])
        if not field.admits(value) or not value.size or value.shape != _shape(axes, value, known):
            found = f"{value.dtype}{value.shape}"
            raise ValueError(f"the message is malformed: its {name!r} cannot be {found}.")
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            raise ValueError(f"the message's {name!r} is not finite. Rescale the features.")
        result[name] = _canonical(value, field.kinds)
    return result


def _canonical(value: np.ndarray, kinds: str) -> np.ndarray:
    """A copy in the field's one dtype and byte order, so that equal bytes mean equal values."""
    if value.dtype.kind in "Ub":
        return np.array(value.tolist())
    return value.astype({"f": np.float64, "u": np.uint32}.get(kinds, np.int64), "C")


def _shape(axes: str, value: np.ndarray, known: dict[str, int]) -> tuple[int, ...]:
    return tuple(known.setdefault(axis, size) for axis, size in zip(axes, value.shape, strict=True))


def digest(request: Message) -> bytes:
    """A hash of all that a request says."""
    hasher = hashlib.sha256()
    for name, value in sorted(request.items()):
        hasher.update(repr((name, value.dtype.str, value.shape)).encode() + value.tobytes())
    return hasher.digest()
