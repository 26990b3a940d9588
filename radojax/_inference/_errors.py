"""Standard errors and likelihoods of an unpenalised fit, from sums over its rows."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from radojax._backend import eps, xp
from radojax._inference._rows import Source
from radojax.rados import flat_columns, inverse_root

MOST_PARAMETERS = 2048  # Beyond this, their matrix would cost more than the fit.


class Collinear(ValueError):
    """Some columns repeat each other, so their coefficients are not determined."""


class Inference(NamedTuple):
    """What is known at one optimum.

    Attributes:
        theta: the scaled weights after one more Newton step, which the Hessian gives for nothing.
        errors: (scores, width), in the user's units; NaN for a column that says nothing. In a
            multinomial fit they are for each class less the first.
        rank: the number of parameters.
    """

    theta: np.ndarray
    errors: np.ndarray
    rank: int


def infer(
    source: Source,
    positive: int | None,
    theta: Any,
    is_square: bool,
    robust: bool,
    name: Callable[[int], str],
) -> Inference:
    """`name` says how an error refers to a column."""
    fit = source.data_fit(positive, needs_rows=robust)
    point, count = fit.at(theta), fit.num_scores
    loss, gradient, hessian, *_ = fit.derivatives(point, xp.ones((), theta.dtype), xp.int32(0))
    # A column of zeros has no estimate. The first of several classes is the reference.
    used = (np.diagonal(hessian) > 0) & ((np.arange(len(theta)) % count > 0) | (count == 1))
    block = np.ix_(used, used)
    root, flatness = inverse_root(xp.asarray(hessian[block], float), eps(theta))
    if not np.isfinite(root).all():
        columns = np.unique(np.flatnonzero(used)[flat_columns(flatness)] // count).tolist()
        listed = ", ".join(map(name, columns[:12])) + " and others" * (len(columns) > 12)
        raise Collinear(
            f"There are no standard errors: {listed} repeat each other, to "
            f"within the precision of {theta.dtype}, so their coefficients are not determined. "
            "Drop one of them, or use a regularizer."
        )
    inverse, covariance = root @ root.T, np.zeros(hessian.shape)
    if robust:
        covariance[block] = inverse @ fit.score_products(point)[block] @ inverse
    elif is_square:  # The Hessian is twice Σ w·x·xᵀ.
        spare = source.class_totals.sum() - used.sum()
        covariance[block] = 2 * max(float(loss), 0) / spare * inverse if spare > 0 else math.nan
    else:
        covariance[block] = inverse
    outward: Any = source.scaling.outward
    errors = np.where(used, np.sqrt(np.abs(np.diagonal(outward(outward(covariance).T)))), np.nan)
    refined = theta.astype(np.float64)
    refined[used] -= inverse @ gradient[used]
    return Inference(refined, errors.reshape(-1, count).T[count > 1 :], int(used.sum()))


def log_likelihood(loss: float, total_weight: float, is_square: bool) -> float:
    """From the summed loss; for the square loss, with Gaussian errors of the likeliest variance."""
    if not is_square:
        return -loss
    return float(-total_weight / 2 * (np.log(2 * np.pi * loss / total_weight) + 1))
