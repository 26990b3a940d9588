"""Raw sums, which add across sites, in extended precision so that they can be centred again."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from radojax._utils import extended
from radojax.holders.protocol._messages import Message


def raw_sums(reply: Mapping[str, ArrayLike]) -> Message:
    """The sums of a "describe" or a "summary", from those about the site's own mean."""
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
        "sums": sums,
    }
    if "squares" in reply:
        result["squares"] = extended.add(extended.times(sums, mean), extended.of(reply["squares"]))
    else:
        outer = extended.times(sums[:, :, None], mean[None])
        products = extended.times(extended.of(mean), signed), extended.of(reply["label_products"])
        result["products"] = extended.add(outer, extended.of(reply["scatter"]))
        result |= {"label_sum": extended.of(signed), "label_sums": extended.add(*products)}
    return {name: np.asarray(value, np.float64) for name, value in result.items()}
