"""What a private fit or release may disclose, and what has been disclosed."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from radojax._backend import assign
from radojax._utils import Data, checks, frames


@dataclasses.dataclass(frozen=True, eq=False)
class Budget:
    """What one release or one fit may disclose, and any public scaling for it.

    Without a center and a scale, the schema's bounds stand in, and a fit spends part of the budget
    on finding better ones. Any are safe; ones near the features' means and spreads are more
    accurate. **Computing them from the private rows voids the guarantee.**

    Args:
        epsilon: ε > 0.
        delta: δ in (0, 1); take it well under one over the number of examples.
        center: (d,), public. A Series or a dict is matched to the columns by name.
        scale: (d,), public and positive.

    Example:
        >>> budget = rj.privacy.Budget(1.0, 1e-6, center=[40.0], scale=[15.0])
        >>> release = rj.Holder([[35.0], [62.0]], [0, 1]).release(privacy=budget)
        >>> print(release["epsilon"], release["second"].shape)
        1.0 (2, 2)
    """

    epsilon: float
    delta: float
    center: Data = None
    scale: Data = None

    def __post_init__(self) -> None:
        epsilon = checks.positive("epsilon", self.epsilon)
        assign(self, epsilon=epsilon, delta=checks.fraction("delta", self.delta))
        if self.center is None and self.scale is None:
            return
        labels = {name: frames.feature_labels(getattr(self, name)) for name in ("center", "scale")}
        center, scale = (_public_vector(name, getattr(self, name)) for name in labels)
        if scale.shape != center.shape or not (scale > 0).all():
            raise ValueError(f"scale must be {len(center)} positive numbers, got {scale}.")
        assign(self, center=center, scale=scale, _labels=labels)


def _public_vector(name: str, value: Data) -> np.ndarray:
    if value is None:
        raise ValueError(f"{name} is required too: one public number for each feature.")
    values = list(value.values()) if isinstance(value, dict) else value
    vector = checks.check_vector(name, np.array(checks.numeric(name, values), np.float64))
    vector.flags.writeable = False
    return vector


def public_scaling(
    budget: Budget, names: Sequence[str] | None, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The budget's center and scale in the columns' order, or else those of (2, d) bounds."""
    if not isinstance(budget, Budget):
        raise TypeError(f"privacy must be a radojax.privacy.Budget, got {budget!r}.")
    d = bounds.shape[1]
    if budget.center is None:
        if len(unbounded := np.flatnonzero(~np.isfinite(bounds).all(0))):
            listed = [names[k] if names else k for k in unbounded.tolist()]
            raise ValueError(
                f"There are no public bounds for {listed}. "
                "Give the holders a Schema with bounds, or give the Budget a center and a scale."
            )
        return bounds[0] / 2 + bounds[1] / 2, bounds[1] / 2 - bounds[0] / 2
    labels = getattr(budget, "_labels", {})
    center, scale = (
        getattr(budget, name)[frames.order_by_name(name, labels.get(name), names)].copy()
        for name in ("center", "scale")
    )
    if len(center) != d:
        raise ValueError(f"center and scale must cover the {d} features, got {len(center)}.")
    return center, scale


class _Guarantee(NamedTuple):
    epsilon: float = 0.0
    delta: float = 0.0


class Spent(_Guarantee):
    """The (ε, δ) that a holder's private answers and releases guarantee together.

    Example:
        >>> rj.Holder([[1.0]], [1]).spent
        Spent(epsilon=0.0, delta=0.0)
    """

    @property
    def epsilon_if_alone(self) -> float:
        """The ε if the site added shares of the noise, and no other site was in fact honest."""
        return vars(self).get("alone", self.epsilon)

    def with_epsilon_if_alone(self, epsilon: float) -> "Spent":
        """A copy with that set."""
        vars(copy := Spent(*self))["alone"] = epsilon
        return copy


def inverse(scale: np.ndarray) -> np.ndarray:
    """1/scale, kept finite."""
    return 1 / np.maximum(scale, 1e-300)
