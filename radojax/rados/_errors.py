"""Standard errors from tilted moments."""

import numpy as np
from jax import Array

from radojax._backend import AnyArray, compiled, dot, eps, norm, ops, xp
from radojax._utils import Data, checks, frames
from radojax.rados._moments import Moments, check_moments


def standard_errors(moments: Moments, *, of: Data | None = None) -> Array:
    """(d,): the standard errors of an unpenalised logistic regression.

    They are the square roots of the diagonal of the covariance's inverse, for moments that are
    tilted at the optimum. A covariance that is singular to rounding is refused; under `jit` it
    gives NaN.

    Args:
        moments: from `rado_moments` at the fitted θ, merged over any holders.
        of: a (k, d) matrix A, for the standard errors of A·θ instead.

    Example:
        >>> print(rj.standard_errors(rj.rado_moments([[1.0]] * 4, [1, 1, 0, 0], theta=[0.0])))
        [1.]
    """
    check_moments(moments).explain(np.nan)
    if moments.theta is None:
        raise ValueError(
            "Standard errors need moments that are tilted at the fitted θ, and these are uniform. "
            "Call rado_moments(X, y, theta=fit.theta)."
        )
    if of is not None:
        of = checks.matrix("of", frames.by_name("of", of, moments.feature_names)).astype(
            moments.center.dtype
        )
        checks.require_finite("of", of)
        if of.shape[1] != len(moments.center):
            raise ValueError(f"of must have shape (k, {len(moments.center)}), got {of.shape}.")
    errors, flatness = _standard_errors(moments.covariance, of)
    if checks.is_traced(errors) or checks.is_clean(errors):
        return errors
    names = moments.feature_names
    involved = [names[k] if names else k for k in _flat_columns(flatness)]
    raise ValueError(
        f"The covariance is singular in {errors.dtype}, so there are no standard errors: the "
        f"columns {involved} are zero or collinear, or they separate the classes. Drop one of "
        "them; if they are only nearly collinear, centre the features or use float64."
    )


@compiled()
def _standard_errors(covariance: Array, of: Array | None) -> tuple[Array, Array]:
    root, flatness = _inverse_root(covariance, eps(covariance))
    return norm(root if of is None else dot(of, root), 2), flatness


def spectrum(matrix: Array, rounding: float) -> tuple[Array, Array, Array]:
    """A Hessian's eigenvalues and eigenvectors, and the eigenvalue up to which it is flat.

    Rounding moves each eigenvalue by about `rounding` times the largest. The limit leaves two
    digits.
    """
    values, vectors = xp.linalg.eigh(matrix)
    return values, vectors, 100 * rounding * values.max(initial=0)


def _inverse_root(hessian: Array, rounding: float) -> tuple[Array, Array]:
    """R with R·Rᵀ the inverse, or NaN; and each column's part in the directions that are flat.

    `rounding` is the unit of the precision in which the matrix was summed.
    """
    diagonal = xp.diagonal(hessian)
    root = xp.sqrt(xp.where(diagonal > 0, diagonal, 1))
    correlation = hessian / root[:, None] / root[None]
    values, vectors, least = spectrum(ops.stop_gradient(correlation), rounding)
    is_flat = ~(values > least)
    inverse = ops.invert_triangular(ops.cholesky(correlation)).T / root[:, None]
    flatness = norm(xp.where(is_flat[None], vectors, 0), 2)
    return xp.where(is_flat.any(), xp.nan, inverse), flatness


def _flat_columns(flatness: AnyArray) -> list[int]:
    """The columns that take a real part in the flat directions."""
    return np.flatnonzero(np.asarray(flatness) >= 0.1 * np.max(flatness)).tolist()
