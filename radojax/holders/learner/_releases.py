"""How a learner adds up private releases, and allows for their noise."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from radojax.holders.protocol import Message
from radojax.rados import Moments, build


class Noise(NamedTuple):
    """What the noise does to a fit's scaled weights. All of it is public.

    Attributes:
        covariance: a lower bound on the covariance that the noise gives the weights.
        curvature: the loss's Hessian, or an upper bound on it.
        signal: the rows' mean curvature over the noise's largest.
        drift: the weights' covariance, as a multiple of `covariance`, if the rows carried no
            signal.
    """

    covariance: np.ndarray
    curvature: np.ndarray
    signal: float
    drift: float = 3.0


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


def pooled_releases(
    releases: Sequence[Mapping[str, np.ndarray]],
) -> tuple[np.ndarray, np.ndarray, Noise]:
    """Σ c²·y·x̃, Σ c²·x̃·x̃ᵀ and the noise, over all the releases. It costs no privacy.

    Each counts by its signal over its variance, from the noise and from the sampling of its rows.
    So releases with little noise count alike, and one that is mostly noise barely counts.
    """
    width = len(releases[0]["first"])
    sigmas = np.array([float(part["sigma"]) for part in releases])
    traces = np.array([np.trace(part["second"]) for part in releases])
    # Two standard deviations of the noise are subtracted from each size, so that noise alone does
    # not count as rows.
    sizes = np.maximum(traces - 2 * math.sqrt(width) * sigmas, sigmas / 10)
    weights = sizes / (sigmas**2 + sizes / width) if np.ptp(sigmas) else np.ones(len(sigmas))
    weights /= weights.max()
    first, second = (
        np.tensordot(weights, [part[name] for part in releases], 1) for name in ("first", "second")
    )
    sigma = float(np.linalg.norm(weights * sigmas))
    values, vectors = floored(second, sigma)
    matrix = width * (vectors * values) @ vectors.T
    covariance = sigma**2 / width * (vectors / values**2) @ vectors.T
    noise = Noise(covariance, matrix, signal_to_noise(second, sigma))
    return math.sqrt(width) * first, matrix, noise


def private_moments(releases: Sequence[Message]) -> Moments:
    """The moments that private releases stand for."""
    first, second, _ = pooled_releases(releases)
    # The number of rows is not released. It only sets the objective's constant.
    total = np.asarray(np.trace(second) / len(second))
    return build(Moments, center=first / 2, covariance=second / 4, total_weight=total)
