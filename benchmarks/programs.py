"""What each program costs to compile under `jit`: its count of operations, and its first call."""

import functools

import harness
import jax
import jax.numpy as jnp
import numpy as np
import optimistix

import radojax as rj


def by_optimistix(X, y, omega, intercept=False):
    """Newton's method on the gradient, with its implicit derivative."""
    is_penalised = np.arange(X.shape[1]) < X.shape[1] - intercept

    def gradient(theta, omega):
        return (-y * jax.nn.sigmoid(-y * (X @ theta))) @ X + 2 * omega * is_penalised * theta

    newton, start = optimistix.Newton(rtol=1e-3, atol=1e-2), jnp.zeros(X.shape[1])
    return optimistix.root_find(gradient, newton, start, omega).value


def fit(kind, X, y, omega, pair=rj.LOG_EXP, intercept=False):
    regularizer = rj.FreeIntercept(kind(omega)) if intercept else kind(omega)
    return rj.fit_examples(X, y, pair, regularizer=regularizer).theta


def in_omega(function):
    return jax.grad(lambda *arguments: function(*arguments).sum(), 2)


ridge = functools.partial(fit, rj.Ridge)
PROGRAMS = {
    "ridge logistic fit": ridge,
    "the same, with its gradient in ω": in_omega(ridge),
    "the same, by optimistix": in_omega(by_optimistix),
    "with an intercept and its gradient": in_omega(functools.partial(ridge, intercept=True)),
    "with those, by optimistix": in_omega(functools.partial(by_optimistix, intercept=True)),
    "ridge least squares": functools.partial(ridge, pair=rj.SQUARE_MEAN_VARIANCE),
    "support vector machine": functools.partial(ridge, pair=rj.HINGE_MAX),
    "lasso logistic fit": functools.partial(fit, rj.Lasso),
    "1,024 independent rados": lambda X, y, _: (
        rj.sample_rados(jax.random.key(0), X, y, 1024).values
    ),
    "1,000 rounds of boosting": lambda X, y, omega: rj.boost(X, regularizer=rj.Ridge(omega)).theta,
}
RIVALS = {
    "the same, with its gradient in ω": "the same, by optimistix",
    "with an intercept and its gradient": "with those, by optimistix",
}


def work_of(name):
    X, y = harness.gaussian(2000, 50, dtype=np.float32)
    X[:, -1] = 1
    arguments = jax.block_until_ready(jax.device_put((X, y, 0.5)))
    rj.fit_examples, rj.boost  # noqa: B018 (these load their modules)
    return functools.partial(jax.jit(PROGRAMS[name]), *arguments)


def measure(name):
    """The first call's seconds, a later one's, and the operations."""
    work = work_of(name)
    first = harness.once(work)[0]
    later = np.median(harness.interleaved(work, budget=0.1))
    return first, later, work.func.lower(*work.args).as_text().count("stablehlo.")


def later_calls(name):
    """The two sides take turns in one process."""
    rival = harness.Rival("optimistix", work_of(RIVALS[name]))
    return harness.compare(f"later calls: {name}", work_of(name), rival)


if __name__ == "__main__":
    print(harness.isolated(harness.machine), end="\n\n")
    rows = []
    for name in PROGRAMS:
        first, later, count = np.median([harness.isolated(measure, name) for _ in range(3)], 0)
        rows.append([name, f"{count:,.0f}", harness.duration(first), harness.duration(later)])
    harness.print_table(["program, 2,000 × 50", "operations", "first call", "later calls"], rows)
    harness.run([(later_calls, name) for name in RIVALS])
