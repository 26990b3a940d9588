"""A rado loss for the training step of a network."""

import math
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import compiled
from radojax._data import Examples, check_class_labels, check_labels, class_probabilities, design_of
from radojax._utils import Data, checks, frames
from radojax.objectives import moment_loss, split_loss
from radojax.pairs import SQUARE_MEAN_VARIANCE, LossPair, check_pair, require_sum_of_terms
from radojax.rados import METHODS, require_room_for_rados, sample_rados


class _Batch(NamedTuple):
    """(m, K) scores, with K = 1 for two classes, and the labels, mask and weights as given."""

    scores: Any
    labels: Any
    mask: Any
    sample_weight: Any


def batch_loss(
    key: Array | None,
    scores: Data,
    labels: Data,
    *,
    pair: LossPair = SQUARE_MEAN_VARIANCE,
    n: int | None = None,
    method: str | None = None,
    mask: Data | None = None,
    sample_weight: Data | None = None,
) -> Array:
    """The batch's mean example loss, which is the loss on all 2^m rados of its margins.

    It stands where the mean of an optax loss would. With K classes, an example's loss is the sum of
    each class's loss against the rest. Soft labels give the expected loss under them. The mean is
    by weight, over all the leading axes, and is 0 if the batch has nothing in it.

    Giving `n` or `method` estimates it from a sample of rados instead. For mean-variance that is
    unbiased. The exp and max losses mislead on a sample, give a warning, and take no soft labels
    or weights.

    Args:
        key: a JAX key for the sample; use a new one in each step. Without a sample it may be None.
        scores: (m,) or (..., 1) for two classes, or (..., K).
        labels: for two classes, ±1, booleans, or the probabilities of the positive class, such as
            0 and 1. For K, (...) integers from 0 to K − 1, or (..., K) probabilities.
        pair: the pair whose loss to use.
        n: the number of rados to sample; 256 if only `method` is given. Static under `jit`.
        method: the sampler, as in `sample_rados`; "hadamard" if only `n` is given.
        mask: (...) booleans; rows where it is False are left out, whatever they hold.
        sample_weight: (...); a weight of k is k copies of the row.

    Example:
        >>> print(f"{rj.batch_loss(jax.random.key(0), [2.0, 0.0, -1.0], [1, 1, 0]):.4f}")
        0.6667
    """
    check_pair(pair)
    batch, is_exact = _read(scores, labels, mask, sample_weight), n is None and method is None
    if is_exact or not len(batch.scores):
        require_sum_of_terms(pair, batch.scores.dtype)
        loss = _exact_loss(batch, pair)
    else:
        n = checks.count("n", 256 if n is None else n)
        method = checks.choice("method", "hadamard" if method is None else method, METHODS)
        _check_sampling(pair, batch, n)
        loss = _sampled_loss(checks.key(key), batch, pair, n, method)
    if not checks.is_traced(loss) and not checks.is_clean(loss):
        _explain(batch, pair, is_exact)
    return loss


def _read(scores: Data, labels: Data, mask: Data | None, sample_weight: Data | None) -> _Batch:
    frames.require_one_row_order(
        scores=scores, labels=labels, mask=mask, sample_weight=sample_weight
    )
    table, given = checks.floats_in_place("scores", scores), checks.numeric("labels", labels)
    if not table.ndim or (table.ndim > 1 and not table.shape[-1]):
        raise ValueError(f"scores must have shape (m,), (..., 1) or (..., K), got {table.shape}.")
    leading, count = (table.shape, 1) if table.ndim == 1 else (table.shape[:-1], table.shape[-1])
    m = math.prod(leading)
    if given.shape not in (leading, table.shape):
        raise ValueError(
            f"labels must have shape {leading}, or {table.shape} for probabilities; got "
            f"{given.shape}.{checks.flattening_advice('labels', given.shape, leading)}"
        )

    def per_row(name: str, value: Data | None) -> Any:
        if value is not None and (value := checks.numeric(name, value)).shape != leading:
            raise ValueError(f"{name} must have shape {leading}, got {value.shape}.")
        return None if value is None else value.reshape(m).astype(table.dtype)

    given = given.reshape((m, count) if count > 1 and given.shape != leading else m)
    rows = per_row("mask", mask), per_row("sample_weight", sample_weight)
    return _Batch(table.reshape(m, count), given.astype(table.dtype), *rows)


def _check_sampling(pair: LossPair, batch: _Batch, n: int) -> None:
    require_room_for_rados(n, batch.scores.shape[1], batch.scores.dtype)
    if batch.sample_weight is not None and pair.facts.from_moments is None:
        raise ValueError(
            f"Sampled rados of pair {pair.name!r} take no weights. Leave out n and method."
        )
    if pair.facts.misleads_when_sampled:
        warnings.warn(
            f"The rado loss of pair {pair.name!r} misleads on a sample of rados: it can fall while "
            "the loss on the examples rises. Leave out n and method, or use SQUARE_MEAN_VARIANCE.",
            UserWarning,
            stacklevel=3,
        )


def _counted(batch: _Batch) -> tuple[Array, Array, Array]:
    """The scores, the mean of each ±1 label, and the weights; NaN for a bad label or weight."""
    scores, labels, mask, weights = batch
    weights = jnp.ones(len(scores), scores.dtype) if weights is None else weights
    if mask is not None:
        weights = jnp.where(mask == 1, weights, jnp.where(mask == 0, mask, jnp.nan))
    weights += jnp.where((weights >= 0) & (weights < jnp.inf), 0, jnp.nan)
    # A row of weight 0 still has a derivative in its weight, so only the mask hides values.
    kept = jnp.ones(len(scores), bool) if mask is None else mask != 0
    if (count := scores.shape[1]) > 1:
        means = 2 * class_probabilities(labels, count, kept) - 1
    else:
        labels = jnp.where(kept, labels, 1)[:, None]
        signs = labels * jnp.where((jnp.abs(labels) == 1).all(), 1, jnp.nan)
        means = jnp.where(((labels >= 0) & (labels <= 1)).all(), 2 * labels - 1, signs)
    return (scores if mask is None else jnp.where(kept[:, None], scores, 0)), means, weights


@compiled(1)
def _exact_loss(batch: _Batch, pair: LossPair) -> Array:
    scores, means, weights = _counted(batch)

    def losses(margins: Array) -> Array:
        return pair.terms_at(margins.ravel(), jnp.ones((), scores.dtype)).reshape(scores.shape)

    if scores.shape[1] > 1 and batch.labels.ndim == 1:  # Hard labels need only one side.
        terms = losses(means * scores)
    else:
        terms = ((1 + means) * losses(scores) + (1 - means) * losses(-scores)) / 2
    terms += 0 * jax.lax.stop_gradient(scores)  # An infinite score can have a finite loss.
    return _mean((weights * terms.sum(1)).sum(), weights.sum())


@compiled(2, 3, 4)
def _sampled_loss(key: Array, batch: _Batch, pair: LossPair, n: int, method: str) -> Array:
    scores, means, weights = _counted(batch)
    size, one = weights.sum(), jnp.ones((), scores.dtype)
    # The margins are the edges of a model whose weights are 1, with a column for each class. The
    # offsets' law does not depend on the labels, so a soft one moves only the center.
    roots = jnp.where(weights == 0, 0, jnp.sqrt(jnp.where(weights == 0, 1, weights)))
    edges = jnp.where(means < 0, -1, 1) * roots[:, None] * scores
    mask = None if batch.mask is None else (batch.mask != 0) | (size == 0)
    offsets = sample_rados(key, edges, jnp.ones(len(scores)), n, method=method, mask=mask).offsets
    centers = (weights[:, None] * means * scores).sum(0) / 2

    def of_one_class(center: Array, offsets: Array) -> Array:
        if pair.facts.from_moments is None:
            is_hard = (jnp.abs(means) == 1).all(where=weights[:, None] != 0)
            return split_loss(pair, center, offsets, size, one) * jnp.where(is_hard, 1, jnp.nan)
        # The center is the exact mean, so the second moment about it is unbiased.
        return moment_loss(pair, center, jnp.square(offsets).mean(), size)

    return _mean(jax.vmap(of_one_class, (0, 1))(centers, offsets).sum(), size)


def _mean(total: Array, size: Array) -> Array:
    return jnp.where(size == 0, 0, total / jnp.where(size == 0, 1, size))


def _explain(batch: _Batch, pair: LossPair, is_exact: bool) -> None:
    """Names the concrete value that spoilt the loss."""
    scores, count = batch.scores, batch.scores.shape[1]
    checks.require_finite("scores", scores, rows=batch.mask is None or np.asarray(batch.mask) != 0)

    def check(labels: np.ndarray) -> None:
        if count > 1:
            check_class_labels(labels, count)
        elif not ((labels >= 0) & (labels <= 1)).all():
            check_labels(labels)
        if (labels % 1).any() and not is_exact and pair.facts.from_moments is None:
            raise ValueError(
                f"On a sample, soft labels need a pair that two moments settle, got {pair.name!r}. "
                "Leave out n and method, or use SQUARE_MEAN_VARIANCE."
            )

    examples = Examples(design_of(scores), batch.labels, batch.sample_weight, batch.mask)
    examples.explain(np.nan, None, check)
