"""One message with a differential-privacy guarantee: the moments of the rados, with noise.

This is sufficient-statistics perturbation by the Gaussian mechanism. Data sets are neighbours if
they differ by adding or removing one example, label included. `Holder.publish` and `Holder.release`
make the message. The manual's page on privacy states the assumptions. There has been no outside
audit of this code.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from radojax._data import is_sparse
from radojax._ground import Data, assign, checks

__all__ = ["Budget", "Spent"]

# Rows become integers of norm at most GRID. Their sums are then exact in int64 for up to 2^33 rows,
# so no rounding can add to what one row changes.
GRID = 2**15

# One row moves each of the two sums by at most GRID², in the 2-norm. This rounds √2 up.
SENSITIVITY = math.nextafter(math.sqrt(2), math.inf) * GRID**2

# The range of σ: below it OpenDP's accounting overflows, and above it the noise overflows int64.
_LEAST_NOISE, _MOST_NOISE = 0.005, 1e8

_BLOCK = 2**12  # Sums of this many products of two such integers are exact in float64.


@dataclasses.dataclass(frozen=True, eq=False)
class Budget:
    """What one release may disclose, and the public scaling that it uses.

    Any center and scale are safe; ones near the features' means and spreads are more accurate.
    **Computing them from the private rows voids the guarantee.**

    Args:
        epsilon: ε > 0.
        delta: δ in (0, 1); take it well under one over the number of examples.
        center: (d,), public, in the order of the holder's columns.
        scale: (d,), public and positive.

    Example:
        >>> budget = rj.privacy.Budget(1.0, 1e-6, center=[40.0], scale=[15.0])
        >>> release = rj.Holder([[35.0], [62.0]], [0, 1]).release(privacy=budget)
        >>> print(release["epsilon"], release["second"].shape)
        1.0 (2, 2)
    """

    epsilon: float
    delta: float
    center: Data
    scale: Data

    def __post_init__(self) -> None:
        center, scale = (_public_vector(name, getattr(self, name)) for name in ("center", "scale"))
        if scale.shape != center.shape or not (scale > 0).all():
            raise ValueError(f"scale must be {len(center)} positive numbers, got {scale}.")
        epsilon, delta = (
            checks.positive("epsilon", self.epsilon),
            checks.fraction("delta", self.delta),
        )
        assign(self, epsilon=epsilon, delta=delta, center=center, scale=scale)


def _public_vector(name: str, value: Data) -> np.ndarray:
    if value is None:
        raise ValueError(f"{name} is required: one public number for each feature.")
    vector = checks.check_vector(name, np.array(checks.numeric(name, value), np.float64))
    vector.flags.writeable = False
    return vector


class Spent(NamedTuple):
    """The (ε, δ) that a holder's private releases guarantee together: the sums of their own.

    Example:
        >>> rj.Holder([[1.0]], [1]).spent
        Spent(epsilon=0.0, delta=0.0)
    """

    epsilon: float = 0.0
    delta: float = 0.0


def integer_rows(X: np.ndarray, budget: Budget) -> np.ndarray:
    """GRID·u, truncated, for x̃ = ((x − center)/scale, 1) and u = x̃/max(‖x̃‖, √(d + 1)).

    Each row depends on that row alone, and has norm at most GRID whatever it held.
    """
    with np.errstate(all="ignore"):
        # The clip keeps the squares finite.
        scaled = np.clip((X.astype(np.float64) - budget.center) / budget.scale, -1e100, 1e100)
        rows = np.column_stack([scaled, np.ones(len(X))])
        # A running sum has one order of additions, whichever other rows are present.
        squares = np.cumsum(rows * rows, axis=1)[:, -1:]
        unit = rows / np.sqrt(np.maximum(squares, rows.shape[1]))
        # Rounding may leave a norm above 1 by about d·2^-53, which this factor more than undoes.
        return np.trunc(unit * (GRID * (1 - 2**-24)))


def exact_sums(X: Any, signs: np.ndarray, budget: Budget) -> np.ndarray:
    """Σ y·u and then Σ u·uᵀ, as one int64 vector in units of 1/GRID²."""
    width = X.shape[1] + 1
    first, second = np.zeros(width, np.int64), np.zeros((width, width), np.int64)
    for start in range(0, X.shape[0], _BLOCK):
        block = X[start : start + _BLOCK]
        rows = integer_rows(block.toarray() if is_sparse(block) else block, budget)
        first += GRID * (signs[start : start + _BLOCK] @ rows).astype(np.int64)
        second += (rows.T @ rows).astype(np.int64)
    return np.concatenate([first, second.ravel()])


@contextlib.contextmanager
def _opendp() -> Iterator[Any]:
    """OpenDP, with the feature that its Gaussian mechanism needs enabled for the time being."""
    try:
        import opendp.prelude as dp
        from opendp.mod import GLOBAL_FEATURES
    except ImportError:
        raise ImportError(
            "A private release needs OpenDP: pip install opendp, or radojax's 'privacy' extra."
        ) from None
    was_enabled = "contrib" in GLOBAL_FEATURES
    dp.enable_features("contrib")
    try:
        yield dp
    finally:
        if not was_enabled:
            dp.disable_features("contrib")


def _gaussian(dp: Any, sigma: float) -> Any:
    """OpenDP's mechanism that adds noise of deviation σ to `exact_sums`."""
    space = dp.vector_domain(dp.atom_domain(T="i64")), dp.l2_distance(T="f64")
    return dp.m.make_gaussian(*space, scale=sigma * GRID**2)


@functools.lru_cache  # The search takes longer than drawing the noise, and reads no row.
def _least_noise(epsilon: float, delta: float) -> float:
    """The least σ for which OpenDP's accounting grants (ε, δ)."""
    with _opendp() as dp:

        def is_enough(sigma: float) -> bool:
            accounted = dp.c.make_fix_delta(dp.c.make_zCDP_to_approxDP(_gaussian(dp, sigma)), delta)
            return accounted.map(SENSITIVITY)[0] <= epsilon

        if not is_enough(_MOST_NOISE):
            raise ValueError(f"epsilon = {epsilon:g} needs more noise than int64 can hold.")
        if is_enough(_LEAST_NOISE):
            return _LEAST_NOISE
        return dp.binary_search(is_enough, (_LEAST_NOISE, _MOST_NOISE), T=float)


def release(X: Any, signs: np.ndarray, budget: Budget) -> dict[str, np.ndarray]:
    """The noisy sums of finite rows with labels ±1. No error depends on their values."""
    if not isinstance(budget, Budget):
        raise TypeError(f"privacy must be a radojax.privacy.Budget, got {budget!r}.")
    d = X.shape[1]
    if len(budget.center) != d:
        raise ValueError(f"center and scale must cover the {d} features, got {len(budget.center)}.")
    checks.require_room(f"A release of {d:,} features", (d + 1, d + 1), np.int64, "Use fewer.")
    sigma = _least_noise(budget.epsilon, budget.delta)
    with _opendp() as dp:
        noisy = np.array(_gaussian(dp, sigma)(exact_sums(X, signs, budget).tolist())) / GRID**2
    second = noisy[d + 1 :].reshape(d + 1, d + 1)
    return {
        "epsilon": np.array(budget.epsilon),
        "delta": np.array(budget.delta),
        "sigma": np.array(sigma),
        "center": budget.center.copy(),
        "scale": budget.scale.copy(),
        "first": noisy[: d + 1],
        # Each pair off the diagonal had two independent draws, so its mean has deviation σ/√2.
        "second": (second + second.T) / 2,
    }


def pooled(releases: Sequence[Mapping[str, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Σ y·x̃ and Σ x̃·x̃ᵀ over all the releases, for the scaled rows x̃ = √(d + 1)·u.

    This is post-processing, so it costs no privacy. Noise can make the matrix indefinite, so its
    negative eigenvalues are raised to 0, and all of them by the size of the noise's largest.
    """
    first, second = (np.sum([part[name] for part in releases], 0) for name in ("first", "second"))
    sigma, width = math.hypot(*(float(part["sigma"]) for part in releases)), len(first)
    values, vectors = np.linalg.eigh(second)
    values = np.maximum(values, 0) + math.sqrt(2 * width) * sigma
    return math.sqrt(width) * first, width * (vectors * values) @ vectors.T
