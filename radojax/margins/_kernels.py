"""Lr-norm multiple kernel learning, which is Lq regularization over the kernels' features."""

import math

import jax.numpy as jnp
from jax import Array

from radojax._backend import largest, power, ratio
from radojax._utils import Data, checks
from radojax.margins._norms import unit_rows
from radojax.regularizers import Groups, Lq


def q_from_r(r: float) -> float:
    """q = 2r/(r + 1), which takes r in [1, ∞] to q in [1, 2].

    Example:
        >>> rj.margins.q_from_r(3), rj.margins.r_from_q(1.5)
        (1.5, 3.0)
    """
    return 2 / (1 + 1 / checks.exponent("r", r))


def r_from_q(q: float) -> float:
    """r = q/(2 − q), the inverse of `q_from_r`.

    Example:
        >>> rj.margins.r_from_q(1.5)
        3.0
    """
    q = checks.exponent("q", q)
    if q > 2:
        raise ValueError(f"q must be in [1, 2] to match a kernel-learning problem, got {q}.")
    return math.inf if q == 2 else q / (2 - q)


def kernel_weights(w: Data, r: float, *, groups: Groups | None = None) -> Array:
    """The kernel weights β_k ∝ ‖w_k‖^(2/(r + 1)), with ‖β‖_r = 1, of a solution w.

    They minimise Σ ‖w_k‖²/β_k, which then equals the square of `Lq(1, q_from_r(r), groups)(w)`.
    At w = 0 every choice does, and the weights are equal.

    Args:
        w: (d,) weights.
        r: the kernel weights' norm, in [1, ∞].
        groups: each kernel's features, as in `Lq`; by default one kernel per feature.

    Example:
        >>> print(rj.margins.kernel_weights([3.0, -1.0], 1))
        [0.75 0.25]
    """
    w, r = checks.vector("w", w), checks.exponent("r", r)
    sizes = Lq(1.0, q_from_r(r), groups).bind(len(w), w.dtype).group_norms(w)
    weights = 1 + 0 * sizes if r == math.inf else power(ratio(sizes, largest(sizes)), 2 / (r + 1))
    return unit_rows(jnp.where(largest(sizes) == 0, 1, weights), r)
