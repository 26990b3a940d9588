"""Fitting `RadoClassifier`'s model to a source of rows."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from radojax._backend import NUMPY, host_array
from radojax._data import ColumnSummary, Fold
from radojax._inference._errors import (
    MOST_PARAMETERS,
    Inference,
)
from radojax._inference._omega import Path, Range, choose_omega
from radojax._inference._report import facts_of, inference_of, summary_of
from radojax._inference._rows import Source
from radojax._inference._specification import Specification
from radojax._inference._summary import Summary
from radojax._problems import Scaling
from radojax.regularizers import for_classes, unpenalized_columns
from radojax.solvers import FitOptions, Solution

_PATH_TOLERANCE = 3e-3  # It leaves an objective within 5e-6, far finer than the choice of ω needs.

# A support vector machine counts as constant if its loss is within the first share of the constant
# classifier's, and the mean row's margin for the common class is at least the second.
_LEAST_GAIN, _ON_THE_MARGIN = 0.15, 0.8

_NO_EFFECT = 1e-3  # On the score, for one standard deviation of a column.


class Fit(NamedTuple):
    """The scaled weights of each separator, the runs that found them, and their summary."""

    scaling: Scaling
    thetas: np.ndarray
    runs: list[Solution]
    summary: Summary
    path: Path | None = None


def fit_model(
    model: Specification, source: Source, columns: ColumnSummary, earlier: np.ndarray | None
) -> Fit:
    """`earlier` holds the weights to start from, in the user's units, or is None.

    Where classes overlap and one is rare, the hinge is least at about "always the common class",
    whose scores rank nothing. Such a separator is fitted to the logistic loss instead, which is the
    hinge with its kink smoothed.
    """
    fit = _fit_loss(model, source, columns, earlier)
    is_machine = model.loss == "hinge" and not model.is_multinomial
    if not is_machine or not (is_constant := _are_constant(model, fit, source, columns)).any():
        return fit
    smooth = _fit_loss(model._replace(loss="logistic"), source.smoothed(), columns, None)
    thetas = np.where(is_constant[:, None], smooth.thetas, fit.thetas)
    runs = [(smooth if own else fit).runs[k] for k, own in enumerate(is_constant)]
    note = (
        "The hinge loss is least at about the common class for every row, which ranks nothing. So "
        f"the scores for {np.array(fit.summary.outcomes)[is_constant].tolist()} are the logistic "
        "loss's."
    )
    coef = np.where(is_constant[:, None], smooth.summary.coef, fit.summary.coef)
    summary = dataclasses.replace(
        fit.summary, coef=coef.reshape(fit.summary.coef.shape), notes=(*fit.summary.notes, note)
    )
    return Fit(fit.scaling, thetas, runs, summary, (smooth if is_constant.all() else fit).path)


def _are_constant(
    model: Specification, fit: Fit, source: Source, columns: ColumnSummary
) -> np.ndarray:
    """Which support vector machines barely improve on always predicting the common class."""
    totals = source.class_totals
    own = totals[1:] if len(totals) == 2 else totals
    others = totals.sum() - own
    gains = 1 - np.array([run.objective for run in fit.runs]) / (2 * np.minimum(own, others))
    coef, intercept = fit.scaling.to_user(fit.thetas)
    mean_margins = np.sign(own - others) * (coef @ columns.mean + intercept)
    is_constant = (gains < _LEAST_GAIN) & (mean_margins > _ON_THE_MARGIN)
    if not model.makes_zeros and (varies := columns.spread > 0).any():
        # A ridge alone gives no zeros. If most weights are 0, the machine has picked out a few
        # rare levels, and all the other rows tie on the common class's margin.
        is_zero = np.abs(coef * columns.spread)[:, varies] < _NO_EFFECT
        is_constant |= (is_zero.mean(1) > 0.5) & (mean_margins > _ON_THE_MARGIN / 2)
    return fit.scaling.intercept & is_constant


def _fit_loss(
    model: Specification, source: Source, columns: ColumnSummary, earlier: np.ndarray | None
) -> Fit:
    count, width = len(model.classes), source.scaling.width
    positives: Sequence[int | None] = (
        (None,) if model.is_multinomial else (1,) if count == 2 else range(count)
    )
    starts = _starts(model, source, earlier)
    rounding = source.scaling.entry_rounding(columns).repeat(len(starts[0]) // width)

    def regularizer(omega: float) -> Any:
        own = model.regularizer(omega)
        return for_classes(own, count, width) if model.is_multinomial else own

    def solve(
        positive: int | None, fold: Fold | None, omega: float, init: Array | None, tol: float
    ) -> Solution:
        # Every class has rows, so the intercept alone cannot separate them.
        has_minimiser = model.is_penalised and omega > 0 and not model.exempts_columns
        options = FitOptions(init=init, tol=tol, max_steps=model.max_steps, keep_path=False)
        return source.solve(
            positive,
            fold,
            has_minimiser,
            regularizer=regularizer(omega),
            entry_rounding=rounding,
            **options,
        )

    omega, path = model.omega if model.is_penalised else 0.0, None
    if isinstance(omega, str):  # "auto"
        with source.backend.activated():
            span = Range.of(
                regularizer,
                len(starts[0]),
                lambda: _null_gradients(model, source, positives),
                source.scaling.sizes(columns)[: len(columns.mean)],
                source.class_totals.sum(),
                source.num_rows,
            )
        tol, first = max(model.tol, _PATH_TOLERANCE), dict(zip(positives, starts, strict=True))
        is_exact = not (model.is_sampled or model.loss == "hinge" or model.is_multinomial)
        # Approximate leave-one-out holds the active set fixed, so it is too optimistic when that
        # set was chosen from many columns.
        selects_widely = span.is_sparse and 2 * width > source.num_rows
        leaves_one_out = is_exact and model.is_separable and width <= MOST_PARAMETERS
        leaves_one_out &= not selects_widely

        def solve_on_path(
            k: int | None, fold: Fold | None, omega: float, init: Array | None
        ) -> Solution:
            return solve(k, fold, omega, first[k] if init is None else init, tol)

        path = choose_omega(source, solve_on_path, positives, regularizer, span, leaves_one_out)
        omega = path.best
    runs, inferences = [], []
    for positive, start in zip(positives, starts if path is None else path.start, strict=True):
        runs.append(run := solve(positive, None, omega, start, model.tol))
        if not np.isfinite(run.theta).all():
            raise ValueError(run.message)
        inferences.append(inference_of(model, source, positive, run, source.scaling.sizes(columns)))
    with source.backend.activated():
        penalty = regularizer(omega)
        losses = [float(run.objective - (penalty(run.theta) if penalty else 0)) for run in runs]
    known = [inference for inference in inferences if isinstance(inference, Inference)]
    thetas = np.array([own.theta for own in (known if len(known) == len(runs) else runs)], float)
    losses = [inference.loss for inference in known] or losses
    if model.is_multinomial:
        thetas = thetas.reshape(-1, count).T
        # Adding one vector to every class changes nothing. Where Ω leaves it free, it is 0.
        free = unpenalized_columns(penalty, thetas.size, count)
        thetas[:, free] -= thetas[:, free].mean(0)
    facts = facts_of(model, source, runs, inferences, losses if len(runs) == 1 else [])
    facts |= {"class_totals": source.class_totals, "means": columns.mean, "spreads": columns.spread}
    summary = summary_of(model, source.scaling, thetas, **facts)
    return Fit(source.scaling, thetas, runs, summary, path)


def _null_gradients(
    model: Specification, source: Source, positives: Sequence[int | None]
) -> list[np.ndarray]:
    """The loss's gradient at each intercept-only model; for the hinge, a bound on it."""
    starts = _starts(model._replace(loss="logistic"), source, None)
    with NUMPY.activated():
        gradients = map(source.logistic_gradient, positives, starts)
        return [model.gradient_factor * np.asarray(gradient, float) for gradient in gradients]


def _starts(model: Specification, source: Source, earlier: np.ndarray | None) -> list[Array]:
    """Where each run starts: at the earlier weights, or else at the classes' odds."""
    scaling, totals = source.scaling, source.class_totals
    thetas = np.zeros((len(totals), scaling.width))
    if earlier is not None:
        thetas = np.asarray(scaling.inward(host_array(earlier[:, : scaling.width].T))).T
    else:
        if scaling.intercept and model.loss == "logistic":
            thetas[:, -1] = np.log(totals / (1 if model.is_multinomial else totals.sum() - totals))
        thetas = thetas[len(totals) == 2 :]
    return [host_array(thetas.T.ravel())] if model.is_multinomial else list(host_array(thetas))
