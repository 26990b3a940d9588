"""Boosting for the estimator, which has the rows at hand, and the record of its rounds."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import JAX, AnyArray, compiled
from radojax._data import Design
from radojax._problems import Sampler, Scaling
from radojax.boosting._adaboost import BoostResult, boost
from radojax.boosting._intercept import TOTAL_WEIGHT
from radojax.pairs import LOG_EXP
from radojax.rados import Rados
from radojax.regularizers import FreeIntercept, Ridge
from radojax.solvers import fit_examples


class Rounds(NamedTuple):
    """What `boost_class` returns, stacked over the separators, and the scaling that it is in."""

    features: np.ndarray
    moves: np.ndarray
    starts: np.ndarray
    scaling: Scaling

    def stages(self) -> Iterator[np.ndarray]:
        """The separators' weights after each round, in one array that is reused."""
        thetas, each = self.starts.copy(), np.arange(len(self.starts))
        for features, moves in zip(self.features.T, self.moves.swapaxes(0, 1), strict=True):
            thetas[each, features] += moves[:, 0]
            thetas[:, -1] += moves[:, 1]
            yield thetas

    def after(self, counts: np.ndarray) -> np.ndarray:
        """Each separator's weights after its own number of rounds."""
        result = self.starts.copy()
        for count, thetas in enumerate(self.stages(), 1):
            result[counts == count] = thetas[counts == count]
        return result


def _boost(rados: Rados, **options: Any) -> BoostResult:
    with JAX.activated():
        return jax.device_get(boost(rados, **options))


def boost_class(
    sampler: Sampler, positive: int, intercept: bool, **options: Any
) -> tuple[AnyArray, np.ndarray, np.ndarray]:
    """Boosts one class against the rest.

    Returns:
        The feature picked in each round (T,); what the round adds to that feature's weight and to
        the last weight (T, 2); and the weights before the first round. All are on the scaled rows.
    """
    y, weights, width = sampler.signs(positive), sampler.weights, sampler.X.shape[1]
    if not intercept:
        rados = sampler.rados(
            sampler.sums(y * weights) / 2, sampler.offsets(weights), weights.sum()
        )
        run = _boost(rados, **options)
        return run.features, np.column_stack([run.steps, 0 * run.steps]), np.zeros(width)

    # With unequal classes, a column of ones has one sign in every rado and wins every round. So the
    # classes get equal weight, and the rows are centred midway between them. Rados are linear in X.
    balance = weights.sum() / 2 / np.where(y > 0, weights[y > 0].sum(), weights[y < 0].sum())
    middle = sampler.sums(balance * weights)[:-1] / weights.sum()
    center = sampler.sums(y * balance * weights) / 2
    offsets = sampler.offsets(balance * weights * weights.sum() / TOTAL_WEIGHT)
    rados = sampler.rados(
        center[:-1], offsets[:, :-1] - np.outer(offsets[:, -1], middle), weights.sum()
    )
    run = _boost(rados, **options)

    # Logistic regression on the one score then sets its scale and the intercept.
    scores = sampler.X @ np.append(run.theta, -middle @ run.theta).astype(sampler.X.dtype)
    scale, bias = calibration(scores, y, weights)
    steps = run.steps * scale
    return (
        run.features,
        np.column_stack([steps, -steps * middle[run.features]]),
        bias * np.eye(1, width, width - 1)[0],
    )


def calibration(scores: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The slope and the intercept of a logistic regression on one score."""
    mean = np.average(scores, weights=weights)
    spread = np.sqrt(np.average((scores - mean) ** 2, weights=weights)) or 1.0
    line = np.column_stack([(scores - mean) / spread, np.ones_like(scores)]).astype(scores.dtype)
    ridge = FreeIntercept(Ridge(0.5))
    slope, bias = fit_examples(
        line, y, LOG_EXP, regularizer=ridge, sample_weight=weights
    ).theta.tolist()
    return slope / spread, bias - slope * mean / spread


def calibrated_scale(sampler: Sampler, positive: int, theta: np.ndarray) -> float:
    """The slope of a logistic regression on θ's score alone, with no intercept."""
    scores = sampler.X @ theta.astype(sampler.X.dtype)
    size = float(np.sqrt(np.average(scores**2, weights=sampler.weights))) or 1.0
    line, y = (scores / size)[:, None], sampler.signs(positive)
    fit = fit_examples(line, y, LOG_EXP, regularizer=Ridge(0.5), sample_weight=sampler.weights)
    return float(fit.theta[0]) / size


def training_errors(
    sampler: Sampler, positive: int, features: AnyArray, moves: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """(T,): the weight of the rows that are on the wrong side after each round."""
    dtype = sampler.X.dtype
    floats = (array.astype(dtype) for array in (sampler.weights, moves, start))
    with JAX.activated():
        return np.asarray(_errors(sampler.design, sampler.labels == positive, features, *floats))


@compiled(work=lambda design, *_: design.shape[0] * design.shape[1])
def _errors(
    design: Design, members: Array, features: Array, weights: Array, moves: Array, start: Array
) -> Array:
    def one_round(theta: Array, move: tuple[Array, Array]) -> tuple[Array, Array]:
        theta = theta.at[move[0]].add(move[1][0]).at[-1].add(move[1][1])
        return theta, jnp.where((design.times(theta) > 0) != members, weights, 0).sum()

    return jax.lax.scan(one_round, start, (features, moves))[1]
