"""The solved games of the four pairs' generators. Each returns the best weights and the value."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from radojax.pairs import HINGE_MAX, LINEAR_MEAN, LOG_EXP, SQUARE_MEAN_VARIANCE

Solved = tuple[Array, Array]


class ClosedForm(NamedTuple):
    """Both games, and what makes them proportionate.

    Attributes:
        on_examples: solves the example game, given z and μ_e.
        on_rados: solves the rado game, given s and μ_r.
        mu_growth: the factor by which each example after the first multiplies μ_r.
        constant: what each example after the first adds to b/μ_e.
    """

    on_examples: Callable[[Array, float], Solved]
    on_rados: Callable[[Array, float], Solved]
    mu_growth: float = 1.0
    constant: float = 0.0


def _entropy_on_examples(z: Array, mu: float) -> Solved:
    return jax.nn.sigmoid(-z / mu), -mu * (jnp.logaddexp(0, -z / mu).sum() + len(z))


def _entropy_on_rados(s: Array, mu: float) -> Solved:
    return jax.nn.softmax(-s / mu), -mu * (jax.nn.logsumexp(-s / mu) + 1)


def _square_on_examples(z: Array, mu: float) -> Solved:
    return (1 - z / mu) / 2, mu * (len(z) / 2 - jnp.square(1 - z / mu).sum() / 4)


def _square_on_rados(s: Array, mu: float) -> Solved:
    weights = 1 / len(s) - (s - s.mean()) / mu
    return weights, (weights * (s + mu * weights / 2)).sum()


def _linear(weights: Array, margins: Array) -> Solved:
    """A generator that is 0 on its domain adds nothing to the value."""
    weights = weights.astype(margins.dtype)
    return weights, (weights * margins).sum()


CLOSED_FORMS = {
    LOG_EXP: ClosedForm(_entropy_on_examples, _entropy_on_rados, constant=-1.0),
    SQUARE_MEAN_VARIANCE: ClosedForm(_square_on_examples, _square_on_rados, 2.0, 0.25),
    HINGE_MAX: ClosedForm(
        lambda z, _: _linear(z < 0, z), lambda s, _: _linear(jnp.arange(len(s)) == s.argmin(), s)
    ),
    LINEAR_MEAN: ClosedForm(
        lambda z, _: _linear(jnp.full_like(z, 0.5), z),
        lambda s, _: _linear(jnp.full_like(s, 1 / len(s)), s),
    ),
}
