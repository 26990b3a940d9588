"""Ω-R.AdaBoost against a float32 NumPy loop."""

import harness
import jax
import jax.numpy as jnp
import numpy as np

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
        weights = np.exp(log_weights - log_weights.max())
        edges = table @ weights / weights.sum()
        angles = np.arctanh(edges.clip(-0.98, 0.98))
        steps = angles / largest
        k = (np.abs(edges) - OMEGA * (np.abs(theta + steps) - np.abs(theta))).argmax()
        theta[k] += steps[k]
        log_weights -= angles[k] * table[k]
    return theta


@jax.jit
def products(table, weights):
    def one(weights, _):
        return weights + 1e-30 * jnp.matmul(table, weights, precision="highest").sum(0), None

    return jax.lax.scan(one, weights, length=ROUNDS)[0]


def single():
    sample = rados()
    values = np.asarray(sample.values)
    lasso, slope = (
        harness.measure(
            f"boosting, {type(reg).__name__}, n {N:,}, d {D}, T {ROUNDS}",
            lambda reg=reg: rj.boost(sample, regularizer=reg),
        )
        for reg in (rj.Lasso(OMEGA), rj.Slope(OMEGA))
    )
    table, weights = jnp.asarray(values.T), jnp.ones(N)
    floor = harness.warm(lambda: products(table, weights))
    target = 1.5 if jax.default_backend() == "cpu" else None
    rows = [
        lasso.against("NumPy loop", harness.warm(lambda: numpy_loop(values)), at_least=target),
        slope.against("the lasso", lasso.seconds, at_least=0.5),
    ]
    return [row.above("its products", floor) for row in rows]


def batched():
    sample, omegas = rados(), jnp.geomspace(1e-5, 1, 240)
    sweep = jax.jit(jax.vmap(lambda s, w: rj.boost(s, regularizer=rj.Lasso(w)).theta, (None, 0)))
    row = harness.measure("240 such runs under vmap", lambda: sweep(sample, omegas), slow=True)
    alone = harness.warm(lambda: rj.boost(sample, regularizer=rj.Lasso(OMEGA)))
    table, weights = sample.values.T, jnp.ones((N, 240))
    floor = min(harness.once(lambda: products(table, weights))[0] for _ in range(2))
    return [row.against("240 × one run", 240 * alone).above("its products", floor)]


CASES = [(single,), (batched,)]

if __name__ == "__main__":
    harness.run(CASES)
