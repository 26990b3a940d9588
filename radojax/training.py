"""A rado loss for the training step of a network."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import compiled
from radojax._data import (
    Examples,
    check_class_labels,
    check_labels,
    class_probabilities,
    read_examples,
)
from radojax._utils import Data, checks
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

    Soft labels give the expected loss under them, which needs a pair that two moments settle.

    For mean-variance the estimate and its gradient are unbiased. With Hadamard rados they are exact
    while n is a power of two above the batch size. The exp and max losses mislead on a sample, and
    give a warning.

    Args:
        key: a JAX key; use a new one in each step.
        scores: (m,) for two classes, or (m, K).
        labels: for two classes, (m,): ±1, booleans, or the probabilities of the positive class,
            such as 0 and 1. For several, (m,) integers from 0 to K − 1, or (m, K) probabilities.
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
    count = None if table.ndim == 1 else table.shape[1]
    examples = read_examples(table.reshape(len(table), -1), labels, mask, num_classes=count)
    require_room_for_rados(n, examples.X.shape[1], examples.X.dtype)
    loss = _batch_loss(key, examples, pair, n, method)
    if not checks.is_traced(loss) and not checks.is_clean(loss):
        _explain(examples, pair)
    return loss


@compiled(3, 4)
def _batch_loss(key: Array, examples: Examples, pair: LossPair, n: int, method: str) -> Array:
    scores, m = examples.rows().rows, len(examples.X)
    means = _label_means(examples)
    # The margins are the edges of a model whose weights are 1, with a column for each class. The
    # offsets' law does not depend on the labels, so a soft one moves only the center.
    signs = jnp.where(means < 0, -1, 1).astype(scores.dtype)
    rados = sample_rados(key, signs * scores, jnp.ones(m), n, method=method, mask=examples.mask)
    centers = (means * scores).sum(0) / 2
    size, one = rados.num_examples.astype(scores.dtype), jnp.ones((), scores.dtype)

    def of_one_class(center: Array, offsets: Array) -> Array:
        if pair.facts.from_moments is None:
            is_hard = (jnp.abs(means) == 1).all(where=examples.weights()[:, None] != 0)
            return split_loss(pair, center, offsets, size, one) * jnp.where(is_hard, 1, jnp.nan)
        # The center is the exact mean, so the second moment about it is unbiased.
        return moment_loss(pair, center, jnp.square(offsets).mean(), size)

    return jax.vmap(of_one_class, (0, 1))(centers, rados.offsets).sum() / size


def _label_means(examples: Examples) -> Array:
    """(m, classes): the mean of each ±1 label, or NaN if the labels are not valid."""
    labels, counted = examples.labels.astype(examples.X.dtype), examples.weights() != 0
    if (count := examples.X.shape[1]) > 1:
        return 2 * class_probabilities(labels, count, counted) - 1
    labels = jnp.where(counted, labels, 1)[:, None]
    signs = labels * jnp.where((jnp.abs(labels) == 1).all(), 1, jnp.nan)
    return jnp.where(((labels >= 0) & (labels <= 1)).all(), 2 * labels - 1, signs)


def _explain(examples: Examples, pair: LossPair) -> None:
    """Names the concrete value that spoilt the loss."""
    scores, count = examples.X, examples.X.shape[1]
    kept = np.ones(len(scores), bool) if examples.mask is None else np.asarray(examples.mask) != 0
    checks.require_finite("scores", scores, rows=kept)

    def check(labels: np.ndarray) -> None:
        if count > 1:
            check_class_labels(labels, count)
        elif not ((labels >= 0) & (labels <= 1)).all():
            check_labels(labels)
        if (labels % 1).any() and pair.facts.from_moments is None:
            raise ValueError(
                f"Soft labels need a pair that two moments settle, got {pair.name!r}. Use "
                "SQUARE_MEAN_VARIANCE, or fit_multinomial for the logistic loss."
            )

    examples.explain(np.nan, None, check)
