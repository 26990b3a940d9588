"""The releases that a site publishes. Unlike messages they are stored, so every version opens."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from radojax._io import Archive
from radojax.holders.protocol._messages import Fields, Message, checked, field_of, stamped
from radojax.holders.protocol._totals import raw_sums

_SUMMARY = {"total_weight": "", "label_sum": "", "mean": "d", "classes": "t", "feature_names?": "d"}
_SUMMARY |= {"scatter": "dd", "label_products": "d", "schema?": ""}
PRIVATE = {"epsilon": "", "delta": "", "sigma": "", "center": "d", "scale": "d", "first": "w"}
PRIVATE |= {"second": "ww", "feature_names?": "d", "schema?": ""}


def _archive(name: str, version: int, fields: Fields) -> Archive:
    arrays = {name.rstrip("?"): field_of(name, axes) for name, axes in fields.items()}
    return Archive(name, version, "published file", "Holder.publish", arrays)


SUMMARY_FILE = _archive("radojax.summary", 1, _SUMMARY)
PRIVATE_FILE = _archive("radojax.private_summary", 2, PRIVATE)


def summary_release(fields: Mapping[str, ArrayLike]) -> Message:
    """A plain release, from a site's public fields and its sums about its own mean."""
    names = (name.rstrip("?") for name in _SUMMARY)
    return stamped({name: fields[name] for name in names}, SUMMARY_FILE.version)


def read_summary(release: Mapping[str, np.ndarray]) -> Message:
    """A plain release as the reply that its site would give to a "summary"."""
    fields = checked(release, _SUMMARY, {})
    classes, shape = fields["classes"], (len(fields["mean"]), 2)
    public = {"shape": shape, "boolean": classes.dtype == bool, "signed": classes[0] < 0}
    return stamped(fields | public) | raw_sums(fields)
