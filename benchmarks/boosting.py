"""Ω-R.AdaBoost against a float32 NumPy loop."""

import functools

import harness
import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logsumexp

import radojax as rj

N, D, ROUNDS, OMEGA = 10_000, 96, 1000, 0.1


def rados():
    X, y, _ = rj.datasets.correlated_logistic(jax.random.key(0), 200, D)
    return rj.sample_rados(jax.random.key(1), X, y, N)


def numpy_loop(values):
    """The lasso booster, on rados that are scaled once and stored by feature."""
    largest = np.abs(values).max(0)
    table = np.ascontiguousarray((values / largest).T)
    theta, log_weights = np.zeros(D, np.float32), np.zeros(N, np.float32)
    for _ in range(ROUNDS):
        # The clamp keeps the weights out of the subnormal range, where a CPU is many times slower.
        weights = np.exp(np.maximum(log_weights - log_weights.max(), -60))
        edges = table @ weights / weights.sum()
        angles = np.arctanh(edges.clip(-0.98, 0.98))
        steps = angles / largest
        k = (np.abs(edges) - OMEGA * (np.abs(theta + steps) - np.abs(theta))).argmax()
        theta[k] += steps[k]
        log_weights -= angles[k] * table[k]
    return theta


def run(regularizer, values):
    return rj.boost(values, regularizer=regularizer).theta


def sweep(values):
    batch = jax.jit(jax.vmap(lambda omega, values: run(rj.Lasso(omega), values), (0, None)))
    return functools.partial(batch, jnp.geomspace(1e-5, 1, 240), values)


def boosting():
    values = np.array(rados().values)

    def log_risk(theta):
        return logsumexp(-values @ np.asarray(theta, float))

    lasso, slope = (functools.partial(run, kind(OMEGA), values) for kind in (rj.Lasso, rj.Slope))
    loop = harness.Rival("NumPy loop", lambda: numpy_loop(values))
    rows = harness.compare(f"boosting, lasso, n {N:,}, d {D}, T {ROUNDS}", lasso, loop)
    # Rounding makes the two pick other features after a while, so their risks are compared.
    assert abs(log_risk(lasso()) / log_risk(loop.work()) - 1) < 0.02
    rows += harness.compare("boosting, SLOPE", slope, harness.Rival("the lasso", lasso))
    singles = harness.Rival("240 × one run", lasso, times=240)
    return rows + harness.compare("240 such runs under `vmap`", sweep(values), singles, least=3)


CASES = [(boosting,)]

if __name__ == "__main__":
    harness.run(CASES)
