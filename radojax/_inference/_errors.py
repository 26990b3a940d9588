"""Standard errors and likelihoods of an unpenalised fit, from sums over its rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jax import Array
from scipy.linalg import block_diag

from radojax._backend import NUMPY, eps, host_array, xp
from radojax._inference._rows import Source
from radojax.rados import spectrum
from radojax.regularizers import Ridge
from radojax.solvers import FitOptions

MOST_PARAMETERS = 2048  # Past this, the covariance matrix would cost more than the fit.

# Under a tiny ridge, a separated direction stops where the loss's curvature is the ridge times the
# separated rows' margin, which is a few tens. A direction with less curvature than this many ridges
# therefore counts as separated.
_FLAT_RIDGES = 500
_FAINT = (2e-10, 1e-11)  # The two tiny ridges, as curvatures for each row.


class Uncertainty(NamedTuple):
    """What the data say of some coefficients, when they may not determine them all.

    Attributes:
        covariance: a generalised inverse, which is right for the estimable combinations.
        flat: its columns are the directions in which the likelihood is flat, or has no maximum.
        leeway: each coefficient's largest component in those directions that rounding could
            explain; NaN if it has no estimate at all.
    """

    covariance: np.ndarray
    flat: np.ndarray
    leeway: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        """Each coefficient's standard error, or NaN if it is not determined."""
        is_determined = np.linalg.norm(self.flat, axis=1) <= self.leeway
        return np.where(is_determined, np.sqrt(np.abs(np.diagonal(self.covariance))), np.nan)

    def of(self, weights: np.ndarray) -> np.ndarray:
        """The covariance of (k, p) combinations, with NaN for those that are not determined."""
        used = weights.any(0)
        leeway = np.where(weights != 0, np.abs(weights) * self.leeway, 0).sum(1)
        known = np.where(np.linalg.norm(weights @ self.flat, axis=1) <= leeway, 1, np.nan)
        covariance = weights[:, used] @ self.covariance[np.ix_(used, used)] @ weights[:, used].T
        return covariance * np.outer(known, known)

    @classmethod
    def joined(cls, parts: Sequence["Uncertainty"]) -> "Uncertainty":
        """Joins those of separate fits. The covariance between the fits is unknown."""
        covariances, flats, leeways = zip(*parts, strict=True)
        is_own = block_diag(*map(np.ones_like, covariances)) > 0
        covariance = np.where(is_own, block_diag(*covariances), np.nan)
        return cls(covariance, block_diag(*flats), np.concatenate(leeways))


class Inference(NamedTuple):
    """What is known at one optimum.

    Attributes:
        theta: the scaled weights after one more Newton step, which is free once the Hessian is
            known.
        loss: the loss there, in float64.
        uncertainty: in the user's units; in a multinomial fit, for each class less the first.
        rank: the number of parameters that the data determine.
    """

    theta: np.ndarray
    loss: float
    uncertainty: Uncertainty
    rank: int


def infer(
    source: Source,
    positive: int | None,
    theta: Array,
    is_square: bool,
    cov_type: str,
    ridge: np.ndarray | None = None,
) -> Inference:
    """Standard errors at θ.

    If the classes are separated, `ridge` is the Hessian of the small penalty that made the optimum
    finite.
    """
    fit = source.data_fit(positive, needs_rows=cov_type != "nonrobust")
    point, count = fit.at(theta), fit.num_scores
    loss, gradient, hessian, *_ = fit.derivatives(point, xp.ones((), theta.dtype), xp.int32(0))
    # A column of zeros has no estimate. The first of several classes is the reference.
    is_shown = (np.arange(len(theta)) % count > 0) | (count == 1)
    used = (np.diagonal(hessian) > 0) & is_shown
    block = np.ix_(used, used)
    units = np.asarray(np.diagonal(hessian) if ridge is None else ridge, float)[used] ** -0.5
    with NUMPY.activated():
        found = spectrum(host_array(hessian[block] * np.outer(units, units)), eps(theta))
    values, vectors = map(np.asarray, found[:2])
    least = float(found[2]) if ridge is None else _FLAT_RIDGES
    is_flat, vectors = values <= least, units[:, None] * vectors
    inverse = covariance = (vectors[:, ~is_flat] / values[~is_flat]) @ vectors[:, ~is_flat].T
    step, rank = inverse @ gradient[used], int((~is_flat).sum())
    precise = fit.precise_loss(point) if theta.dtype == np.float32 else loss
    least_loss = max(float(precise) - float(step @ gradient[used]) / 2, 0)
    if cov_type != "nonrobust":
        covariance = inverse @ fit.score_products(point, cov_type == "sampling")[block] @ inverse
    elif is_square:  # The Hessian is twice Σ w·x·xᵀ.
        spare = source.class_totals.sum() - rank
        covariance = inverse * (2 * least_loss / spare if spare > 0 else math.nan)
    # The user's coefficients, class by class, as combinations of the scaled weights.
    order = np.arange(len(theta)).reshape(-1, count).T[count > 1 :].ravel()
    user = np.asarray(source.scaling.outward(xp.eye(len(theta))))[order][:, used]
    share = min(math.sqrt(least / values.max(initial=least or 1)), 3e-3)
    leeway = np.where(used[order], share * np.linalg.norm(user * units, axis=1), np.nan)
    refined = theta.astype(np.float64)
    refined[used] -= step
    uncertainty = Uncertainty(user @ covariance @ user.T, user @ vectors[:, is_flat], leeway)
    return Inference(np.asarray(refined), least_loss, uncertainty, rank)


def infer_separated(
    source: Source, positive: int | None, theta: Array, cov_type: str, sizes: np.ndarray
) -> Inference | None:
    """Standard errors of the coefficients that stay finite when some rows are separated.

    Far along the separating direction those rows drop out of the loss, and the other weights have
    an optimum. It is found under two tiny ridges, and an error is reported only if they agree.
    """
    if source.dtype != np.float64:
        return None
    gamma = np.repeat(np.where(sizes > 0, sizes, 1) ** 2, len(theta) // len(sizes))
    found, options = [], FitOptions(tol=1e-8, max_steps=None, keep_path=False)
    for ridge in np.outer(_FAINT, source.class_totals.sum() * gamma):
        run = source.solve(
            positive, None, True, regularizer=Ridge(0.5, ridge), **options | {"init": theta}
        )
        if not run.converged:
            return None
        found.append(infer(source, positive, theta := run.theta, False, cov_type, ridge))
    first, last = (inference.uncertainty for inference in found)
    moved = np.isfinite(last.errors) & ~np.isclose(first.errors, last.errors, 1e-2, 0)
    flat = np.hstack([last.flat, np.diag(1e6 * np.nan_to_num(last.leeway))[:, moved]])
    return found[-1]._replace(uncertainty=last._replace(flat=flat))


def log_likelihood(loss: float, total_weight: float, is_square: bool) -> float:
    """From the summed loss; for the square loss, with Gaussian errors of the likeliest variance."""
    if not is_square:
        return -loss
    return float(-total_weight / 2 * (np.log(2 * np.pi * loss / total_weight) + 1))
