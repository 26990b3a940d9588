"""Which loss stands for that over all the rados, given some of them or their moments."""

from typing import NamedTuple

import numpy as np
from jax import Array

from radojax._backend import eps, host_array
from radojax._utils import Scalar, checks
from radojax.pairs import LossPair, check_pair, margin_of
from radojax.rados import (
    GroupRados,
    Moments,
    Rados,
    VirtualTable,
    check_groups,
    check_moments,
    check_rados,
)


class AggregateLoss(NamedTuple):
    """What `fit_rados` minimises and `rado_objective` computes.

    Attributes:
        kind: "formula" for the pair's own on the rados in hand, "rows" for the example loss on the
            rows that they stand for, or "estimate".
        margin: κ.
    """

    kind: str
    margin: Scalar

    @classmethod
    def of(
        cls, rados: Rados | Moments | GroupRados, pair: LossPair, over: str, margin: Scalar | None
    ) -> "AggregateLoss":
        """Checks the arguments, and chooses."""
        is_given = checks.choice("over", over, ("all", "given")) == "given"
        if isinstance(rados, GroupRados):
            if is_given:
                raise ValueError(
                    "The paper's formula is for uniform rados. For groups, pass over='all'."
                )
            check_groups(rados)
            return cls("rows", margin_of(pair, margin))
        _check_uniform(rados)
        kappa = 0.0 if is_given and margin is None else margin_of(pair, margin)
        has_margin = checks.is_traced(kappa) or kappa != 0
        if is_given and has_margin:
            raise ValueError(
                "over='given' is the paper's formula, which takes no margin. Use 'all'."
            )
        is_whole = not has_margin and _gives_the_whole_loss(rados, check_pair(pair))
        if is_given and isinstance(rados, Moments) and not is_whole:
            raise ValueError(
                f"pair {pair.name!r} needs more than two moments of the rados; only the "
                "mean-variance and mean losses depend on those alone. over='all' estimates it."
            )
        if is_given or is_whole:
            return cls("formula", kappa)
        return cls("rows" if isinstance(rados, Rados) and rados.is_complete else "estimate", kappa)


def _check_uniform(rados: Rados | Moments) -> None:
    if not isinstance(rados, Moments):
        check_rados(rados)
    elif check_moments(rados, name="rados").theta is not None:
        raise ValueError(
            "rados must be uniform Moments, got tilted ones, which describe the logistic loss at "
            "one θ only. Call rado_moments without theta."
        )


def as_table(rados: Rados | Moments | GroupRados) -> Array:
    """A matrix of theirs that is as wide as θ."""
    return rados.covariance if isinstance(rados, Moments) else rados.offsets


def _gives_the_whole_loss(rados: Rados | Moments, pair: LossPair) -> bool:
    """Whether the pair's formula on these rados is its loss over all 2^m of them."""
    if isinstance(rados, Moments):
        return pair.facts.from_moments is not None
    if not pair.has_rado_side:
        return False
    if rados.is_complete or checks.is_traced(rados.offsets) or checks.is_traced(rados.num_examples):
        return bool(rados.is_complete)
    n, m = len(rados.offsets), int(rados.num_examples)
    if m >= n.bit_length() or n % 2**m or rados.total_weight is not None:
        return False
    # Every subset occurs equally often, unless this is a random sample of the same size.
    offsets = np.asarray(rados.offsets)
    rounding = 16 * eps(offsets) * np.abs(offsets).max(0)
    return bool((np.abs(offsets.mean(0, np.float64)) <= rounding).all())


def stand_in_rows(rados: Rados | GroupRados) -> tuple[Array, Array, Array | None]:
    """X, labels and weights. Row 2^i of `all_rados` holds example i alone."""
    if isinstance(rados, GroupRados):
        return VirtualTable.of(rados)
    alone = 2 ** np.arange(len(rados.offsets).bit_length() - 1)
    return rados.offsets[alone] - rados.offsets[:1], host_array(np.ones(len(alone))), None
