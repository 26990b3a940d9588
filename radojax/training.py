"""A rado loss for the training step of a network."""

import warnings
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import compiled, nan_unless, power, ratio
from radojax._data import Examples, check_class_labels, design_of, masked_weights
from radojax._utils import Data, Scalar, checks
from radojax.losses import (
    binary_terms,
    check_binary_labels,
    narrowed,
    positive_shares,
    read_scores,
    require_finite_losses,
)
from radojax.pairs import (
    SQUARE_MEAN_VARIANCE,
    LossPair,
    is_own_class,
    margin_of,
    moment_loss,
    require_sum_of_terms,
    split_loss,
)
from radojax.rados import METHODS, require_room_for_rados, sample_rados


class _Batch(NamedTuple):
    """(..., K) scores, with K = 1 for two classes, and the labels, mask and weights as given."""

    scores: Array
    labels: Array
    mask: Array | None
    sample_weight: Array | None

    @property
    def has_class_numbers(self) -> bool:
        return self.labels.ndim < self.scores.ndim

    @property
    def kept(self) -> Array:
        """(..., 1): the rows whose values count. One of weight 0 still has a derivative in that."""
        kept = jnp.ones_like(self.scores[..., 0], bool) if self.mask is None else self.mask != 0
        return kept[..., None]


def batch_loss(
    key: Array | None,
    scores: Data,
    labels: Data,
    *,
    pair: LossPair = SQUARE_MEAN_VARIANCE,
    margin: Scalar | None = None,
    n: int | None = None,
    method: str | None = None,
    mask: Data | None = None,
    sample_weight: Data | None = None,
) -> Array:
    """The batch's mean example loss, which is the loss on all 2^m rados of its margins.

    It is the mean of `binary_loss`, by weight and over all the leading axes, and 0 if the batch has
    nothing in it. Use it for masks, weights or sampling. With K scores, an example's loss is the
    sum of each class's loss against the rest, so a row of labels may hold several 1s.

    Giving `n` or `method` estimates it from a sample of rados instead. For mean-variance that is
    unbiased. The exp and max losses mislead on a sample, give a warning, and take no soft labels
    or weights.

    Args:
        key: a JAX key for the sample; use a new one in each step. Without a sample it may be None.
        scores: (m,) or (..., 1) for two classes, or (..., K).
        labels: for two classes, ±1, booleans, or the probabilities of the positive class, such as
            0 and 1. For K, (...) integers from 0 to K − 1, or (..., K) probabilities.
        pair: the pair whose loss to use.
        margin: κ, which is taken off every margin; by default 1 for `HINGE_MAX`, and else 0.
        n: the number of rados to sample; 256 if only `method` is given. Static under `jit`.
        method: the sampler, as in `sample_rados`; "hadamard" if only `n` is given.
        mask: (...) booleans; rows where it is False are left out, whatever they hold.
        sample_weight: (...); a weight of k is k copies of the row.

    Example:
        >>> print(f"{rj.batch_loss(jax.random.key(0), [2.0, 0.0, -1.0], [1, 1, 0]):.4f}")
        0.6667
    """
    batch, is_exact = _read(scores, labels, mask, sample_weight), n is None and method is None
    kappa = checks.cast(margin_of(pair, margin), batch.scores.dtype)
    if is_exact or not batch.scores.size:
        require_sum_of_terms(pair, batch.scores.dtype)
        loss = _exact_loss(batch, pair, kappa)
    else:
        n = checks.count("n", 256 if n is None else n)
        method = checks.choice("method", "hadamard" if method is None else method, METHODS)
        _check_sampling(pair, batch, n)
        loss = _sampled_loss(checks.key(key), batch, pair, kappa, n, method)
    if not checks.is_traced(loss) and not checks.is_clean(loss):
        _explain(batch, pair, kappa, is_exact)
    return loss


def _read(scores: Data, labels: Data, mask: Data | None, sample_weight: Data | None) -> _Batch:
    table, given = read_scores(scores, labels, mask=mask, sample_weight=sample_weight)
    if not table.ndim or (table.ndim > 1 and table.shape[-1] == 0):
        raise ValueError(f"scores must have shape (m,), (..., 1) or (..., K), got {table.shape}.")
    leading = table.shape if table.ndim == 1 else table.shape[:-1]
    if given.shape not in (leading, table.shape):
        raise ValueError(
            f"labels must have shape {leading}, or {table.shape} for probabilities; got "
            f"{given.shape}.{checks.flattening_advice('labels', given.shape, leading)}"
        )

    def per_row(name: str, value: Data | None) -> Array | None:
        if value is None:
            return None
        if (values := checks.numeric(name, value)).shape != leading:
            raise ValueError(f"{name} must have shape {leading}, got {values.shape}.")
        return values.astype(table.dtype)

    rows = per_row("mask", mask), per_row("sample_weight", sample_weight)
    table = table[:, None] if table.ndim == 1 else table
    if table.shape[-1] == 1 and given.shape == leading:
        given = given[..., None]
    return _Batch(table, narrowed(given), *rows)


def _check_sampling(pair: LossPair, batch: _Batch, n: int) -> None:
    require_room_for_rados(n, batch.scores.shape[-1], batch.scores.dtype)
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
    """The scores, a two-class label for each, and the rows' weights; NaN for a bad weight.

    A bad class number makes the weights NaN too.
    """
    (scores, labels, mask, weights), kept = batch, batch.kept
    weights = jnp.ones_like(scores[..., 0]) if weights is None else weights
    weights, is_valid = masked_weights(weights, mask)
    if mask is not None:
        scores = jnp.where(kept, scores, 0)
    if batch.has_class_numbers:
        numbers = labels if jnp.issubdtype(labels.dtype, jnp.floating) else labels.astype(jnp.int32)
        labels = is_own_class(scores, numbers)
        is_valid &= (labels | ~kept).any(-1)
    elif mask is not None:
        labels = jnp.where(kept, labels, jnp.ones_like(labels))
    return scores, labels, weights + nan_unless(is_valid, weights.dtype)


@compiled(1)
def _exact_loss(batch: _Batch, pair: LossPair, margin: Array) -> Array:
    scores, labels, weights = _counted(batch)
    terms = binary_terms(pair, scores, labels, margin, None).sum(-1)
    return ratio((weights * terms).sum(), weights.sum())


@compiled(2, 4, 5)
def _sampled_loss(
    key: Array, batch: _Batch, pair: LossPair, margin: Array, n: int, method: str
) -> Array:
    scores, labels, weights = _counted(batch)
    count, weights = scores.shape[-1], weights.ravel()[:, None]
    scores, shares = (v.reshape(-1, count) for v in (scores, positive_shares(labels, scores.dtype)))
    size, one, means = weights.sum(), jnp.ones((), scores.dtype), 2 * shares - 1
    # Treat the scores as features with weights of 1, one column for each class, so that the margins
    # are the edges. The offsets' distribution does not depend on the labels, so a soft label moves
    # only the center.
    edges = power(weights, 0.5) * (jnp.where(means < 0, -scores, scores) - margin)
    mask = None if batch.mask is None else batch.kept.ravel() | (size == 0)
    ones = jnp.ones_like(scores[:, 0])
    offsets = sample_rados(key, edges, ones, n, method=method, mask=mask).offsets
    centers = (weights * (means * scores - margin)).sum(0) / 2
    is_hard = ((jnp.abs(means) == 1) | (weights == 0)).all()

    def of_one_class(center: Array, offsets: Array) -> Array:
        if pair.facts.from_moments is None:
            return split_loss(pair, center, offsets, size, one) + nan_unless(is_hard, one.dtype)
        # The center is the exact mean, so the second moment about it is unbiased.
        loss = moment_loss(pair, center, jnp.square(offsets).mean(), size)
        return loss + nan_unless(is_hard | (margin == 0), one.dtype)

    return ratio(jax.vmap(of_one_class, (0, 1))(centers, offsets).sum(), size)


def _explain(batch: _Batch, pair: LossPair, margin: Array, is_exact: bool) -> None:
    """Names the concrete value that spoilt the loss."""
    count = batch.scores.shape[-1]

    def check(labels: np.ndarray) -> None:
        if batch.has_class_numbers:
            check_class_labels(labels, count)
        else:
            check_binary_labels(labels)
        if (labels % 1).any() and not is_exact and (margin or pair.facts.from_moments is None):
            raise ValueError(
                "On a sample, soft labels need a pair that two moments settle and no margin, got "
                f"{pair.name!r}. Leave out n and method, or use SQUARE_MEAN_VARIANCE."
            )

    rows = (None if v is None else v.reshape(-1) for v in (batch.sample_weight, batch.mask))
    labels = (
        batch.labels.reshape(-1) if batch.has_class_numbers else batch.labels.reshape(-1, count)
    )
    Examples(design_of(np.zeros((len(labels), 1))), labels, *rows).explain(np.nan, None, check)
    scores, labels, _ = _counted(batch)
    require_finite_losses(
        scores, binary_terms(pair, scores, labels, margin, None) if is_exact else scores
    )
