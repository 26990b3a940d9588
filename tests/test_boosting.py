import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp

import radojax as rj
from tests import oracles
from tests.helpers import KEY, each_penalty, examples, regularizer, tolerance, uses_cvxpy


def rados_of(dtype, seed=0):
    rng = np.random.default_rng(seed)
    offsets = rng.normal(size=(60, 5)) * rng.uniform(0.5, 2, 5)
    return rj.Rados((0.8 * rng.uniform(-1, 1, 5)).astype(dtype), offsets.astype(dtype), 30)


@uses_cvxpy
@each_penalty
def test_picks_the_features_of_the_numpy_version(name, dtype):
    omega = 2.0 if name == "ridge" else 0.4  # Large enough to change the picks.
    rados, (reg, oracle) = rados_of(dtype), regularizer(name, omega, 5)
    values = np.asarray(rados.values, float)
    features, theta, log_risks = oracles.boost(values, lambda t: omega * oracle(t), 15)
    assert features != oracles.boost(values, lambda t: 0, 15)[0]
    rados = rj.Rados(**vars(rados) | {"constants": np.zeros(5)})
    result, tol = rj.boost(rados, regularizer=reg, num_rounds=15), tolerance(dtype, 1e-4, 1e-9)
    assert result.features.tolist() == features
    np.testing.assert_allclose(result.theta, theta, atol=tol)
    np.testing.assert_allclose(result.log_risk, log_risks, atol=tol)


def test_on_edges_it_is_adaboost(x64):
    X, y = examples(50, 4, float)
    result = rj.boost(rj.edges(X, y), num_rounds=30)
    assert result.features.tolist() == oracles.boost(X * y[:, None], lambda t: 0, 30)[0]
    expected = logsumexp(-y * (np.asarray(result.path()) @ X.T), axis=1) - np.log(50)
    np.testing.assert_allclose(result.log_risk, expected, atol=1e-12)


def test_capped_ranking_lets_a_tiny_omega_break_ties():
    rados = np.array([[1.0, 3.0, 2.0], [0.9, 2.6, 2.0]], np.float32)

    def first(**options):
        return rj.boost(rados, num_rounds=1, max_edge=0.8, **options).features[0]

    assert first() == 2
    assert first(rank_capped=True) == 0
    assert first(rank_capped=True, regularizer=rj.Lasso(1e-9)) == 1


def test_log_risk_is_the_rado_objective_less_a_constant():
    rados, reg = rados_of(np.float32), rj.Slope(0.15)
    result = rj.boost(rados, regularizer=reg, num_rounds=15)
    objective = rj.rado_objective(result.theta, rados, rj.LOG_EXP, regularizer=reg)
    assert result.log_risk[-1] == pytest.approx(float(objective) - 30 * np.log(2), abs=1e-4)


def test_batches_over_omega_and_rado_sets():
    def run(omega, rados):
        return rj.boost(rados, regularizer=rj.Slope(omega), num_rounds=15)

    omegas, sets = jnp.array([0.0, 0.2]), [rados_of(np.float32, seed) for seed in range(3)]
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *sets)
    batch = jax.vmap(jax.vmap(run, (None, 0)), (0, None))(omegas, stacked)
    assert batch.path().shape == (2, 3, 15, 5) and stacked.values.shape == (3, 60, 5)
    np.testing.assert_array_equal(batch.path()[..., -1, :], batch.theta)
    for i, j in np.ndindex(2, 3):
        np.testing.assert_array_equal(batch.features[i, j], run(omegas[i], sets[j]).features)
    with pytest.raises(ValueError, match="is a batch"):
        rj.boost(stacked)


def test_slope_sorts_one_vector_a_round():
    program = jax.jit(lambda r: rj.boost(r, regularizer=rj.Slope(1.0))).lower(np.ones((7, 300)))
    assert "300x300" not in program.as_text()


@pytest.mark.parametrize(
    "values",
    [
        rj.sample_rados(KEY, *examples(200, 3, noise=0), 50).values,
        [[1.0, 0.3], [1.0, -0.3]],
        [[0.0, 1.0, 1.0], [0.0, -0.5, -0.5]],
        [[1e-6, 1e6, 2.0]],
    ],
    ids=["separable", "edge of one", "zero and duplicate features", "one rado"],
)
def test_long_runs_stay_finite(values):
    result = rj.boost(values, regularizer=rj.Ridge(1e-9), num_rounds=10_000, max_edge=1 - 1e-12)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result))
    assert result.log_risk[-1] < 0
    assert np.abs(values).max(0)[result.features].all()


def test_all_zero_features_leave_theta_at_zero():
    result = rj.boost(np.zeros((4, 2)), regularizer=rj.Lasso(1.0), num_rounds=3)
    assert not result.theta.any() and np.abs(result.log_risk).max() < 1e-6


def test_bad_input():
    for options, message in (({"max_edge": 1}, "max_edge"), ({"num_rounds": 0}, "num_rounds")):
        with pytest.raises(ValueError, match=message):
            rj.boost([[1.0]], **options)
    with pytest.raises(ValueError, match="column 1"):
        rj.boost([[1.0, np.nan]])
    run = jax.jit(lambda values, omega: rj.boost(values, regularizer=rj.Lasso(omega)).theta)
    assert np.isnan(run(np.array([[1.0, np.inf]]), 1.0)).all()
    assert np.isnan(run(np.array([[1.0, 2.0]]), -1.0)).all()
