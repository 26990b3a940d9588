"""One round of tilted rados as four calls, for users who write the loop themselves.

`sample_tilted_rados` and `trial_losses` are the holder's side, the only one that sees examples.
`tilted_proposal` and `tilted_accept` are the learner's.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import Layout, compiled, eps, over_rows, pytree
from radojax._data import Design, Examples, read_examples
from radojax._problems import ExampleFit, Penalty, TiltedSample
from radojax._utils import Data, checks, frames
from radojax.pairs import LOG_EXP
from radojax.rados import TiltedPlan, TiltedRados, build
from radojax.regularizers import Regularizer, bind
from radojax.solvers._api import ROUNDS_TOLERANCE
from radojax.solvers.stopping import dense_model, residual_of

# Long steps speed up progress on an outlier's exponential tail. Short ones rescue a step that
# overshoots because the sample missed an example of probability under 1/n.
_LENGTHS = np.array([1, 2, 4, 8, 16, 0.5, 0.25, 0.1, 0.03, 0.01, 3e-3, 1e-3, 1e-4, 1e-6, 1e-8, 0])


def sample_tilted_rados(
    key: Array,
    theta: Data,
    X: Data,
    y: Data,
    *,
    n: int | None = None,
    mask: Data | None = None,
    sample_weight: Data | None = None,
) -> TiltedRados:
    """Draws rados that include example i with probability sigmoid(−θ·y_i·x_i).

    They carry no formal privacy guarantee, and a learner who chooses θ can single out examples.

    Args:
        key: a JAX key; use a new one in each round.
        theta: (d,), the learner's current weights.
        X: (m, d) features, which may be sharded by rows.
        y: (m,) labels.
        n: the number of rados; max(256, 8d) by default.
        mask: (m,) booleans; rows where it is False are left out.
        sample_weight: (m,). The center and the covariance are those of so many copies of each row;
            the rados themselves are then no sums of edges.

    Example:
        >>> print(rj.sample_tilted_rados(jax.random.key(0), [0.0], [[2.0], [4.0]], [1, 1]).center)
        [3.]
    """
    key, examples = checks.key(key), read_examples(X, y, mask, sample_weight)
    theta = checks.vector(
        "theta", theta, size=examples.X.shape[1], names=frames.column_names(X)
    ).astype(examples.X.dtype)
    rados = _sample(key, theta, examples, TiltedPlan.choose(n, examples.design), examples.layout)
    examples.explain(rados.loss, X)
    return rados


def trial_losses(
    theta: Data,
    points: Data,
    X: Data,
    y: Data,
    *,
    mask: Data | None = None,
    sample_weight: Data | None = None,
) -> Array:
    """(k,): the logistic loss at each of the (k, d) `points`, less the loss at `theta`.

    The differences are taken example by example. Near the optimum they are far smaller than the
    rounding of the whole loss in float32.

    Example:
        >>> print(rj.trial_losses([0.0], [[100.0], [-1.0]], [[2.0]], [1]).round(3))
        [-0.693  1.434]
    """
    examples = read_examples(X, y, mask, sample_weight)
    theta = checks.vector(
        "theta", theta, size=examples.X.shape[1], names=frames.column_names(X)
    ).astype(examples.X.dtype)
    points = checks.matrix(
        "points", frames.by_name("points", points, frames.column_names(X))
    ).astype(theta.dtype)
    if points.shape[1] != len(theta):
        raise ValueError(f"points must have shape (k, {len(theta)}), got {points.shape}.")
    checks.require_finite("points", points)
    losses = _losses(theta, points, examples, examples.layout)
    examples.explain(losses, X)
    return losses


@compiled(3, 4, work=lambda key, theta, examples, plan, _: examples.X.size * plan.n // 256)
def _sample(
    key: Array, theta: Array, examples: Examples, plan: TiltedPlan, layout: Layout
) -> TiltedRados:
    def local(shared: tuple[Array, Array], design: Design, signs: Array, weights: Array) -> dict:
        key, theta = shared
        fit = ExampleFit(LOG_EXP, jnp.ones((), theta.dtype), design, weights, signs, layout=layout)
        point = fit.at(theta)
        loss, center, offsets, _ = TiltedSample.draw(fit, key, point, plan, with_variances=False)
        loss += layout.total(0 * point.margins.sum())  # An infinite margin has a finite loss.
        return {"center": center, "offsets": offsets, "loss": loss}

    rows = examples.rows(), examples.signs(), examples.weights()
    fields = over_rows(local, layout, (key, theta), *rows)
    return build(TiltedRados, theta=theta, num_examples=examples.size(), **fields)


@compiled(3)
def _losses(theta: Array, points: Array, examples: Examples, layout: Layout) -> Array:
    def local(shared: tuple[Array, Array], design: Design, signs: Array, weights: Array) -> Array:
        theta, points = shared
        z = (signs * design.times(theta))[:, None]
        moves = signs[:, None] * design.times((points - theta[None]).T)
        near = jnp.log1p(jax.nn.sigmoid(-z) * jnp.expm1(-moves))
        far = jax.nn.softplus(-z - moves) - jax.nn.softplus(-z)
        return layout.total((weights[:, None] * jnp.where(jnp.abs(moves) < 1, near, far)).sum(0))

    rows = examples.rows(), examples.signs(), examples.weights()
    return over_rows(local, layout, (theta, points), *rows)


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class Proposal:
    """Trial points along a proximal Newton step. Only `points` goes to the holder.

    Attributes:
        points: (16, d); the first is the Newton step's end, and the last is the current θ.
        penalties: (16,), ω·Ω at each.
        objective: the objective at the current θ.
        residual: the current θ's residual, as this round's rados estimate it. Stop when it is below
            about 1e-4. It proves nothing; `fit_holders` runs the rounds with a sound stopping rule.

    Example:
        >>> rados = rj.sample_tilted_rados(jax.random.key(0), [0.0], [[2.0], [1.0]], [1, 0])
        >>> print(rj.tilted_proposal(rados).points.shape)
        (16, 1)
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
    theta = checks.vector("rados.theta", rados.theta)
    tol = checks.cast(ROUNDS_TOLERANCE, theta.dtype)
    proposal = _propose(rados, bind(regularizer, len(theta), theta.dtype), tol)
    rados.explain(proposal.residual)
    checks.require_finite("rados.loss", rados.loss[None])
    return proposal


def tilted_accept(proposal: Proposal, losses: Data) -> Array:
    """(d,): the next θ, a trial point with the lowest objective or nearly so.

    Args:
        proposal: from `tilted_proposal`.
        losses: the holder's `trial_losses` at `proposal.points`.

    Example:
        >>> X, y = [[2.0], [1.0]], [1, 0]
        >>> proposal = rj.tilted_proposal(rj.sample_tilted_rados(jax.random.key(0), [0.0], X, y))
        >>> losses = rj.trial_losses([0.0], proposal.points, X, y)
        >>> print(f"{rj.tilted_accept(proposal, losses)[0]:.1f}")
        0.4
    """
    losses = checks.floats("losses", losses)
    if losses.shape != proposal.penalties.shape:
        raise ValueError(
            f"losses must have shape {proposal.penalties.shape}, one per trial point, got "
            f"{losses.shape}."
        )
    # A far trial point may overflow, and is then passed over; the current θ may not.
    checks.require_finite("losses[-1:]", losses[-1:])
    return _choose(proposal, losses)


@compiled()
def _choose(proposal: Proposal, losses: Array) -> Array:
    changes = (losses - losses[-1]) + (proposal.penalties - proposal.penalties[-1])
    changes = jnp.where(jnp.isnan(changes), jnp.inf, changes)
    # The whole step wins near-ties, since only its end has the prox's exact zeros.
    whole = changes[0] <= 0.8 * changes.min() + 4 * eps(losses) * proposal.penalties[-1]
    point = proposal.points[jnp.where(whole, 0, changes.argmin())]
    return jnp.where(jnp.isfinite(losses[-1]), point, jnp.nan)


@compiled()
def _propose(rados: TiltedRados, regularizer: Regularizer | None, tol: Array) -> Proposal:
    theta = rados.theta
    penalty = Penalty.of(regularizer, jnp.ones_like(theta))
    objective = rados.loss + penalty(theta)
    scale = objective + eps(theta) ** 0.5 * math.log(2) * rados.num_examples.astype(theta.dtype)
    _, gradient, hessian, *_ = TiltedSample(rados.loss, rados.center, rados.offsets).derivatives()
    model, _ = dense_model(theta, gradient, hessian, penalty, scale, tol)
    # θ + (target − θ) keeps the target's zeros, and length 0 gives θ itself.
    points = theta[None] + _LENGTHS.astype(theta.dtype)[:, None] * (model.target - theta)[None]
    return Proposal(
        points, jax.vmap(penalty.__call__)(points), objective, residual_of(model.gain, scale)
    )
