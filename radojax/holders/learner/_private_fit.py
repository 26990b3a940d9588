"""The learner's side of a private fit. It sees noisy totals only, so nothing here costs privacy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from radojax._problems import Penalty, Scaling
from radojax.holders.learner._releases import Noise, floored, signal_to_noise
from radojax.holders.learner._sites import Sites
from radojax.privacy import (
    SCALE_CLIP,
    Budget,
    concentrated_budget,
    deviation,
    inverse,
    public_scaling,
)
from radojax.regularizers import Regularizer
from radojax.solvers import dense_model

# The constants were chosen on the eight sets of benchmarks/privacy.py, which also checks them on
# nine others.
_SCALING_SHARE, _SCALING_ROUNDS = 0.15, 7
_CURVATURE_SHARE = 0.25  # Of what the scaling leaves.
PRIVATE_ROUNDS, _MOMENTUM = 20, 0.5
_RADIUS = 0.3  # Whitened rows are clipped to this multiple of √(effective dimension).

# One round divides a scale by at most this, since the noise could hide any smaller spread.
_MOST_SHRINKING = 16

# The estimated scale of a mostly zero column keeps shrinking, until its few non-zero rows are
# clipped to nothing. So a scale is accepted only if the mean deviation on each side of the center
# is at least the first share of it. Otherwise it is at least the second share of the bounds'
# half-width.
_SETTLED, _LEAST_SCALE = 0.35, 1 / 16

# The loss in a rare factor's weight is asymmetric, nearly flat below the optimum and steep above
# it, so noisy steps drift downwards. A weight is damped if the noise would move it by more than
# this many log odds in a step.
_LARGEST_MOVE = 0.125

# The scales are tightened by this factor, since down-weighting a few long rows costs less accuracy
# than the noise costs short ones.
_TIGHTENING = 0.8


class PrivateLearner:
    """Spends one budget on the sites' noisy totals, in a number of exchanges that is fixed.

    Attributes:
        scaling: what the sites apply to their rows; the fit's weights are for those.
    """

    def __init__(self, sites: Sites, budget: Budget, bounds: np.ndarray) -> None:
        self._sites, self._delta = sites, budget.delta
        # A little is held back, so that rounding cannot take the shares' sum past the whole.
        self._rho = concentrated_budget(budget.epsilon, budget.delta) * (1 - 1e-9)
        self._center, self._scale = public_scaling(budget, sites.names, bounds)
        self._bounds, self._knows_scaling = bounds, budget.center is not None

    @property
    def scaling(self) -> Scaling:
        return Scaling.of(self._center, inverse(self._scale), True)

    def _ask(self, kind: str, rho: float, **fields: ArrayLike) -> dict[str, np.ndarray]:
        fields |= {"center": self._center, "factors": inverse(self._scale), "delta": self._delta}
        if self._sites.honest_sites > 1:
            fields["honest_sites"] = self._sites.honest_sites
        totals = self._sites.total(kind, {"rho": rho, **fields})
        return totals | {name: (v + v.T) / 2 for name, v in totals.items() if name == "second"}

    def _noise(self, rho: float, sensitivity: float = 1.0) -> float:
        """The standard deviation of the noise in a total over the sites."""
        return math.sqrt(len(self._sites) / self._sites.honest_sites) * deviation(rho, sensitivity)

    def _find_scaling(self) -> float:
        """Moves from the bounds towards the columns' means and spreads. Returns the ρ left."""
        if self._knows_scaling:
            return self._rho
        rho, widest = _SCALING_SHARE * self._rho / _SCALING_ROUNDS, self._scale
        noise, counts = self._noise(rho, math.sqrt(2 * len(widest) + 1)), []
        for _ in range(_SCALING_ROUNDS):
            totals = self._ask("private_spreads", rho)
            counts.append(totals["count"])
            count = max(np.mean(counts), noise)
            mean, size = (SCALE_CLIP * totals[name] / count for name in ("sums", "sizes"))
            error = SCALE_CLIP * noise / count
            # The mean distance from the center bounds the spread, which for a Gaussian column is
            # √(π/2) times it. Where the noise is large, little moves.
            spread = np.sqrt(np.maximum(math.pi / 2 * size**2 - mean**2, 0) + error**2)
            move = self._scale * mean / (1 + 4 * error**2)
            self._center = np.clip(self._center + move, *self._bounds)
            self._scale = np.minimum(self._scale * np.maximum(spread, 1 / _MOST_SHRINKING), widest)
        has_settled = size - np.abs(mean) > _SETTLED + 2 * error
        least = np.where(has_settled, 0, _LEAST_SCALE * widest)
        self._scale = _TIGHTENING * np.maximum(self._scale, least)
        return (1 - _SCALING_SHARE) * self._rho

    def release(self) -> dict[str, np.ndarray]:
        """The total of the sites' one-message releases, for the square loss."""
        rho = self._find_scaling()
        totals = self._ask("private_moments", rho, with_labels=True)
        return totals | {"sigma": np.asarray(self._noise(rho, math.sqrt(2)))}

    def fit_logistic(self, regularizer: Regularizer | None) -> tuple[np.ndarray, Noise]:
        """The weights on the scaled rows for a bound regularizer, and the noise in them."""
        rho = self._find_scaling()
        second = self._ask("private_moments", _CURVATURE_SHARE * rho, with_labels=False)["second"]
        sigma, width = self._noise(_CURVATURE_SHARE * rho), len(second)
        values, vectors = floored(second, sigma)
        # The rows' squared lengths sum to the effective dimension, once they are whitened.
        dimension = max((1 - math.sqrt(2 * width) * sigma / values).sum(), 1.0)
        count = max(np.trace(second), values.min())
        stretch = math.sqrt(count / dimension) / _RADIUS
        whitening = stretch * vectors / np.sqrt(values)
        rho = (1 - _CURVATURE_SHARE) * rho / PRIVATE_ROUNDS

        def gradient(theta: np.ndarray) -> np.ndarray:
            center = self._ask("private_center", rho, theta=theta, whitening=whitening)["center"]
            return -math.sqrt(width) / stretch * (vectors * np.sqrt(values)) @ center

        # The loss curves by a quarter of Σ c²·x̃·x̃ᵀ at most.
        bound = width * (vectors * values) @ vectors.T / 4
        inverse_bound = np.linalg.inv(bound)
        # The gradient's noise is in proportion to the bound. This is its effect on one step.
        covariance = (2 * self._noise(rho) / stretch) ** 2 * inverse_bound
        moves = np.sqrt(np.diagonal(covariance)) * contrasts(self.scaling, self._bounds)
        damping = np.maximum(moves / _LARGEST_MOVE - 1, 0) / np.diagonal(inverse_bound)
        penalty = Penalty.of(regularizer, np.ones(width))
        theta = _descend(gradient, bound + np.diag(damping), penalty, count)
        # If the rows carried no signal, the iterates would be a random walk, of which the second
        # half is averaged.
        kept, walk = PRIVATE_ROUNDS // 2, 2 / 3 * PRIVATE_ROUNDS / (1 - _MOMENTUM) ** 2
        return theta, Noise(covariance / kept, bound, signal_to_noise(second, sigma), kept * walk)


def contrasts(scaling: Scaling, bounds: np.ndarray) -> np.ndarray:
    """How far each scaled column moves between the rows that its weight compares.

    That is from 0 to 1 if those are its bounds, and else one scale.
    """
    return np.where(np.append((bounds.T == (0, 1)).all(1), False), scaling.factors, 1)


def _descend(
    gradient: Callable[[np.ndarray], np.ndarray], bound: np.ndarray, penalty: Penalty, size: float
) -> np.ndarray:
    """Proximal steps with momentum. A line search or a stopping rule would cost privacy."""

    def step_from(theta: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """The minimiser of the penalty plus the loss's quadratic upper bound."""
        numbers: Any = (bound, penalty, np.array(size), np.array(1e-6))
        return np.asarray(dense_model(theta, slope, *numbers)[0].target)

    theta = previous = np.zeros(len(bound))
    visited = []
    for _ in range(PRIVATE_ROUNDS):
        ahead = theta + _MOMENTUM * (theta - previous)
        visited.append((ahead, gradient(ahead)))
        previous, theta = theta, step_from(*visited[-1])
    # One more step, from the second half's averages, gives the prox's exact zeros back.
    return step_from(*np.mean(visited[PRIVATE_ROUNDS // 2 :], axis=0))
