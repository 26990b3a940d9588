"""The sums over a holder's rows that a round asks for.

Each takes the holder's fit, and the temperature that softens it if it has a kink.
"""

from typing import Any

from jax import Array

from radojax._backend import compiled, ops, xp
from radojax._problems import Point, RowFit, TiltedSample
from radojax.rados import TiltedPlan

Reply = dict[str, Any]

# A far trial point may overflow. Its loss is sent as this, which any line search rejects.
_HUGE = 1e30


def _smooth(fit: Any, temperature: Array | None) -> Any:
    return fit if temperature is None else fit.softened(temperature)


def _bounded(sums: Reply) -> Reply:
    return {name: xp.clip(xp.nan_to_num(v, nan=_HUGE), -_HUGE, _HUGE) for name, v in sums.items()}


@compiled()
def margins(fit: RowFit, theta: Array) -> Array:
    return fit.margins(theta)


@compiled()
def moments(fit: RowFit, temperature: Array | None, point: Point) -> Reply:
    """The tilted center is minus the gradient, and the tilted covariance is the Hessian."""
    derivatives = _smooth(fit, temperature).derivatives(point, xp.ones_like(fit.mu), 0)
    loss, gradient, hessian, *_ = derivatives
    return {"loss": loss, "center": -gradient, "covariance": hessian}


@compiled(4)
def rados(
    fit: RowFit, temperature: Array | None, point: Point, key: Array, plan: TiltedPlan
) -> Reply:
    return TiltedSample.draw(_smooth(fit, temperature), key, point, plan, True)._asdict()


@compiled()
def step(
    fit: RowFit,
    temperature: Array | None,
    start: Point,
    end: Point,
    overestimate: Array,
    lengths: Array,
) -> Reply:
    smooth, zero = _smooth(fit, temperature), xp.zeros_like(overestimate)
    rate, separated = fit.ray_rates(end.margins) if fit.may_fall_for_ever else (zero, zero)
    tangent, predicted = (zero, zero) if temperature is None else smooth.hinge_bounds(start, end)
    counts = {"gainers": separated, "infeasible": smooth.count_infeasible(start, end, overestimate)}

    def losses(length: Array) -> Reply:
        point = fit.between(start, end, length)
        hard = fit.loss(point)
        return {"loss": hard if temperature is None else smooth.loss(point), "hard_loss": hard}

    sums = {name: count.astype(zero.dtype) for name, count in counts.items()}
    sums |= {"rate": rate, "tangent": tangent, "predicted": predicted}
    return _bounded(sums | ops.map(losses, lengths))


@compiled()
def products(
    fit: RowFit, temperature: Array | None, start: Point, end: Point, directions: Array
) -> Reply:
    products, energies = _smooth(fit, temperature).dual_feasible_products(start, end, directions)
    return {"products": products, "energies": energies}


@compiled()
def rays(fit: RowFit, directions: Array) -> Reply:
    rate, separated = fit.rounded_ray_rates(directions)
    return {"rate": rate, "gainers": separated.astype(rate.dtype)}


@compiled(2)
def sandwich(fit: RowFit, point: Point, sampling: bool) -> Reply:
    return {"score_products": fit.score_products(point, sampling)}


@compiled()
def leave_one_out(fit: RowFit, point: Point, root: Array) -> Reply:
    return _bounded({"loss": fit.leave_one_out_loss(point, root)})
