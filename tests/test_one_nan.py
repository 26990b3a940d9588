"""One NaN among 10,000 entries is an error, or NaN if traced. XLA's maximum alone may drop it."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import radojax as rj
from radojax import margins
from tests.helpers import KEY

pytestmark = pytest.mark.optimised

SIGNS, CLASSES, ONES = np.arange(5000) % 2 * 2 - 1, np.arange(1000) % 10, np.ones(2, np.float32)
TALL, WIDE, SCORES, VECTOR = (5000, 2), (2, 5000), (1000, 10), (10_000,)


def of_rados(offsets):
    return rj.Rados(ONES, offsets, 100)


def of_margins(pair):
    return {
        "multiclass_loss": (SCORES, lambda s: rj.multiclass_loss(s, CLASSES, pair=pair)),
        "soft labels": (SCORES, lambda s: rj.multiclass_loss(s, np.full(SCORES, 0.1), pair=pair)),
        "binary_loss": (SCORES, lambda s: rj.binary_loss(s, np.ones(SCORES, int), pair=pair)),
        "batch_loss": (SCORES, lambda s: rj.batch_loss(None, s, CLASSES, pair=pair)),
        "example_loss": (VECTOR, pair.example_loss),
        "rado_loss": (VECTOR, pair.rado_loss),
        "example_objective": (TALL, lambda X: rj.example_objective(ONES, X, SIGNS, pair)),
        "rado_objective": (TALL, lambda v: rj.rado_objective(ONES, of_rados(v), pair)),
        "estimate": (TALL, lambda v: rj.rado_objective(ONES, of_rados(v), pair, over="all")),
    }


def of_norms(p):
    return {
        "margin": (TALL, lambda X: margins.margin(ONES, X, SIGNS, p)),
        "wide margin": (WIDE, lambda X: margins.margin(np.ones(5000), X, [1, -1], p)),
        "margin's w": (VECTOR, lambda w: margins.margin(w, np.ones((2, 10_000)), [1, -1], p)),
        "l2p_norm": (WIDE, lambda X: margins.l2p_norm(X, p)),
        "complexity": (WIDE, lambda X: margins.rademacher_complexity(KEY, X, p)[0]),
        "rademacher_bound": (WIDE, lambda X: margins.rademacher_bound(X, p)),
        "growth_fit": (TALL, lambda X: margins.growth_fit(KEY, X, p)[0]),
        "alpha_min": (TALL, lambda X: margins.alpha_min(KEY, X, p, num_orders=2)),
        "error_bound": (TALL, lambda X: margins.error_bound(ONES, X, SIGNS, p, 0.1)),
        "non_realizable_rate": (
            TALL,
            lambda X: margins.non_realizable_rate(ONES, X, SIGNS, p, 0.1),
        ),
        "kernel_weights": (VECTOR, lambda w: margins.kernel_weights(w, p)),
    }


REGULARIZERS = {
    **{kind: getattr(rj, kind)(1.0) for kind in ("Ridge", "Lasso", "LInf", "Slope", "ElasticNet")},
    "Lq": rj.Lq(1.0, 3),
    "groups": rj.Lq(1.0, np.inf, groups=np.arange(10_000) // 2),
}
RIDGE = {"regularizer": rj.Ridge(1.0), "max_steps": 3}
CASES = {
    **{f"{name}, {pair.name}": own for pair in rj.PAIRS for name, own in of_margins(pair).items()},
    **{f"{name}, p={p}": own for p in (1, np.inf) for name, own in of_norms(p).items()},
    **{f"{name}": (VECTOR, own) for name, own in REGULARIZERS.items()},
    **{
        f"{name}'s prox": (VECTOR, functools.partial(own.prox, step=1.0))
        for name, own in REGULARIZERS.items()
    },
    "sample_rados": (TALL, lambda X: rj.sample_rados(KEY, X, SIGNS, 4).center),
    "hadamard": (TALL, lambda X: rj.sample_rados(KEY, X, SIGNS, 4, method="hadamard").center),
    "sample_group_rados": (TALL, lambda X: rj.sample_group_rados(KEY, X, SIGNS, 64).means),
    "rado_moments": (TALL, lambda X: rj.rado_moments(X, SIGNS).covariance),
    "boost": (TALL, lambda X: rj.boost(X, num_rounds=2).theta),
    "boost_l1": (TALL, lambda X: rj.boost_l1(X, num_rounds=2).theta),
    "fit_examples": (TALL, lambda X: rj.fit_examples(X, SIGNS, rj.HINGE_MAX, **RIDGE).theta),
    "fit_multinomial": (
        SCORES,
        lambda X: rj.fit_multinomial(X, CLASSES % 3, 3, pair=rj.HINGE_MAX, **RIDGE).theta,
    ),
    "soft_margin": (TALL, lambda X: margins.soft_margin(X, SIGNS, 1, max_steps=3).theta),
}


@pytest.mark.parametrize("name", CASES)
def test_one_nan_is_an_error_or_if_traced_nan(name):
    shape, function = CASES[name]
    values = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    values.flat[4321] = np.nan
    with pytest.raises(ValueError, match="finite"):
        function(values)
    assert jnp.isnan(jax.jit(function)(values)).any()


@pytest.mark.parametrize(
    "own", [rj.LInf(1.0), rj.Lq(1.0, 3), rj.Lq(1.0, np.inf), rj.Slope(1.0)], ids=repr
)
def test_a_penalty_keeps_a_nan_among_zeros_also_in_a_batch(own):
    theta = jnp.zeros(10_000).at[4321].set(jnp.nan)
    assert jnp.isnan(jax.jit(own.penalty)(theta))
    assert jnp.isnan(jax.jit(jax.vmap(own.penalty))(theta.reshape(-1, 10))).sum() == 1
