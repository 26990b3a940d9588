"""The four pairs in K classes.

A margin κ is added to every score but the true class's. A rado gives each example a class c_i, and
its margin v is the sum of the true classes' scores less those of the c_i. Each pair's example loss
equals a loss on all K^m of these, and at K = 2 it is the two-class pair.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from radojax._backend import logsumexp, ops, xp
from radojax.pairs._four import HINGE_MAX, LINEAR_MEAN, LOG_EXP, SQUARE_MEAN_VARIANCE
from radojax.pairs._pair import LossPair, check_pair

Margin = Array | None
Form = Callable[[Array, Array, Margin], Array]


class ClassForms(NamedTuple):
    """A pair's losses in K classes. Scores are (..., K), and a margin of None is 0.

    Attributes:
        hard: each example's loss, from the scores, the number of its class, and the margin. An
            infinite score counts as a huge one.
        soft: the mean of that over the classes, from their probabilities in place of the number.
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


def _own_score(scores: Array, own: Array) -> Array:
    return ops.clamped(xp.take_along_axis(scores, own[..., None], -1)[..., 0])


def is_own_class(scores: Array, own: Array) -> Array:
    """(..., K) booleans from (...) class numbers. A number that is no class has no True."""
    return own[..., None] == xp.arange(scores.shape[-1], dtype=own.dtype).reshape(
        *[1] * own.ndim, -1
    )


def _with_margin(scores: Array, own: Array, margin: Margin) -> Array:
    return (
        scores if margin is None else xp.where(is_own_class(scores, own), scores, scores + margin)
    )


def _of_one_class(soft: Form) -> Form:
    return lambda scores, own, margin: soft(ops.clamped(scores), is_own_class(scores, own), margin)


def _is_top(scores: Array) -> Array:
    return is_own_class(scores, scores.argmax(-1).astype(xp.int32))


def _centred(scores: Array) -> Array:
    return scores - scores.mean(-1, keepdims=True)


def _log_hard(scores: Array, own: Array, margin: Margin) -> Array:
    raised = _with_margin(scores, own, margin)
    # Clamping after each reduction, not before, spares XLA a copy of the scores.
    top = ops.clamped(ops.stop_gradient(raised).max(-1))
    total = xp.exp(ops.clamped(raised) - top[..., None]).sum(-1)
    return (top - _own_score(scores, own)) + xp.log(total)


def _log_soft(scores: Array, shares: Array, margin: Margin) -> Array:
    scores = scores - ops.stop_gradient(scores.max(-1, keepdims=True))
    if margin is None:
        return (shares * (logsumexp(scores)[..., None] - scores)).sum(-1)
    # For each class, log Σ e^score over the other classes. Subtracting a term from the total
    # cancels only for the top class, so that one is summed directly.
    is_top, terms = _is_top(scores), xp.exp(scores)
    but_top = logsumexp(xp.where(is_top, -xp.inf, scores))[..., None]
    others = xp.log(terms.sum(-1, keepdims=True) - xp.where(is_top, 0, terms))
    return (shares * ops.softplus(margin + xp.where(is_top, but_top, others) - scores)).sum(-1)


def _hinge_hard(scores: Array, own: Array, margin: Margin) -> Array:
    return ops.clamped(_with_margin(scores, own, margin).max(-1)) - _own_score(scores, own)


def _hinge_soft(scores: Array, shares: Array, margin: Margin) -> Array:
    is_top = _is_top(scores)
    runner_up = xp.where(is_top, -xp.inf, scores).max(-1, keepdims=True)
    rivals = xp.where(is_top, runner_up, scores.max(-1, keepdims=True))
    return (shares * xp.maximum(rivals - scores + (0 if margin is None else margin), 0)).sum(-1)


def _square(scores: Array, shares: Array, margin: Margin) -> Array:
    count, target = scores.shape[-1], 1 if margin is None else 1 + margin
    shares = shares.astype(scores.dtype)
    total = shares.sum(-1)
    errors = _centred(scores) - target * _centred(shares / total[..., None])
    variance = target**2 * (total - (shares * shares).sum(-1) / total)  # Of a soft label.
    return count / (count - 1) * (total * (errors * errors).sum(-1) + variance)


def _linear(scores: Array, shares: Array, margin: Margin) -> Array:
    count = scores.shape[-1]
    terms = (0 if margin is None else margin) - count / (count - 1) * _centred(scores)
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
    HINGE_MAX: ClassForms(_hinge_hard, _hinge_soft, lambda v, m, count: (-v).max()),
    LINEAR_MEAN: ClassForms(
        _of_one_class(_linear), _linear, lambda v, m, count: -count / (count - 1) * v.mean()
    ),
}
