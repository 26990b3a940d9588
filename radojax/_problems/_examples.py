"""The fit to weighted examples, with exact or with sampled curvature."""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from radojax._data import Dense
from radojax._ground import STATIC, a_few_at_a_time, compiled, dot, eps, only_if, ratio, replace
from radojax._problems._fit import Derivatives, MarginFit, Point
from radojax.rados import TiltedPlan, sampled_covariance, tilted_offsets


class HingeBounds(NamedTuple):
    """Two sums Σ slope_i·(z_i − κ), each at most the hinge loss if its slopes are feasible.

    Attributes:
        tangent: with the softened loss's slopes, at the start of a step.
        predicted: with the slopes that the model predicts, at its end.
    """

    tangent: Array
    predicted: Array


class ExampleFit(MarginFit):
    """Σ weights_i·ℓ(signs_i·z_i − margin/μ).

    With a `temperature` t, it is t times that sum with the arguments divided by t.
    """

    signs: Array
    weights: Array
    margin: Any = None
    temperature: Any = None

    def softened(self, temperature: Array) -> Self:
        """The smooth fit that tends to this one, which has a kink, as the temperature falls."""
        return replace(self, pair=self.pair.facts.softened, temperature=temperature)

    def narrowed(self, columns: Array) -> Self:
        """The fit of a θ that is zero outside these columns. It copies them."""
        assert isinstance(self.design, Dense)
        return replace(self, design=self.design.columns(columns))

    def first_effort(self) -> float:
        # 200 rows for each feature estimate the Hessian to about 15%, and few rows cost nothing.
        m, d = self.design.shape
        return min(max(2**14, 200 * d) / m, 1.0) if isinstance(self.design, Dense) else 1.0

    def _excess(self, z: Array) -> Array:
        """The examples' margins less the one that is asked for, in the pair's own units."""
        margins = jax.lax.stop_gradient(self.mu) * (self.signs * z)
        return margins if self.margin is None else margins - self.margin

    @compiled()
    def value(self, z: Array) -> Array:
        t = 1 if self.temperature is None else self.temperature
        return t * (self.weights * self.pair.example_terms(self._excess(z) / t, self.mu)).sum()

    def curvatures(self, z: Array) -> Array:
        """(m,): the second derivative of each example's term."""
        return jnp.maximum(self.bend(z, jnp.ones_like(z)), 0)

    def hessian(self, z: Array, effort: Array) -> tuple[Array, Array]:
        gram, overweight = self.design.sampled_gram(self.curvatures(z), effort)
        return self.layout.total(gram), self.layout.largest(overweight)

    def diagonal(self, z: Array) -> Array:
        return self.layout.total(self.design.squares(self.curvatures(z)))

    def variance_shares(self) -> Array | float:
        rows = self.design.sample()
        if rows is None:
            return 1.0
        used = (rows != 0).any(1, keepdims=True)
        rows = ratio(rows, jnp.abs(rows).max(0, keepdims=True))
        # Measured from one of its own entries, a constant column has a scatter of exactly 0.
        gaps = jnp.where(used, rows - rows[used[:, 0].argmax()][None], 0)
        mean = ratio(gaps.sum(0), used.sum(dtype=rows.dtype))
        scatter = jnp.where(used, jnp.square(gaps - mean[None]), 0).sum(0)
        return jnp.where(scatter > 0, ratio(scatter, (rows * rows).sum(0)), 1)

    def _slope_allowance(self, z: Array, slopes: Array) -> Array:
        # Each slope depends on one margin, so only the rounding of the two needs room.
        return 16 * eps(z) * (jnp.abs(slopes) + self.curvatures(z) * jnp.abs(z))

    def ray_rates(self, z: Array, rounding: Array | float = 0.0) -> tuple[Array, Array]:
        """The loss's slope far along margins z, rounded up, and how many examples gain."""
        assert self.pair.facts.tails is not None
        left, right = self.pair.facts.tails
        z = self.signs * z
        z = jnp.where((jnp.abs(z) <= rounding) | (self.weights == 0), 0, z)
        rates = self.weights * z * jnp.where(z < 0, left, right)
        rate = (rates + 8 * eps(z) * jnp.abs(rates)).sum()
        # Margins of the order of their rounding are noise, even those that happen to exceed it.
        return self.layout.total((rate, (z > 64 * rounding).sum(dtype=jnp.int32)))

    def rounded_ray_rates(self, directions: Array) -> tuple[Array, Array]:
        """`ray_rates` of (k, d) directions, with margins within rounding of 0 taken as 0."""

        def one(direction: Array) -> tuple[Array, Array]:
            rounding = 4 * eps(direction) * self.design.term_sizes(direction)
            return self.ray_rates(self.margins(direction), rounding)

        return jax.lax.map(one, directions)

    def falls_along(self, point: Point, growth: Array) -> Array:
        return falls(self.pair.facts.never_flat, *self.ray_rates(point.cache), growth)

    def falls_along_each(self, directions: Array, growths: Array) -> Array:
        return falls(self.pair.facts.never_flat, *self.rounded_ray_rates(directions), growths)

    def hinge_bounds(self, start: Point, end: Point) -> HingeBounds:
        """For a softened fit, along a Newton step."""
        slopes, change = self.slopes(start.cache), self.bend(start.cache, end.cache - start.cache)
        at_start, at_end = (self.signs * self._excess(p.cache) / self.mu for p in (start, end))
        return self.layout.total(HingeBounds(dot(slopes, at_start), dot(slopes + change, at_end)))

    def sampled_hessian(self, key: Array, z: Array, plan: TiltedPlan) -> Array:
        """The Hessian of a logistic fit, estimated by the covariance of tilted rados."""

        def estimate(fit: ExampleFit, words: Array, z: Array) -> Array:
            key = jax.random.wrap_key_data(words, impl=impl)
            return sampled_covariance(fit.tilted_offsets(key, z, plan))

        words, impl = jax.random.key_data(key), jax.random.key_impl(key)
        most = 2**22 // (plan.n * max(self.design.shape))
        return a_few_at_a_time(estimate, most, self, words, z)

    def tilted_offsets(self, key: Array, z: Array, plan: TiltedPlan) -> Array:
        """(n, d): rados whose covariance is the Hessian of a logistic fit, less their center."""
        t = 1 if self.temperature is None else self.temperature
        # Offsets scaled by √w have the covariance of w copies of the example.
        factors = self.signs * jnp.sqrt(self.weights / t)
        first = self.layout.before(len(z))
        margins = self._excess(z) / (self.mu * t)
        return self.layout.total(tilted_offsets(key, self.design, factors, margins, plan, first))


@compiled(0)
def falls(never_flat: bool, rate: Array, gainers: Array, growth: Array) -> Array:
    """Whether an objective falls for ever, given `ExampleFit.ray_rates` and the penalty's slope."""
    creeps = never_flat & (rate == 0) & (growth == 0) & (gainers > 0)
    return (rate + growth < 0) | creeps


class TiltedFit(ExampleFit):
    """A logistic fit whose Hessian comes from tilted rados, unless the full effort is asked for."""

    key: Array = dataclasses.field(kw_only=True)
    plan: TiltedPlan = dataclasses.field(kw_only=True, metadata=STATIC)

    def first_effort(self) -> float:
        # Each slow round doubles the effort, so it takes sixteen of them to give up on sampling.
        return 2.0**-16

    def trusted_length(self, start: Point, end: Point, slope: Array, length: Array) -> Array:
        # A sample that misses a few rare rows sends the step far down their flat tail, where a line
        # search sees no harm. The true curvature along the step shows it.
        change = end.cache - start.cache
        bend = self.layout.total(dot(change, self.bend(start.cache, change)))
        return jnp.where((slope < 0) & (bend > -2 * slope), -slope / bend, length)

    def derivatives(self, point: Point, effort: Array, count: Array) -> Derivatives:
        z, exact, d = point.cache, effort >= 1, len(point.theta)
        key = jax.random.fold_in(self.key, count)
        hessian = jnp.zeros((d, d), z.dtype)
        hessian = only_if(exact, lambda z: self.hessian(z, jnp.ones_like(effort))[0], z, hessian)
        sample = functools.partial(replace(self, key=None).sampled_hessian, key, plan=self.plan)
        hessian = only_if(~exact, sample, z, hessian)
        one = jnp.ones_like(effort)
        return Derivatives(self.loss(point), self.gradient(point), hessian, one, exact)
