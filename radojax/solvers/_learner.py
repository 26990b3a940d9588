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
from radojax.solvers._problem import Penalty, objective_scale

TOLERANCE = 1e-4

# Long steps hurry an outlier down its exponential tail. Short ones rescue a step that is too long
# because the sample missed an example that enters fewer than one rado in n.
_LENGTHS = np.array([1, 2, 4, 8, 16, 0.5, 0.25, 0.1, 0.03, 0.01, 3e-3, 1e-3, 1e-4, 1e-6, 1e-8, 0])


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class Proposal:
    """Trial points along a proximal Newton step. Only `points` goes to the holder.

    Attributes:
        points: (16, d); the first is the Newton step's end, and the last is the current θ.
        penalties: (16,), ω·Ω at each.
        objective: the objective at the current θ.
        residual: the current θ's residual, as in `Solution`. Stop when it is below about 1e-4.
    """

    points: Array
    penalties: Array
    objective: Array
    residual: Array


def tilted_proposal(rados: TiltedRados, *, regularizer: Regularizer | None = None) -> Proposal:
    """Takes minus the rados' center as the gradient and their covariance as the Hessian.

    Example:
        >>> X, y, theta = [[1.0], [2.0], [3.0]], [0, 1, 1], jnp.zeros(1)
        >>> for key in jax.random.split(jax.random.key(0), 8):
        ...     rados = rj.sample_tilted_rados(key, theta, X, y)  # holder
        ...     proposal = rj.tilted_proposal(rados, regularizer=rj.Ridge(0.5))  # learner
        ...     losses = rj.trial_losses(theta, proposal.points, X, y)  # holder
        ...     theta = rj.tilted_accept(proposal, losses)  # learner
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
    proposal = propose(rados, bind(regularizer, len(theta), theta.dtype), tol)
    rados.explain(proposal.residual)
    _checks.require_finite("rados.loss", rados.loss[None])
    return proposal


def tilted_accept(proposal: Proposal, losses: Data) -> Array:
    """(d,): the next θ, a trial point with the lowest objective or nearly so.

    Args:
        proposal: from `tilted_proposal`.
        losses: the holder's `trial_losses` at `proposal.points`.
    """
    losses = _checks.floats("losses", losses)
    if losses.shape != proposal.penalties.shape:
        raise ValueError(
            f"losses must have shape {proposal.penalties.shape}, one per trial point, got "
            f"{losses.shape}."
        )
    # A far trial point may overflow, and is then passed over; the current θ may not.
    _checks.require_finite("losses[-1:]", losses[-1:])
    return jnp.where(jnp.isfinite(losses[-1]), choose(proposal, losses)[0], jnp.nan)


@jax.jit
def choose(proposal: Proposal, losses: Array) -> tuple[Array, Array]:
    """The point to move to, and the change in the objective."""
    changes = (losses - losses[-1]) + (proposal.penalties - proposal.penalties[-1])
    changes = jnp.where(jnp.isnan(changes), jnp.inf, changes)
    # The whole step wins near-ties, since only its end has the prox's exact zeros.
    whole = changes[0] <= 0.8 * changes.min() + 4 * eps(losses) * proposal.penalties[-1]
    index = jnp.where(whole, 0, changes.argmin())
    return proposal.points[index], changes[index]


@jax.jit
def propose(rados: TiltedRados, regularizer: Regularizer | None, tol: Array) -> Proposal:
    """`tilted_proposal` on checked arguments."""
    theta, (n, d) = rados.theta, rados.offsets.shape
    penalty = Penalty(regularizer, theta)
    objective = rados.loss + penalty(theta)
    scale = objective_scale(objective, rados.num_examples.astype(theta.dtype) * math.log(2))
    # The inverse of a sample covariance is too large, by about 1/(1 − d/n).
    hessian = dot(rados.offsets.T, rados.offsets) / max(n - d, n / 2)
    reference = 4 * (jnp.diagonal(hessian) + jnp.square(rados.center))
    step = newton_step(theta, -rados.center, hessian, penalty, reference, scale, tol)
    # θ + (target − θ) keeps the target's zeros, and length 0 gives θ itself.
    points = theta[None] + _LENGTHS.astype(theta.dtype)[:, None] * (step.target - theta)[None]
    return Proposal(points, jax.vmap(penalty)(points), objective, step.residual)
