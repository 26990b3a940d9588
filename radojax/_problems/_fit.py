"""A data fit: the loss as a function of θ, whatever kind of data is behind it."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from radojax._data import Design
from radojax._ground import STATIC, Layout, Node, compiled, dot, replace
from radojax.pairs import LossPair


class Point(NamedTuple):
    """θ, with what its data fit has worked out there; for data at hand, the margins."""

    theta: Array
    cache: Any


class Derivatives(NamedTuple):
    """The loss at a point, its exact gradient, and a Hessian that may be an estimate.

    Attributes:
        overweight: the most by which the estimate may count one row's curvature too often.
        conclusive: whether that is known, so that a verdict may rest on the estimate.
    """

    loss: Array
    gradient: Array
    hessian: Array
    overweight: Array
    conclusive: Array


class DataFit(Node, abc.ABC):
    """All that Newton's method and the stopping rule need. Margins are in units of μ."""

    pair: LossPair = dataclasses.field(metadata=STATIC)
    mu: Any

    cancels: ClassVar[bool] = False
    """Whether the loss is a difference of terms as large as its value at 0."""

    @property
    def hessian_is_sampled(self) -> bool:
        """Whether even the best Hessian on offer is an estimate."""
        return False

    @property
    def non_negative(self) -> bool:
        """Whether the loss is known to be at least 0."""
        return self.pair.facts.non_negative

    @property
    def may_fall_for_ever(self) -> bool:
        """Whether `falls_along` can ever hold."""
        return self.pair.facts.tails is not None

    def first_effort(self) -> float:
        """The share of the work of an exact Hessian that usually suffices for a Newton step."""
        return 1.0

    def trusted_length(self, start: Point, end: Point, slope: Array, length: Array) -> Array:
        """The share of a Newton step to try first: `length`, unless the Hessian has misled."""
        return length

    @abc.abstractmethod
    def sizes(self) -> Array:
        """(d,): how large each column's entries are."""

    @abc.abstractmethod
    def scaled(self, factors: Array) -> Self:
        """The same loss with each column multiplied by a factor."""

    @abc.abstractmethod
    def at(self, theta: Array) -> Point: ...

    def toward(self, point: Point, theta: Array) -> Point:
        """`at`, for the end of a step from `point`. Holders answer all about a step at once."""
        return self.at(theta)

    @abc.abstractmethod
    def between(self, start: Point, end: Point, length: Array) -> Point:
        """The point part of the way along a step. A whole step lands on `end` exactly."""

    @abc.abstractmethod
    def loss(self, point: Point) -> Array: ...

    @abc.abstractmethod
    def loss_at_zero(self) -> Array: ...

    @abc.abstractmethod
    def derivatives(self, point: Point, effort: Array, count: Array) -> Derivatives:
        """With an `effort` of 1 the Hessian is the best on offer. `count` numbers the calls."""

    @abc.abstractmethod
    def follows_model(self, start: Point, end: Point, overweight: Array) -> Array:
        """Whether the slopes that the quadratic model predicts at `end` are slopes of the loss.

        If so they are a feasible dual point, and the model's gain bounds the true one.
        """

    @abc.abstractmethod
    def settled_products(self, start: Point, end: Point, directions: Array) -> tuple[Array, Array]:
        """H·v (k, d) and vᵀ·H·v (k,) from the rows themselves, for (k, d) directions.

        H is the Hessian at `start` of the rows that follow the model up to `end`.
        """

    @abc.abstractmethod
    def falls_along(self, point: Point, growth: Array) -> Array:
        """Whether the loss, plus a penalty of slope `growth`, falls for ever along a point's θ."""

    @abc.abstractmethod
    def falls_along_each(self, directions: Array, growths: Array) -> Array:
        """(k,): the same for (k, d) directions, with margins within rounding of 0 taken as 0."""


class MarginFit(DataFit):
    """A loss of the margins z = A·θ, with A at hand. The gradient methods need one of these."""

    design: Design
    layout: Layout = dataclasses.field(default=Layout(), kw_only=True, metadata=STATIC)

    @abc.abstractmethod
    def value(self, z: Array) -> Array:
        """The loss of the margins; with a layout, of those on this device."""

    @abc.abstractmethod
    def hessian(self, z: Array, effort: Array) -> tuple[Array, Array]:
        """The Hessian in θ, and its `Derivatives.overweight`."""

    @abc.abstractmethod
    def diagonal(self, z: Array) -> Array:
        """The Hessian's diagonal, without the d×d matrix."""

    def margins(self, theta: Array) -> Array:
        return self.design.times(theta)

    def pull(self, slopes: Array) -> Array:
        """Aᵀ·slopes: turns a derivative in the margins into one in θ."""
        return self.layout.total(self.design.pull(slopes))

    # Compiled on its own, the derivative is traced once however many places need it.
    @compiled()
    def slopes(self, z: Array) -> Array:
        """The derivative of the loss in the margins."""
        return jax.grad(self.value)(z)

    @compiled()
    def bend(self, z: Array, change: Array) -> Array:
        """The second derivative in the margins, times a change in them."""
        return jax.jvp(self.slopes, (z,), (change,))[1]

    def gradient(self, point: Point) -> Array:
        return self.pull(self.slopes(point.cache))

    def hessian_product(self, point: Point, v: Array) -> Array:
        return self.pull(self.bend(point.cache, self.margins(v)))

    def variance_shares(self) -> Array | float:
        """For each column, roughly its variance over its mean square; 1 if it is constant."""
        return 1.0

    def sizes(self) -> Array:
        return self.layout.largest(jax.lax.stop_gradient(self.design).sizes())

    def scaled(self, factors: Array) -> Self:
        return replace(self, design=self.design.scaled(factors))

    def at(self, theta: Array) -> Point:
        return Point(theta, self.margins(theta))

    def between(self, start: Point, end: Point, length: Array) -> Point:
        return jax.tree.map(lambda a, b: (1 - length) * a + length * b, start, end)

    def loss(self, point: Point) -> Array:
        return self.layout.total(self.value(point.cache))

    def loss_at_zero(self) -> Array:
        zeros = jnp.zeros(self.design.shape[0], self.design.dtype)
        return self.layout.total(self.value(zeros))

    def derivatives(self, point: Point, effort: Array, count: Array) -> Derivatives:
        hessian, overweight = self.hessian(point.cache, effort)
        gradient = self.gradient(point)
        return Derivatives(self.loss(point), gradient, hessian, overweight, jnp.array(True))

    def follows_model(self, start: Point, end: Point, overweight: Array) -> Array:
        if self.pair.facts.quadratic:
            return jnp.array(True)
        strays = ~self._followers(start.cache, overweight * (end.cache - start.cache))
        return self.layout.total(strays.sum(dtype=jnp.int32)) == 0

    def _followers(self, z: Array, change: Array) -> Array:
        """Which slopes move, within twice the step, at least as far as the model says for one.

        Such a predicted slope is the true one somewhere on the way, so it is dual feasible, and
        its row adds at most four times the model's gain to the duality gap.
        """
        slopes, predicted = self.slopes(z), self.bend(z, change)
        moved = (self.slopes(z + 2 * change) - slopes) * jnp.sign(predicted)
        return moved >= jnp.abs(predicted) - self._slope_allowance(z, slopes)

    def _slope_allowance(self, z: Array, slopes: Array) -> Array:
        # Where one slope depends on many margins, second-order terms need room. An exponential
        # tail, which is what this test is for, falls short by 13% of its slope.
        return jnp.abs(slopes) / 32

    def settled_products(self, start: Point, end: Point, directions: Array) -> tuple[Array, Array]:
        z = start.cache
        settled: Any = self.pair.facts.quadratic or self._followers(z, end.cache - z)

        def one(direction: Array) -> tuple[Array, Array]:
            change = jnp.where(settled, self.margins(direction), 0)
            bent = jnp.where(settled, self.bend(z, change), 0)
            return self.pull(bent), self.layout.total(dot(change.ravel(), bent.ravel()))

        return jax.lax.map(one, directions)
