"""Parameters with one entry for each feature."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._utils import checks


def read_feature_weights(value: Any, *, non_increasing: bool) -> Any:
    """Finite, non-negative weights of shape (d,); if traced, NaN unless they are."""
    weights = checks.numeric("weights", value)
    if weights.ndim != 1 or weights.size == 0:
        raise ValueError(f"weights must have shape (d,), got {weights.shape}.")
    traced = checks.is_traced(weights)
    weights = checks.floats("weights", weights) if traced else np.array(weights, np.float64)
    valid = ((weights >= 0) & (weights < np.inf)).all()
    if non_increasing:
        valid &= (weights[1:] <= weights[:-1]).all()
    if traced:
        return weights * jnp.where(valid, 1, jnp.nan)
    if not valid:
        wanted = ", non-negative and non-increasing" if non_increasing else " and non-negative"
        raise ValueError(f"weights must be finite{wanted}, got {weights}.")
    return weights


def require_one_per_feature(weights: Any, num_features: int) -> None:
    """Refuses weights of another length; None suits any."""
    if weights is not None and weights.shape != (num_features,):
        raise ValueError(
            f"weights must have shape ({num_features},), one per penalised feature, got "
            f"{weights.shape}."
        )


def repeated(weights: Any, count: int, num_features: int) -> Any:
    """One weight for each feature, as one for each of its classes. Any others stay as they are."""
    return weights.repeat(count) if np.shape(weights) == (num_features,) else weights


def pad(weights: Any, widths: tuple[int, int], fill: float) -> Any:
    """Pads weights where they are, on the host or not; None stays None."""
    if weights is None:
        return None
    return (jnp if isinstance(weights, Array) else np).pad(weights, widths, constant_values=fill)


def read_gamma(value: Any) -> Any:
    """A positive diagonal or a positive definite matrix; if traced, NaN unless it is one."""
    gamma = checks.numeric("gamma", value)
    if (
        gamma.size == 0
        or gamma.shape not in (gamma.shape[:1], gamma.shape[:1] * 2)
        or not gamma.ndim
    ):
        raise ValueError(f"gamma must have shape (d,) or (d, d), got {gamma.shape}.")
    traced = checks.is_traced(gamma)
    xp: Any = jnp if traced else np
    gamma = 1.0 * gamma if traced else np.array(gamma, np.float64)
    valid = xp.isfinite(gamma).all()
    if gamma.ndim == 1:
        lowest = gamma.min()
    else:
        # Wide enough for a matrix that was computed in float32.
        valid &= xp.abs(gamma - gamma.T).max() <= 1e-5 * xp.abs(gamma).max()
        gamma = (gamma + gamma.T) / 2
        # With a unit diagonal, the sign of the lowest eigenvalue survives bad scaling.
        root = xp.sqrt(xp.abs(xp.diagonal(gamma))) + (xp.diagonal(gamma) == 0)
        lowest = xp.linalg.eigvalsh(xp.nan_to_num(gamma / xp.outer(root, root)))[0]
    if traced:
        return gamma * jnp.where(valid & (lowest > 0), 1, jnp.nan)
    if not valid:
        raise ValueError(f"gamma must be finite, symmetric and positive definite, got {gamma}.")
    if lowest <= 0:
        raise ValueError(
            f"gamma must be positive definite, got an eigenvalue of {lowest:.3g} (after scaling). "
            "Add a multiple of the identity, or use Unpenalized to exempt a coordinate."
        )
    return gamma
