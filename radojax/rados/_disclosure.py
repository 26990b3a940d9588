"""Refusing to store aggregates from which the rows could be worked out with no key."""

import math

import numpy as np

from radojax.rados._groups import GroupRados
from radojax.rados._moments import Moments
from radojax.rados._types import Rados

LEAST_EXAMPLES, _LEAST_IN_A_CLASS = 32, 3


def require_large_enough(rados: Rados | Moments | GroupRados) -> None:
    """Raises if the set, or any of its groups, is small enough to disclose its rows."""
    if isinstance(rados, GroupRados):
        counts = np.bincount(rados.owners, minlength=len(rados.sizes))
        for label, m, n in zip(*map(np.asarray, (rados.labels, rados.sizes)), counts, strict=True):
            if m:
                _require_set(f"A group of class {label}", m, n, rados.offsets.shape[1])
        return
    d, sizes = len(rados.center), _class_sizes(rados)
    if isinstance(rados, Rados):
        _require_set("This set", int(rados.num_examples), len(rados.offsets), d)
    else:  # Without notes, the total weight is all that is known of the count.
        m = sizes.sum() if rados.class_sizes is not None else round(float(rados.total_weight))
        _require_set("This set", int(m), math.inf, d)
    if ((sizes > 0) & (sizes < _LEAST_IN_A_CLASS)).any():
        _refuse(f"One class has under {_LEAST_IN_A_CLASS} examples", "Add rows, or leave those out")


def _class_sizes(rados: Rados | Moments) -> np.ndarray:
    """From the notes, or else from a constant column's Σ y; empty if neither tells."""
    if rados.class_sizes is not None:
        return np.asarray(rados.class_sizes)
    columns = np.flatnonzero(0 if rados.constants is None else rados.constants)
    if rados.constants is None or not len(columns) or getattr(rados, "theta", None) is not None:
        return np.zeros(0)
    half = float(rados.total_weight if isinstance(rados, Moments) else rados.weight) / 2
    excess = np.asarray(rados.center)[columns[0]] / np.asarray(rados.constants)[columns[0]]
    return np.round([half - excess, half + excess])


def _require_set(subject: str, m: int, n: float, d: int) -> None:
    if m < LEAST_EXAMPLES:
        _refuse(f"{subject} has {m} examples, which is under {LEAST_EXAMPLES}", "Add rows")
    if min(n, d) >= m:
        cause = f"{subject} has at least as many rados and as many columns as its {m:,} examples"
        _refuse(cause, "Sample fewer rados or fewer groups, or add rows")


def _refuse(cause: str, remedy: str) -> None:
    raise ValueError(
        f"{cause}, so rows could be worked out from the file with no key. {remedy}. If the file's "
        "readers may see the rows, pass allow_small=True."
    )
