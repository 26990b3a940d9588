"""From finished runs to a `Summary`: which standard errors apply, and what its notes say."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from radojax._inference._advice import advice
from radojax._inference._errors import (
    MOST_PARAMETERS,
    Inference,
    Uncertainty,
    infer,
    infer_separated,
    log_likelihood,
)
from radojax._inference._rows import Source
from radojax._inference._specification import Specification
from radojax._inference._summary import Summary
from radojax._problems import Scaling
from radojax.solvers import Solution, Status

_PENALISED = (
    "A penalty biases the coefficients towards 0, so Wald's intervals and p-values would be wrong. "
    "Standard errors need regularizer=None."
)


def inference_of(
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


def facts_of(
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
