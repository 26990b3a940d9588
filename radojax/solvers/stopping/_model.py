"""The quadratic model of a problem at a point.

A model's `gain` is twice the decrease that it still promises: the square of the Newton decrement.
Every solver stops on the residual √(gain/scale), which mixing the features does not change.
"""

from typing import NamedTuple

from jax import Array

from radojax._backend import compiled, dot, eps, ratio, typical, xp
from radojax._problems import Penalty

# Where the curvature vanishes, a floor on it limits a step's predicted gain to this many times the
# objective.
_BOLDEST_STEP = 1e3


class Model(NamedTuple):
    """What the model says at a point.

    Attributes:
        target: its minimiser.
        slope: the first-order change in the objective on the way there.
        gain: twice the decrease that it promises.
        curvature: the Hessian's diagonal, made positive.
        gradient: that of the loss and the quadratic part of the penalty.
        model_gradient: what is left of the model's gradient at the target, without the damping.
        damped: whether damping, rather than curvature, set the length of the step.
        ill_conditioned: whether some direction has less curvature than this model can resolve.
        underflowed: whether a coordinate moved whose curvature is too small to represent.
    """

    target: Array
    slope: Array
    gain: Array
    curvature: Array
    gradient: Array
    model_gradient: Array
    damped: Array
    ill_conditioned: Array
    underflowed: Array


@compiled()
def residual_of(gain: Array, scale: Array) -> Array:
    """√(gain/scale), kept finite where the scale is 0."""
    relative = xp.where(gain == 0, 0, xp.abs(gain) / scale)
    return xp.sqrt(xp.minimum(relative, xp.finfo(scale.dtype).max))


def penalty_curvature(gradient: Array, scale: Array) -> Array:
    """The curvature that a non-smooth penalty is equivalent to, if it balances this gradient.

    At such a slope, a move of scale/|gradient| would cost the whole objective.
    """
    return xp.where(scale > 0, ratio(gradient, scale) * gradient, xp.abs(gradient))


def boldest_curvature(gradient: Array, scale: Array) -> Array:
    """The least curvature that is allowed to set the length of a step."""
    return penalty_curvature(gradient, scale) / _BOLDEST_STEP


def positive_curvature(diagonal: Array, gradient: Array, scale: Array) -> Array:
    """A Hessian's diagonal, raised where it is too small to set the length of a step."""
    curvature = xp.maximum(diagonal, boldest_curvature(gradient, scale))
    curvature = xp.where(curvature < least_curvature(curvature), 0, curvature)
    # A coordinate with no curvature and no gradient takes the typical curvature of the others.
    return xp.where(curvature == 0, typical(curvature), curvature)


def least_curvature(like: Array) -> float:
    """The smallest curvature that keeps its digits in this dtype."""
    return float(xp.finfo(like.dtype).tiny) / eps(like)


def slope_toward(
    theta: Array, target: Array, gradient: Array, penalty: Penalty
) -> tuple[Array, Array]:
    """The first-order change in the objective, and how much of a decrease is beyond rounding."""
    before, after = penalty.rest_value(theta), penalty.rest_value(target)
    slope = dot(gradient, target - theta) + (after - before)
    return slope, xp.maximum(-slope - 16 * eps(theta) * (before + after), 0)
