"""The table that rados of groups stand for."""

from typing import NamedTuple, Self

import jax
import numpy as np
from jax import Array

from radojax._backend import JAX, NUMPY, compiled, nan_unless, ops, power, ratio, replace, xp
from radojax._utils import checks
from radojax.rados._groups import GroupRados
from radojax.rados._sample import sample_rados
from radojax.rados._types import Rados

# A virtual table overfits as a table of its size would. A fit needs the first number of rados for
# each column if the classes are even, up to the second if one is rare, and the third in all.
_EVEN, _RARE, _LEAST = 2, 8, 64

# Far rows lie this many spreads from their group's mean, and add at most this much to its
# variances.
_FAR, _MOST_VARIANCE = 4, 4


class VirtualTable(NamedTuple):
    """Each offset gives two rows: its group's mean plus and minus it, which share its weight.

    A fit to those alone would be overconfident wherever the sample has left a gap, and about the
    tail of a common class. So each also has a far row of small weight, in which every column lies
    at a random side of the mean.
    """

    X: Array
    labels: Array
    weights: Array

    @classmethod
    def of(cls, rados: GroupRados) -> Self:
        return cls(*_rows(replace(rados, feature_names=None)))


def _commonness(rados: GroupRados) -> Array:
    """(K,): the root of each class's weight over the rarest one's."""
    totals = ops.add_at(
        xp.zeros(rados.num_classes, rados.weights.dtype), rados.labels, rados.weights
    )
    return power(totals / xp.where(totals > 0, totals, xp.inf).min(), 0.5)


@compiled()
def _rows(rados: GroupRados) -> tuple[Array, Array, Array]:
    offsets, owners, (n, d) = rados.offsets, rados.owners, rados.offsets.shape
    counts = ops.add_at(xp.zeros_like(rados.weights), owners, 1)
    weights, labels = ratio(rados.weights, 2 * counts)[owners], rados.labels[owners]
    # A common class's tail lies under the rare one, and a rare class has few rados of its own.
    commonness = _commonness(rados)
    rarity = (1 - commonness / commonness.max()) ** 8
    own = ops.add_at(xp.zeros_like(commonness), rados.labels, counts)
    variances = d / n * commonness + ratio(d * rarity, own)
    share = xp.minimum(variances, _MOST_VARIANCE)[labels] / _FAR**2
    sides = 2 * np.random.default_rng(0).integers(2, size=(n, d), dtype=np.int8) - 1
    means, far = rados.means[owners], _FAR * rados.spreads[owners] * sides
    X = xp.concatenate([means + offsets, means - offsets, means + far, means - far])
    weights = xp.concatenate([(1 - share) * weights] * 2 + [share * weights] * 2)
    return X, xp.tile(labels, 4), weights


def with_enough_rados(rados: GroupRados) -> GroupRados:
    """Refuses so few that a fit to their table would be no model of the rows; NaN if traced."""
    (n, d), is_traced = rados.offsets.shape, any(map(checks.is_traced, jax.tree.leaves(rados)))
    with (JAX if is_traced else NUMPY).activated():
        own = rados if is_traced else jax.tree.map(np.asarray, rados)
        least = xp.maximum(d * xp.clip(_commonness(own).max(), _EVEN, _RARE), _LEAST)
        if is_traced and n >= max(_EVEN * d, _LEAST):
            return replace(rados, means=rados.means + nan_unless(n >= least, least.dtype))
    if is_traced or n < least:
        raise ValueError(
            f"{n:,} rados of groups are too few for {d:,} columns: a fit would follow the sample's "
            f"noise. Sample {max(_RARE * d, _LEAST):,} in all. Even classes need only {_EVEN} for "
            "each column."
        )
    return rados


def as_uniform(rados: GroupRados) -> Rados:
    """Uniform rados of the table that rados of groups in two classes stand for."""
    if rados.num_classes != 2:
        raise ValueError(
            f"This needs two classes, got rados of {rados.num_classes}. Use fit_rados, or sample "
            "one class against the rest."
        )
    rados.explain(np.nan)
    rados = with_enough_rados(rados)
    with JAX.activated():
        X, labels, weights = VirtualTable.of(rados)
        # The table is no secret, so neither is the key.
        key = jax.random.key(0, impl="threefry2x32")
        drawn = sample_rados(key, X, labels, min(len(rados.offsets), 4096), sample_weight=weights)
        sizes = ops.add_at(xp.zeros(2, np.int32), rados.labels, rados.sizes)
    notes = {"class_sizes": sizes, "num_examples": sizes.sum(), "least_label": rados.least_label}
    return replace(drawn, feature_names=rados.feature_names, **notes)
