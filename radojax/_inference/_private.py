"""Fitting `RadoClassifier`'s model to noisy sums, and saying what the noise did to it."""

import warnings
from typing import Any

import jax
import numpy as np

from radojax._backend import Backend
from radojax._inference._model import Fit, Specification, summary_of
from radojax._problems import Scaling
from radojax._utils import checks
from radojax.holders import PrivateLearner, Sites, pooled_releases, private_moments
from radojax.pairs import SQUARE_MEAN_VARIANCE
from radojax.privacy import Budget, Spent, inverse
from radojax.regularizers import bind
from radojax.solvers import Solution, fit_rados

# Below this ratio of the rows' mean curvature to the noise's, most directions are left unlearnt.
_DROWNED = 1.0


def fit_releases(model: Specification, sites: Sites, backend: Backend) -> Fit:
    """The square loss, from the sites' private releases."""
    releases = sites.releases
    if sites.version == 1:
        warnings.warn(
            "These private releases are of version 1, which shrank long rows without their "
            "labels. That biases the coefficients however little noise there is, and can turn "
            "a rare risk factor into a protective one. Publish again if the budget allows.",
            UserWarning,
            stacklevel=3,
        )
    scaling = Scaling.of(releases[0]["center"], inverse(releases[0]["scale"]), True)
    guarantee = Spent(*(max(float(own[name]) for own in releases) for name in Spent._fields))
    return _least_squares(model, releases, scaling, backend, guarantee)


def fit_privately(model: Specification, sites: Sites, budget: Budget, backend: Backend) -> Fit:
    """The logistic or the square loss, from noisy rounds."""
    if not sites.use_every_column:
        raise ValueError("A private fit of some columns needs holders whose columns have names.")
    bounds = np.outer([-np.inf, np.inf], np.ones(sites.width))
    bounds = bounds if sites.schema is None else sites.schema.bounds_of(sites.names or ())
    # Everything that can be wrong with the options is found before any budget is spent.
    regularizer = bind(model.regularizer(model.omega), sites.width + 1, np.float64)
    checks.non_negative("tol", model.tol)
    learner = PrivateLearner(sites.total, len(sites), budget, sites.names, bounds)
    guarantee = Spent(budget.epsilon, budget.delta)
    if model.loss == "square":
        return _least_squares(model, [learner.release()], learner.scaling, backend, guarantee)
    with backend.activated():
        theta = learner.fit_logistic(regularizer)
    return _recorded(model, learner.scaling, theta, [], learner.signal_to_noise, guarantee)


def _least_squares(
    model: Specification, releases: list[Any], scaling: Scaling, backend: Backend, guarantee: Spent
) -> Fit:
    options: dict[str, Any] = {"tol": model.tol, "max_steps": model.max_steps, "solver": "newton"}
    options |= {"regularizer": model.regularizer(model.omega), "backend": backend.name}
    run = jax.device_get(fit_rados(private_moments(releases), SQUARE_MEAN_VARIANCE, **options))
    return _recorded(model, scaling, run.theta, [run], pooled_releases(releases)[2], guarantee)


def _recorded(
    model: Specification,
    scaling: Scaling,
    theta: np.ndarray,
    runs: list[Solution],
    signal: float,
    guarantee: Spent,
) -> Fit:
    notes = [
        "The coefficients hold added noise. Intervals and p-values that ignored it would be "
        "wrong, so there are none."
    ]
    if signal < _DROWNED:
        notes.append(
            "The privacy noise drowns the data, so this model may be no better than chance. "
            "Use more rows, fewer columns, tighter bounds, fewer and larger sites, or a larger "
            "epsilon."
        )
        warnings.warn(notes[-1], UserWarning, stacklevel=4)
    summary = summary_of(model, scaling, theta[None], notes=tuple(notes), **guarantee._asdict())
    return Fit(scaling, theta[None], runs, summary)
