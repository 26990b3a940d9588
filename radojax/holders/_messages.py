"""What may be said between a learner and a holder, and the files that hold one message.

A message is a dict from names to NumPy arrays. Each field's axes are written as letters: d runs
over the features, w over the features and then any intercept, and the others over whatever the
request sets. A field whose name ends in ? may be left out.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from radojax.pairs import PAIRS, LossPair, check_pair
from radojax.rados import Archive, Field

VERSION = 1

Message = dict[str, np.ndarray]
Fields = Mapping[str, str]

_KINDS = {"kind": "U", "pair": "U", "precision": "U", "feature_names": "U", "key": "u", "n": "iu"}
_KINDS |= {"classes": "biu", "sparse": "b", "intercept": "b", "follows": "b"}


class Exchange(NamedTuple):
    """The fields of a request and of its reply."""

    request: Fields
    reply: Fields


_ROWS = {"class_weights?": "c"}
_ABOUT = {"total_weight": "", "label_sum": "", "mean": "d", "classes": "c", "feature_names?": "d"}
_LOSS = {**_ROWS, "pair": "", "mu": "", "margin?": ""}
_MODEL = {**_LOSS, "center": "d", "factors": "d", "intercept": "", "temperature?": ""}
_MODEL |= {"inverse_units": "w"}
_STEP = {**_MODEL, "start": "w", "end": "w"}
_LOSSES = {"loss": "k", "hard_loss": "k"}

EXCHANGES = {
    "describe": Exchange(_ROWS, {**_ABOUT, "squares": "d", "precision": "", "sparse": ""}),
    "summary": Exchange(_ROWS, {**_ABOUT, "scatter": "dd", "label_products": "d"}),
    "moments": Exchange({**_MODEL, "theta": "w"}, {"loss": "", "center": "w", "covariance": "ww"}),
    "rados": Exchange(
        {**_MODEL, "theta": "w", "n": "", "key?": "c"},
        {"loss": "", "center": "w", "offsets": "nw", "variances": "w"},
    ),
    "step": Exchange(
        {**_STEP, "overweight": "", "lengths": "k"},
        {**_LOSSES, "follows": "", "rate": "", "gainers": "", "tangent": "", "predicted": ""},
    ),
    "products": Exchange({**_STEP, "directions": "kw"}, {"products": "kw", "energies": "k"}),
    "rays": Exchange({**_MODEL, "directions": "kw"}, {"rate": "k", "gainers": "k"}),
    "scores": Exchange(
        {**_LOSS, "models": "kd", "intercepts": "k"},
        {"loss": "k", "false_positives": "k", "false_negatives": "k"},
    ),
}

PRIVATE = {"epsilon": "", "delta": "", "sigma": "", "center": "d", "scale": "d", "first": "w"}
PRIVATE |= {"second": "ww", "feature_names?": "d"}


def _field(name: str, axes: str) -> Field:
    return Field(_KINDS.get(name.rstrip("?"), "f"), len(axes), name.endswith("?"))


def _archive(name: str, fields: Fields) -> Archive:
    arrays = {name.rstrip("?"): _field(name, axes) for name, axes in fields.items()}
    return Archive(name, VERSION, "published file", "Holder.publish", arrays)


SUMMARY_FILE = _archive("radojax.summary", EXCHANGES["summary"].reply)
PRIVATE_FILE = _archive("radojax.private_summary", PRIVATE)


def check_known(pair: LossPair) -> None:
    """Refuses a user's own pair: a message carries a pair's name, never its code."""
    if check_pair(pair) not in PAIRS:
        raise ValueError(f"pair must be one of the four that holders know, got {pair!r}.")


def stamped(fields: Mapping[str, Any]) -> Message:
    """A message of this version. Fields that are None are left out."""
    arrays = {name: np.array(value) for name, value in fields.items() if value is not None}
    return {"version": np.array(VERSION), **arrays}


def checked(message: Any, fields: Fields, lengths: Mapping[str, int]) -> Message:
    """The message's fields, if it is of this version, well formed and finite.

    `lengths` gives those of the axes that are known. The others need only agree with each other.
    """
    if not isinstance(message, Mapping):
        raise ValueError(f"a message must be a dict of NumPy arrays, got {type(message).__name__}.")
    version = np.asarray(message.get("version", "none"))
    if version.shape or version.dtype.kind not in "iu" or version != VERSION:
        raise ValueError(
            f"the message has version {version}, and this radojax speaks version {VERSION}. "
            "Use the same release at every site."
        )
    known, result = {"c": 2, **lengths}, {}
    for written, axes in fields.items():
        name, field = written.rstrip("?"), _field(written, axes)
        if name not in message:
            if field.optional:
                continue
            raise ValueError(f"the message is malformed: it has no {name!r}.")
        value = result[name] = np.asarray(message[name])
        if not field.admits(value) or not value.size or value.shape != _shape(axes, value, known):
            found = f"{value.dtype}{value.shape}"
            raise ValueError(f"the message is malformed: its {name!r} cannot be {found}.")
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            raise ValueError(f"the message's {name!r} is not finite. Rescale the features.")
    return result


def _shape(axes: str, value: np.ndarray, known: dict[str, int]) -> tuple[int, ...]:
    return tuple(known.setdefault(axis, size) for axis, size in zip(axes, value.shape, strict=True))


def reordered(message: Mapping[str, Any], fields: Fields, order: np.ndarray | slice) -> Message:
    """The message with the features along every axis taken in another order."""
    result = dict(message)
    if isinstance(order, slice):
        return result
    for written, axes in fields.items():
        name = written.rstrip("?")
        for axis, letter in enumerate(axes if name in result else ""):
            if letter in "dw":
                rest = np.arange(len(order), result[name].shape[axis])
                result[name] = result[name].take(np.append(order, rest), axis)
    return result
