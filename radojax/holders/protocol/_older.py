"""All that is particular to the older versions of the messages.

Each version only adds fields to the requests, and a holder ignores those that it does not know. So
a learner greets in version 1 and names its `newest`, and each holder replies in the newest that
both know. Version 1 has sums about the site's own mean. Version 2 has masks that can be taken off.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from radojax.holders.protocol._messages import KINDS, VERSION, Message, Request, checked, stamped
from radojax.holders.protocol._totals import raw_sums

_ABOUT = {"total_weight": "", "label_sum": "", "mean": "d", "classes": "t", "feature_names?": "d"}
_ALONG = {name: axes for name, axes in KINDS["step"].reply.items() if name != "infeasible"}

VERSION_1_REPLIES = {
    **{kind: KINDS[kind].reply for kind in ("moments", "rados", "products", "rays", "scores")},
    "describe": {**_ABOUT, "squares": "d", "precision": "", "sparse": ""},
    "summary": {**_ABOUT, "scatter": "dd", "label_products": "d", "schema?": ""},
    "step": {**_ALONG, "follows": ""},
}

# The version that brought each kind, field or ability. All the others are in version 1.
_SINCE = dict.fromkeys([*KINDS.keys() - VERSION_1_REPLIES, "fold", "edges"], 2)
_SINCE |= dict.fromkeys(["moments with a step", "sparse centring"], 2)
_SINCE |= dict.fromkeys(["salts", "ranks", "honest_sites"], 3)
_SINCE |= dict.fromkeys(["terms", "sampling", "characteristics"], 3)


def supports(version: int, feature: str) -> bool:
    """Whether messages of a version have a kind, a field or an ability."""
    return version >= _SINCE.get(feature, 1)


def require_answerable(request: Request, num_classes: int, has_masks: bool) -> None:
    """Refuses a request in a version that this site cannot answer in, or must not."""
    needed = VERSION if has_masks else max(_SINCE.get(request.name, 1), min(num_classes - 1, 2))
    if request.version < needed:
        raise ValueError(f"it needs messages of version {needed}. Upgrade the learner's radojax.")


def to_version_1(kind: str, fields: Mapping[str, Any]) -> Message:
    """A reply, from the public fields and the sums about the site's own mean."""
    fields = {**fields, "follows": not fields.get("infeasible")}
    names = (name.rstrip("?") for name in VERSION_1_REPLIES[kind])
    return stamped({name: fields[name] for name in names}, 1)


def from_version_1(kind: str, reply: Any, lengths: Mapping[str, int]) -> Message:
    """A reply's sums, and a greeting's public fields, as later versions have them."""
    if kind not in VERSION_1_REPLIES:
        raise ValueError("the reply is of version 1, which has no private fits.")
    fields = checked(reply, VERSION_1_REPLIES[kind], lengths)
    if not KINDS[kind].greets:
        return fields | {"infeasible": np.array(1.0 - fields.get("follows", 0))}
    public = {"shape": (len(fields["mean"]), 2), "boolean": fields["classes"].dtype == bool}
    return stamped(fields | public) | raw_sums(fields)
