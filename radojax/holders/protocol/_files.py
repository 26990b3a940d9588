"""The files that hold one message."""

from radojax._io import Archive
from radojax.holders.protocol._messages import Fields, field_of
from radojax.holders.protocol._older import VERSION_1_REPLIES

PRIVATE = {"epsilon": "", "delta": "", "sigma": "", "center": "d", "scale": "d", "first": "w"}
PRIVATE |= {"second": "ww", "feature_names?": "d", "schema?": ""}


def _archive(name: str, version: int, fields: Fields) -> Archive:
    arrays = {name.rstrip("?"): field_of(name, axes) for name, axes in fields.items()}
    return Archive(name, version, "published file", "Holder.publish", arrays)


SUMMARY_FILE = _archive("radojax.summary", 1, VERSION_1_REPLIES["summary"])
PRIVATE_FILE = _archive("radojax.private_summary", 2, PRIVATE)
