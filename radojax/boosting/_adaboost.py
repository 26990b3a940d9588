"""Ω-R.AdaBoost: boosting a linear classifier on rados, steered by a regularizer."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import compiled, dot, pytree, ratio, replace, scan
from radojax._utils import Data, Scalar, checks, frames
from radojax.boosting._intercept import Boosted, Intercept
from radojax.rados import GroupRados, Rados, as_uniform
from radojax.regularizers import Regularizer, bind


@pytree
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class BoostResult:
    """A finished run of `boost`.

    Attributes:
        theta: (d,), the final weights.
        features: (T,), the feature picked in each round.
        edges: (T,), its capped edge r_t.
        steps: (T,), what the round added to its weight.
        log_risk: (T,), log mean_j exp(−θ_t·π_j + ω·Ω(θ_t)) after each round.
        max_edge: the cap γ that the run used.
        num_examples: m, if the run was on `Rados`; None if it was on a plain array.
        intercept: how a constant column's weight follows from the others, if there was one.

    Example:
        >>> print(rj.boost([[1.0, 0.0], [0.5, 1.0]], num_rounds=2).edges.round(2))
        [0.75 0.69]
    """

    theta: Array
    features: Array
    edges: Array
    steps: Array
    log_risk: Array
    max_edge: Array
    num_examples: Array | None = None
    intercept: Intercept | None = None

    def path(self) -> Array:
        """(..., T, d): θ after each round."""
        shape = (*self.steps.shape, self.theta.shape[-1])
        checks.require_room(
            "The path", shape, self.theta.dtype, "Use its features and steps instead."
        )
        path = _path(self.features, self.steps, self.theta.shape[-1])
        return path if self.intercept is None else self.intercept.added_to(path)

    def __repr__(self) -> str:
        if (
            checks.is_traced(self.theta) or np.ndim(self.theta) != 1
        ):  # Or a batch, or a placeholder.
            return f"BoostResult(theta={self.theta!r})"
        theta = np.array2string(
            np.asarray(self.theta), precision=4, threshold=12, max_line_width=200
        )
        return (
            f"BoostResult of {len(self.steps):,} rounds, on {len(np.unique(self.features))} of "
            f"{len(self.theta)} features\n"
            f"  log risk {self.log_risk[-1]:.6g}, least edge {np.abs(self.edges).min():.3g}\n"
            f"  theta {theta}"
        )


@compiled(2)
def _path(features: Array, steps: Array, d: int) -> Array:
    def add(theta: Array, move: tuple[Array, Array]) -> tuple[Array, Array]:
        theta += jax.nn.one_hot(move[0], d, dtype=steps.dtype) * move[1][..., None]
        return theta, theta

    # Adding in the booster's own order ends on its θ exactly, which a parallel cumsum would not.
    moves = (jnp.moveaxis(features, -1, 0), jnp.moveaxis(steps, -1, 0))
    path = scan(add, jnp.zeros((*steps.shape[:-1], d), steps.dtype), moves)[1]
    return jnp.moveaxis(path, 0, -2)


def boost(
    rados: Rados | Data,
    *,
    regularizer: Regularizer | None = None,
    num_rounds: int = 1000,
    max_edge: Scalar = 0.98,
    rank_capped: bool = False,
) -> BoostResult:
    """Runs Ω-R.AdaBoost, reconstructed from the proofs of Theorems 9 to 11 in Nock (2016).

    With π*_k = max_j |π_jk| and weights w on the rados, each round finds every feature's edge
    r_k = Σ_j w_j·π_jk/π*_k, its step α_k = atanh(r_k capped to ±γ)/π*_k, and the step's cost
    δ_k = ω·(Ω(θ + α_k·1_k) − Ω(θ)). It takes the step with the largest |r_k| − δ_k, the first on a
    tie. The regularizer acts through that choice alone: θ does not converge to the regularized
    optimum.

    A constant column of `Rados` is the intercept, and is never picked. The booster then works on
    the rados of the centred rows with the classes weighted alike, and sets the intercept at the
    end. θ ranks and classifies, but its scores are not log odds.

    Args:
        rados: `Rados`, or any (n, d) array. Given `edges(X, y)`, this is AdaBoost on examples.
            Of `GroupRados` in two classes, it boosts uniform rados of the rows that they stand for.
        regularizer: ω·Ω, or None.
        num_rounds: T, at most ten million; static under `jit`.
        max_edge: the cap γ, in (0, 1).
        rank_capped: rank features by their capped edges, as the paper's experiments do.

    Example:
        >>> result = rj.boost(rj.all_rados([[1.0, 0.0], [-2.0, 0.0]], [1, -1]), num_rounds=3)
        >>> print(result.features, result.path().shape)
        [0 0 0] (3, 2)
    """
    rados = as_uniform(rados) if isinstance(rados, GroupRados) else rados
    boosted = Boosted.of(rados, regularizer)
    center, offsets, classes = boosted
    names = rados.feature_names if isinstance(rados, Rados) else frames.column_names(rados)
    result = _boost(
        center,
        offsets,
        bind(regularizer, offsets.shape[1], offsets.dtype, names),
        checks.cast(checks.fraction("max_edge", max_edge), offsets.dtype),
        checks.count("num_rounds", num_rounds, most=checks.MAX_ROUNDS),
        bool(rank_capped),
    )
    if not checks.is_clean(result.theta):
        checks.require_finite("rados.center", center)
        checks.require_finite("rados", offsets, source=rados)
    if classes is not None:
        theta, intercept = boosted.completed(result.theta)
        result = replace(result, theta=theta, intercept=intercept)
    return replace(result, num_examples=rados.weight if isinstance(rados, Rados) else None)


@compiled(4, 5, work=lambda center, offsets, _, __, rounds, ___: offsets.size * rounds // 1024)
def _boost(
    center: Array,
    offsets: Array,
    regularizer: Regularizer | None,
    max_edge: Array,
    num_rounds: int,
    rank_capped: bool,
) -> BoostResult:
    n, d = offsets.shape
    largest = jnp.abs(center[None] + offsets).max(0)
    # The table has a row for each feature, so that a round reads memory in order. The center adds
    # the same amount to every log weight, so it is left out. A last row of ones makes the same
    # product sum the weights.
    table = jnp.concatenate([ratio(offsets, largest[None]).T, jnp.ones((1, n), offsets.dtype)])
    middle = ratio(center, largest)
    # A cap just below 1 may round up to it.
    cap = jnp.minimum(max_edge, 1 - jnp.finfo(offsets.dtype).epsneg)

    def one_round(state: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        theta, log_weights, sums = state
        edges = middle + sums[:-1] / sums[-1]
        capped = jnp.clip(edges, -cap, cap)
        angles = jnp.arctanh(capped)
        steps = ratio(angles, largest)
        costs = jnp.zeros_like(steps)
        if regularizer is not None:
            costs = regularizer.omega * regularizer.coordinate_costs(theta, steps)
        strength = jnp.abs(capped if rank_capped else edges)
        # Subtracting the best edge first keeps a small cost from being rounded away, so it can
        # still break a tie.
        k = jnp.where(largest > 0, (strength - strength.max()) - costs, -jnp.inf).argmax()
        # A round moves a log weight by little, so last round's normaliser prevents overflow.
        log_weights -= angles[k] * table[k] + jnp.log(sums[-1])
        sums = dot(table, jnp.exp(log_weights))
        log_z = jnp.log(sums[-1]) - angles[k] * middle[k] + costs[k]
        theta += jnp.where(jnp.arange(d) == k, steps, 0)
        return (theta, log_weights, sums), (k.astype(jnp.int32), capped[k], steps[k], log_z)

    log_weights = jnp.full(n, -math.log(n), offsets.dtype)
    sums = dot(table, jnp.exp(log_weights))
    start: tuple[Array, ...] = (jnp.zeros_like(center), log_weights, sums)
    (theta, *_), (features, edges, steps, log_z) = scan(one_round, start, length=num_rounds)
    log_risk = jnp.cumsum(log_z)
    valid = jnp.where(jnp.isfinite(table.sum() + middle.sum() + log_risk[-1]), 1, jnp.nan)
    return BoostResult(valid * theta, features, valid * edges, valid * steps, valid * log_risk, cap)
