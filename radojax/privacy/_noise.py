"""All that radojax asks of OpenDP: Gaussian noise on integers, and its accounting."""

import contextlib
import functools
import math
import threading
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from opendp.mod import Measurement

GRID = 2**15
"""Rows become integers of this norm at most. Their products then sum exactly in int64 for up to
2^33 rows, so no rounding can add to what one row changes."""

# The range of ρ: above it OpenDP's accounting overflows, and below it the noise overflows int64.
LEAST_RHO, MOST_RHO = 1e-16, 4e4

_features_lock = threading.RLock()


@contextlib.contextmanager
def _opendp() -> Iterator[ModuleType]:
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


def _gaussian(dp: ModuleType, deviation: float) -> "Measurement":
    space = dp.vector_domain(dp.atom_domain(T="i64")), dp.l2_distance(T="f64")
    return dp.m.make_gaussian(*space, scale=deviation)


def deviation(rho: float, sensitivity: float = 1.0) -> float:
    """The noise that makes a sum of this sensitivity cost ρ, rounded up."""
    return sensitivity / math.sqrt(2 * rho) * (1 + 2**-40)


def share_of_noise(sensitivity: float, rho: float, honest_sites: int) -> float:
    """The deviation that each of so many sites adds, for their total to cost ρ.

    From 16 units up, a sum of discrete Gaussians is one to within 10^-1000 (Kairouz, Liu and
    Steinke, 2021), which the rounding up covers. Past 2^57, a draw could saturate in int64.
    """
    share = deviation(rho, sensitivity) / math.sqrt(honest_sites)
    with _opendp() as dp:
        if not 16 <= share <= 2**57 or _gaussian(dp, share).map(sensitivity) > rho * honest_sites:
            raise ValueError(f"the noise for rho = {rho:g} is out of range.")
    return share


def add_noise(sums: np.ndarray, share: float) -> np.ndarray:
    """Integer sums with noise, in units of 1/GRID², exactly: each as two floats on a first axis."""
    with _opendp() as dp:
        mechanism = _gaussian(dp, share)
    # OpenDP's own addition would saturate, and Python's integers do not.
    noisy = sums.ravel().astype(object) + np.array(mechanism([0] * sums.size), object)
    low = noisy % 2**32
    return np.array([noisy - low, low], float).reshape(2, *sums.shape) / GRID**2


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
