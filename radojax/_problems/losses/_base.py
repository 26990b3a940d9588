"""A data fit: the loss as a function of θ, whatever kind of data is behind it."""

import abc
from typing import Any, ClassVar, NamedTuple, Self

from jax import Array

from radojax._backend import Node
from radojax.pairs import LossPair


class Point(NamedTuple):
    """θ with its margins, or with the sites' sums at θ if the rows are held elsewhere."""

    theta: Array
    margins: Any


class Derivatives(NamedTuple):
    """The loss at a point, its exact gradient, and a Hessian that may be an estimate.

    Attributes:
        overestimate: the largest factor by which the estimate may overweight one row's curvature.
        conclusive: whether that factor is known, so that convergence may be declared from the
            estimate.
    """

    loss: Array
    gradient: Array
    hessian: Array
    overestimate: Array
    conclusive: Array


class DataFit(Node, abc.ABC):
    """All that Newton's method and the stopping rule need. Margins are in units of μ."""

    pair: LossPair
    mu: Array

    cancels: ClassVar[bool] = False
    """Whether the loss is a difference of terms as large as its value at 0."""

    @property
    def num_scores(self) -> int:
        """How many scores a row gets. θ is a (features, scores) matrix, flattened."""
        return 1

    @property
    def hessian_is_sampled(self) -> bool:
        """Whether even the best Hessian on offer is an estimate."""
        return False

    @property
    def non_negative(self) -> bool:
        """Whether the loss is known to be at least 0."""
        return self.pair.facts.non_negative

    @property
    def may_be_unbounded(self) -> bool:
        """Whether the objective can be unbounded below, or lack a minimiser."""
        return self.pair.facts.tails is not None

    def first_sample_share(self) -> float:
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

    def toward(self, point: Point, theta: Array, likely_length: Array | float = 1) -> Point:
        """`at`, for the end of a step from `point`, so that sites can answer in one exchange.

        `likely_length` is the multiple of the step that will probably be taken, or 0 if the step is
        only being tested.
        """
        return self.at(theta)

    @abc.abstractmethod
    def between(self, start: Point, end: Point, length: Array) -> Point:
        """The point part of the way along a step. A whole step lands on `end` exactly."""

    @abc.abstractmethod
    def loss(self, point: Point) -> Array: ...

    def precise_loss(self, point: Point) -> Array:
        """On the host: the loss, summed in float64 whatever the rows' precision."""
        return self.loss(point)

    def loss_only(self, theta: Array) -> Array:
        """The loss at a point from which no step will be taken."""
        return self.loss(self.at(theta))

    @abc.abstractmethod
    def loss_at_zero(self) -> Array: ...

    @abc.abstractmethod
    def derivatives(self, point: Point, sample_share: Array, count: Array) -> Derivatives:
        """A `sample_share` of 1 gives the best Hessian on offer. `count` numbers the calls."""

    @abc.abstractmethod
    def is_dual_feasible(self, start: Point, end: Point, overestimate: Array) -> Array:
        """Whether the slopes that the quadratic model predicts at `end` are slopes of the loss.

        If so they are a feasible dual point, and the model's gain bounds the true one.
        """

    @abc.abstractmethod
    def dual_feasible_products(
        self, start: Point, end: Point, directions: Array
    ) -> tuple[Array, Array]:
        """H·v (k, d) and vᵀ·H·v (k,) from the rows themselves, for (k, d) directions.

        H is the Hessian at `start` of the rows that follow the model up to `end`.
        """

    @abc.abstractmethod
    def is_unbounded_along(self, point: Point, growth: Array) -> Array:
        """Whether the objective decreases without end along the ray through the point's θ.

        `growth` is the penalty's slope far along that ray.
        """

    @abc.abstractmethod
    def is_unbounded_along_each(self, directions: Array, growths: Array) -> Array:
        """(k,): the same for (k, d) directions, with margins within rounding of 0 taken as 0."""

    def score_products(self, point: Point, sampling: bool) -> Array:
        """Σ g·gᵀ over the examples' gradients g: the meat of the sandwich estimator.

        With `sampling`, a weight scales one example's gradient, as a survey weight does. Otherwise
        it counts copies of the example.
        """
        raise NotImplementedError

    def leave_one_out_loss(self, point: Point, root: Array, has_kink: Array) -> Array:
        """The loss if each example were judged by a fit without it, to one Newton step.

        `root` times its transpose is the inverse Hessian of the whole objective, at its optimum.
        `has_kink` is 1 for each weight that the lasso can hold at 0, and else 0.
        """
        raise NotImplementedError
