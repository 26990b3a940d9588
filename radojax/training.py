"""A rado loss for the training step of a network."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._data import Examples, read_examples
from radojax._ground import Data, checks, compiled
from radojax.objectives import moment_loss, split_loss
from radojax.pairs import SQUARE_MEAN_VARIANCE, LossPair, check_pair
from radojax.rados import METHODS, require_room_for_rados, sample_rados


def batch_loss(
    key: Array,
    scores: Data,
    labels: Data,
    *,
    pair: LossPair = SQUARE_MEAN_VARIANCE,
    n: int = 256,
    method: str = "hadamard",
    mask: Data | None = None,
) -> Array:
    """An estimate of the batch's mean example loss, from n rados of its margins.

    It stands where `optax.softmax_cross_entropy_with_integer_labels(scores, labels).mean()` would.
    For several classes, an example's loss is the sum of each class's loss against the rest.

    For mean-variance the estimate and its gradient are unbiased. With Hadamard rados they are exact
    while n is a power of two above the batch size. The exp and max losses mislead on a sample, and
    give a warning.

    Args:
        key: a JAX key; use a new one in each step.
        scores: (m,) for two classes, or (m, K).
        labels: (m,): ±1, 0/1 or booleans for two classes; integers from 0 to K − 1 for several.
        pair: the pair whose rado loss to use.
        n: the number of rados; static under `jit`.
        method: the sampler, as in `sample_rados`.
        mask: (m,) booleans; rows where it is False are left out, whatever they hold.

    Example:
        >>> print(f"{rj.batch_loss(jax.random.key(0), [2.0, 0.0, -1.0], [1, 1, 0]):.4f}")
        0.6667
    """
    key, n = checks.key(key), checks.count("n", n)
    method = checks.choice("method", method, METHODS)
    if check_pair(pair).facts.misleads_when_sampled:
        warnings.warn(
            f"The rado loss of pair {pair.name!r} misleads on a sample of rados: it can fall while "
            "the loss on the examples rises. Use SQUARE_MEAN_VARIANCE, or a loss on the examples "
            "such as optax's.",
            UserWarning,
            stacklevel=2,
        )
    table = checks.floats_in_place("scores", scores)
    if table.ndim not in (1, 2) or table.shape[1:] == (1,):
        raise ValueError(
            f"scores must have shape (m,) for two classes or (m, K) for K, got {table.shape}."
            " For a single output, pass scores[:, 0]."
        )
    examples = read_examples(table[:, None] if table.ndim == 1 else table, labels, mask)
    require_room_for_rados(n, examples.X.shape[1], examples.X.dtype)
    loss = _batch_loss(key, examples, pair, n, method)
    if not checks.is_traced(loss) and not checks.is_clean(loss):
        _explain(examples)
    return loss


@compiled(3, 4)
def _batch_loss(key: Array, examples: Examples, pair: LossPair, n: int, method: str) -> Array:
    scores, (m, count) = examples.rows().rows, examples.X.shape
    if count == 1:
        signs = examples.signs()[:, None]
    else:
        labels = examples.labels.astype(jnp.float32)
        members = labels[:, None] == jnp.arange(count, dtype=jnp.float32)[None]
        known = members.any(1) | (examples.weights() == 0)
        signs = jnp.where(known[:, None], jnp.where(members, 1, -1), jnp.nan).astype(scores.dtype)
    # The margins are the edges of a model whose weights are 1, with a column for each class.
    rados = sample_rados(key, signs * scores, jnp.ones(m), n, method=method, mask=examples.mask)
    size, one = rados.num_examples.astype(scores.dtype), jnp.ones((), scores.dtype)

    def of_one_class(center: Array, offsets: Array) -> Array:
        if pair.facts.from_moments is None:
            return split_loss(pair, center, offsets, size, one)
        # The center is the exact mean, so the second moment about it is unbiased.
        return moment_loss(pair, center, jnp.square(offsets).mean(), size)

    return jax.vmap(of_one_class, (0, 1))(rados.center, rados.offsets).sum() / size


def _explain(examples: Examples) -> None:
    """Names the concrete value that spoilt the loss."""
    scores, count = examples.X, examples.X.shape[1]
    kept = np.ones(len(scores), bool) if examples.mask is None else np.asarray(examples.mask) != 0
    checks.require_finite("scores", scores, rows=kept)
    if count > 1:
        strays = np.setdiff1d(np.asarray(examples.labels)[kept], np.arange(count))
        if len(strays):
            raise ValueError(f"labels must be integers from 0 to {count - 1}, got {strays[:10]}.")
        examples = examples._replace(labels=np.ones(len(scores)))
    examples.explain(np.nan, None)
