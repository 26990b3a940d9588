"""Between sums about a site's own mean, and raw sums that add across sites.

Version 1 and the published file hold the first kind. Version 2 holds the second, in extended
precision, so that the learner can centre the totals on the pooled mean without cancellation.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from radojax._utils import extended
from radojax.holders.protocol._messages import Message


def as_sums(kind: str, reply: Mapping[str, Any]) -> Message:
    """A reply of version 2, from one in the form of version 1."""
    if kind == "step":
        return {**reply, "infeasible": np.array(1.0 - reply["follows"])}
    if kind not in ("describe", "summary"):
        return dict(reply)
    total, signed, mean = (
        np.asarray(reply[name], float) for name in ("total_weight", "label_sum", "mean")
    )
    classes = np.array([total - signed, total + signed]) / 2
    classes = reply.get("class_totals", np.where(classes > 1e-12 * total, classes, 0))
    sums = extended.times(extended.of(mean), total)
    result = {
        "total_weight": extended.of(total),
        "class_totals": classes,
        "num_rows": reply.get("num_rows", total),
        "num_dropped": reply.get("num_dropped", 0.0),
        "zero_labels": classes[0] * (reply["classes"][0] == 0),
        "minus_labels": classes[0] * (reply["classes"][0] < 0),
        "sums": sums,
    }
    if kind == "describe":
        result["squares"] = extended.add(extended.times(sums, mean), extended.of(reply["squares"]))
    else:
        outer = extended.times(sums[:, :, None], mean[None])
        products = extended.times(extended.of(mean), signed), extended.of(reply["label_products"])
        result["products"] = extended.add(outer, extended.of(reply["scatter"]))
        result |= {"label_sum": extended.of(signed), "label_sums": extended.add(*products)}
    return {name: np.asarray(value, np.float64) for name, value in result.items()}
