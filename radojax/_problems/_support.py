"""The linear system of a ridge support vector machine, for its steps and its derivatives.

The machine minimises ½θᵀQθ + Σ_i w_i·max_k v_ik(θ), where v_ik is the amount by which class k
violates the margin of example i. Its dual has a row P_i of probabilities for each example. At the
optimum Qθ + Σ w_i·P_ik·∇v_ik = 0, and P_i is 0 but on the classes that attain the max.
"""

from typing import NamedTuple

import numpy as np
from jax import Array

from radojax._backend import Factor, compiled, dot, eps, ops, ratio, xp
from radojax._problems._hessian import FactoredHessian, can_factor_covariances, factored_covariances
from radojax._problems._problem import Problem
from radojax._problems.losses import DataFit, ExampleFit, MultinomialFit, Point
from radojax.regularizers import unpenalized_columns

HingeFit = ExampleFit | MultinomialFit


class Support(NamedTuple):
    """A machine's dual solution.

    Attributes:
        multipliers: (m, K), the probabilities P.
        stiffness: (m, K), large for the classes that attain a row's max, and 0 for the others. A
            row with two such classes is on the margin.
        num_ties: how many classes attain a max with a probability of 0. Each is a kink.
    """

    multipliers: Array
    stiffness: Array
    num_ties: Array


class Units(NamedTuple):
    """The typical sizes of a multiplier, and of a slack below a row's largest violation."""

    multiplier: Array
    slack: Array

    @classmethod
    def of(cls, problem: Problem, objective: Array, slack: Array) -> "Units":
        # By duality, the objective is within a factor of two of the margin times Σ w·P.
        fit = hinge_fit(problem.fit)
        share = objective / (margin_size(problem) * fit.layout.total(fit.weights.sum()))
        return cls(xp.where(share > 0, xp.minimum(share, 1), 1), slack)

    def largest_stiffness(self) -> Array:
        """The cap on P/s. A higher one finds the support sooner, but worsens the conditioning."""
        return self.multiplier / self.slack * eps(self.slack) ** -0.6


def margin_size(problem: Problem) -> Array:
    fit = hinge_fit(problem.fit)
    assert fit.margin is not None
    return xp.where(fit.margin == 0, 1, xp.abs(fit.margin / fit.mu))


def own_effect(problem: Problem) -> Array:
    """How far a typical row's whole weight moves its own score, against the ridge alone."""
    fit = hinge_fit(problem.fit)
    squares, count = fit.design.squares(fit.weights), (fit.weights > 0).sum(dtype=fit.weights.dtype)
    squares, count = fit.layout.total((squares, count))
    return ratio(squares / count, problem.penalty.diagonal()[:: fit.num_scores]).sum()


def typical_slack(problem: Problem) -> Array:
    """The margin, or less under a strong ridge."""
    effect, margin = own_effect(problem), margin_size(problem)
    return xp.where(effect > 0, xp.minimum(effect, margin), margin)


def hinge_fit(fit: DataFit) -> HingeFit:
    assert isinstance(fit, HingeFit)
    return fit


def lagrangian_gradient(problem: Problem, theta: Array, multipliers: Array) -> Array:
    """Qθ + Σ w_i·P_ik·∇v_ik."""
    fit = hinge_fit(problem.fit)
    slopes = fit.violation_slopes(fit.weights[:, None] * multipliers)
    return problem.penalty.apply(theta) + fit.transpose_times(slopes)


def dual_shortfall(
    problem: Problem, theta: Array, multipliers: Array, gradient: Array, violations: Array
) -> Array:
    """How far the Lagrangian at θ is above its minimum, given its gradient there.

    That is gᵀQ⁻¹g/2. An entry of g at the level of its own rounding error is charged |g·θ| instead,
    since a weak ridge would magnify it. An intercept has no ridge, but its optimum is no further
    away than the scores are apart.
    """
    fit, ridge = hinge_fit(problem.fit), problem.penalty.quadratic
    pulls = xp.abs(fit.violation_slopes(fit.weights[:, None] * multipliers))
    # By Cauchy and Schwarz, this bounds the sizes of the terms that each entry sums.
    terms = xp.sqrt(fit.design.squares(pulls) * pulls.sum(0, keepdims=True)).ravel()
    is_rounding = xp.abs(gradient) <= 4 * eps(gradient) * terms
    at_theta = xp.where(is_rounding, xp.abs(gradient * theta), xp.inf)
    free = unpenalized_columns(problem.penalty.whole, len(theta), fit.num_scores)
    if free.sum() == 1:
        column = xp.abs(fit.design.take_column(xp.int32(free.argmax())))
        size = xp.where(fit.weights > 0, column, xp.inf).min()
        distance = 2 * (xp.abs(violations).max() + margin_size(problem)) / size
        charges = xp.where(np.repeat(free, fit.num_scores), xp.abs(gradient) * distance, xp.inf)
        at_theta = xp.fmin(at_theta, charges)
    if ridge.ndim == 1:
        exact = xp.where(ridge > 0, ratio(gradient * gradient, 2 * ridge), xp.inf)
        return xp.minimum(exact, at_theta).sum()
    is_free = ops.diagonal(ridge) == 0
    penalised = xp.where(is_free, 0, gradient)
    exact = dot(penalised, Factor.of(ridge, is_free.astype(ridge.dtype)).solve(penalised)) / 2
    return xp.minimum(exact + xp.where(is_free, at_theta, 0).sum(), at_theta.sum())


def clear_of_margin(problem: Problem, point: Point) -> tuple[Array, Array]:
    """A factor just over 1 that moves θ's support vectors off the margin, and the objective then.

    A row that rounding leaves just inside the margin costs its whole weight times the error, but
    just outside only its multiplier times the error. The size of that error depends on the data, so
    two factors are tried.
    """
    factors = 1 + eps(point.theta) * xp.asarray([4, 128], point.theta.dtype)
    objectives = ops.vectorized_map(
        lambda factor: problem.objective(Point(factor * point.theta, factor * point.margins)),
        factors,
    )
    # After the smaller factor, one row may still be inside by less than the scores can show.
    unseen = eps(point.theta) * margin_size(problem) * hinge_fit(problem.fit).weights.max()
    is_larger_better = objectives[1] < objectives[0] + unseen
    return ops.select(is_larger_better, (factors[1], objectives[1]), (factors[0], objectives[0]))


class Ties(NamedTuple):
    """The interior-point scaling of terms max_k v_ik: how multipliers respond to changes in v.

    Attributes:
        stiffness: (m, K), D ≈ multiplier/slack. A large D_ik holds v_ik at its row's max.
        shares: each row of D over its sum.
        stiffest: (m,), the k with the largest D. Measuring from it avoids cancellation.
    """

    stiffness: Array
    shares: Array
    stiffest: Array

    @classmethod
    def of(cls, stiffness: Array) -> "Ties":
        shares = ratio(stiffness, stiffness.sum(1, keepdims=True))
        return cls(stiffness, shares, stiffness.argmax(1).astype(xp.int32))

    def centred(self, values: Array) -> Array:
        """(m, K) values less each row's mean under its shares."""
        values = values - ops.pick(values, self.stiffest)[:, None]
        return values - ops.row_dots(self.shares, values)[:, None]

    def pulls(self, values: Array) -> Array:
        """D_ik·(values_ik − t_i), for the levels t that make each row sum to 0."""
        return self.stiffness * self.centred(values)


class MarginSystem(NamedTuple):
    """Q·x + Σ w_i·λ_ik·∇v_ik = b, where λ_ik = D_ik·(g_ik + ∇v_ik·x − t_i) sums to 0 in each row.

    Eliminating λ and the levels t leaves one symmetric matrix in x.
    """

    problem: Problem
    ties: Ties
    factor: FactoredHessian

    @classmethod
    def of(cls, problem: Problem, stiffness: Array) -> "MarginSystem":
        ties, weights = Ties.of(stiffness), hinge_fit(problem.fit).weights * stiffness.sum(1)
        iterates = not can_factor_covariances(problem)
        factor = factored_covariances(problem, ties.shares, weights, None, None, iterates)
        return cls(problem, ties, factor)

    @property
    def fit(self) -> HingeFit:
        return hinge_fit(self.problem.fit)

    @compiled()
    def solve(self, b: Array, offsets: Array) -> tuple[Array, Array]:
        """x and λ, for the offsets g."""
        fit, pulls = self.fit, self.ties.pulls(offsets)
        b = b - fit.transpose_times(fit.violation_slopes(fit.weights[:, None] * pulls))
        x = self.problem.without_shifts(self.factor.solve(self.problem.without_shifts(b)))
        return x, pulls + self.ties.pulls(fit.violation_changes(fit.margins(x)))
