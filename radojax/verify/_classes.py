"""Compares a pair's loss in K classes with its loss on all K^m rados."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import compiled, largest
from radojax._utils import Scalar, checks
from radojax.losses import multiclass_loss
from radojax.pairs import LossPair, class_forms
from radojax.verify._draws import generator_from
from radojax.verify._report import Report, worst

_RELATIVE = 2.0**-40  # About four thousand rounding units, since every rado is summed.
_SCALES, _MARGINS = (1e-3, 1.0, 30.0), (0.0, 1.0)


def equivalence_in_classes(
    key: Array, pair: LossPair, count: int, num_examples: int | None, mu: Scalar | None
) -> Report:
    """`equivalence` for more than two classes."""
    class_forms(pair)
    rng, unit = generator_from(key), 1.0 if mu is None else checks.positive("mu", mu)
    default = max(int(math.log(4096.5, count)), 1)
    m = checks.count("num_examples", default if num_examples is None else num_examples, most=20)
    checks.count(f"The number of rados, {count}^{m},", count**m, most=10**6)
    assignments = np.array(list(itertools.product(range(count), repeat=m)))
    draws, gaps, sizes = [], [], []
    with jax.enable_x64(True):
        for scale, margin in itertools.product(_SCALES, _MARGINS):
            scores, labels = scale * rng.normal(size=(m, count)) / unit, rng.integers(count, size=m)
            shares = rng.dirichlet(np.ones(count), m)
            gaps.append(_gaps(scores, labels, shares, assignments, pair, margin))
            sizes.append(count**2 * m * (2 + np.abs(scores).max()) ** 2)
            draws.append({"scores": scores, "labels": labels, "margin": margin})
    claims = zip(("value", "gradient", "soft labels"), np.transpose(gaps), strict=True)
    return Report(
        f"{pair.name} on all {count}^{m} rados, {len(draws)} draws",
        tuple(worst(name, own, _RELATIVE * np.array(sizes), draws) for name, own in claims),
    )


@compiled()
def _gaps(
    scores: Array, labels: Array, shares: Array, assignments: Array, pair: LossPair, margin: Array
) -> Array:
    m, count = scores.shape
    rows = jnp.arange(m)

    def losses(scores: Array, labels: Array) -> Array:
        return multiclass_loss(scores, labels, pair=pair, margin=margin)

    def on_rados(scores: Array) -> Array:
        raised = (scores + margin).at[rows, labels].add(-margin)
        margins = (raised[rows, labels][None] - raised[rows[None], assignments]).sum(1)
        return class_forms(pair).on_rados(margins, m, count)

    left, left_slopes = jax.value_and_grad(lambda scores: losses(scores, labels).sum())(scores)
    right, right_slopes = jax.value_and_grad(on_rados)(scores)
    by_class = jax.vmap(lambda k: losses(scores, jnp.full(m, k)), out_axes=1)(jnp.arange(count))
    soft = losses(scores, shares) - (shares * by_class).sum(1)
    return jnp.stack(
        [largest(jnp.abs(gap)) for gap in (left - right, left_slopes - right_slopes, soft)]
    )
