"""The learner's side of the tilted rounds. Nothing here sees an example."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax import _checks
from radojax._checks import Data
from radojax._linalg import dot, eps
from radojax._pytree import pytree
from radojax.rados._types import TiltedRados
from radojax.regularizers._base import Regularizer, bind
from radojax.solvers._model import newton_step
from radojax.solvers._problem import Penalty, objective_noise, objective_scale

TOLERANCE = 1e-4

_MEMORY = 6

# The last few rescue a step that is huge because the sample missed some curvature.
_LENGTHS = np.concatenate([2.0 ** -np.arange(7), 8.0 ** -np.arange(3, 11), [0]])


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class Proposal:
    """Trial points along a proximal Newton step. Only `points` goes to the holder.

    Attributes:
        points: (16, d), from the whole step down to the current θ, which is last.
        allowances: (16,), by how much the loss at each may exceed the last's and be accepted.
        objective: the objective at the current θ.
        residual: the current θ's residual, as in `Solution`. Stop when it is below about 1e-4.
        thetas: (6, d), the θ of the last few rounds, for the next proposal.
        centers: (6, d), the centers of their rados.
    """

    points: Array
    allowances: Array
    objective: Array
    residual: Array
    thetas: Array
    centers: Array


def tilted_proposal(
    rados: TiltedRados, *, regularizer: Regularizer | None = None, previous: Proposal | None = None
) -> Proposal:
    """Takes minus the rados' center as the gradient and their covariance as the Hessian.

    Args:
        rados: drawn for the current θ.
        regularizer: ω·Ω, or None.
        previous: the last round's proposal. Its exact gradients correct the sampled Hessian, which
            misses outliers that enter fewer than one rado in n. It saves rounds on any data.

    Example:
        >>> X, y = [[1.0], [2.0], [3.0]], [0, 1, 1]
        >>> theta, ridge, proposal = jnp.zeros(1), rj.Ridge(0.5), None
        >>> for key in jax.random.split(jax.random.key(0), 8):
        ...     rados = rj.sample_tilted_rados(key, theta, X, y)
        ...     proposal = rj.tilted_proposal(rados, regularizer=ridge, previous=proposal)
        ...     losses = rj.trial_losses(proposal.points, X, y)
        ...     theta = rj.tilted_accept(proposal, losses)
        >>> print(f"{theta[0]:.2f}")
        0.49
    """
    if not isinstance(rados, TiltedRados):
        raise TypeError(
            f"rados must be TiltedRados from sample_tilted_rados, got {type(rados).__name__}. "
            "Uniform rados go to fit_rados or boost."
        )
    theta = _checks.vector("rados.theta", rados.theta)
    tol = _checks.cast(TOLERANCE, theta.dtype)
    memory = no_memory(theta) if previous is None else (previous.thetas, previous.centers)
    proposal = propose(rados, memory, bind(regularizer, len(theta), theta.dtype), tol)
    rados.explain(proposal.residual)
    _checks.require_finite("rados.loss", rados.loss[None])
    return proposal


def tilted_accept(proposal: Proposal, losses: Data) -> Array:
    """(d,): the furthest trial point at which the objective fell enough, or else the current θ.

    Args:
        proposal: from `tilted_proposal`.
        losses: the holder's `trial_losses` at `proposal.points`.
    """
    losses = _checks.floats("losses", losses)
    if losses.shape != proposal.allowances.shape:
        raise ValueError(
            f"losses must have shape {proposal.allowances.shape}, one per trial point, got "
            f"{losses.shape}."
        )
    # A far trial point may overflow, and is then passed over; the current θ may not.
    _checks.require_finite("losses[-1:]", losses[-1:])
    return jnp.where(jnp.isfinite(losses[-1]), proposal.points[accepted(proposal, losses)], jnp.nan)


def accepted(proposal: Proposal, losses: Array) -> Array:
    """The index of the point to move to."""
    return (losses - losses[-1] <= proposal.allowances).argmax()


def no_memory(theta: Array) -> tuple[Array, Array]:
    """The `thetas` and `centers` before the first round."""
    blank = jnp.full((_MEMORY, len(theta)), jnp.nan, theta.dtype)
    return blank, blank


@jax.jit
def propose(
    rados: TiltedRados, memory: tuple[Array, Array], regularizer: Regularizer | None, tol: Array
) -> Proposal:
    theta, (n, d) = rados.theta, rados.offsets.shape
    thetas = jnp.concatenate([memory[0][1:], theta[None]])
    centers = jnp.concatenate([memory[1][1:], rados.center[None]])
    penalty = Penalty(regularizer, theta)
    objective = rados.loss + penalty(theta)
    scale = objective_scale(objective, rados.num_examples.astype(theta.dtype) * math.log(2))
    # The inverse of a sample covariance is too large, by about 1/(1 − d/n).
    sampled = dot(rados.offsets.T, rados.offsets) / max(n - d, n / 2)
    hessian = _corrected(sampled, jnp.diff(thetas, axis=0), -jnp.diff(centers, axis=0), scale)
    reference = 4 * (jnp.diagonal(sampled) + jnp.square(rados.center))
    step = newton_step(theta, -rados.center, hessian, penalty, reference, scale, tol)
    lengths = _LENGTHS.astype(theta.dtype)
    points = (1 - lengths[:, None]) * theta[None] + lengths[:, None] * step.target[None]
    penalties = jax.vmap(penalty)(points)
    noise = objective_noise(objective, theta, 4 * jnp.diagonal(sampled))
    allowances = penalties[-1] - penalties + 0.1 * lengths * jnp.minimum(step.slope, 0) + noise
    return Proposal(points, allowances, objective, step.residual, thetas, centers)


def _corrected(hessian: Array, steps: Array, changes: Array, scale: Array) -> Array:
    """BFGS updates that make the Hessian agree with how the gradient changed over recent steps."""

    def update(hessian: Array, secant: tuple[Array, Array]) -> tuple[Array, None]:
        step, change = secant
        predicted = dot(hessian, step)
        seen, expected = dot(step, change), dot(step, predicted)
        # A long step describes the curvature of somewhere else, and a tiny one only rounding.
        local = (seen < 1e-3 * scale) & (seen > 1e4 * eps(step) ** 2 * scale) & (expected > 0)
        added = jnp.outer(change, change / seen) - jnp.outer(predicted, predicted / expected)
        return jnp.where(local, hessian + added, hessian), None

    return jax.lax.scan(update, hessian, (steps, changes))[0]
