"""Fitting `RadoClassifier`'s model to a source of rows, and recording what is known of it."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from radojax._backend import NUMPY, host_array
from radojax._data import ColumnSummary, Fold
from radojax._inference._advice import Features, advice
from radojax._inference._errors import (
    MOST_PARAMETERS,
    Inference,
    Uncertainty,
    infer,
    infer_separated,
    log_likelihood,
)
from radojax._inference._omega import Path, Range, choose_omega
from radojax._inference._rows import Source
from radojax._inference._summary import Summary
from radojax._problems import Scaling
from radojax.regularizers import Regularizer, for_classes, unpenalized_columns
from radojax.solvers import FitOptions, Solution, Status

_PATH_TOLERANCE = 3e-3  # It leaves an objective within 5e-6, far finer than the choice of ω needs.

# A support vector machine counts as constant if its loss is within the first share of the constant
# classifier's, and the mean row's margin for the common class is at least the second.
_LEAST_GAIN, _ON_THE_MARGIN = 0.15, 0.8
_PENALISED = (
    "A penalty biases the coefficients towards 0, so Wald's intervals and p-values would be wrong. "
    "Standard errors need regularizer=None."
)


class Specification(NamedTuple):
    """What is to be fitted, from an estimator's checked options.

    Attributes:
        classes: in their declared order, which the results keep.
        regularizer: ω·Ω on one separator's scaled weights, from ω; None if there is none.
        omega: a number, or "auto".
        is_separable: whether Ω is a sum over the weights.
        mean_weight: that of the sample weights, if there are any.
        exempts_columns: whether Ω leaves more than the intercept free.
    """

    loss: str
    features: Features
    classes: np.ndarray
    regularizer: Callable[[float], Regularizer | None]
    omega: float | str
    is_separable: bool
    is_multinomial: bool
    is_sampled: bool
    has_class_weights: bool
    mean_weight: float | None
    exempts_columns: bool
    cov_type: str
    tol: float
    max_steps: int | None

    @property
    def is_penalised(self) -> bool:
        return self.regularizer(1.0) is not None

    @property
    def is_robust(self) -> bool:
        return self.cov_type != "nonrobust"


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
    if not is_machine or not (is_constant := _are_constant(fit, source, columns)).any():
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


def _are_constant(fit: Fit, source: Source, columns: ColumnSummary) -> np.ndarray:
    """Which support vector machines barely improve on always predicting the common class."""
    totals = source.class_totals
    own = totals[1:] if len(totals) == 2 else totals
    others = totals.sum() - own
    gains = 1 - np.array([run.objective for run in fit.runs]) / (2 * np.minimum(own, others))
    coef, intercept = fit.scaling.to_user(fit.thetas)
    mean_margins = np.sign(own - others) * (coef @ columns.mean + intercept)
    return fit.scaling.intercept & (gains < _LEAST_GAIN) & (mean_margins > _ON_THE_MARGIN)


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
        inferences.append(_infer(model, source, positive, run, source.scaling.sizes(columns)))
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
    facts = _facts(model, source, runs, inferences, losses if len(runs) == 1 else [])
    facts |= {"class_totals": source.class_totals, "means": columns.mean, "spreads": columns.spread}
    summary = summary_of(model, source.scaling, thetas, **facts)
    return Fit(source.scaling, thetas, runs, summary, path)


def _null_gradients(
    model: Specification, source: Source, positives: Sequence[int | None]
) -> list[np.ndarray]:
    """The loss's gradient at each intercept-only model; for the hinge, a bound on it."""
    starts = _starts(model._replace(loss="logistic"), source, None)
    factor = {"logistic": 1, "hinge": 2, "square": 4}[model.loss]
    with NUMPY.activated():
        gradients = map(source.logistic_gradient, positives, starts)
        return [factor * np.asarray(gradient, float) for gradient in gradients]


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


def _infer(
    model: Specification, source: Source, positive: int | None, run: Solution, sizes: np.ndarray
) -> Inference | str:
    """The standard errors, or why there are none. A fit never fails for want of them."""
    if model.is_penalised:
        return _PENALISED
    if model.loss == "hinge":
        return "A support vector machine has no likelihood, and so no standard errors."
    if model.loss == "square" and model.is_multinomial:
        return "Standard errors for the square loss need multi_class='ovr'."
    needs_all_rados = model.loss == "square" or model.cov_type == "sampling"
    if not source.has_exact_moments or (model.is_sampled and needs_all_rados):
        return "Standard errors for this fit need n_rados=None."
    if len(run.theta) > MOST_PARAMETERS:
        return f"Past {MOST_PARAMETERS} parameters, call radojax.standard_errors."
    if model.is_robust and not source.has_sandwich:
        return (
            "Robust errors, which class weights need too, take live holders, not published files."
        )
    if run.converged:
        return infer(source, positive, run.theta, model.loss == "square", model.cov_type)
    if run.status == Status.UNBOUNDED:
        with jax.enable_x64(True):
            precise = source.most_precise()
            limit = infer_separated(precise, positive, run.theta, model.cov_type, sizes)
        if limit is not None:
            return limit
    return f"There are no standard errors: the fit did not converge. {advice(run, model.features)}"


def _undetermined(
    model: Specification, uncertainty: Uncertainty, width: int, runs: Sequence[Solution]
) -> list[str]:
    """A note on the coefficients that the data leave open, if there are any."""
    is_open = np.linalg.norm(uncertainty.flat, axis=1) > uncertainty.leeway
    if not is_open.any():
        return []
    columns = np.flatnonzero(is_open.reshape(-1, width).any(0))
    listed = model.features.listed(columns)
    if not all(run.converged for run in runs):
        return [
            f"No standard error for {listed}: some rows are separated, as by a level with no "
            "events, so the likelihood has no maximum there. The other rows give the rest."
        ]
    note = (
        f"{model.features.listed(columns[columns < model.features.size])} repeat each other, to "
        f"within the precision of {runs[0].theta.dtype}. So there is no standard error for "
        f"{listed}. Drop one of them, or use a regularizer."
    )
    warnings.warn(note, UserWarning, stacklevel=5)
    return [note]


def _facts(
    model: Specification,
    source: Source,
    runs: list[Solution],
    inferences: list[Any],
    losses: list[float],
) -> dict[str, Any]:
    """The summary's other fields: counts, likelihoods and notes."""
    reasons = [inference for inference in inferences if isinstance(inference, str)]
    total, is_square = float(source.class_totals.sum()), model.loss == "square"
    facts: dict[str, Any] = {"num_rows": round(source.num_rows)}
    facts["num_dropped"] = round(source.num_dropped)
    weights_are_counts = not (model.has_class_weights or model.cov_type == "sampling")
    has_likelihood = model.loss == "logistic" or (is_square and not model.is_multinomial)
    if len(losses) == 1 and has_likelihood and weights_are_counts:
        facts["log_likelihood"] = log_likelihood(losses[0], total, is_square)
    notes = list(dict.fromkeys(reasons))
    if not reasons:
        facts["uncertainty"] = Uncertainty.joined([own.uncertainty for own in inferences])
        notes += _undetermined(model, facts["uncertainty"], source.scaling.width, runs)
        facts["num_parameters"] = inferences[0].rank if len(losses) == 1 else None
        if is_square and not model.is_robust:
            facts["residual_df"] = total - inferences[0].rank
    if len(idle := np.flatnonzero(source.scaling.factors == 0)):
        notes.append(
            f"No estimate for {model.features.listed(idle)}: it has one value in every row, as an "
            "unused level has."
        )
    if model.has_class_weights and not reasons:
        notes.append(
            "Class weights are no counts of rows, so the errors are robust, and there is no "
            "likelihood."
        )
    if model.mean_weight is not None and not reasons:
        notes.append(
            "The weights are taken as inverse probabilities of sampling, so there is no likelihood."
            if model.cov_type == "sampling"
            else "The weights are taken as counts of rows. If they are inverse probabilities of "
            "sampling, these errors are wrong: use cov_type='sampling'."
        )
    return facts | {"notes": tuple(notes)}


def summary_of(model: Specification, scaling: Scaling, thetas: np.ndarray, **facts: Any) -> Summary:
    """The `Summary` of scaled weights, in the user's units."""
    coef = np.column_stack(scaling.to_user(thetas))[:, : scaling.width]
    coef, labels = coef[1:] - coef[0] if model.is_multinomial else coef, model.classes.tolist()
    has_reference = model.is_multinomial or len(labels) == 2
    stderr = np.full_like(coef, np.nan)
    if "uncertainty" in facts:
        stderr = facts["uncertainty"].errors.reshape(coef.shape)
    names = model.features.names or tuple(f"x{k}" for k in range(model.features.size))
    return Summary(
        loss=model.loss,
        names=(*names, *["intercept"] * scaling.intercept),
        outcomes=tuple(labels[has_reference:]),
        reference=labels[0] if has_reference else None,
        coef=coef[0] if len(labels) == 2 else coef,
        stderr=stderr[0] if len(labels) == 2 else stderr,
        cov_type=model.cov_type,
        **facts,
    )
