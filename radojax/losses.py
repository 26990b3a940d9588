"""One loss for each example, in optax's shapes, for the training step of a network."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero
from numpy.lib.array_utils import normalize_axis_tuple

from radojax._backend import (
    compiled,
    fused_nan_unless,
    nan_derivative_unless,
    nan_unless,
    ops,
    ratio,
)
from radojax._data import check_class_labels, check_labels
from radojax._utils import Data, Scalar, checks, frames
from radojax.pairs import (
    LOG_EXP,
    LossPair,
    class_forms,
    margin_of,
    read_margin,
    require_sum_of_terms,
)

_INT32 = np.iinfo(np.int32)
_PADDING = " If a label marks padding, pass it as ignore_label."


def binary_loss(
    scores: Data,
    labels: Data,
    *,
    pair: LossPair = LOG_EXP,
    margin: Scalar | None = None,
    ignore_label: Scalar | None = None,
) -> Array:
    """The loss of each score, for two classes. Take the mean yourself, as with optax.

    With y = ±1 it is the pair's example loss of y·score − κ, and a soft label gives the expected
    loss. By default that is the sigmoid cross-entropy. Summed over a batch, it equals the pair's
    loss on all 2^m rados. For several yes-or-no questions, pass a score and a label for each.

    Under `jit`, a bad label or score gives NaN in its own place only, and adds nothing to a
    gradient if you mask that loss out. Beside a label of 0 or a soft one, −1 is bad.

    Args:
        scores: of any shape. An infinite one gives the loss's limit, if that is finite.
        labels: of the same shape: ±1, booleans, or probabilities of the positive class such as 0
            and 1.
        pair: the pair whose loss to use.
        margin: κ; by default 1 for `HINGE_MAX`, and 0 for the other pairs.
        ignore_label: a label that marks padding, whose loss is 0 and has no gradient.

    Example:
        >>> print(rj.binary_loss([2.0, 0.0], [1, 0]).round(3))
        [0.127 0.693]
        >>> print(rj.binary_loss([2.0, 0.5, 9.0], [1, -1, 0], pair=rj.HINGE_MAX, ignore_label=0))
        [0.  1.5 0. ]
    """
    table, given = read_scores(scores, labels)
    if given.shape != table.shape:
        raise ValueError(
            f"labels must have the shape of scores, {table.shape}; got {given.shape}."
            + checks.flattening_advice("labels", given.shape, table.shape)
        )
    kappa, is_ignored = (
        checks.cast(margin_of(pair, margin), table.dtype),
        _ignored(given, ignore_label),
    )
    require_sum_of_terms(pair, table.dtype)
    losses = binary_terms(pair, table, narrowed(given), kappa, is_ignored)
    if not checks.is_traced(losses) and not checks.is_clean(losses):
        _explain_labels(check_binary_labels, given, is_ignored)
        require_finite_losses(table, losses)
    return losses


def multiclass_loss(
    scores: Data,
    labels: Data,
    *,
    pair: LossPair = LOG_EXP,
    margin: Scalar | None = None,
    axis: int | tuple[int, ...] | None = -1,
    where: Data | None = None,
    ignore_label: Scalar | None = None,
) -> Array:
    """The loss of each example, for K classes. Take the mean yourself, as with optax.

    `LOG_EXP` gives the softmax cross-entropy, `HINGE_MAX` Crammer and Singer's hinge,
    `SQUARE_MEAN_VARIANCE` least squares on one-hot targets, and `LINEAR_MEAN` the other classes'
    mean score less the true one's. Summed over a batch, each equals its loss on all K^m rados.

    Under `jit`, a bad label or score gives NaN in its own row only, and adds nothing to a gradient
    if you mask that row's loss out.

    Args:
        scores: (..., K). A score of −inf rules a class out, except in the square and linear losses.
        labels: (...) integers from 0 to K − 1; or (..., K) probabilities or other weights ≥ 0,
            which give Σ label × that class's loss.
        pair: one of the four pairs.
        margin: κ, which is added to every score but the true class's. By default it is 1 for
            `HINGE_MAX`, and 0 for the other pairs.
        axis: that of the classes. Several count as one, in their order, and None is all.
        where: booleans for the scores that take part, or one for each row. A row with none has a
            loss of 0. In any other, an integer label must name a class that takes part.
        ignore_label: an integer label that marks padding, whose loss is 0 and has no gradient.

    Returns:
        (...), the losses.

    Example:
        >>> losses = rj.multiclass_loss([[2.0, 0.0, 0.0], [0.0, 0.5, 0.0]], [0, 1])
        >>> print(np.round(losses.tolist(), 3))
        [0.24  0.794]
        >>> print(rj.multiclass_loss(np.eye(3), [1, 1, -100], pair=rj.HINGE_MAX, ignore_label=-100))
        [2. 0. 0.]
    """
    table, given, allowed = _classes_last(*read_scores(scores, labels), axis, where)
    is_hard = given.ndim < table.ndim
    if ignore_label is not None and not is_hard:
        raise ValueError("ignore_label is for integer labels. Give padding a row of zeros instead.")
    class_forms(pair)
    kappa, is_ignored = (
        read_margin(margin_of(pair, margin), table.dtype),
        _ignored(given, ignore_label),
    )
    losses = _class_terms(pair, table, narrowed(given), kappa, allowed, is_ignored)
    if not checks.is_traced(losses) and not checks.is_clean(losses):
        check = functools.partial(check_class_labels, count=table.shape[-1])
        is_sound = np.isfinite(checks.on_host(losses))
        _explain_labels(check if is_hard else _check_label_weights, given, is_sound)
        require_finite_losses(table if allowed is None else jnp.where(allowed, table, 0), losses)
        if allowed is not None:
            raise ValueError("A label names a class that `where` leaves out of its row." + _PADDING)
    return losses


def _classes_last(
    scores: Array, labels: Array, axis: int | tuple[int, ...] | None, where: Data | None
) -> tuple[Array, Array, Array | None]:
    """The scores, the labels and `where`, checked, and with one last axis for the classes."""
    shape = scores.shape
    axes = normalize_axis_tuple(
        range(len(shape)) if axis is None or not shape else axis, len(shape)
    )
    others = tuple(k for k in range(len(shape)) if k not in axes)
    rows, count = tuple(shape[k] for k in others), math.prod(shape[k] for k in axes)
    if count < 2:
        raise ValueError(
            f"scores must have shape (..., K) with K at least 2, got {shape}. For one score an "
            "example, use binary_loss."
        )
    if labels.shape not in (rows, shape):
        raise ValueError(
            f"labels must have shape {rows}, or {shape} for probabilities; got "
            f"{labels.shape}.{checks.flattening_advice('labels', labels.shape, rows)}"
        )

    def moved(array: Array) -> Array:
        is_in_place = axes == (len(shape) - 1,)
        return array if is_in_place else array.transpose(others + axes).reshape(*rows, count)

    if where is not None:
        where = checks.numeric("where", where)
        full = where if where.ndim != len(rows) else jnp.expand_dims(where, axes)
        fits = full.ndim == len(shape) and all(
            a in (1, b) for a, b in zip(full.shape, shape, strict=True)
        )
        if where.dtype != bool or not fits:
            raise ValueError(
                f"where must be bool, of shape {shape} or {rows}; got {where.dtype}{where.shape}."
            )
        where = moved(jnp.broadcast_to(full, shape))
    return moved(scores), moved(labels) if labels.shape == shape else labels, where


def read_scores(scores: Data, labels: Data, **per_row: Data | None) -> tuple[Array, Array]:
    """Scores as floats, and labels as numbers. Their shapes are for the caller to check."""
    frames.require_one_row_order(scores=scores, labels=labels, **per_row)
    return checks.floats_in_place("scores", scores), checks.numeric("labels", labels)


def narrowed(labels: Array) -> Array:
    """Integer labels as int32. A huge one stays out of range, where a cast would wrap."""
    if labels.dtype.kind not in "iu":
        return labels
    own = np.iinfo(labels.dtype)
    if own.max > _INT32.max:
        labels = labels.clip(
            *(labels.dtype.type(v) for v in (max(own.min, _INT32.min), _INT32.max))
        )
    return labels.astype(np.int32, copy=False)


def _ignored(labels: Array, ignore_label: Scalar | None) -> Array | None:
    if ignore_label is None:
        return None
    checks.finite("ignore_label", ignore_label)
    if labels.dtype.kind in "iu" and not checks.is_traced(ignore_label):
        own = np.iinfo(labels.dtype)
        if not own.min <= float(ignore_label) <= own.max:
            return None
    return labels == ignore_label


def _explain_labels(check: Callable[[np.ndarray], None], labels: Array, skipped: Data) -> None:
    values = checks.on_host(labels)
    try:
        check(values.ravel() if skipped is None else values[~checks.on_host(skipped)])
    except ValueError as error:
        raise ValueError(f"{error}{_PADDING}") from None


def _check_label_weights(labels: np.ndarray) -> None:
    if (is_bad := ~((labels >= 0) & (labels < np.inf))).any():
        raise ValueError(f"A row of labels must be finite and at least 0, got {labels[is_bad][0]}.")


class _Rows(NamedTuple):
    """Which rows have a valid label, and which are padding, if any are."""

    is_valid: Array
    is_ignored: Array | None

    def marked(self, losses: Array) -> tuple[Array, Array, Array]:
        """The losses, 0 for padding and NaN if bad; the sound rows; and all but the bad."""
        is_sound = is_fine = self.is_valid & jnp.isfinite(losses)
        if self.is_ignored is not None:
            is_sound, is_fine = is_sound & ~self.is_ignored, is_sound | self.is_ignored
        return (
            jnp.where(is_sound, losses, fused_nan_unless(is_fine, losses.dtype)),
            is_sound,
            is_fine,
        )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _row_by_row(form: Callable[..., Array], arguments: tuple, rows: _Rows) -> Array:
    """`form(*arguments)`, with each bad row's NaN kept to itself, in derivatives too.

    Every argument has the rows' axes first. `form` must not close over traced values.
    """
    return rows.marked(form(*arguments))[0]


@functools.partial(_row_by_row.defjvp, symbolic_zeros=True)
def _row_by_row_jvp(form: Callable[..., Array], primals: tuple, tangents: tuple) -> tuple:
    arguments, rows = primals
    moving = {k: t for k, t in enumerate(tangents[0]) if not isinstance(t, SymbolicZero | None)}

    def of_moving(values: dict[int, Array]) -> Array:
        return form(*(values.get(k, own) for k, own in enumerate(arguments)))

    raw, slopes_of = jax.vjp(of_moving, {k: arguments[k] for k in moving})
    (losses, is_sound, is_fine), (slopes,) = rows.marked(raw), slopes_of(jnp.ones_like(raw))
    change, first = jnp.zeros_like(raw), jnp.zeros_like(raw)
    for k, tangent in moving.items():
        within = tuple(range(raw.ndim, tangent.ndim))
        change += (jnp.where(jnp.expand_dims(is_sound, within), slopes[k], 0) * tangent).sum(within)
        first += tangent.sum(within)
    return losses, change + nan_derivative_unless(is_fine, first)


@compiled(0, sharded_like=0)
def _class_terms(
    pair: LossPair,
    scores: Array,
    labels: Array,
    margin: Array | None,
    allowed: Array | None,
    is_ignored: Array | None,
) -> Array:
    if labels.ndim < scores.ndim:
        is_valid = (labels >= 0) & (labels < scores.shape[-1]) & (labels % 1 == 0)
        labels = jnp.where(is_valid, labels, 0).astype(np.int32)
        if allowed is not None:
            is_valid &= jnp.take_along_axis(allowed, labels[..., None], -1)[..., 0]
    else:
        labels = labels.astype(scores.dtype)
        labels = labels if allowed is None else jnp.where(allowed, labels, 0)
        is_valid = (labels >= 0).all(-1)
    if allowed is not None:
        is_ignored = ~allowed.any(-1) | (False if is_ignored is None else is_ignored)
    margins = None if margin is None else jnp.broadcast_to(margin, is_valid.shape)
    form = functools.partial(_class_form, pair)
    return _row_by_row(form, (scores, labels, margins, allowed), _Rows(is_valid, is_ignored))


def _class_form(
    pair: LossPair, scores: Array, labels: Array, margins: Array | None, allowed: Array | None
) -> Array:
    forms, count = class_forms(pair), scores.shape[-1]

    def at(scores: Array) -> Array:
        if labels.ndim < scores.ndim:
            return forms.hard(scores, labels, margins)
        losses = forms.soft(ops.clamped(scores), labels, margins)
        return jnp.where(
            jnp.isnan(scores).any(-1), jnp.inf, _unless_diverging(losses, scores.sum(-1))
        )

    if allowed is None:
        return at(scores)
    if not pair.facts.quadratic:
        return at(jnp.where(allowed, scores, -jnp.inf))
    # A score at the others' mean adds nothing to a quadratic loss, but for its factor K/(K − 1).
    kept = allowed.sum(-1, dtype=scores.dtype)
    mean = ratio(jnp.where(allowed, scores, 0).sum(-1), kept)
    filled, at_zero = at(jnp.where(allowed, scores, mean[..., None])), at(jnp.zeros_like(scores))
    return at_zero + (filled - at_zero) * ratio(kept, kept - 1) * (1 - 1 / count)


def _unless_diverging(losses: Array, scores: Array) -> Array:
    """The losses of clamped scores, but infinite where the true scores give no finite limit."""
    is_huge = ~(jnp.abs(losses) < float(jnp.finfo(losses.dtype).max) ** 0.5)
    return jnp.where(~jnp.isfinite(scores) & is_huge, jnp.inf, losses)


def positive_shares(labels: Array, dtype: np.dtype) -> Array:
    """Each label as the probability of the positive class; NaN if it is bad."""
    shares = jnp.where(labels.astype(dtype) < 0, 0, labels.astype(dtype))
    return shares + nan_unless(_are_binary(labels, None), dtype)


def _are_binary(labels: Array, is_ignored: Array | None) -> Array:
    """Whether each label is in [0, 1], or is −1 in a batch that has no other kind of negative."""
    if labels.dtype == bool:
        return jnp.ones_like(labels)
    is_share = (labels >= 0) & (labels < 1)
    counted = is_share if is_ignored is None else is_share & ~is_ignored
    is_signed = counted.astype(np.uint8).max(initial=0) == 0  # XLA vectorises this, but not `any`.
    negative = jnp.where(is_signed, -1, 0).astype(labels.dtype)
    return (labels >= 0) & (labels <= 1) | (labels == negative)


def check_binary_labels(labels: np.ndarray) -> None:
    """Raises on the labels that `positive_shares` turns into NaN."""
    if not ((labels >= 0) & (labels <= 1)).all():
        check_labels(labels)


@compiled(0, sharded_like=0)
def binary_terms(
    pair: LossPair, scores: Array, labels: Array, margin: Array, is_ignored: Array | None
) -> Array:
    """`binary_loss`, for arguments that are already checked."""
    rows = _Rows(_are_binary(labels, is_ignored), is_ignored)
    if jnp.issubdtype(labels.dtype, jnp.floating):
        labels = labels.astype(scores.dtype)
    form, margins = functools.partial(_binary_form, pair), jnp.broadcast_to(margin, scores.shape)
    if pair.facts.terms is not None:
        return _row_by_row(form, (scores, labels, margins), rows)
    # A user's loss may close over traced values, so it is kept from the bad rows instead.
    is_sound = rows.marked(jax.lax.stop_gradient(form(scores, labels, margins)))[1]
    losses = form(jnp.where(is_sound, scores, 0), jnp.where(is_sound, labels, True), margins)
    losses += jnp.where(is_sound, 0, scores)  # So that a bad row's derivative is marked too.
    return _row_by_row(lambda own: own, (losses,), _Rows(is_sound, is_ignored))


def _binary_form(pair: LossPair, scores: Array, labels: Array, margins: Array) -> Array:
    def terms(scores: Array) -> Array:
        if pair.facts.terms is not None:
            return pair.facts.terms(scores - margins)
        flat = pair.terms_at((scores - margins).ravel(), jnp.ones((), scores.dtype))
        return flat.reshape(scores.shape)

    if not jnp.issubdtype(labels.dtype, jnp.floating):  # Hard labels need only one side.
        return terms(jnp.where(labels > jnp.zeros_like(labels), scores, -scores))
    shares, clamped = jnp.where(labels < 0, 0, labels), ops.clamped(scores)
    return _unless_diverging(shares * terms(clamped) + (1 - shares) * terms(-clamped), scores)


def require_finite_losses(scores: Array, losses: Array) -> None:
    """Names a concrete score whose loss has no finite value. `losses` may lack the last axis."""
    is_bad = ~np.isfinite(checks.on_host(losses))
    is_bad = is_bad.reshape(is_bad.shape + (1,) * (scores.ndim - is_bad.ndim))
    blamed = np.where(is_bad, checks.on_host(scores), 0)
    rows = blamed.reshape(-1, blamed.shape[-1]) if blamed.ndim > 1 else blamed.reshape(-1)
    checks.require_finite("scores", rows)
