"""Newton's derivatives from a sample of tilted rados. Every kind of sampled round uses these."""

import dataclasses
from typing import NamedTuple

import jax
from jax import Array

from radojax._backend import FALSE, STATIC, a_few_at_a_time, dot, ops, ratio, replace, xp
from radojax._problems.losses._base import Derivatives, Point
from radojax._problems.losses._examples import ExampleFit
from radojax.rados import TiltedPlan, tilted_offsets


class TiltedSample(NamedTuple):
    """What a holder sends in a sampled round. Samples of disjoint rows add up, field by field.

    Attributes:
        center: (d,), the rados' exact mean, which is minus the gradient.
        offsets: (n, d), each rado less the center. Their covariance is the Hessian.
        variances: (d,), the Hessian's exact diagonal, or None.
    """

    loss: Array
    center: Array
    offsets: Array
    variances: Array | None = None

    @classmethod
    def draw(
        cls, fit: ExampleFit, key: Array, point: Point, plan: TiltedPlan, with_variances: bool
    ) -> "TiltedSample":
        """From a logistic fit, or from a smoothed hinge."""
        z, t = point.margins, 1 if fit.temperature is None else fit.temperature
        # Offsets scaled by √w have the covariance of w copies of the example.
        factors, first = fit.signs * xp.sqrt(fit.weights / t), fit.layout.before(len(z))
        offsets = tilted_offsets(key, fit.design, factors, fit.arguments(z), plan, first)
        variances = fit.diagonal(z) if with_variances else None
        return cls(fit.loss(point), -fit.gradient(point), fit.layout.total(offsets), variances)

    def derivatives(self) -> Derivatives:
        """The derivatives at θ; conclusive only if exact variances bound the sample's error."""
        n, d = self.offsets.shape
        # The inverse of a sample's covariance is 1/(1 − d/n) too large, which this undoes.
        hessian = dot(self.offsets.T, self.offsets) / max(n - d, n / 2)
        overestimate, conclusive = xp.ones_like(self.loss), self.variances is not None
        if self.variances is not None:  # One lucky draw of a rare example overstates its curvature.
            overestimate = xp.maximum(ratio(ops.diagonal(hessian), self.variances).max(), 1)
        return Derivatives(self.loss, -self.center, hessian, overestimate, xp.asarray(conclusive))


class TiltedFit(ExampleFit):
    """A fit whose Hessian comes from tilted rados.

    A logistic fit turns to the exact Hessian for its verdict, and when samples have misled it. A
    support vector machine has a duality gap for its verdict, and always samples.
    """

    key: Array = dataclasses.field(kw_only=True)
    plan: TiltedPlan = dataclasses.field(kw_only=True, metadata=STATIC)

    @property
    def hessian_is_sampled(self) -> bool:
        return self.margin is not None

    def first_sample_share(self) -> float:
        # Each slow round doubles this share, and at 1 the exact Hessian takes over: after sixteen
        # slow rounds.
        return 2.0**-16

    def trusted_length(self, start: Point, end: Point, slope: Array, length: Array) -> Array:
        # If the sample misses a few rare rows, the step overshoots far into their flat tail, which
        # a line search accepts. The true curvature along the step reveals that, and sets the
        # length.
        curvature = self.curvature_along(start.margins, end.margins - start.margins)
        return xp.where((slope < 0) & (curvature > -2 * slope), -slope / curvature, length)

    def derivatives(self, point: Point, sample_share: Array, count: Array) -> Derivatives:
        key, d = jax.random.fold_in(self.key, count), len(point.theta)
        words, impl = jax.random.key_data(key), jax.random.key_impl(key)

        def draw(fit: TiltedFit, words: Array, point: Point) -> Derivatives:
            key = jax.random.wrap_key_data(words, impl=impl)
            return TiltedSample.draw(
                fit, key, point, fit.plan, fit.hessian_is_sampled
            ).derivatives()

        def sampled(point: Point) -> Derivatives:
            most = 2**22 // (self.plan.n * max(self.design.shape))
            return a_few_at_a_time(draw, most, replace(self, key=None), words, point)

        if self.hessian_is_sampled:
            return sampled(point)
        exact, one = sample_share >= 1, xp.ones_like(sample_share)
        result = Derivatives(one, point.theta, xp.zeros((d, d), one.dtype), one, FALSE)
        result = ops.only_if(~exact, sampled, point, result)
        return ops.only_if(
            exact, lambda point: ExampleFit.derivatives(self, point, one, count), point, result
        )
