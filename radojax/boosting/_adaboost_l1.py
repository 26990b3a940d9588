"""AdaBoost+L1: boosting that refits the features in use within a growing ℓ1 budget."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from radojax._backend import compiled, eps, ops, pytree, ratio, replace, scan
from radojax._problems import Penalty, Problem, RadoFit, Scaling
from radojax._utils import Data, Scalar, checks
from radojax.boosting._intercept import Boosted
from radojax.pairs import LOG_EXP
from radojax.rados import GroupRados, Rados, as_uniform, build
from radojax.regularizers import LInf, Regularizer
from radojax.solvers import (
    Log,
    LogSize,
    Newton,
    NewtonState,
    RaySearch,
    default_tol,
    drive,
    require_room_for_hessian,
    without_derivatives,
)

_STEPS_PER_ROUND = 30  # A refit starts next to its optimum, and usually takes one to three.


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class BoostL1Result:
    """A finished run of `boost_l1`.

    Attributes:
        theta: (d,), the final weights.
        features: (T,), the feature with the largest edge in each round.
        edges: (T,), that edge, with its sign.
        budgets: (T,), the bound r_t on Σ_k π*_k·|θ_k|.
        log_risk: (T,), log mean_j exp(−θ_t·π_j) after each round.
        residuals: (T,), how near each refit came to its optimum, as in `Solution`.
        iterates: what `path` returns.

    Example:
        >>> print(rj.boost_l1([[1.0], [-0.5]], num_rounds=3).path().shape)
        (3, 1)
    """

    theta: Array
    features: Array
    edges: Array
    budgets: Array
    log_risk: Array
    residuals: Array
    iterates: Array

    def path(self) -> Array:
        """(..., T, d): θ after each round."""
        return self.iterates


def boost_l1(
    rados: Rados | Data, *, num_rounds: int = 1000, shrinkage: Scalar = 1.0
) -> BoostL1Result:
    """Runs AdaBoost+L1, from Figure 1 of Xi, Xiang, Ramadge and Schapire (2009).

    Features are scaled by π*_k = max_j |π_jk|, and each may be used with either sign. A round adds
    the signed feature with the largest edge e, and raises the budget by ν·atanh(e). It then
    minimises the exponential loss over the features in use, with non-negative coefficients that sum
    to at most the budget. On separable data the normalised margin tends to the largest ℓ1 margin.

    Args:
        rados: `Rados`, or any (n, d) array, such as `edges(X, y)` to boost on examples.
        num_rounds: T; static under `jit`.
        shrinkage: ν, in (0, 1].

    Example:
        >>> result = rj.boost_l1(rj.edges([[1.0], [1.0], [1.0]], [1, 1, 0]), num_rounds=5)
        >>> print(f"{result.theta[0]:.3f} {np.log(2) / 2:.3f}")
        0.347 0.347
    """
    rados = as_uniform(rados) if isinstance(rados, GroupRados) else rados
    boosted = Boosted.of(rados, None)
    center, offsets, classes = boosted
    d, dtype = len(center), center.dtype
    rounds = checks.count("num_rounds", num_rounds, most=checks.MAX_ROUNDS)
    checks.require_room(f"A path of {rounds:,} rounds", (rounds, d), dtype, "Use fewer rounds.")
    require_room_for_hessian(d, dtype, "Use boost, which needs no such matrix.")
    shrinkage = checks.scalar("shrinkage", shrinkage, "in (0, 1]", lambda v: (v > 0) & (v <= 1))
    result = _boost(center, offsets, checks.cast(shrinkage, dtype), rounds)
    if not checks.is_clean(result.theta):
        checks.require_finite("rados.center", center)
        checks.require_finite("rados", offsets, source=rados)
    if classes is not None:
        iterates = boosted.intercept_for(result.theta).added_to(result.iterates)
        result = replace(result, theta=iterates[-1], iterates=iterates)
    return result


class _Allowed(Regularizer):
    """The constraint as a penalty that is 0 where it is met, and whose prox is a projection."""

    budget: Array
    signs: Array  # (2, d): whether each feature may be positive, and whether negative.

    def penalty(self, theta: Array) -> Array:
        return jnp.zeros((), theta.dtype)

    def penalty_prox(self, theta: Array, weight: Array) -> Array:
        theta = jnp.where(jnp.where(theta > 0, self.signs[0], self.signs[1]), theta, 0)
        # By Moreau's identity, what the ℓ∞ prox takes off is the projection on the ℓ1 ball.
        return theta - LInf(1.0).penalty_prox(theta, self.budget)


class _Round(NamedTuple):
    newton: NewtonState
    allowed: _Allowed
    residual: Array


@compiled(3, work=lambda center, offsets, _, rounds: offsets.size * rounds // 16)
def _boost(center: Array, offsets: Array, shrinkage: Array, num_rounds: int) -> BoostL1Result:
    d, one = len(center), jnp.ones_like(shrinkage)
    center, offsets, shrinkage = without_derivatives("boost_l1", (center, offsets, shrinkage))
    largest = jnp.abs(center[None] + offsets).max(0)
    scaled = {"center": ratio(center, largest), "offsets": ratio(offsets, largest[None])}
    fit = RadoFit.of(build(Rados, **scaled, num_examples=one), LOG_EXP, one)
    problem: Problem = Problem.of(fit, None, Scaling(jnp.ones_like(center)))
    method, tol = Newton(RaySearch.NOWHERE), default_tol(one.dtype) * one

    def refit(state: _Round) -> _Round:
        bounded = problem._replace(penalty=Penalty.of(state.allowed, problem.scaling.units))
        log = Log.empty(center, jnp.int32(_STEPS_PER_ROUND), LogSize(_STEPS_PER_ROUND, False))
        outcome = drive(method, bounded, method.resume(bounded, state.newton), tol, log)
        return _Round(outcome.state, state.allowed, outcome.residual)

    def one_round(state: _Round, _: None) -> tuple[_Round, tuple[Array, ...]]:
        assert state.newton.derivatives is not None
        edges = -state.newton.derivatives.gradient
        k = jnp.abs(edges).argmax()
        # An edge of 1 would ask for an infinite budget.
        raised = shrinkage * jnp.arctanh(jnp.minimum(jnp.abs(edges[k]), 1 - eps(one)))
        signs = state.allowed.signs.at[(edges[k] < 0).astype(jnp.int32), k].set(True)
        allowed = replace(state.allowed, budget=state.allowed.budget + raised, signs=signs)
        # Once no edge is left, the weights are the unconstrained optimum and stay as they are.
        state = state._replace(allowed=allowed)
        state = ops.only_if(jnp.abs(edges[k]) > 8 * eps(one), refit, state, state)
        log_risk = state.newton.objective - problem.loss_at_zero
        record = (k.astype(jnp.int32), edges[k], allowed.budget, log_risk, state.residual)
        return state, (*record, ratio(state.newton.theta, largest))

    newton = method.init(problem, jnp.zeros_like(center))
    derivatives = problem.fit.derivatives(newton.point, one, newton.steps)
    newton = newton._replace(
        derivatives=derivatives, known=jnp.array(True), objective=derivatives.loss
    )
    start = _Round(newton, _Allowed(1.0, 0 * one, jnp.zeros((2, d), bool)), 0 * one)
    start = start._replace(allowed=replace(start.allowed, omega=one))
    _, (features, edges, budgets, log_risk, residuals, path) = scan(
        one_round, start, length=num_rounds
    )
    path = path + 0 * budgets[-1]  # A NaN anywhere has reached the budget.
    return BoostL1Result(path[-1], features, edges, budgets, log_risk, residuals, path)
