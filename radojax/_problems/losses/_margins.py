"""A data fit whose rows are at hand."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Self

import numpy as np
from jax import Array

from radojax._backend import STATIC, TRUE, Layout, dot, ops, replace, xp
from radojax._data import Design
from radojax._problems.losses._base import DataFit, Derivatives, Point
from radojax._utils import checks

Product = Callable[[Array], Array]


class MarginFit(DataFit):
    """A loss of the margins z = A·θ, with A at hand. The gradient methods need one of these."""

    design: Design
    layout: Layout = dataclasses.field(default=Layout(), kw_only=True, metadata=STATIC)

    @abc.abstractmethod
    def value(self, z: Array) -> Array:
        """The loss of the margins; with a layout, of those on this device."""

    @abc.abstractmethod
    def slopes(self, z: Array) -> Array:
        """The derivative of the loss in the margins."""

    @abc.abstractmethod
    def curvature(self, z: Array) -> Product:
        """The second derivative in the margins, as its product with a change in them."""

    @abc.abstractmethod
    def hessian(self, z: Array, sample_share: Array | None) -> tuple[Array, Array]:
        """The Hessian in θ, exact for a share of None, and its `Derivatives.overestimate`."""

    @abc.abstractmethod
    def diagonal(self, z: Array) -> Array:
        """The Hessian's diagonal, without the d×d matrix."""

    def margins(self, theta: Array) -> Array:
        return self.design.times(theta)

    def transpose_times(self, slopes: Array) -> Array:
        """Aᵀ·slopes: turns a derivative in the margins into one in θ."""
        return self.layout.total(self.design.transpose_times(slopes))

    def _in_mu(self, z: Array) -> Array:
        """z, with its derivative in μ. The design was divided by a μ that is held constant."""
        return ops.with_derivative_rule(lambda z: z * (ops.stop_gradient(self.mu) / self.mu), z)

    def precise_loss(self, point: Point) -> Array:
        return self.value(np.asarray(point.margins, np.float64))  # type: ignore[arg-type]

    def gradient(self, point: Point) -> Array:
        return self.transpose_times(self.slopes(point.margins))

    def hessian_product(self, point: Point) -> Product:
        """v ↦ H·v."""
        curvature = self.curvature(point.margins)
        return lambda v: self.transpose_times(curvature(self.margins(v)))

    def own_products(self, point: Point, v: Array) -> Array:
        """(d, scores): each score's own block of the Hessian, times the (d,) vector v."""
        return self.hessian_product(point)(v)[:, None]

    def curvature_along(self, z: Array, change: Array) -> Array:
        """The loss's second derivative along a change in the margins."""
        return self.layout.total(dot(change, self.curvature(z)(change)))

    def variance_shares(self) -> Array | float:
        """For each column, roughly its variance over its mean square; 1 if it is constant."""
        return 1.0

    def sizes(self) -> Array:
        return self.layout.largest(ops.stop_gradient(self.design).sizes())

    def scaled(self, factors: Array) -> Self:
        return replace(self, design=self.design.scaled(factors))

    def at(self, theta: Array) -> Point:
        return Point(theta, self.margins(theta))

    def between(self, start: Point, end: Point, length: Array) -> Point:
        if not checks.is_traced(length) and length == 1:
            return end
        return Point(*((1 - length) * a + length * b for a, b in zip(start, end, strict=True)))

    def loss(self, point: Point) -> Array:
        return self.layout.total(self.value(point.margins))

    def loss_at_zero(self) -> Array:
        return self.layout.total(self.value(xp.zeros(self.design.shape[0], self.design.dtype)))

    def derivatives(self, point: Point, sample_share: Array, count: Array) -> Derivatives:
        hessian, overestimate = self.hessian(point.margins, sample_share)
        return Derivatives(self.loss(point), self.gradient(point), hessian, overestimate, TRUE)

    def is_dual_feasible(self, start: Point, end: Point, overestimate: Array) -> Array:
        return self.count_infeasible(start, end, overestimate) == 0

    def count_infeasible(self, start: Point, end: Point, overestimate: Array) -> Array:
        """How many of the slopes that the model predicts at `end` are not slopes of the loss."""
        if self.pair.facts.quadratic:
            return xp.int32(0)
        feasible = self._feasible_rows(start.margins, overestimate * (end.margins - start.margins))
        return self.layout.total((~feasible).sum(dtype=np.int32))

    def _feasible_rows(self, z: Array, change: Array) -> Array:
        """Which slopes change, over twice the step, by at least what the model predicts for one.

        Such a predicted slope is the true one somewhere on the way, so it is dual feasible, and
        its row adds at most four times the model's gain to the duality gap.
        """
        slopes, curvature = self.slopes(z), self.curvature(z)
        predicted = curvature(change)
        moved = (self.slopes(z + 2 * change) - slopes) * xp.sign(predicted)
        return moved >= xp.abs(predicted) - self._slope_allowance(z, slopes, curvature)

    def _slope_allowance(self, z: Array, slopes: Array, curvature: Product) -> Array:
        # If each slope depends on many margins, second-order terms need an allowance. It stays well
        # below 13% of the slope, which is the shortfall on an exponential tail that this test must
        # catch.
        return xp.abs(slopes) / 32

    def dual_feasible_products(
        self, start: Point, end: Point, directions: Array
    ) -> tuple[Array, Array]:
        z, curvature = start.margins, self.curvature(start.margins)
        feasible: Array | bool = self.pair.facts.quadratic or self._feasible_rows(
            z, end.margins - z
        )

        def one(direction: Array) -> tuple[Array, Array]:
            change = xp.where(feasible, self.margins(direction), 0)
            product = xp.where(feasible, curvature(change), 0)
            energy = dot(change.T.ravel(), product.T.ravel())
            return self.transpose_times(product), self.layout.total(energy)

        return ops.map(one, directions)
