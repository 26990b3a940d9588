"""radojax on an accelerator, beside one pass over X and beside plain JAX, in one process.

It needs only JAX, optax, SciPy and scikit-learn. Every result is checked against float64, and a
case that fails does not stop the others. No case starts after six minutes, so that the command ends
within eight. `--small` runs the same code at sizes for a CPU.
"""

import argparse
import functools
import sys
import time
import traceback

import harness
import jax
import jax.numpy as jnp
import numpy as np
import optax
from classes import optax_lbfgs
from jax.scipy.linalg import solve

sys.path.insert(0, str(harness.ROOT))  # It runs from a checkout, with nothing installed.
import heads

import radojax as rj

KEY, RIDGE, LAST_START = jax.random.key(0), rj.Ridge(0.5), 360


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def table(m, d, count=2):
    """Correlated columns, and labels from 0 to count − 1."""
    keys = jax.random.split(KEY, 3)
    X = jax.random.normal(keys[0], (m, d))
    X = (X + jnp.roll(X, 1, 1) + X[:, :1]) / 3**0.5
    scores = X @ jax.random.normal(keys[1], (d, count)) * (2 / d**0.5)
    return X, jax.random.categorical(keys[2], scores)


def over_blocks(function, *arrays):
    """The sum of a function over blocks of rows, in float64, which would not all fit at once."""
    with jax.enable_x64(True):
        blocks = ([a[i : i + 2**18] for a in arrays] for i in range(0, len(arrays[0]), 2**18))
        wide = ((X.astype(float), *others) for X, *others in blocks)
        return sum(np.asarray(function(*block)) for block in wide)


def stationarity(X, y, theta, omega, lasso=False):
    """The objective's least subgradient at θ, over the gradient at 0, both in float64."""
    theta = np.asarray(theta, float)

    def loss(theta, X, y):
        if theta.ndim == 1:
            return optax.sigmoid_binary_cross_entropy(X @ theta, y).sum()
        return optax.softmax_cross_entropy_with_integer_labels(X @ theta.T, y).sum()

    at_theta, at_zero = (
        over_blocks(functools.partial(jax.grad(loss), point), X, y) for point in (theta, 0 * theta)
    )
    slope = at_theta + (omega * np.sign(theta) if lasso else 2 * omega * theta)
    slope = np.maximum(np.abs(slope) - lasso * omega * (theta == 0), 0)
    return np.linalg.norm(slope) / np.linalg.norm(at_zero)


def difference(found, exact):
    return np.abs(np.asarray(found) - exact).max() / np.abs(exact).max()


def newton(X, y, steps=7):
    def step(theta, _):
        p = jax.nn.sigmoid(X @ theta)
        hessian = (X.T * (p * (1 - p))) @ X + jnp.eye(len(theta))
        return theta - solve(hessian, (p - y) @ X + theta, assume_a="pos"), None

    return jax.lax.scan(step, jnp.zeros(X.shape[1]), None, steps)[0]


@jax.jit
def fista_path(X, y, omegas):
    """200 steps for each ω, from the last one's solution."""
    length = 4 / jnp.linalg.eigvalsh(X.T @ X)[-1]

    def at(start, omega):
        def step(k, carry):
            ahead = carry[0] + k / (k + 3) * (carry[0] - carry[1])
            moved = ahead - length * (jax.nn.sigmoid(X @ ahead) - y) @ X
            return jnp.sign(moved) * jnp.maximum(jnp.abs(moved) - length * omega, 0), carry[0]

        return (jax.lax.fori_loop(0, 200, step, (start, start))[0],) * 2

    return jax.lax.scan(at, jnp.zeros(X.shape[1]), omegas)[1]


# Each case yields its name, X, the work, the same in plain JAX, and the error of a result.


def samplers(size):
    m, n = size(2**20, 512), size(8192, 32)
    X, y = table(m, 64)

    @jax.jit
    def plain(X, y):
        edges = (2 * y - 1)[:, None] * X

        def block(key):
            return jax.random.bernoulli(key, shape=(min(n, 256), m)).astype(X.dtype) @ edges

        return jax.lax.map(block, jax.random.split(KEY, max(n // 256, 1)))

    for method in ("iid", "hadamard"):
        draw = functools.partial(rj.sample_rados, KEY, y=y, n=n, method=method)

        def error(rados, draw=draw):  # One key gives the same subsets in either precision.
            with jax.enable_x64(True):
                exact = draw(X[:, :2].astype(float)).offsets
                return difference(rados.offsets[:, :2], np.asarray(exact))

        name = f"{n:,} {method} rados"
        yield name, X, functools.partial(draw, X), functools.partial(plain, X, y), error


def groups(size):
    m, n, count = size(500_000, 600), size(4096, 64), size(50, 3)
    X, labels = table(m, size(512, 8))[0], jnp.arange(m) % count

    @jax.jit
    def plain(X):
        """One group for each class, and no splitting."""
        rows = X.reshape(-1, count, X.shape[1])
        signs = jax.random.rademacher(KEY, (count, n // count, len(rows)), X.dtype)
        return signs @ (rows - rows.mean(0, keepdims=True)).swapaxes(0, 1)

    def error(rados):
        return difference(
            np.asarray(rados.weights) @ rados.means, over_blocks(lambda X: X.sum(0), X)
        )

    draw = functools.partial(rj.sample_group_rados, KEY, X, labels, n, num_classes=count)
    yield f"{n:,} rados of groups", X, draw, functools.partial(plain, X), error


def tall(size):
    X, y = table(size(10**7, 2000), size(100, 10))
    fit = functools.partial(rj.fit_examples, X, y, rj.LOG_EXP, regularizer=RIDGE)
    plain = functools.partial(jax.jit(newton), X, y)
    yield "ridge", X, fit, plain, lambda fit: stationarity(X, y, fit.theta, 0.5)


def wide(size):
    X, y = table(size(2000, 40), size(10_000, 300))
    fit = functools.partial(rj.fit_examples, X, y, rj.LOG_EXP, regularizer=RIDGE)
    # Two classes' weights of ±θ/2 under twice the ridge have the same objective.
    plain = functools.partial(optax_lbfgs, X, y, 2, 1.0, 1e-6)
    yield "ridge", X, fit, plain, lambda fit: stationarity(X, y, fit.theta, 0.5)


def classes(size):
    count = size(100, 10)
    X, y = table(size(500_000, 500), size(512, 30), count)
    fit = functools.partial(rj.fit_multinomial, X, y, count, regularizer=RIDGE)
    plain = functools.partial(optax_lbfgs, X, y, count, 0.5, 1e-5)
    yield f"{count} classes", X, fit, plain, lambda fit: stationarity(X, y, fit.theta, 0.5)


def path(size):
    X, y = table(size(200_000, 500), size(100, 10))
    omegas = float(jnp.abs((y - 0.5) @ X).max()) * np.geomspace(1, 1e-3, size(50, 3))

    def error(fits):
        points = zip(fits.theta, omegas, strict=True)
        return max(stationarity(X, y, theta, omega, lasso=True) for theta, omega in points)

    fit = functools.partial(rj.fit_path, X, y, rj.LOG_EXP, rj.Lasso(1), omegas)
    yield f"lasso path of {len(omegas)}", X, fit, lambda: fista_path(X, y, omegas), error


def tasks(size):
    count, d = size(1024, 3), size(64, 4)
    X, y = table(count * 100, d)
    data = X.reshape(count, 100, d), y.reshape(count, 100)

    def ours(X, y):
        return rj.fit_examples(X, y, rj.LOG_EXP, regularizer=RIDGE).theta

    def gradient(fit):
        return jax.grad(lambda X, y: (jax.vmap(fit)(X, y) ** 2).sum())

    for name, batched in (("fits under vmap", jax.vmap), ("fits with their gradient", gradient)):
        with jax.enable_x64(True):
            converged = jax.jit(batched(functools.partial(newton, steps=15)))
            exact = np.asarray(converged(data[0][:3].astype(float), data[1][:3]))
        works = (functools.partial(jax.jit(batched(fit)), *data) for fit in (ours, newton))
        yield f"{count:,} {name}", X, *works, lambda found, e=exact: difference(found[:3], e)


def boosting(size):
    rounds, omegas = size(1000, 10), jnp.geomspace(1e-5, 1e-2, size(240, 2))
    rados = rj.sample_rados(KEY, *table(200, size(96, 6)), size(10_000, 50)).values

    def ours(rados, omega):
        return rj.boost(rados, regularizer=rj.Lasso(omega), num_rounds=rounds).theta

    def plain(rados, omega):
        sizes = jnp.abs(rados).max(0)

        def step(_, theta):
            edges = jax.nn.softmax(-rados @ theta) @ rados / sizes
            steps = jnp.arctanh(edges) / sizes
            k = jnp.argmax(jnp.abs(edges) - omega * (jnp.abs(theta + steps) - jnp.abs(theta)))
            return theta.at[k].add(steps[k])

        return jax.lax.fori_loop(0, rounds, step, jnp.zeros(rados.shape[1]))

    def error(thetas):  # Rounding can change the order of the features, so this compares losses.
        with jax.enable_x64(True):
            exact = rados.astype(float)
            runs = (thetas[0], ours(exact, float(omegas[0])))
            return difference(*(np.asarray(jax.nn.logsumexp(-exact @ theta)) for theta in runs))

    sweeps = (jax.jit(jax.vmap(run, (None, 0))) for run in (ours, plain))
    works = (functools.partial(sweep, rados, omegas) for sweep in sweeps)
    yield f"{len(omegas)} runs of {rounds:,} boosting rounds", rados, *works, error


def batch_loss(size):
    scores, y = table(size(4096, 16), size(1000, 5), size(1000, 5))
    ours = jax.grad(lambda scores: rj.batch_loss(KEY, scores, y, pair=rj.LOG_EXP))
    targets = jax.nn.one_hot(y, scores.shape[1])
    plain = jax.grad(lambda s: optax.sigmoid_binary_cross_entropy(s, targets).sum(1).mean())
    with jax.enable_x64(True):
        exact = np.asarray(plain(scores.astype(float)))
    works = (functools.partial(jax.jit(gradient), scores) for gradient in (ours, plain))
    yield "gradient of batch_loss", scores, *works, lambda found: difference(found, exact)


def few_shot(size):
    for name in heads.PAIRS:
        shape = (size(5, 1), size(1600, 16))
        ours, plain = (heads.meta_gradient(name, is_ours, *shape) for is_ours in (True, False))
        with jax.enable_x64(True):
            exact = np.asarray(ours.func(*(sets.astype(float) for sets in ours.args))[0])
        label = f"meta-gradient of {heads.TASKS} {name} heads"
        yield label, ours.args[0][0], ours, plain, lambda found, e=exact: difference(found[0], e)


def class_pairs(size):
    X, y = table(size(100_000, 200), size(100, 6), 10)

    @jax.jit
    def least_squares(X, y):
        return solve(X.T @ X + 0.45 * jnp.eye(X.shape[1]), X.T @ (jax.nn.one_hot(y, 10) - 0.1)).T

    for pair in (rj.SQUARE_MEAN_VARIANCE, rj.HINGE_MAX):
        fit = functools.partial(
            rj.fit_multinomial, labels=y, num_classes=10, pair=pair, regularizer=RIDGE
        )
        with jax.enable_x64(True):
            exact = np.asarray(fit(X.astype(float)).objective)
        plain = functools.partial(
            least_squares, X, y
        )  # It stands in for the hinge too, as a floor.
        yield (
            f"10 classes, {pair.name}",
            X,
            functools.partial(fit, X),
            plain,
            lambda found, e=exact: difference(found.objective, e),
        )


def measure(name, X, work, plain, error):
    """Prints a row, and returns whether the result was right."""
    first, result = harness.once(work)
    one_pass, excess = harness.one_pass(X).work, error(result)
    jax.block_until_ready((plain(), one_pass()))
    ours, theirs, floor = np.median(
        harness.interleaved(work, plain, one_pass, least=3, budget=0), 0
    )
    times = map(harness.duration, (first, ours, theirs))
    ratios = (harness.digits(theirs / ours) + "×", harness.digits(ours / floor), f"{excess:.0e}")
    print(
        f"| {name}, {len(X):,} × {X.shape[1]:,} |", " | ".join([*times, *ratios]), "|", flush=True
    )
    return excess < 1e-2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="use sizes that suit a CPU")
    is_small, start, failed = parser.parse_args().small, time.monotonic(), []
    print(harness.machine(), end="\n\n")
    print("| work | first call | radojax | plain JAX | ratio | passes over X | error |")
    print("|---|" + "--:|" * 6)
    for case in (
        tall,
        classes,
        few_shot,
        samplers,
        groups,
        wide,
        path,
        tasks,
        class_pairs,
        boosting,
        batch_loss,
    ):
        try:
            if time.monotonic() - start > LAST_START:
                raise TimeoutError("No time is left for this case.")
            rows = case(lambda full, small: small if is_small else full)
            failed += [row[0] for row in rows if not measure(*row)]
        except Exception:
            traceback.print_exc()
            failed.append(case.__name__)
    return f"Wrong or unfinished: {', '.join(failed)}." if failed else 0


if __name__ == "__main__":
    sys.exit(main())
