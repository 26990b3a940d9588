"""The container for rados of groups, and merging them."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import STATIC, AnyArray, assign, pytree, replace
from radojax._utils import Data, Names, checks
from radojax.rados._names import align_columns, read_names, reordered
from radojax.rados._notes import read_field
from radojax.rados._types import described, require_one_set


@pytree
@dataclasses.dataclass(frozen=True, eq=False, init=False, repr=False)
class GroupRados:
    """n rados, shared among G groups of similar rows. Each group lies within one class.

    A group's mean is exact. Each of its offsets is Σ σ_i·√w_i·(x_i − mean)/√weight for fair signs
    σ, and so has the group's covariance. Shapes are fixed beforehand, so some groups may be empty.

    Attributes:
        offsets: (n, d).
        owners: (n,), the group of each offset.
        means: (G, d).
        spreads: (G, d), each column's standard deviation within each group.
        weights: (G,), each group's total weight.
        sizes: (G,), its number of rows.
        labels: (G,), its class, from 0 to K − 1.
        least_label: as in `Rados`.
        num_classes: K. Static.
        feature_names: the columns' names if they came from a DataFrame, else None. Static.

    Example:
        >>> X, labels = np.arange(300.0)[:, None], np.arange(300) // 100
        >>> rados = rj.sample_group_rados(jax.random.key(0), X, labels, 64, num_classes=3, groups=2)
        >>> print(rados.labels, rados.sizes)
        [0 0 1 1 2 2] [50 50 50 50 50 50]
    """

    offsets: Array
    owners: Array
    means: Array
    spreads: Array
    weights: Array
    sizes: Array
    labels: Array
    least_label: Array
    num_classes: int = dataclasses.field(metadata=STATIC)
    feature_names: Names = dataclasses.field(default=None, metadata=STATIC)

    _omitted_if_none = ("feature_names",)

    def __init__(
        self,
        *,
        offsets: Data,
        owners: Data,
        means: Data,
        spreads: Data,
        weights: Data,
        sizes: Data,
        labels: Data,
        num_classes: int,
        least_label: Data = 0,
        feature_names: Sequence[str] | None = None,
    ) -> None:
        offsets, count = checks.matrix("offsets", offsets), len(checks.matrix("means", means))
        (n, d), dtype = offsets.shape, offsets.dtype
        num_classes = checks.count("num_classes", num_classes, least=2)
        assign(
            self,
            offsets=read_field("offsets", offsets, (n, d), dtype),
            owners=_integers("owners", owners, (n,), range(count)),
            means=read_field("means", means, (count, d), dtype),
            spreads=read_field("spreads", spreads, (count, d), dtype),
            weights=read_field("weights", weights, (count,), dtype),
            sizes=_integers("sizes", sizes, (count,), range(checks.MAX_EXAMPLES)),
            labels=_integers("labels", labels, (count,), range(num_classes)),
            least_label=_integers("least_label", least_label, (), range(-1, 1)),
            num_classes=num_classes,
            feature_names=read_names(feature_names, d),
        )
        if not any(map(checks.is_traced, (self.weights, self.owners))):
            weights, has_rado = np.asarray(self.weights), np.isin(range(count), self.owners)
            if (weights < 0).any() or not weights.any() or (weights > 0)[~has_rado].any():
                raise ValueError(
                    "weights must be non-negative and not all 0, and each group with a weight must "
                    "own a rado."
                )

    def __repr__(self) -> str:
        return described(self, "offsets", num_classes=self.num_classes)

    def explain(self, result: AnyArray | float) -> None:
        """Raises on concrete NaN or inf in these rados, unless `result` is finite."""
        if not checks.is_clean(result):
            for name in ("offsets", "means", "spreads", "weights"):
                checks.require_finite(f"rados.{name}", getattr(self, name))


def _integers(name: str, value: Data, shape: tuple[int, ...], allowed: range) -> Array:
    values = checks.numeric(name, value)
    is_known = not checks.is_traced(values) and values.shape == shape and values.dtype.kind in "iu"
    if is_known and not allowed.start <= values.min() <= values.max() < allowed.stop:
        raise ValueError(f"{name} must be from {allowed.start} to {allowed.stop - 1}.")
    if values.shape != shape or values.dtype.kind not in "iu":
        raise ValueError(
            f"{name} must be integers of shape {shape}, got {values.dtype}{values.shape}."
        )
    return jnp.asarray(values, np.int32)


def check_groups(rados: object, *, name: str = "rados") -> GroupRados:
    """Refuses anything but one set of rados of groups."""
    if not isinstance(rados, GroupRados):
        raise TypeError(
            f"{name} must be GroupRados, as the other set is, got {type(rados).__name__}. Use "
            "sample_group_rados for both."
        )
    require_one_set(name, rados.offsets)
    return rados


def merge_groups(a: GroupRados, b: GroupRados) -> GroupRados:
    """The groups of both. Named columns are aligned by name, in the order of `a`."""
    names, (_, order) = align_columns([a.feature_names, b.feature_names], ["a", "b"])
    if a.offsets.shape[1] != b.offsets.shape[1]:
        raise ValueError(f"a has {a.offsets.shape[1]} features, but b has {b.offsets.shape[1]}.")
    a.explain(np.nan)
    b.explain(np.nan)
    # Joining arrays needs no compilation, unless they are being traced.
    xp = jnp if any(map(checks.is_traced, jax.tree.leaves((a, b)))) else np
    second = reordered(jax.tree.map(xp.asarray, b), order)
    second = replace(second, owners=second.owners + len(a.weights))
    listed = ("offsets", "owners", "means", "spreads", "weights", "sizes", "labels")
    fields = {name: xp.concatenate([getattr(a, name), getattr(second, name)]) for name in listed}
    fields["least_label"] = xp.minimum(a.least_label, b.least_label)
    count = max(a.num_classes, b.num_classes)
    return replace(a, **jax.device_put(fields), num_classes=count, feature_names=names)
