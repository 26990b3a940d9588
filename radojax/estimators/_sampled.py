"""Fits to sampled rados of weighted rows."""

import warnings
from typing import Any

import jax
import numpy as np
from jax import Array

from radojax._data import read_examples
from radojax.estimators._table import Table
from radojax.holders import Holder, fit_holders
from radojax.pairs import HINGE_MAX, SQUARE_MEAN_VARIANCE
from radojax.rados import Rados, build, require_room_for_rados, sample_offsets
from radojax.solvers import Solution, fit_rados, fit_tilted

# The squared relative error of the coefficients at which a sample of rados is too small.
_TOLERABLE_NOISE = 0.2


class Sampler:
    """Draws the rados of a table's scaled rows, with any signs and weights on them."""

    def __init__(self, table: Table, key: Array, n: int, method: str) -> None:
        self.X, self.labels, self.weights = table.padded()
        require_room_for_rados(n, self.X.shape[1], self.X.dtype)
        self.design = read_examples(self.X, self.weights, sparse=True).design
        self.key, self.n, self.method = key, n, method

    def signs(self, positive: int) -> np.ndarray:
        """±1, for one class against the rest."""
        return np.where(self.labels == positive, 1.0, -1.0)

    def sums(self, factors: np.ndarray) -> np.ndarray:
        """Σ factors_i·x_i."""
        return self.X.T @ factors.astype(self.X.dtype)

    def offsets(self, factors: np.ndarray) -> np.ndarray:
        """½ Σ σ_i·factors_i·x_i for each rado."""
        factors = factors.astype(self.X.dtype)
        return np.asarray(
            sample_offsets(jax.random.clone(self.key), self.design, factors, self.n, self.method)
        )

    def rados(self, center: np.ndarray, offsets: np.ndarray) -> Rados:
        """These as rados. Their count of examples is the total weight, which may be a fraction."""
        fields = {"center": center, "offsets": offsets, "num_examples": self.weights.sum()}
        return build(Rados, **{name: np.asarray(v, self.X.dtype) for name, v in fields.items()})


def fit_sampled(
    table: Table, loss: str, key: Array, n: int, method: str, starts: Any, **options: Any
) -> list[Solution]:
    """One class against the rest: from n uniform rados for the square loss, else n a round."""
    sampler = Sampler(table, key, n, method)
    X, weights = sampler.X, sampler.weights
    if loss == "square":
        _warn_of_rare_classes(table, n)
        offsets = sampler.offsets(np.sqrt(weights))  # Only the center depends on the class.

    def fit(y: np.ndarray, init: Any) -> Solution:
        if loss == "square":
            rados = sampler.rados(sampler.sums(y * weights) / 2, offsets)
            return fit_rados(rados, SQUARE_MEAN_VARIANCE, init=init, **options)
        if loss == "hinge":
            holders = [Holder(X, y, sample_weight=weights, min_examples=1)]
            return fit_holders(holders, HINGE_MAX, margin=1.0, n=n, key=key, init=init, **options)
        given = {name: value for name, value in options.items() if value is not None}
        return fit_tilted(key, X, y, n=n, sample_weight=weights, init=init, **given)

    starts = [None] * len(table.positives) if starts is None else starts
    return [fit(sampler.signs(k), init) for k, init in zip(table.positives, starts, strict=True)]


def _warn_of_rare_classes(table: Table, n: int) -> None:
    """The intercept of a rare class is large, and it multiplies the noise in the covariance."""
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
            stacklevel=5,
        )
