"""The sums over a holder's rows that each kind of request asks for.

Each takes the holder's fit, and the temperature that softens it if it has a kink.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from radojax._ground import compiled
from radojax._problems import ExampleFit, Point
from radojax.rados import TiltedPlan

Reply = dict[str, Any]

# A far trial point may overflow. Its loss is sent as this, which any line search rejects.
_HUGE = 1e30


def _smooth(fit: ExampleFit, temperature: Array | None) -> ExampleFit:
    return fit if temperature is None else fit.softened(temperature)


def _losses(fit: ExampleFit, temperature: Array | None, point: Point) -> Reply:
    losses = {"loss": _smooth(fit, temperature).loss(point), "hard_loss": fit.loss(point)}
    return jax.tree.map(_bounded, losses)


def _bounded(value: Array) -> Array:
    return jnp.nan_to_num(value, nan=_HUGE, posinf=_HUGE, neginf=-_HUGE)


@compiled()
def margins(fit: ExampleFit, theta: Array) -> Array:
    return fit.margins(theta)


@compiled()
def moments(fit: ExampleFit, temperature: Array | None, point: Point) -> Reply:
    fit = _smooth(fit, temperature)
    covariance = fit.design.gram(fit.curvatures(point.cache))
    return {"loss": fit.loss(point), "center": -fit.gradient(point), "covariance": covariance}


@compiled(4)
def rados(
    fit: ExampleFit, temperature: Array | None, point: Point, key: Array, plan: TiltedPlan
) -> Reply:
    fit = _smooth(fit, temperature)
    return {
        "loss": fit.loss(point),
        "center": -fit.gradient(point),
        "offsets": fit.tilted_offsets(key, point.cache, plan),
        "variances": fit.diagonal(point.cache),
    }


@compiled()
def step(
    fit: ExampleFit,
    temperature: Array | None,
    start: Point,
    end: Point,
    overweight: Array,
    lengths: Array,
) -> Reply:
    smooth, zero = _smooth(fit, temperature), jnp.zeros_like(overweight)
    rate, gainers = fit.ray_rates(end.cache) if fit.may_fall_for_ever else (zero, zero)
    tangent, predicted = (zero, zero) if temperature is None else smooth.hinge_bounds(start, end)
    sums = {
        "rate": rate,
        "gainers": gainers.astype(rate.dtype),
        "tangent": tangent,
        "predicted": predicted,
    }
    follows = smooth.follows_model(start, end, overweight)
    losses = jax.lax.map(lambda t: _losses(fit, temperature, fit.between(start, end, t)), lengths)
    return {**losses, **jax.tree.map(_bounded, sums), "follows": follows}


@compiled()
def products(
    fit: ExampleFit, temperature: Array | None, start: Point, end: Point, directions: Array
) -> Reply:
    products, energies = _smooth(fit, temperature).settled_products(start, end, directions)
    return {"products": products, "energies": energies}


@compiled()
def rays(fit: ExampleFit, directions: Array) -> Reply:
    rate, gainers = fit.rounded_ray_rates(directions)
    return {"rate": rate, "gainers": gainers.astype(rate.dtype)}


@compiled()
def scores(fit: ExampleFit, models: Array, intercepts: Array) -> Reply:
    def one(model: tuple[Array, Array]) -> Reply:
        z = (fit.margins(model[0]) + model[1]) / fit.mu
        wrong = jnp.where((z > 0) != (fit.signs > 0), fit.weights, 0)
        missed = jnp.where(fit.signs > 0, wrong, 0).sum(), jnp.where(fit.signs > 0, 0, wrong).sum()
        return {"loss": fit.value(z), "false_negatives": missed[0], "false_positives": missed[1]}

    return jax.lax.map(one, (models, intercepts))
