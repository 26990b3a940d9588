"""One private message for the square loss, and how a learner adds up several."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from radojax.privacy._budget import Budget
from radojax.privacy._noise import GRID, concentrated_budget, deviation
from radojax.privacy._sums import PrivateRows

SENSITIVITY = math.nextafter(math.sqrt(2), math.inf) * GRID**2
"""One row moves each of a release's two sums by at most GRID², in the 2-norm."""


def exact_sums(X: Any, signs: np.ndarray, budget: Budget) -> np.ndarray:
    """A release before its noise, as one int64 vector, so that it can be audited."""
    bounds = np.outer([-np.inf, np.inf], np.ones(X.shape[1]))
    sums = PrivateRows(X, signs, bounds, budget.center, inverse(budget.scale)).moments(True)
    return np.concatenate([value.ravel() for value in sums.values.values()])


def inverse(scale: np.ndarray) -> np.ndarray:
    """1/scale, kept finite."""
    return 1 / np.maximum(scale, 1e-300)


def release(
    X: Any,
    signs: np.ndarray,
    bounds: np.ndarray,
    budget: Budget,
    center: np.ndarray,
    scale: np.ndarray,
) -> dict[str, Any]:
    """The fields of a private release. No error depends on the rows."""
    rho = concentrated_budget(budget.epsilon, budget.delta)
    sums = PrivateRows(X, signs, bounds, center, inverse(scale)).moments(with_labels=True)
    guarantee = {"epsilon": budget.epsilon, "delta": budget.delta}
    public = {"sigma": deviation(rho, math.sqrt(2)), "center": center, "scale": scale}
    return guarantee | public | sums.noisy(rho)


def floored(second: np.ndarray, sigma: float) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and eigenvectors of a noisy Σ u·uᵀ.

    Noise can make it indefinite, so negative eigenvalues are raised to 0, and then all of them by
    the size of the noise's largest.
    """
    values, vectors = np.linalg.eigh(second)
    return np.maximum(values, 0) + math.sqrt(2 * len(second)) * sigma, vectors


def signal_to_noise(second: np.ndarray, sigma: float) -> float:
    """The mean eigenvalue of a noisy Σ u·uᵀ, over the noise's largest."""
    return float(np.trace(second) / len(second) / (math.sqrt(2 * len(second)) * sigma))


def pooled(releases: Sequence[Mapping[str, Any]]) -> tuple[np.ndarray, np.ndarray, float]:
    """Σ c²·y·x̃, Σ c²·x̃·x̃ᵀ and `signal_to_noise` over all the releases. It costs no privacy.

    Each counts by its signal over its variance, from the noise and from the sampling of its rows.
    So releases with little noise count alike, and one that is mostly noise barely counts.
    """
    width = len(releases[0]["first"])
    sigmas = np.array([float(part["sigma"]) for part in releases])
    traces = np.array([np.trace(part["second"]) for part in releases])
    # Two deviations come off each size, so that noise alone is not taken for rows.
    sizes = np.maximum(traces - 2 * math.sqrt(width) * sigmas, sigmas / 10)
    weights = sizes / (sigmas**2 + sizes / width) if np.ptp(sigmas) else np.ones(len(sigmas))
    weights /= weights.max()
    first, second = (
        np.tensordot(weights, [part[name] for part in releases], 1) for name in ("first", "second")
    )
    sigma = float(np.linalg.norm(weights * sigmas))
    values, vectors = floored(second, sigma)
    matrix = width * (vectors * values) @ vectors.T
    return math.sqrt(width) * first, matrix, signal_to_noise(second, sigma)
