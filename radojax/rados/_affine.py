"""Rados as they would have been for scaled columns, other weights or other classes. On the host."""

from typing import TypeVar

import jax
import numpy as np

from radojax._backend import replace
from radojax._data import ColumnSummary
from radojax._utils import Data
from radojax.rados._groups import GroupRados
from radojax.rados._types import Rados

R = TypeVar("R", bound=Rados | GroupRados)


def class_summaries(rados: Rados | GroupRados) -> dict[int, ColumnSummary]:
    """The columns of each class that has rows."""
    fields: tuple[object, ...]
    if isinstance(rados, Rados):
        fields = np.arange(2), rados.class_weights, rados.class_means, rados.class_spreads
    else:
        fields = np.asarray(rados.labels), rados.weights, rados.means, rados.spreads
    parts: dict[int, list[ColumnSummary]] = {}
    for label, weight, mean, spread in zip(*(np.asarray(v, float) for v in fields), strict=True):
        if weight:
            parts.setdefault(int(label), []).append(ColumnSummary(weight, mean, weight * spread**2))
    return {label: ColumnSummary.merged(parts[label]) for label in sorted(parts)}


def rescaled(rados: R, center: np.ndarray, factors: np.ndarray, intercept: bool) -> R:
    """The rados of the rows (x − center)·factors, followed by a 1 if there is an intercept."""
    rados, dtype = jax.tree.map(np.asarray, replace(rados, feature_names=None)), rados.offsets.dtype

    def mapped(values: Data, ones: Data) -> np.ndarray:
        """Sums of rows, in which the rows' coefficients add up to `ones`."""
        ones = np.broadcast_to(np.asarray(ones, float)[..., None], (*np.shape(values)[:-1], 1))
        scaled = (np.asarray(values) - ones * center) * factors
        return np.concatenate([scaled, ones][: 1 + intercept], -1).astype(dtype)

    if isinstance(rados, GroupRados):
        sums = {
            "offsets": (rados.offsets, 0),
            "means": (rados.means, 1),
            "spreads": (rados.spreads, 0),
        }
        return replace(rados, **{name: mapped(*own) for name, own in sums.items()})
    is_constant = np.asarray(rados.constants) != 0
    return replace(
        rados,
        center=mapped(rados.center, np.diff(np.asarray(rados.class_weights)).item() / 2),
        offsets=mapped(rados.offsets, np.sum(np.asarray(rados.class_offsets), 1)),
        class_means=mapped(rados.class_means, 1),
        class_spreads=mapped(rados.class_spreads, 0),
        constants=mapped(np.where(is_constant, np.asarray(rados.constants), center), 1),
    )


def reweighted(rados: R, factors: np.ndarray) -> R:
    """For the estimate of a loss, with each class's weight multiplied by a factor."""
    factors = factors.astype(rados.offsets.dtype)
    if isinstance(rados, GroupRados):
        return replace(rados, weights=rados.weights * factors[rados.labels])
    weights = np.asarray(rados.class_weights) * factors
    return replace(rados, class_weights=weights, total_weight=weights.sum())
