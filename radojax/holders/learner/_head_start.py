"""A first step of a logistic fit that costs no exchange."""

from typing import Any

import numpy as np
from jax import Array
from scipy.special import expit

from radojax._backend import xp
from radojax._problems import Penalty, Scaling
from radojax.holders.learner._pooled import Pooled
from radojax.solvers import Options, dense_model


def head_start(pooled: Pooled, scaling: Scaling, options: Options) -> Array:
    """A better start than `options.init`, if that has no weight but the intercept's.

    Every row then has one probability, so the summary gives the gradient and the Hessian.
    """
    init, total = np.asarray(options.init), float(pooled.columns.total_weight)
    assert pooled.scatter is not None
    if init[: len(pooled.scatter)].any():
        return options.init
    first, second = pooled.scaled_sums(scaling)
    p = expit(init[-1])
    # With an intercept, the last row of Σ w·x·xᵀ is Σ w·x. Without one, p is a half.
    sums: Any = (p - 0.5) * second[-1] - first / 2, p * (1 - p) * second, total
    gradient, hessian, scale = (np.asarray(value, init.dtype) for value in sums)
    penalty = Penalty.of(options.regularizer, xp.ones_like(options.init))
    numbers: Any = (init, gradient, hessian, penalty, scale, options.tol)
    model, _ = dense_model(*numbers)
    # The gain over the total weight is the R² of the labels on the rows. Newton's step is too
    # short. Discriminant analysis's is 1/(1 − R²) times as long, and overshoots on skewed columns.
    # This is their geometric mean.
    length = (1 - min(float(model.gain) / total, 0.9)) ** -0.5
    return init + length * (np.asarray(model.target) - init)
