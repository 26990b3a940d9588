"""The empirical Rademacher complexity of {x ↦ w·x : ‖w‖_q ≤ 1}, and bounds on it.

For ‖w‖_q ≤ W, multiply any of these by W.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import compiled, norm
from radojax._utils import Data, checks
from radojax.margins._norms import l2p_norm
from radojax.rados import Rados, check_rados, sample_rados


def rademacher_complexity(key: Array, X: Data, p: float, *, n: int = 1024) -> tuple[Array, Array]:
    """E‖Σ σ_i·x_i‖_p / m from n independent rados: the estimate and its standard error.

    Example:
        >>> estimate, error = rj.margins.rademacher_complexity(jax.random.key(0), np.eye(4), 2)
        >>> print(estimate, error)
        0.5 0.0
    """
    n, p = checks.count("n", n, least=2), checks.exponent("p", p)
    labels = np.ones(len(checks.check_matrix("X", checks.numeric("X", X))))
    return complexity_from_rados(sample_rados(key, X, labels, n), p)


def complexity_from_rados(rados: Rados, p: float) -> tuple[Array, Array]:
    """The same estimate and standard error from uniform rados alone: 2·mean‖offset‖_p / m.

    The standard error assumes independent rados. Hadamard rados give an unbiased estimate too, but
    that formula does not describe its error.

    Example:
        >>> rados = rj.all_rados(np.eye(4), np.ones(4))
        >>> print(rj.margins.complexity_from_rados(rados, 2)[0])
        0.5
    """
    checks.count("the number of rados", len(check_rados(rados).offsets), least=2)
    result = _estimate(rados, checks.exponent("p", p))
    rados.explain(result[0])
    return result


@compiled(1)
def _estimate(rados: Rados, p: float) -> tuple[Array, Array]:
    draws = 2 * norm(rados.offsets, p) / rados.num_examples.astype(rados.offsets.dtype)
    n, mean = len(draws), draws.mean()
    return mean, norm(draws - mean, 2) / math.sqrt(n * (n - 1))


def khintchine_constant(p: float) -> float:
    """B_p: 1 for p ≤ 2, and √2·(Γ((p + 1)/2)/√π)^(1/p) above; infinite at p = ∞.

    Example:
        >>> print(round(rj.margins.khintchine_constant(4) ** 4, 10))
        3.0
    """
    p = checks.exponent("p", p)
    if p <= 2:
        return 1.0
    if p > 1e17:  # Stirling's formula is exact to rounding here, and log Γ could overflow.
        return math.sqrt(p / math.e)
    return math.sqrt(2) * math.exp((math.lgamma((p + 1) / 2) - math.log(math.pi) / 2) / p)


def massart_constant(num_features: int) -> float:
    """√(2·log 2d), which stands in for B_p at p = ∞."""
    return math.sqrt(2 * math.log(2 * num_features))


def khintchine_bound(X: Data, p: float) -> Array:
    """B_p·‖X‖_{2,p} / m, which is infinite at p = ∞.

    Example:
        >>> print(rj.margins.khintchine_bound(np.eye(4), 2))
        0.5
    """
    return _scaled(khintchine_constant(p), X, p)


def kernel_learning_bound(X: Data, p: float) -> Array:
    """√p·‖X‖_{2,p} / m: the multiple-kernel bound with one linear kernel per feature.

    For general kernels K_1, …, K_M, pass the m×M matrix of √K_k(x_i, x_i) as X, which gives
    √p·√‖(tr K_1, …, tr K_M)‖_{p/2} / m.

    Example:
        >>> print(rj.margins.kernel_learning_bound(np.eye(16), 4))
        0.25
    """
    return _scaled(math.sqrt(checks.exponent("p", p)), X, p)


def massart_bound(X: Data) -> Array:
    """√(2·log 2d)·‖X‖_{2,∞} / m, the bound for p = ∞.

    Example:
        >>> print(f"{rj.margins.massart_bound(np.eye(4)):.2f}")
        0.51
    """
    rows = checks.check_matrix("X", checks.numeric("X", X))
    return _scaled(massart_constant(rows.shape[1]), X, math.inf)


def rademacher_bound(X: Data, p: float) -> Array:
    """`khintchine_bound` for finite p, and `massart_bound` for p = ∞.

    Example:
        >>> print(rj.margins.rademacher_bound(np.eye(4), 2))
        0.5
    """
    return massart_bound(X) if checks.exponent("p", p) == math.inf else khintchine_bound(X, p)


def _scaled(constant: float, X: Data, p: float) -> Array:
    size = l2p_norm(X, p)
    return jnp.where(size == 0, 0, constant / len(X) * size)
