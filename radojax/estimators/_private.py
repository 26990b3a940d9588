"""Fitting `RadoClassifier`'s model to noisy sums, and saying what the noise did to it."""

import warnings
from typing import Any

import jax
import numpy as np

from radojax._backend import Backend
from radojax._inference import Fit, Specification, summary_of
from radojax._problems import Scaling
from radojax._utils import checks
from radojax.holders import (
    Message,
    Noise,
    PrivateLearner,
    Sites,
    contrasts,
    pooled_releases,
    private_moments,
)
from radojax.pairs import SQUARE_MEAN_VARIANCE
from radojax.privacy import Budget, Spent, inverse
from radojax.regularizers import bind
from radojax.solvers import Solution, fit_rados

# Below this ratio of the rows' mean curvature to the noise's, most directions are left unlearnt.
_DROWNED = 1.0

# Even then the model is useful if its weights are this many times the size that noise alone would
# give them.
_LEARNT = 1.5

# A coefficient counts as mostly noise if its noise moves the score by at least the first number,
# and it lies within the second number of standard deviations of 0.
_NOTICEABLE, _DEVIATIONS = 0.2, 3


def fit_releases(model: Specification, sites: Sites, backend: Backend) -> Fit:
    """The square loss, from the sites' private releases."""
    releases = sites.releases
    if sites.release_version == 1:
        warnings.warn(
            "These private releases are of version 1, which shrank long rows without their "
            "labels. That biases the coefficients however little noise there is, and can turn "
            "a rare risk factor into a protective one. Publish again if the budget allows.",
            UserWarning,
            stacklevel=3,
        )
    scaling = Scaling.of(releases[0]["center"], inverse(releases[0]["scale"]), True)
    guarantee = Spent(*(max(float(own[name]) for own in releases) for name in Spent._fields))
    return _least_squares(model, sites, releases, scaling, backend, guarantee)


def fit_privately(model: Specification, sites: Sites, budget: Budget, backend: Backend) -> Fit:
    """The logistic or the square loss, from noisy rounds."""
    if not sites.use_every_column:
        raise ValueError("A private fit of some columns needs holders whose columns have names.")
    # Everything that can be wrong with the options is found before any budget is spent.
    regularizer = bind(model.regularizer(float(model.omega)), sites.width + 1, np.float64)
    checks.non_negative("tol", model.tol)
    learner = PrivateLearner(sites, budget, sites.bounds)
    guarantee = Spent(budget.epsilon, budget.delta)
    if model.loss == "square":
        releases = [learner.release()]
        return _least_squares(model, sites, releases, learner.scaling, backend, guarantee)
    with backend.activated():
        theta, noise = learner.fit_logistic(regularizer)
    return _recorded(model, sites, learner.scaling, theta, [], noise, guarantee)


def _least_squares(
    model: Specification,
    sites: Sites,
    releases: list[Message],
    scaling: Scaling,
    backend: Backend,
    guarantee: Spent,
) -> Fit:
    run = fit_rados(
        private_moments(releases),
        SQUARE_MEAN_VARIANCE,
        regularizer=model.regularizer(float(model.omega)),
        solver="newton",
        tol=model.tol,
        max_steps=model.max_steps,
        backend=backend.name,
    )
    run = jax.device_get(run)
    noise = pooled_releases(releases)[2]
    return _recorded(model, sites, scaling, run.theta, [run], noise, guarantee)


def _recorded(
    model: Specification,
    sites: Sites,
    scaling: Scaling,
    theta: np.ndarray,
    runs: list[Solution],
    noise: Noise,
    guarantee: Spent,
) -> Fit:
    notes = [
        "The coefficients hold added noise, of at least the deviation that is listed. Intervals "
        "and p-values that ignored it would be wrong, so there are none."
    ]
    deviations = np.sqrt(np.diagonal(noise.covariance))
    is_noise = deviations * contrasts(scaling, sites.bounds) > _NOTICEABLE
    is_noise &= np.abs(theta) < _DEVIATIONS * deviations
    weights, curvature = theta[:-1], noise.curvature[:-1, :-1]
    learnt = weights @ curvature @ weights / (curvature * noise.covariance[:-1, :-1]).sum()
    if noise.signal < _DROWNED and learnt < _LEARNT * noise.drift:
        notes.append(
            "The privacy noise drowns the data, so this model may be no better than chance. "
            "Use more rows, fewer columns, tighter bounds, shares of the noise, or a larger "
            "epsilon."
        )
    elif is_noise[:-1].any():
        notes.append(
            f"The coefficients of {model.features.listed(np.flatnonzero(is_noise[:-1]))} are "
            "mostly privacy noise, so read no effect into them. The model's predictions may still "
            "be good."
        )
    for note in notes[1:]:
        warnings.warn(note, UserWarning, stacklevel=4)
    outward: Any = scaling.outward
    in_units = np.sqrt(np.abs(np.diagonal(outward(outward(noise.covariance).T))))
    facts = {"notes": tuple(notes), "noise": in_units, **guarantee._asdict()}
    return Fit(scaling, theta[None], runs, summary_of(model, scaling, theta[None], **facts))
