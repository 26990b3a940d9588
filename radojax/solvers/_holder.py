"""The data holder's side of the tilted rounds: the only side that sees examples."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from radojax import _checks, _examples
from radojax._checks import Data
from radojax._examples import Examples
from radojax._linalg import dot
from radojax._sharding import Layout, layout_of, over_rows
from radojax.objectives import masked_loss
from radojax.pairs import LOG_EXP
from radojax.rados._tilted import tilted_offsets
from radojax.rados._types import TiltedRados, build


def sample_tilted_rados(
    key: Array, theta: Data, X: Data, y: Data, *, n: int | None = None, mask: Data | None = None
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

    Example:
        >>> print(rj.sample_tilted_rados(jax.random.key(0), [0.0], [[2.0], [4.0]], [1, 1]).center)
        [3.]
    """
    key, examples = _checks.key(key), _examples.read(X, y, mask)
    d = examples.X.shape[1]
    theta = _checks.vector("theta", theta, size=d).astype(examples.X.dtype)
    rados = _sample(key, theta, examples, num_tilted(n, d), layout_of(examples.X))
    examples.explain(rados.loss, X)
    return rados


def trial_losses(theta: Data, points: Data, X: Data, y: Data, *, mask: Data | None = None) -> Array:
    """(k,): the logistic loss at each of the (k, d) `points`, less the loss at `theta`.

    The differences are taken example by example. Near the optimum they are far smaller than the
    rounding of the whole loss in float32.

    Example:
        >>> print(rj.trial_losses([0.0], [[100.0], [-1.0]], [[2.0]], [1]).round(3))
        [-0.693  1.434]
    """
    examples = _examples.read(X, y, mask)
    theta = _checks.vector("theta", theta, size=examples.X.shape[1]).astype(examples.X.dtype)
    points = _checks.matrix("points", points).astype(theta.dtype)
    if points.shape[1] != len(theta):
        raise ValueError(f"points must have shape (k, {len(theta)}), got {points.shape}.")
    _checks.require_finite("points", points)
    losses = _losses(theta, points, examples, layout_of(examples.X))
    examples.explain(losses, X)
    return losses


def num_tilted(n: int | None, d: int) -> int:
    """Checks `n`, or picks enough rados for a well-conditioned estimate of the Hessian."""
    return max(256, 8 * d) if n is None else _checks.count("n", n)


@functools.partial(jax.jit, static_argnums=(3, 4))
def _sample(key: Array, theta: Array, examples: Examples, n: int, layout: Layout) -> TiltedRados:
    def local(shared: tuple[Array, Array], X: Array, signs: Array) -> TiltedRados:
        return draw(*shared, X, signs, n, layout)

    return over_rows(local, layout, (key, theta), examples.rows(), examples.signs())


@functools.partial(jax.jit, static_argnums=3)
def _losses(theta: Array, points: Array, examples: Examples, layout: Layout) -> Array:
    def local(shared: tuple[Array, Array], X: Array, signs: Array) -> Array:
        return loss_changes(*shared, X, signs, layout)

    return over_rows(local, layout, (theta, points), examples.rows(), examples.signs())


def draw(key: Array, theta: Array, X: Array, signs: Array, n: int, layout: Layout) -> TiltedRados:
    """Tilted rados from one device's rows, summed over the devices."""
    edges = X * signs[:, None]
    z = dot(edges, theta)
    fields = {
        "center": (jax.nn.sigmoid(-z)[:, None] * edges).sum(0),
        "offsets": tilted_offsets(key, edges, z, n, layout.before(len(X))),
        "num_examples": (signs != 0).sum(dtype=jnp.int32),
        "loss": masked_loss(LOG_EXP, z, jnp.ones((), z.dtype), signs != 0),
    }
    return build(TiltedRados, theta=theta, **layout.total(fields))


def loss_changes(theta: Array, points: Array, X: Array, signs: Array, layout: Layout) -> Array:
    """`trial_losses` of one device's rows, summed over the devices."""
    z = (signs * dot(X, theta))[None]
    moves = signs[None] * dot(points - theta[None], X.T)
    near = jnp.log1p(jax.nn.sigmoid(-z) * jnp.expm1(-moves))
    far = jax.nn.softplus(-z - moves) - jax.nn.softplus(-z)
    return layout.total(jnp.where(jnp.abs(moves) < 1, near, far).sum(1))
