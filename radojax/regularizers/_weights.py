"""Parameters with one entry for each feature."""

from types import ModuleType

import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import host_array
from radojax._utils import Data, checks


def read_feature_weights(value: Data, *, non_increasing: bool) -> Array | None:
    """Finite, non-negative weights of shape (d,); if traced, NaN unless they are."""
    weights = checks.numeric("weights", value)
    if weights.ndim != 1 or weights.size == 0:
        raise ValueError(f"weights must have shape (d,), got {weights.shape}.")
    traced = checks.is_traced(weights)
    weights = (
        checks.floats("weights", weights) if traced else host_array(np.array(weights, np.float64))
    )
    valid = ((weights >= 0) & (weights < np.inf)).all()
    if non_increasing:
        valid &= (weights[1:] <= weights[:-1]).all()
    if traced:
        return weights * jnp.where(valid, 1, jnp.nan)
    if not valid:
        wanted = ", non-negative and non-increasing" if non_increasing else " and non-negative"
        raise ValueError(f"weights must be finite{wanted}, got {weights}.")
    return weights


def require_one_per_feature(weights: Array | None, num_features: int) -> None:
    """Refuses weights of another length; None suits any."""
    if weights is not None and weights.shape != (num_features,):
        raise ValueError(
            f"weights must have shape ({num_features},), one per penalised feature, got "
            f"{weights.shape}."
        )


def repeated(weights: Array | None, count: int, num_features: int) -> Array | None:
    """One weight for each feature, as one for each of its classes. Any others stay as they are."""
    if weights is None or weights.shape != (num_features,):
        return weights
    return weights.repeat(count)


def pad(weights: Array | None, widths: tuple[int, int], fill: float) -> Array | None:
    """Pads weights where they are, on the host or not; None stays None."""
    if weights is None:
        return None
    return (jnp if isinstance(weights, Array) else np).pad(weights, widths, constant_values=fill)


def read_gamma(value: Data) -> Array | None:
    """A positive diagonal or a positive definite matrix; if traced, NaN unless it is one."""
    gamma = checks.numeric("gamma", value)
    if (
        gamma.size == 0
        or gamma.shape not in (gamma.shape[:1], gamma.shape[:1] * 2)
        or not gamma.ndim
    ):
        raise ValueError(f"gamma must have shape (d,) or (d, d), got {gamma.shape}.")
    traced = checks.is_traced(gamma)
    xp: ModuleType = jnp if traced else np
    gamma = 1.0 * gamma if traced else host_array(np.array(gamma, np.float64))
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
