"""The linear system of a support vector machine, for its steps and its derivatives.

The SVM minimises ½θᵀQθ + Σ_i w_i·max_k v_ik(θ), where v_ik is the amount by which class k
violates the margin of example i. Its dual has a row P_i of probabilities for each example. At the
optimum Qθ + Σ w_i·P_ik·∇v_ik = 0, and P_i is 0 but on the classes that attain the max.
"""

import dataclasses
from typing import NamedTuple

from jax import Array

from radojax._backend import STATIC, Node, compiled, eps, ops, ratio, xp
from radojax._problems._hessian import FactoredHessian, LinearSolve, factored_covariances
from radojax._problems._problem import Problem
from radojax._problems.losses import DataFit, ExampleFit, MultinomialFit, Point, RowFit

HingeFit = ExampleFit | MultinomialFit


class Support(Node):
    """An SVM's dual solution.

    Attributes:
        multipliers: (m, K), the probabilities P.
        barrier: (m, K), large for the classes that attain a row's max, and 0 for the others. A
            row with two such classes is on the margin.
        num_ties: how many classes attain a max with a probability of 0. Each is a kink.
        linear_solve: the one that suits its `MarginSystem`.
    """

    multipliers: Array
    barrier: Array
    num_ties: Array
    linear_solve: LinearSolve = dataclasses.field(metadata=STATIC)


class Units(NamedTuple):
    """The typical sizes of a multiplier, and of a slack below a row's largest violation."""

    multiplier: Array
    slack: Array

    @classmethod
    def of(cls, problem: Problem, objective: Array, slack: Array) -> "Units":
        # By duality, the objective is within a factor of two of the margin times Σ w·P.
        fit = problem.fit
        assert isinstance(fit, RowFit)
        share = objective / (margin_size(problem) * fit.layout.total(fit.weights.sum()))
        return cls(xp.where(share > 0, xp.minimum(share, 1), 1), slack)

    def largest_barrier(self) -> Array:
        """The cap on P/s. A higher one finds the support sooner, but worsens the conditioning."""
        return self.multiplier / self.slack * eps(self.slack) ** -0.6


def margin_size(problem: Problem) -> Array:
    fit = problem.fit
    margin = getattr(fit, "margin", None)
    return (
        xp.ones_like(fit.mu)
        if margin is None
        else xp.where(margin == 0, 1, xp.abs(margin / fit.mu))
    )


def own_effect(problem: Problem) -> Array:
    """How far a typical row's whole weight moves its own score, against the ridge alone."""
    fit = problem.fit
    assert isinstance(fit, RowFit)
    squares, count = fit.design.squares(fit.weights), (fit.weights > 0).sum(dtype=fit.weights.dtype)
    squares, count = fit.layout.total((squares, count))
    return ratio(squares / count, problem.penalty.diagonal()[:: fit.num_scores]).sum()


def typical_slack(margin: Array, effect: Array) -> Array:
    """The margin, or under a strong ridge a row's `own_effect`."""
    return xp.where(effect > 0, xp.minimum(effect, margin), margin)


def hinge_fit(fit: DataFit) -> HingeFit:
    assert isinstance(fit, HingeFit)
    return fit


def hinge_slopes(fit: DataFit, multipliers: Array) -> Array:
    """The derivative of Σ w_i·P_ik·v_ik in the margins."""
    fit = hinge_fit(fit)
    return fit.violation_slopes(fit.weights[:, None] * multipliers)


def lagrangian_gradient(problem: Problem, theta: Array, multipliers: Array) -> Array:
    """Qθ + Σ w_i·P_ik·∇v_ik."""
    return problem.gradient(theta, hinge_slopes(problem.fit, multipliers))


def clear_of_margin(problem: Problem, point: Point) -> tuple[Array, Array]:
    """A factor just over 1 that moves θ's support vectors off the margin, and the objective then.

    A row that rounding leaves just inside the margin costs its whole weight times the error, but
    just outside only its multiplier times the error. The size of that error depends on the data, so
    two factors are tried.
    """
    fit, penalty = hinge_fit(problem.fit), problem.penalty
    factors = 1 + eps(point.theta) * xp.asarray([4, 128], point.theta.dtype)

    def without_ridge(factor: Array) -> Array:
        moved = Point(factor * point.theta, factor * point.margins)
        return fit.loss(moved) + penalty.rest_value(moved.theta)

    ridges = factors**2 * penalty.ridge(point.theta)
    objectives = ops.vectorized_map(without_ridge, factors) + ridges
    # After the smaller factor, one row may still be inside by less than the scores can show.
    unseen = eps(point.theta) * margin_size(problem) * fit.layout.largest(fit.weights.max())
    is_larger_better = objectives[1] < objectives[0] + unseen
    return ops.select(is_larger_better, (factors[1], objectives[1]), (factors[0], objectives[0]))


class Ties(NamedTuple):
    """The interior-point scaling of terms max_k v_ik: how multipliers respond to changes in v.

    Attributes:
        barrier: (m, K), D ≈ multiplier/slack. A large D_ik holds v_ik at its row's max.
        shares: each row of D over its sum.
        leading: (m,), the k with the largest D. Measuring from it avoids cancellation.
    """

    barrier: Array
    shares: Array
    leading: Array

    @classmethod
    def of(cls, barrier: Array) -> "Ties":
        shares = ratio(barrier, barrier.sum(1, keepdims=True))
        return cls(barrier, shares, barrier.argmax(1).astype(xp.int32))

    def centred(self, values: Array) -> Array:
        """(m, K) values less each row's mean under its shares."""
        values = values - ops.pick(values, self.leading)[:, None]
        return values - ops.row_dots(self.shares, values)[:, None]

    def pulls(self, values: Array) -> Array:
        """D_ik·(values_ik − t_i), for the levels t that make each row sum to 0."""
        return self.barrier * self.centred(values)


class MarginSystem(NamedTuple):
    """Q·x + Σ w_i·λ_ik·∇v_ik = b, where λ_ik = D_ik·(g_ik + ∇v_ik·x − t_i) sums to 0 in each row.

    Eliminating λ and the levels t leaves one symmetric matrix in x.
    """

    problem: Problem
    ties: Ties
    factor: FactoredHessian

    @classmethod
    def of(cls, problem: Problem, barrier: Array, how: LinearSolve) -> "MarginSystem":
        ties, weights = Ties.of(barrier), hinge_fit(problem.fit).weights * barrier.sum(1)
        factor = factored_covariances(problem, ties.shares, weights, None, None, how)
        return cls(problem, ties, factor)

    @property
    def fit(self) -> HingeFit:
        return hinge_fit(self.problem.fit)

    @compiled()
    def solve(self, b: Array, offsets: Array) -> tuple[Array, Array]:
        """x and λ, for the offsets g."""
        fit, pulls = self.fit, self.ties.pulls(offsets)
        x, change = self.factor.balance(self.problem, b, hinge_slopes(fit, pulls))
        return x, pulls + self.ties.pulls(fit.violation_changes(change))
