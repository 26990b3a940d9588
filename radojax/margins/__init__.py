"""Large-margin separators in the LqLp sense of Balcan and Berlind (2014), and their bounds.

Throughout, 1/p + 1/q = 1: p measures the examples and q the weights. p is static under `jit`.
"""

from radojax.margins._bounds import (
    alpha_min,
    error_bound,
    fat_shattering_bound,
    growth_fit,
    non_realizable_rate,
    separable_bound,
    separable_rate,
)
from radojax.margins._complexity import (
    complexity_from_rados,
    kernel_learning_bound,
    khintchine_bound,
    khintchine_constant,
    massart_bound,
    rademacher_bound,
    rademacher_complexity,
)
from radojax.margins._kernels import kernel_weights, q_from_r, r_from_q
from radojax.margins._norms import example_margins, l2p_norm, margin
from radojax.margins._programs import MarginSolution, hard_margin, soft_margin

__all__ = [
    "MarginSolution",
    "alpha_min",
    "complexity_from_rados",
    "error_bound",
    "fat_shattering_bound",
    "growth_fit",
    "hard_margin",
    "kernel_learning_bound",
    "kernel_weights",
    "khintchine_bound",
    "khintchine_constant",
    "l2p_norm",
    "margin",
    "massart_bound",
    "non_realizable_rate",
    "q_from_r",
    "r_from_q",
    "rademacher_bound",
    "rademacher_complexity",
    "separable_bound",
    "separable_rate",
    "soft_margin",
]
