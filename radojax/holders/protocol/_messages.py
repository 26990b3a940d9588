"""What may be said between a learner and a holder.

A message is a dict from names to NumPy arrays. Each field's axes are written as letters: d runs
over the features, w over the features and then any intercept (and within each over the classes, in
a multinomial fit), c over the classes, e over the two parts of an extended number, and the others
over whatever the request sets. A field whose name ends in ? may be left out. Every field of a reply
is either public or a sum over the rows.
"""

import functools
import hashlib
import os
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logit

from radojax._io import Field
from radojax._utils import checks
from radojax.holders.protocol._term_fields import TERM_FIELDS, terms_of

VERSION = 5
"""Messages are not stored, so a learner and its sites speak this version and no other."""

MULTINOMIAL = "multinomial"
"""What a request's `pair` says for the loss over all the classes at once."""

Message = dict[str, np.ndarray]
Fields = Mapping[str, str]

Reply = dict[str, Any]
"""A message's fields before they are made arrays: numbers, text, sequences or None."""


class Answering(Protocol):
    """A holder, or whatever carries messages to one."""

    def answer(self, request: Message) -> Message: ...


HolderLike: TypeAlias = Answering | str | os.PathLike[str] | Mapping[str, np.ndarray]
"""A live holder, the path of a published file, or a release."""

_NAMES_BY_DTYPE_KINDS = {
    "U": "kind pair precision feature_names table_order nonce columns schema joint roster site"
    " salt salts term_functions term_columns",
    "b": "sparse intercept boolean with_labels signed flags_blurred sampling weighted",
    "iu": "n positive fold shape smallest_cell honest_sites term_numbers term_knot_counts",
    "u": "key masked",
    "biu": "classes",
}
_KINDS = {name: kinds for kinds, names in _NAMES_BY_DTYPE_KINDS.items() for name in names.split()}


class Kind(NamedTuple):
    """One kind of answer. The site's `Responder` computes its sums.

    Attributes:
        request: the fields that it needs.
        reply: the sums that it gives.
        fits_a_model: whether a policy counts its parameters. The rules on rows hold for every kind.
        splits_classes: whether it gives each class's sums apart.
        is_private: if so, no rule on rows applies, and the ledger is charged the request's `rho`.
        greets: whether it can open a conversation. Its reply then holds the `PUBLIC` fields too.
    """

    request: Fields
    reply: Fields
    fits_a_model: bool = True
    splits_classes: bool = False
    is_private: bool = False
    greets: bool = False


ENVELOPE = {"kind": "", "nonce": "", "columns?": "s", "salts?": "r"}
ENVELOPE |= {f"{name}?": axes for name, axes in TERM_FIELDS.items()}
"""What any request may hold."""

SIDES = ("", "low_", "high_")
"""Prefixes for the counts of coarsened values, and of bounds on them from below and from above."""

_ROWS = {"class_weights?": "c", "fold?": "t"}
_LOSS = {**_ROWS, "pair": "", "mu": "", "margin?": "", "positive?": ""}
_MODEL = {**_LOSS, "center": "d", "factors": "d", "intercept": "", "temperature?": ""}
_MODEL |= {"inverse_units": "w"}
_STEP = {**_MODEL, "start": "w", "end": "w"}
_NOISY = {"rho": "", "delta": "", "center": "d", "factors": "d", "honest_sites?": ""}

_COUNTS = {"total_weight": "e", "class_totals": "c", "num_rows": "", "num_dropped": ""}
_COUNTS |= {"sums": "ed"}
_MOMENTS = {"center": "w", "covariance": "ww"}
_ALONG = {"loss": "k", "hard_loss": "k", "rate": "", "gainers": "", "tangent": "", "predicted": ""}
_ERRORS = {"loss": "k", "false_positives": "k", "false_negatives": "k"}
_PRODUCTS = {"products": "edd", "label_sum": "e", "label_sums": "ed"}
_SCORING = {**_LOSS, "models": "kd", "intercepts": "k", "joint?": "", "edges?": "kb"}
_SCORING |= {
    "smallest_cell?": "",
    "flags_blurred?": "",
}
_SCORING |= {f"{side}ranks?": "ktb" for side in SIDES}
_SAMPLE = {"loss": "", "center": "w", "offsets": "nw", "variances": "w"}
_SEARCH = {**_STEP, "overweight": "", "lengths": "k", "moments?": ""}
_SCALING = {"center": "d", "factors": "d", "cuts?": "cdb"}
_BY_CLASS = {"class_rows": "c", "sums": "cd", "squares": "cd", "gaps": "d"}
_private = functools.partial(Kind, fits_a_model=False, is_private=True)

KINDS = {
    "describe": Kind(_ROWS, {**_COUNTS, "squares": "ed"}, fits_a_model=False, greets=True),
    "summary": Kind(_ROWS, {**_COUNTS, **_PRODUCTS}, greets=True),
    "moments": Kind({**_MODEL, "theta": "w"}, {"loss": "", **_MOMENTS}),
    "rados": Kind({**_MODEL, "theta": "w", "n": "", "key?": "t"}, _SAMPLE),
    "step": Kind(_SEARCH, {**_ALONG, "infeasible": ""}),
    "products": Kind({**_STEP, "directions": "kw"}, {"products": "kw", "energies": "k"}),
    "rays": Kind({**_MODEL, "directions": "kw"}, {"rate": "k", "gainers": "k"}),
    "scores": Kind(_SCORING, _ERRORS, fits_a_model=False),
    "sandwich": Kind({**_MODEL, "theta": "w", "sampling?": ""}, {"score_products": "ww"}),
    "leave_one_out": Kind({**_MODEL, "theta": "w", "root": "wk", "has_kink": "w"}, {"loss": ""}),
    "characteristics": Kind(_SCALING, _BY_CLASS, fits_a_model=False, splits_classes=True),
    "announce": _private({"rho": ""}, {}, greets=True),  # It has no sums, so it costs no privacy.
    "private_spreads": _private(_NOISY, {"count": "", "sums": "d", "sizes": "d"}),
    "private_moments": _private({**_NOISY, "with_labels": ""}, {"second": "ww"}),
    "private_center": _private({**_NOISY, "theta": "w", "whitening": "wk"}, {"center": "k"}),
}

# Optional sums, each under the request's field that asks for it. The field `moments` gives the step
# length at which they are taken.
_ON_REQUEST = {"moments": _MOMENTS, "edges": {"bins": "ktb"}, "with_labels": {"first": "w"}}
_ON_REQUEST |= {"cuts": {f"{side}histograms": "cdb" for side in SIDES}}
_ON_REQUEST |= {"flags_blurred": {"blurred": "kx", "low_bins": "ktb", "high_bins": "ktb"}}
_ON_REQUEST |= {f"{side}ranks": {f"{side}placements": "kt"} for side in SIDES}

TENTHS = logit(np.linspace(0.1, 0.9, 9))
"""The scores at the probabilities 0.1, 0.2, …, 0.9. The axis x runs over the ten bins."""

PUBLIC = {"shape": "t", "feature_names?": "d", "table_order?": "d", "schema?": ""}
PUBLIC |= {"precision?": "", "sparse?": "", "boolean": "", "smallest_cell?": "", "signed?": ""}
PUBLIC |= {"honest_sites?": "", "weighted?": ""}

MEMBER = {"roster": "r", "site": ""}
"""What a site with secure sums says: first with its `salt`, and then with its `masked` sums."""


def field_of(name: str, axes: str) -> Field:
    """What an array of this name and these axes may be."""
    return Field(_KINDS.get(name.rstrip("?"), "f"), len(axes), name.endswith("?"))


def reply_fields(request: Mapping[str, ArrayLike]) -> dict[str, str]:
    """The sums that a request asks for."""
    fields = dict(KINDS[str(request["kind"])].reply)
    for name, more in _ON_REQUEST.items():
        if name in request and (np.ndim(request[name]) or request[name]):
            fields |= more
    return fields


def stamped(fields: Mapping[str, object], version: int = VERSION) -> Message:
    """A message of a version. Fields that are None are left out."""
    arrays = {name: np.array(value) for name, value in fields.items() if value is not None}
    return arrays | {"version": np.array(version)}


def require_version(message: object) -> None:
    """Refuses anything but a message of this version."""
    if not isinstance(message, Mapping):
        raise ValueError(f"a message must be a dict of NumPy arrays, got {type(message).__name__}.")
    # A learner of radojax 0.3 or 0.4 stamps its greeting 1, and gives its own version as `newest`.
    version = np.asarray(message.get("newest", message.get("version", "none")))
    if version.shape or version.dtype.kind not in "iu" or version != VERSION:
        raise ValueError(
            f"the message has version {str(version)[:20]}, and this radojax speaks version "
            f"{VERSION}. Upgrade the learner and every site to one release of radojax."
        )


def checked(
    message: Mapping[str, ArrayLike], fields: Fields, lengths: Mapping[str, int]
) -> Message:
    """The message's fields, if they are well formed and finite.

    `lengths` gives those of the axes that are known. The others need only agree with each other.
    """
    known, result = {"t": 2, "e": 2, **lengths}, {}
    for written, axes in fields.items():
        name, field = written.rstrip("?"), field_of(written, axes)
        if name not in message:
            if field.optional:
                continue
            raise ValueError(f"the message is malformed: it has no {name!r}.")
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


def width_of(request: Mapping[str, np.ndarray], d: int, num_classes: int) -> int:
    """The length of the axis w."""
    intercept = KINDS[str(request["kind"])].is_private or bool(request.get("intercept", False))
    return (d + intercept) * (num_classes if request.get("pair") == MULTINOMIAL else 1)


class Request(dict[str, np.ndarray]):
    """A request in its one canonical form: only the fields of its kind, each in a fixed dtype.

    Attributes:
        num_features: how many columns it is about, if it has an axis over them.
    """

    def __init__(self, message: Mapping[str, np.ndarray], num_classes: int) -> None:
        require_version(message)
        envelope = checked(message, ENVELOPE, {})
        self.name = checks.choice("kind", str(envelope["kind"])[:40], KINDS)
        self.kind, self.terms = KINDS[self.name], terms_of(envelope)
        fields = dict(self.kind.request)
        wide = {name: fields.pop(name) for name in list(fields) if "w" in fields[name]}
        super().__init__(envelope | checked(message, fields, {"c": num_classes}))
        rows = [self[name] for name in ("center", "models") if name in self]
        self.num_features: int | None = rows[0].shape[-1] if rows else None
        w = width_of(self, self.num_features or 0, num_classes)
        self.update(checked(message, wide, {"w": w} | ({"k": w} if self.kind.is_private else {})))

    def digest(self, about: str = "") -> bytes:
        """A hash of all that it says, and of some text."""
        hasher = hashlib.sha256(repr(about).encode())
        for name, value in sorted(self.items()):
            hasher.update(repr((name, value.dtype.str, value.shape)).encode() + value.tobytes())
        return hasher.digest()


def num_limbs(kind: str) -> int:
    """Raw sums of squares get 512 bits, and the sums of scaled columns 256."""
    return 16 if KINDS[kind].greets else 8
