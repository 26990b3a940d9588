"""The four pairs in K classes.

A margin κ is added to every score but the true class's. A rado gives each example a class c_i, and
its margin v is the sum of the true classes' scores less those of the c_i. Each pair's example loss
equals a loss on all K^m of these, and at K = 2 it is the two-class pair.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
from jax import Array

from radojax._backend import largest, logsumexp, ops, ratio, xp
from radojax.pairs._four import HINGE_MAX, LINEAR_MEAN, LOG_EXP, SQUARE_MEAN_VARIANCE
from radojax.pairs._pair import LossPair, check_pair

Margin = Array | None
Form = Callable[[Array, Array, Margin], Array]


class ClassForms(NamedTuple):
    """A pair's losses in K classes. Scores are (..., K); a margin is None, a scalar or (...).

    Attributes:
        hard: each example's loss, from the scores, the number of its class, and the margin. It is
            not finite if a score is NaN, or is infinite and gives the loss no finite limit.
        soft: the mean of that over the classes, from their probabilities in place of the number.
            Other weights give the weighted sum. The scores must be finite.
        on_rados: the sum of the examples' losses, from the margins of all the rados, m and K.
    """

    hard: Form
    soft: Form
    on_rados: Callable[[Array, int, int], Array]


def class_forms(pair: LossPair) -> ClassForms:
    """Refuses a pair of the user's own, which is defined on one margin only."""
    if check_pair(pair) not in _FORMS:
        raise ValueError(
            f"Only the four pairs have a form in K classes, got {pair.name!r}. For each class "
            "against the rest, give binary_loss one-hot labels, or call fit_examples for each."
        )
    return _FORMS[pair]


def is_own_class(scores: Array, own: Array) -> Array:
    """(..., K) booleans from (...) class numbers. A number that is no class has no True."""
    return own[..., None] == xp.arange(scores.shape[-1], dtype=own.dtype).reshape(
        *[1] * own.ndim, -1
    )


def _of_one_class(soft: Form) -> Form:
    return lambda scores, own, margin: soft(scores, is_own_class(scores, own), margin)


@jax.custom_jvp
def _own_score(scores: Array, own: Array) -> Array:
    return xp.take_along_axis(scores, own[..., None], -1, mode="promise_in_bounds")[..., 0]


# A comparison fuses into the pass that writes the gradient, where a scatter would add another.
_own_score.defjvps(
    lambda change, _, __, own: xp.where(is_own_class(change, own), change, 0).sum(-1), None
)


def _by_row(margin: Margin) -> Array | int:
    if margin is None:
        return 0
    return margin[..., None] if xp.ndim(margin) else margin


def _is_top(scores: Array) -> Array:
    return is_own_class(scores, scores.argmax(-1).astype(xp.int32))


def _centred(scores: Array) -> Array:
    return scores - scores.mean(-1, keepdims=True)


def _log_hard(scores: Array, own: Array, margin: Margin) -> Array:
    raised, score = scores, _own_score(scores, own)
    if margin is not None:
        raised = xp.where(is_own_class(scores, own), scores, scores + _by_row(margin))
    # Clamping after each reduction, not before, spares XLA a copy of the scores.
    top = ops.stop_gradient(raised).max(-1)
    total = xp.exp(ops.clamped(raised) - ops.clamped(top)[..., None]).sum(-1)  # It carries a NaN.
    return xp.where(score == xp.inf, ops.clamped(top) - ops.clamped(score), top - score) + xp.log(
        total
    )


def _log_soft(scores: Array, shares: Array, margin: Margin) -> Array:
    scores = scores - ops.stop_gradient(scores.max(-1, keepdims=True))
    if margin is None:
        return (shares * (logsumexp(scores)[..., None] - scores)).sum(-1)
    # For each class, log Σ e^score over the other classes. Subtracting a term from the total
    # cancels only for the top class, so that one is summed directly.
    is_top, terms = _is_top(scores), xp.exp(scores)
    but_top = logsumexp(xp.where(is_top, -xp.inf, scores))[..., None]
    others = xp.log(terms.sum(-1, keepdims=True) - xp.where(is_top, 0, terms))
    return (
        shares * ops.softplus(_by_row(margin) + xp.where(is_top, but_top, others) - scores)
    ).sum(-1)


def _hinge_hard(scores: Array, own: Array, margin: Margin) -> Array:
    # The maximum could drop a NaN, so that counts as infinite.
    rivals = xp.where(
        is_own_class(scores, own), -xp.inf, xp.where(xp.isnan(scores), xp.inf, scores)
    )
    return xp.maximum(
        rivals.max(-1) - _own_score(scores, own) + (0 if margin is None else margin), 0
    )


def _hinge_soft(scores: Array, shares: Array, margin: Margin) -> Array:
    is_top = _is_top(scores)
    runner_up = xp.where(is_top, -xp.inf, scores).max(-1, keepdims=True)
    rivals = xp.where(is_top, runner_up, scores.max(-1, keepdims=True))
    return (shares * xp.maximum(rivals - scores + _by_row(margin), 0)).sum(-1)


def _square(scores: Array, shares: Array, margin: Margin) -> Array:
    count, target = scores.shape[-1], 1 + _by_row(margin)
    shares = shares.astype(scores.dtype)
    total = shares.sum(-1)
    centred, label = _centred(scores), ratio(shares, total[..., None])
    errors = centred - target * _centred(label)
    variance = (target**2 * shares * (1 - label)).sum(-1)  # Of a soft label.
    # That form does not cancel, but has the wrong derivative in a row of zeros.
    each = (centred * centred).sum(-1, keepdims=True) - 2 * target * centred
    at_zero = (shares * (each + target**2 * (1 - 1 / count))).sum(-1)
    losses = xp.where(total == 0, at_zero, total * (errors * errors).sum(-1) + variance)
    return count / (count - 1) * losses


def _linear(scores: Array, shares: Array, margin: Margin) -> Array:
    count = scores.shape[-1]
    terms = _by_row(margin) - count / (count - 1) * _centred(scores)
    return (shares.astype(scores.dtype) * terms).sum(-1)


def _mean_variance(margins: Array, m: int, count: int) -> Array:
    halves = count / 2 * margins
    return m + 4 / (count - 1) * (halves.var() - halves.mean())


_FORMS = {
    LOG_EXP: ClassForms(
        _log_hard,
        _log_soft,
        lambda v, m, count: m * math.log(count) + logsumexp(-v) - math.log(len(v)),
    ),
    SQUARE_MEAN_VARIANCE: ClassForms(_of_one_class(_square), _square, _mean_variance),
    HINGE_MAX: ClassForms(_hinge_hard, _hinge_soft, lambda v, m, count: largest(-v)),
    LINEAR_MEAN: ClassForms(
        _of_one_class(_linear), _linear, lambda v, m, count: -count / (count - 1) * v.mean()
    ),
}
