"""Parameters with one entry for each feature."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._ground import checks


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


def pad(weights: Any, widths: tuple[int, int], fill: float) -> Any:
    """Pads weights where they are, on the host or not; None stays None."""
    if weights is None:
        return None
    return (jnp if isinstance(weights, Array) else np).pad(weights, widths, constant_values=fill)
