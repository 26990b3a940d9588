"""All that radojax asks of OpenDP: Gaussian noise on integers, and its accounting."""

import contextlib
import functools
import math
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

GRID = 2**15
"""Rows become integers of this norm at most. Their products then sum exactly in int64 for up to
2^33 rows, so no rounding can add to what one row changes."""

# The range of ρ: above it OpenDP's accounting overflows, and below it the noise overflows int64.
LEAST_RHO, MOST_RHO = 1e-16, 4e4

_features_lock = threading.RLock()


@contextlib.contextmanager
def _opendp() -> Iterator[Any]:
    """OpenDP, with the feature that its Gaussian mechanism needs enabled for the time being."""
    with _features_lock:  # The features are global, so another thread's exit would disable ours.
        try:
            import opendp.prelude as dp
            from opendp.mod import GLOBAL_FEATURES
        except ImportError:
            raise ImportError(
                "Privacy needs OpenDP: pip install opendp, or radojax's 'privacy' extra."
            ) from None
        was_enabled = "contrib" in GLOBAL_FEATURES
        dp.enable_features("contrib")
        try:
            yield dp
        finally:
            if not was_enabled:
                dp.disable_features("contrib")


def _gaussian(dp: Any, deviation: float) -> Any:
    space = dp.vector_domain(dp.atom_domain(T="i64")), dp.l2_distance(T="f64")
    return dp.m.make_gaussian(*space, scale=deviation)


def deviation(rho: float, sensitivity: float = 1.0) -> float:
    """The noise that makes a sum of this sensitivity cost ρ, rounded up."""
    return sensitivity / math.sqrt(2 * rho) * (1 + 2**-40)


def add_noise(sums: np.ndarray, sensitivity: float, rho: float) -> np.ndarray:
    """Noisy floats at a cost of ρ, from integer sums. Both arguments are in units of 1/GRID²."""
    with _opendp() as dp:
        mechanism = _gaussian(dp, deviation(rho, sensitivity))
        if mechanism.map(float(sensitivity)) > rho:
            raise ValueError(f"OpenDP does not grant a cost of rho = {rho:g} for this noise.")
    return np.reshape(mechanism(sums.ravel().tolist()), sums.shape) / GRID**2


def epsilon_of(rho: float, delta: float) -> float:
    """The ε that a total cost of ρ guarantees at this δ."""
    if rho > MOST_RHO:  # Bun and Steinke's (2016) looser bound does not overflow.
        return rho + 2 * math.sqrt(-rho * math.log(delta))
    with _opendp() as dp:
        mechanism = dp.c.make_zCDP_to_approxDP(_gaussian(dp, 1 / math.sqrt(2 * rho)))
        return dp.c.make_fix_delta(mechanism, delta).map(1.0)[0]


@functools.lru_cache  # The search takes longer than drawing the noise, and reads no row.
def concentrated_budget(epsilon: float, delta: float) -> float:
    """The largest ρ for which OpenDP's accounting grants (ε, δ)."""
    if epsilon_of(LEAST_RHO, delta) > epsilon:
        raise ValueError(f"epsilon = {epsilon:g} needs more noise than int64 can hold.")
    if epsilon_of(MOST_RHO, delta) <= epsilon:
        return MOST_RHO
    with _opendp() as dp:
        bounds = (LEAST_RHO, MOST_RHO)
        return dp.binary_search(lambda rho: epsilon_of(rho, delta) <= epsilon, bounds, T=float)


SCALE_CLIP = 2.0
"""When the scaling is sought, a cell counts as at most this many scales from the center."""
