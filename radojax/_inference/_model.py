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
from radojax._inference._omega import PATH_TOLERANCE, Path, Range, choose_omega
from radojax._inference._report import facts_of, inference_of, summary_of
from radojax._inference._rows import Source
from radojax._inference._specification import Specification
from radojax._inference._summary import Summary
from radojax._problems import Scaling
from radojax.regularizers import for_classes, unpenalized_columns
from radojax.solvers import FitOptions, Solution

_ROUNDED = 1 + 1e-6  # The rounding of an objective in float32.
_PROBE = 1e-2  # The spread of the scores with which the cost of breaking a tie is measured.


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
    """`earlier` holds the weights to start from, in the user's units, or is None."""
    if model.loss != "hinge":
        return _fit_loss(model, source, columns, earlier)
    # Half of the tolerance is kept for breaking ties.
    fit = _fit_loss(model._replace(tol=model.tol / 2), source, columns, earlier)
    return _with_ties_broken(model, source, columns, fit)


def _with_ties_broken(
    model: Specification, source: Source, columns: ColumnSummary, fit: Fit
) -> Fit:
    """Where a constant minimises the hinge, every row ties, and its scores rank by rounding alone.

    Such a separator moves along the logistic fit's direction, by so little that its objective stays
    within the tolerance.
    """
    positives = _positives(model)
    constants = [_best_constant(source, positive) for positive in positives]
    runs = zip(fit.runs, constants, strict=True)
    tied = [
        k
        for k, (run, own) in enumerate(runs)
        if run.converged and own[1] <= run.objective * _ROUNDED
    ]
    if not tied:
        return fit
    smooth = _fit_loss(model._replace(loss="logistic"), source.smoothed(), columns, None)
    omega = fit.path.best if fit.path else float(model.omega) if model.is_penalised else 0.0
    penalty, width = model.regularizer(omega), source.scaling.width
    penalty = for_classes(penalty, len(model.classes), width) if model.is_multinomial else penalty
    thetas, sizes = fit.thetas.copy(), source.scaling.sizes(columns)
    for k in tied:
        rows, (constant, least) = (
            np.s_[:] if model.is_multinomial else np.s_[k : k + 1],
            constants[k],
        )
        direction = smooth.thetas[rows].copy()
        direction[:, len(columns.mean) :] = 0
        direction *= _PROBE / (np.linalg.norm(direction * sizes) or 1)
        probe = host_array((constant + direction).T.ravel(), source.dtype)
        cost = float(source.data_fit(positives[k]).loss_only(probe)) - least
        with source.backend.activated():
            cost += float(penalty(probe)) if penalty else 0
        # The objective is convex, so a share of the step costs that share of this at most.
        allowed = model.tol / 2 * least
        thetas[rows] = constant + direction * (allowed / cost if cost > allowed else 1)
    note = (
        "A constant minimises the hinge loss, so the tiny coefficients only break ties, along the "
        "logistic fit's direction. For a rare class, pass class_weight='balanced'."
    )
    coef = summary_of(model, fit.scaling, thetas).coef
    summary = dataclasses.replace(fit.summary, coef=coef, notes=(*fit.summary.notes, note))
    return fit._replace(thetas=thetas, summary=summary)


def _best_constant(source: Source, positive: int | None) -> tuple[np.ndarray, float]:
    """The separators' weights that minimise the hinge with an intercept alone, and that loss."""
    totals, scaling = source.class_totals, source.scaling
    if positive is None:
        intercepts = (np.arange(len(totals)) == totals.argmax()) - 1 / len(totals)
    else:
        totals = np.array([totals.sum() - totals[positive], totals[positive]])
        intercepts = np.sign(totals[1:] - totals[0])
    thetas, others = np.zeros((len(intercepts), scaling.width)), totals.sum() - totals.max()
    if not scaling.intercept or 2 * others >= totals.sum():
        return thetas, totals.sum()
    thetas[:, -1] = intercepts
    return thetas, 2 * others


def _positives(model: Specification) -> Sequence[int | None]:
    count = len(model.classes)
    return (None,) if model.is_multinomial else (1,) if count == 2 else range(count)


def _fit_loss(
    model: Specification, source: Source, columns: ColumnSummary, earlier: np.ndarray | None
) -> Fit:
    count, width = len(model.classes), source.scaling.width
    positives = _positives(model)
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
        tol, first = max(model.tol, PATH_TOLERANCE), dict(zip(positives, starts, strict=True))
        is_exact = not (model.is_sampled or model.loss == "hinge" or model.is_multinomial)
        # Approximate leave-one-out holds the active set fixed, so it is too optimistic when that
        # set was chosen from many columns.
        selects_widely = span.is_sparse and 2 * width > source.num_rows
        leaves_one_out = is_exact and model.is_separable and width <= MOST_PARAMETERS
        leaves_one_out &= not (selects_widely or source.has_groups)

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
