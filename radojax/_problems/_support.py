"""The linear system of a ridge support vector machine, for its steps and its derivatives.

The machine minimises ½θᵀQθ + Σ_i w_i·max_k v_ik(θ), where v_ik is the amount by which class k
violates the margin of example i. Its dual has a row P_i of probabilities for each example. At the
optimum Qθ + Σ w_i·P_ik·∇v_ik = 0, and P_i is 0 but on the classes that attain the max.
"""

from typing import NamedTuple

from jax import Array

from radojax._backend import compiled, eps, ops, ratio, xp
from radojax._problems._hessian import FactoredHessian, factored_covariances
from radojax._problems._problem import Problem
from radojax._problems.losses import DataFit, ExampleFit, MultinomialFit, Point

HingeFit = ExampleFit | MultinomialFit


class Support(NamedTuple):
    """A machine's dual solution.

    Attributes:
        multipliers: (m, K), the probabilities P.
        stiffness: (m, K), large for the classes that attain a row's max, and 0 for the others. A
            row with two such classes is on the margin.
        is_strict: whether strict complementarity holds: no class attains a max with a probability
            of 0.
    """

    multipliers: Array
    stiffness: Array
    is_strict: Array


def hinge_fit(fit: DataFit) -> HingeFit:
    assert isinstance(fit, HingeFit)
    return fit


def lagrangian_gradient(problem: Problem, theta: Array, multipliers: Array) -> Array:
    """Qθ + Σ w_i·P_ik·∇v_ik."""
    fit = hinge_fit(problem.fit)
    slopes = fit.violation_slopes(fit.weights[:, None] * multipliers)
    return problem.penalty.apply(theta) + fit.transpose_times(slopes)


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
    return xp.where(objectives[1] < objectives[0], factors[1], factors[0]), objectives.min()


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
        return cls(problem, ties, factored_covariances(problem, ties.shares, weights))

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
