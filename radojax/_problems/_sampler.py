"""Uniform rados of weighted rows."""

import warnings

import jax
import numpy as np
from jax import Array

from radojax._backend import JAX
from radojax._data import design_of
from radojax._problems._table import Table
from radojax.rados import Rados, build, require_room_for_rados, sample_offsets

# The squared relative error of the coefficients at which a sample of rados is too small.
_TOLERABLE_NOISE = 0.2


class Sampler:
    """Draws the rados of a table's scaled rows, with any signs and weights on them."""

    def __init__(self, table: Table, key: Array, n: int, method: str) -> None:
        self.X, self.labels, self.weights = table.padded()
        require_room_for_rados(n, self.X.shape[1], self.X.dtype)
        with JAX.activated():
            self.design = design_of(self.X)
        self.key, self.n, self.method = key, n, method

    def signs(self, positive: int) -> np.ndarray:
        """±1, for one class against the rest."""
        return np.where(self.labels == positive, 1.0, -1.0)

    def sums(self, factors: np.ndarray) -> np.ndarray:
        """Σ factors_i·x_i."""
        return self.X.T @ factors.astype(self.X.dtype)

    def offsets(self, weights: np.ndarray) -> np.ndarray:
        """½ Σ σ_i·√weights_i·x_i for each rado."""
        weights = weights.astype(self.X.dtype)
        with JAX.activated():
            key = jax.random.clone(self.key)
            return np.asarray(sample_offsets(key, self.design, weights, self.n, self.method))

    def rados(self, center: np.ndarray, offsets: np.ndarray, total_weight: float) -> Rados:
        """These as rados. Their count of examples is the total weight, which may be a fraction."""
        fields = {"center": center, "offsets": offsets, "num_examples": total_weight}
        return build(Rados, **{name: np.asarray(v, self.X.dtype) for name, v in fields.items()})


def warn_of_rare_classes(table: Table, n: int) -> None:
    """Warns if n is too small: a rare class's large intercept amplifies the sampling noise."""
    share = np.bincount(table.labels, table.weights).min() / table.weights.sum()
    # A coefficient has noise (1 − 2·share)/√n, against a signal of about 2·share·(1 − share).
    needed = (
        table.scaling.width * ((1 - 2 * share) / (2 * share * (1 - share))) ** 2 / _TOLERABLE_NOISE
    )
    if n < needed:
        warnings.warn(
            f"n_rados = {n} is too few for a class as rare as {share:.1%}: it will rank badly "
            f"below about {needed:,.0f}. Leave n_rados at None, which uses all the rados exactly.",
            UserWarning,
            stacklevel=6,
        )
