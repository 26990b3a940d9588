"""The Lq norm, of single features or of groups."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from radojax._backend import (
    STATIC,
    assign,
    conjugate,
    eps,
    fori_loop,
    magnitude,
    norm,
    power,
    ratio,
    replace,
    while_loop,
)
from radojax._utils import Data, checks, frames
from radojax.regularizers._regularizer import Regularizer
from radojax.regularizers._sorted import clip_top, top_face

Groups = Sequence[int] | Sequence[Sequence[int]] | np.ndarray
"""A label for each feature, or the indices of each group's features."""


class Lq(Regularizer):
    """Ω(θ) = ‖θ‖_q; with groups, the q-norm of the groups' 2-norms.

    Args:
        omega: the strength ω ≥ 0.
        q: the exponent, in [1, ∞]. It is static under `jit`.
        groups: one integer label per feature, or one list of feature indices per group. Static.

    Example:
        >>> print(rj.Lq(1.0, 1, groups=[0, 0, 1])([3.0, 4.0, -2.0]))
        7.0
    """

    q: float = dataclasses.field(metadata=STATIC)
    groups: Any = dataclasses.field(default=None, metadata=STATIC)

    is_norm = True

    def __post_init__(self) -> None:
        super().__post_init__()
        assign(self, q=checks.exponent("q", self.q))
        if self.groups is not None:
            self._keep_labels(self.groups)
            assign(self, groups=_labels(self.groups))

    def bind(self, num_features: int, dtype: DTypeLike) -> Self:
        if self.groups is not None and len(self.groups) != num_features:
            raise ValueError(
                f"groups must cover the {num_features} penalised features, got {len(self.groups)}."
            )
        return super().bind(num_features, dtype)

    def group_norms(self, theta: Array) -> Array:
        """The 2-norm of each group, in the order of their labels; |θ| without groups."""
        size = magnitude(theta)
        if self.groups is None:
            return size
        zeros = jnp.zeros(max(self.groups) + 1, theta.dtype)
        labels = np.array(self.groups)
        top = zeros.at[labels].max(jax.lax.stop_gradient(size))
        return top * power(
            zeros.at[labels].add((theta / jnp.where(top == 0, 1, top)[labels]) ** 2), 0.5
        )

    def _per_feature(self, values: Array) -> Array:
        return values if self.groups is None else values[np.array(self.groups)]

    def penalty(self, theta: Array) -> Array:
        return norm(self.group_norms(theta), self.q)

    def penalty_prox(self, theta: Array, weight: Array) -> Array:
        sizes = self.group_norms(theta)
        if self.q == 1:
            kept = ratio(jnp.maximum(sizes - weight, 0), sizes)
        elif self.q == 2:
            total = norm(sizes, 2)
            kept = jnp.full_like(sizes, ratio(jnp.maximum(total - weight, 0), total))
        elif self.q == math.inf:
            kept = ratio(clip_top(sizes, weight), sizes)
        else:
            kept = _kept_share(sizes, weight, self.q)
        return theta * self._per_feature(kept)

    def coordinate_costs(self, theta: Array, steps: Array) -> Array:
        sizes = self.group_norms(theta)
        moved = theta + steps
        if self.groups is not None:
            own = self._per_feature(sizes)
            share = jnp.minimum(ratio(jnp.abs(theta), own), 1)
            moved = jnp.hypot(own * jnp.sqrt((1 - share) * (1 + share)), moved)
        others = self._per_feature(_norms_without(sizes, self.q))
        return norm(jnp.stack([others, moved]), self.q, axis=0) - norm(sizes, self.q)

    def _widened(self, extra: int, num_features: int) -> Self | None:
        return self if self.groups is None else None

    def _in_order(self, names: frames.Names, num_features: int) -> Self:
        if isinstance(order := self._order("groups", names), slice):
            return self
        return replace(self, groups=tuple(self.groups[index] for index in order), _labels=None)

    def _for_classes(self, count: int, num_features: int) -> Self:
        if self.groups is None or len(self.groups) != num_features:
            return self
        return replace(self, groups=tuple(np.repeat(self.groups, count).tolist()))

    def _face(self, theta: Array) -> Callable[[Array], Array] | None:
        if self.q == math.inf:
            return top_face(theta) if self.groups is None else None
        sizes = self.group_norms(theta)
        # From q = 2 on, the norm is twice differentiable where only some groups are 0.
        moves = self._per_feature(sizes > 0) if self.q < 2 else sizes.any()
        return lambda v: jnp.where(moves, v, 0)


def _labels(groups: Data) -> tuple[int, ...]:
    """Group labels 0, 1, … for each feature, from labels or from lists of indices."""
    items = list(groups) if np.iterable(groups) else []
    if items and all(np.ndim(item) == 1 for item in items):
        members = np.concatenate(items)
        if np.array_equal(np.sort(members), np.arange(len(members))):
            labels = np.repeat(np.arange(len(items)), [len(item) for item in items])
            items = list(labels[np.argsort(members)])
    if not items or not all(np.ndim(item) == 0 and hasattr(item, "__index__") for item in items):
        raise ValueError(
            "groups must be one integer label per feature, or lists of indices that hold each "
            f"feature once; got {groups!r}."
        )
    return tuple(np.unique(items, return_inverse=True)[1].tolist())


def _norms_without(sizes: Array, q: float) -> Array:
    """For each k, the q-norm of all the other entries."""
    total = norm(sizes, q)
    is_top = jnp.arange(len(sizes)) == sizes.argmax()
    # Subtracting the largest entry's share could cancel every digit, so that norm is summed anew.
    others = total if q == math.inf else total * power(1 - power(ratio(sizes, total), q), 1 / q)
    return jnp.where(is_top, norm(jnp.where(is_top, 0, sizes), q), others)


def _kept_share(v: Array, weight: Array, q: float) -> Array:
    """x/v, where x is the prox of weight·‖·‖_q at v ≥ 0, for 1 < q < ∞.

    With t = ‖x‖_q and x = t·y, optimality reads t·y_k + weight·y_k^(q−1) = v_k and ‖y‖_q = 1.
    Newton's method finds each log y_k for a given t, and, kept in a bracket, t itself.
    """
    top = jax.lax.stop_gradient(jnp.where(v.max() > 0, v.max(), 1))
    v, weight = v / top, weight / top
    vanishes, unmoved = norm(v, conjugate(q)) <= weight, weight <= eps(v) ** 2
    trivial = vanishes | unmoved
    # To first order the prox is a gradient step, which gives the right derivative at a weight of 0.
    barely_moved = 1 - weight * jax.lax.stop_gradient(ratio(power(ratio(v, norm(v, q)), q - 1), v))
    v = jnp.maximum(jnp.where(trivial, 1, v), eps(v) ** 4)
    problem = (jnp.log(v), jnp.log(jnp.where(trivial, 0.5, weight)))
    fixed = jax.lax.stop_gradient(problem)

    def refine(log_y: Array, t: Array, data: tuple[Array, Array]) -> tuple[Array, Array]:
        """One Newton step on log y, and the share t·y/v before it."""
        kept, lost = jnp.log(t) + log_y, data[1] + (q - 1) * log_y
        share = jax.nn.sigmoid(kept - lost)
        slope = share + (q - 1) * (1 - share)
        return log_y - (jnp.logaddexp(kept, lost) - data[0]) / slope, share

    def direction(t: Array) -> Array:
        # The equation is convex in log y and this start lies above its root, so Newton descends.
        start = jnp.minimum(fixed[0] - jnp.log(t), (fixed[0] - fixed[1]) / (q - 1))
        return fori_loop(0, 12, lambda _, log_y: refine(log_y, t, fixed)[0], start)

    def newton_on_t(log_y: Array, t: Array, data: tuple[Array, Array]) -> Array:
        """The step towards 1/‖y‖_q = 1, an equation that is linear in t at q = 2."""
        log_y, share = refine(log_y, t, data)
        log_norm = jax.nn.logsumexp(q * log_y) / q
        rate = (jax.nn.softmax(q * log_y) * share / (share + (q - 1) * (1 - share))).sum()
        return t * jnp.expm1(jnp.minimum(log_norm, 20)) / jnp.maximum(rate, eps(v) ** 2)

    def search(state: tuple[Array, ...]) -> tuple[Array, ...]:
        t, low, high, _, count = state
        step = newton_on_t(direction(t), t, fixed)
        low, high = jnp.where(step > 0, t, low), jnp.where(step > 0, high, t)
        inside = (t + step > low) & (t + step < high) | (t + step == t)
        following = jnp.where(inside, t + step, (low + high) / 2)
        return following, low, high, jnp.abs(following - t), count + 1

    high = jax.lax.stop_gradient(norm(v, q))
    start: tuple[Array, ...] = (high, jnp.zeros_like(high), high, high, jnp.array(0))
    t = while_loop(lambda s: (s[3] > 4 * eps(v) * high) & (s[4] < 100), search, start)[0]

    # Newton steps from the root, with gradients flowing, give its implicit derivatives. Each step
    # doubles the order up to which they are exact.
    def polish(_: Array, root: tuple[Array, Array]) -> tuple[Array, Array]:
        log_y, t = root
        step = newton_on_t(refine(log_y, t, problem)[0], t, problem)
        t = t + (step - jax.lax.stop_gradient(step))
        return refine(refine(log_y, t, problem)[0], t, problem)[0], t

    log_y, t = fori_loop(0, 2, polish, (direction(t), t))
    share = refine(log_y, t, problem)[1]
    return jnp.where(unmoved, barely_moved, jnp.where(vanishes, 0, share))
