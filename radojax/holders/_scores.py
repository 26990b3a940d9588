"""Judging candidate models on rows that stay with their holders."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from radojax._ground import Data, Scalar, checks
from radojax.holders._messages import check_known
from radojax.holders._sites import Sites, class_totals
from radojax.pairs import LossPair
from radojax.solvers import Solution


class Scores(NamedTuple):
    """Weighted means over all the holders' rows, each with one entry for each model.

    Attributes:
        loss: the pair's example loss.
        error: the share of rows on the wrong side.
        balanced_error: the mean of the classes' own error rates, which a rare class cannot hide in.

    Example:
        >>> holder = rj.Holder([[1.0], [2.0], [3.0]], [0, 1, 1], min_examples=1)
        >>> print(rj.score_holders([holder], [1.0], rj.LOG_EXP).balanced_error)
        0.5
    """

    loss: np.ndarray
    error: np.ndarray
    balanced_error: np.ndarray


def score_holders(
    holders: Iterable[Any],
    models: Data,
    pair: LossPair,
    *,
    intercept: Data = 0.0,
    mu: Scalar = 1.0,
    margin: Scalar = 0.0,
    feature_names: Any = None,
) -> Scores:
    """Scores linear models on validation holders in two exchanges, so that ω can be chosen.

    Args:
        holders: as for `fit_holders`, but not published messages.
        models: weights (d,) or (k, d), a `Solution`, or a list of solutions.
        pair: the pair whose example loss to report.
        intercept: a number, or (k,), added to the models' scores.
        mu: the scale μ > 0 that divides the margins.
        margin: κ, which is taken off every margin.
        feature_names: the order of the weights. By default that of solutions from `fit_holders`,
            or else that of the first holder.

    Example:
        >>> holder = rj.Holder([[-1.0], [2.0], [3.0]], [0, 1, 1], min_examples=1)
        >>> print(rj.score_holders([holder], [[1.0], [-1.0]], rj.LOG_EXP).error)
        [0. 1.]
    """
    check_known(pair)
    listed = models if isinstance(models, list | tuple) else [models]
    if listed and all(isinstance(model, Solution) for model in listed):
        orders = {getattr(model, "feature_names", None) for model in listed}
        if len(orders) > 1:
            raise ValueError("models must have their columns in one order; score them separately.")
        feature_names = orders.pop() if feature_names is None else feature_names
        models = models.theta if isinstance(models, Solution) else [model.theta for model in listed]
    weights = np.asarray(checks.numeric("models", models), np.float64)
    sites = Sites(holders, feature_names)
    replies = sites.meet("describe")
    d = len(replies[0]["mean"])
    if weights.ndim not in (1, 2) or weights.shape[-1] != d or not weights.size:
        raise ValueError(f"models must have shape ({d},) or (k, {d}), got {weights.shape}.")
    rows = weights.reshape(-1, d)
    checks.require_finite("models", rows)
    intercepts = np.asarray(checks.numeric("intercept", intercept), np.float64)
    if intercepts.shape not in ((), (len(rows),)) or not np.isfinite(intercepts).all():
        raise ValueError(f"intercept must be one finite number or {len(rows)}, got {intercept!r}.")
    loss = {
        "pair": pair.name,
        "mu": checks.positive("mu", mu),
        "margin": checks.finite("margin", margin),
    }
    sums = sites.total(
        "scores", {**loss, "models": rows, "intercepts": intercepts + np.zeros(len(rows))}
    )

    sizes, wrong = (
        class_totals(replies),
        np.array([sums["false_positives"], sums["false_negatives"]]),
    )
    total, present = sizes.sum(), sizes > 0
    means = (
        sums["loss"] / total,
        wrong.sum(0) / total,
        (wrong[present] / sizes[present, None]).mean(0),
    )
    return Scores(*(mean.reshape(weights.shape[:-1]) for mean in means))
