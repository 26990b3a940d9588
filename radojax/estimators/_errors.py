"""The standard errors of an estimator's coefficients, in the user's units."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from radojax._data import Scaling
from radojax._ground import replace
from radojax.rados import Moments, standard_errors
from radojax.solvers import Solution

_MOST_FEATURES = 2048  # Beyond this, their d×d matrix would cost more than the fit.


class StandardErrors(NamedTuple):
    """The errors, or the reason why there are none. A fit never fails for want of them."""

    coef: Any = None
    intercept: Any = None
    why_not: str = ""

    @classmethod
    def of(
        cls, tilted: Callable[[], Moments] | None, scaling: Scaling, run: Solution, names: Any
    ) -> "StandardErrors":
        """`tilted` gives the exact moments of the scaled rows at the run's θ."""
        if tilted is None:
            return cls(why_not="Standard errors across holders need n_rados=None.")
        if not run.converged:
            return cls(why_not="There are no standard errors, because the fit did not converge.")
        if scaling.width > _MOST_FEATURES:
            return cls(why_not=f"Past {_MOST_FEATURES} features, call radojax.standard_errors.")
        moments, d = jax.device_get(tilted()), len(scaling.factors)
        covariance = moments.covariance.copy()
        # A column that is all zeros has no estimate, and takes no part in the others'.
        idle = np.flatnonzero(np.diagonal(covariance) == 0)
        covariance[idle, idle] = 1
        labels = None if names is None else (*names, "the intercept")
        moments = replace(moments, covariance=covariance, feature_names=labels)
        try:
            with jax.enable_x64(covariance.dtype == np.float64):
                errors = np.array(standard_errors(moments, of=scaling.matrix()), np.float64)
        except ValueError as error:
            return cls(why_not=str(error))
        errors[idle] = np.nan
        return cls(errors[None, :d], errors[d:])
