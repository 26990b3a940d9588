"""One loss for each example, in optax's shapes, for the training step of a network."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import compiled, nan_unless, ops
from radojax._data import are_probabilities, check_class_labels, check_labels
from radojax._utils import Data, Scalar, checks, frames
from radojax.pairs import (
    LOG_EXP,
    LossPair,
    class_forms,
    margin_of,
    read_margin,
    require_sum_of_terms,
)


def binary_loss(
    scores: Data, labels: Data, *, pair: LossPair = LOG_EXP, margin: Scalar | None = None
) -> Array:
    """The loss of each score, for two classes. Take the mean yourself, as with optax.

    With y = ±1 it is the pair's example loss of y·score − κ, and a soft label gives the expected
    loss. By default that is the sigmoid cross-entropy. Summed over a batch, it equals the pair's
    loss on all 2^m rados. For several yes-or-no questions, pass a score and a label for each.

    Args:
        scores: of any shape. An infinite one gives the loss's limit, if that is finite.
        labels: of the same shape: ±1, booleans, or probabilities of the positive class such as 0
            and 1.
        pair: the pair whose loss to use.
        margin: κ; by default 1 for `HINGE_MAX`, and 0 for the other pairs.

    Example:
        >>> print(rj.binary_loss([2.0, 0.0], [1, 0]).round(3))
        [0.127 0.693]
        >>> print(rj.binary_loss([2.0, 0.5], [1, -1], pair=rj.HINGE_MAX))
        [0.  1.5]
    """
    table, given = read_scores(scores, labels)
    if given.shape != table.shape:
        raise ValueError(
            f"labels must have the shape of scores, {table.shape}; got {given.shape}."
            + checks.flattening_advice("labels", given.shape, table.shape)
        )
    kappa = checks.cast(margin_of(pair, margin), table.dtype)
    require_sum_of_terms(pair, table.dtype)
    losses = binary_terms(pair, table, given, kappa)
    if not checks.is_traced(losses) and not checks.is_clean(losses):
        check_binary_labels(checks.on_host(given))
        require_finite_losses(table, losses)
    return losses


def multiclass_loss(
    scores: Data, labels: Data, *, pair: LossPair = LOG_EXP, margin: Scalar | None = None
) -> Array:
    """The loss of each example, for K classes. Take the mean yourself, as with optax.

    `LOG_EXP` gives the softmax cross-entropy, `HINGE_MAX` Crammer and Singer's hinge,
    `SQUARE_MEAN_VARIANCE` least squares on one-hot targets, and `LINEAR_MEAN` the other classes'
    mean score less the true one's. Summed over a batch, each equals its loss on all K^m rados. A
    soft label gives the mean of the loss over its classes.

    Args:
        scores: (..., K). A score of −inf rules a class out, except in the square and linear losses.
        labels: (...) integers from 0 to K − 1, or (..., K) probabilities.
        pair: one of the four pairs.
        margin: κ, which is added to every score but the true class's. By default it is 1 for
            `HINGE_MAX`, and 0 for the other pairs.

    Returns:
        (...), the losses.

    Example:
        >>> losses = rj.multiclass_loss([[2.0, 0.0, 0.0], [0.0, 0.5, 0.0]], [0, 1])
        >>> print(np.round(losses.tolist(), 3))
        [0.24  0.794]
        >>> print(rj.multiclass_loss([0.0, 0.5, 0.0], 1, pair=rj.HINGE_MAX))
        0.5
    """
    table, given = read_scores(scores, labels)
    if not table.ndim or table.shape[-1] < 2:
        raise ValueError(
            f"scores must have shape (..., K) with K at least 2, got {table.shape}. For one score "
            "an example, use binary_loss."
        )
    if given.shape not in (table.shape[:-1], table.shape):
        raise ValueError(
            f"labels must have shape {table.shape[:-1]}, or {table.shape} for probabilities; got "
            f"{given.shape}.{checks.flattening_advice('labels', given.shape, table.shape[:-1])}"
        )
    class_forms(pair)
    losses = _class_terms(pair, table, given, read_margin(margin_of(pair, margin), table.dtype))
    if not checks.is_traced(losses) and not checks.is_clean(losses):
        rows = (-1, table.shape[-1]) if given.shape == table.shape else (-1,)
        check_class_labels(checks.on_host(given).reshape(rows), table.shape[-1])
        require_finite_losses(table, losses)
    return losses


@compiled(0, sharded_like=0)
def _class_terms(pair: LossPair, scores: Array, labels: Array, margin: Array | None) -> Array:
    forms, count = class_forms(pair), scores.shape[-1]
    if labels.ndim < scores.ndim:
        numbers = labels if jnp.issubdtype(labels.dtype, jnp.floating) else labels.astype(jnp.int32)
        is_valid = (numbers >= 0) & (numbers < count) & (numbers == jnp.round(numbers))
        losses = forms.hard(scores, jnp.where(is_valid, numbers, 0).astype(jnp.int32), margin)
    else:
        is_valid = are_probabilities(shares := labels.astype(scores.dtype))
        losses = forms.soft(ops.clamped(scores), shares, margin)
    return _marked(losses, is_valid, scores.sum(-1))


def read_scores(scores: Data, labels: Data, **per_row: Data | None) -> tuple[Array, Array]:
    """Scores as floats, and labels as numbers. Their shapes are for the caller to check."""
    frames.require_one_row_order(scores=scores, labels=labels, **per_row)
    return checks.floats_in_place("scores", scores), checks.numeric("labels", labels)


def positive_shares(labels: Array, dtype: np.dtype) -> Array:
    """Each label as the probability of the positive class; all NaN if any is bad."""
    return jnp.where(labels.astype(dtype) < 0, 0, labels.astype(dtype)) + nan_unless(
        _are_binary(labels), dtype
    )


def _are_binary(labels: Array) -> Array:
    """Whether the labels are all ±1 or all in [0, 1], in one pass over them."""
    if labels.dtype == bool:
        return jnp.array(True)
    labels = labels if jnp.issubdtype(labels.dtype, jnp.floating) else labels.astype(jnp.int32)
    is_no_share, is_no_sign = ~((labels >= 0) & (labels <= 1)), jnp.abs(labels) != 1
    faults = is_no_share.astype(jnp.int8) + 2 * is_no_sign.astype(jnp.int8)
    return jax.lax.reduce_or(faults, tuple(range(faults.ndim))) < 3


def check_binary_labels(labels: np.ndarray) -> None:
    """Raises on the labels that `positive_shares` turns into NaN."""
    if not ((labels >= 0) & (labels <= 1)).all():
        check_labels(labels)


@compiled(0, sharded_like=0)
def binary_terms(pair: LossPair, scores: Array, labels: Array, margin: Array) -> Array:
    """`binary_loss`, for arguments that are already checked."""

    def terms(margins: Array) -> Array:
        if pair.facts.terms is not None:
            return pair.facts.terms(margins - margin)
        flat = pair.terms_at(margins.ravel() - margin, jnp.ones_like(margin))
        return flat.reshape(margins.shape)

    clamped, given = ops.clamped(scores), labels.astype(scores.dtype)
    if jnp.issubdtype(labels.dtype, jnp.floating):
        shares = jnp.where(given < 0, 0, given)
        losses = shares * terms(clamped) + (1 - shares) * terms(-clamped)
    else:  # Hard labels need only one side.
        losses = terms(jnp.where(given > 0, clamped, -clamped))
    return _marked(losses, _are_binary(labels), scores)


def _marked(losses: Array, is_valid: Array, scores: Array) -> Array:
    """NaN where a label is not valid, or a score is infinite and its loss has no finite limit.

    A NaN factor makes the gradient NaN along with the value. It is made as 0·∞, which is cheap
    enough for the compiler to keep all of this in the loss's one pass over the scores.
    """
    is_huge = ~(jnp.abs(losses) < float(jnp.finfo(losses.dtype).max) ** 0.5)
    diverges = ~jnp.isfinite(scores) & is_huge
    nan = 0 * jnp.where(diverges, jax.lax.stop_gradient(scores), 0)
    return jnp.where(diverges, losses * nan, losses * (1 + nan_unless(is_valid, losses.dtype)))


def require_finite_losses(scores: Array, losses: Array) -> None:
    """Names a concrete score whose loss has no finite value. `losses` may lack the last axis."""
    is_bad = ~np.isfinite(checks.on_host(losses))
    is_bad = is_bad.reshape(is_bad.shape + (1,) * (scores.ndim - is_bad.ndim))
    blamed = np.where(is_bad, checks.on_host(scores), 0)
    rows = blamed.reshape(-1, blamed.shape[-1]) if blamed.ndim > 1 else blamed.reshape(-1)
    checks.require_finite("scores", rows)
