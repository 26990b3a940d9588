"""What each program costs to compile under `jit`: its count of operations, and its first call."""

import functools

import harness
import jax
import jax.numpy as jnp
import numpy as np

import radojax as rj


def by_hand(X, y, omega):
    """Newton's method in a `while_loop`, with `custom_root` for its derivative."""

    def gradient(theta):
        return (-y * jax.nn.sigmoid(-y * (X @ theta))) @ X + 2 * omega * theta

    def step(state):
        theta, _, steps = state
        p = jax.nn.sigmoid(X @ theta)
        hessian = (X.T * (p * (1 - p))) @ X + 2 * omega * jnp.eye(len(theta))
        change = jax.scipy.linalg.solve(hessian, gradient(theta), assume_a="pos")
        return theta - change, change @ gradient(theta), steps + 1

    def solve(_, theta):
        return jax.lax.while_loop(lambda s: (s[1] > 1e-5) & (s[2] < 50), step, (theta, 1.0, 0))[0]

    def solve_linear(product, b):
        return jnp.linalg.solve(jax.jacobian(product)(b), b)

    return jax.lax.custom_root(gradient, jnp.zeros(X.shape[1]), solve, solve_linear)


def fit(kind, X, y, omega, pair=rj.LOG_EXP):
    return rj.fit_examples(X, y, pair, regularizer=kind(omega)).theta


def in_omega(function):
    return jax.grad(lambda *arguments: function(*arguments).sum(), 2)


ridge = functools.partial(fit, rj.Ridge)
PROGRAMS = {
    "Newton by hand": by_hand,
    "that, with its gradient in ω": in_omega(by_hand),
    "ridge logistic fit": ridge,
    "ridge logistic fit, with its gradient in ω": in_omega(ridge),
    "ridge least squares": functools.partial(ridge, pair=rj.SQUARE_MEAN_VARIANCE),
    "support vector machine": functools.partial(ridge, pair=rj.HINGE_MAX),
    "lasso logistic fit": functools.partial(fit, rj.Lasso),
    "1,024 independent rados": lambda X, y, _: (
        rj.sample_rados(jax.random.key(0), X, y, 1024).values
    ),
    "1,000 rounds of boosting": lambda X, y, omega: rj.boost(X, regularizer=rj.Ridge(omega)).theta,
}


def measure(name):
    """The first call's seconds, a later one's, and the operations."""
    arguments = jax.block_until_ready(
        jax.device_put((*harness.gaussian(2000, 50, dtype=np.float32), 0.5))
    )
    rj.fit_examples, rj.boost  # noqa: B018 (these load their modules)
    program = jax.jit(PROGRAMS[name])
    work = functools.partial(program, *arguments)
    first = harness.once(work)[0]
    later = np.median(harness.interleaved(work, budget=0.1))
    return first, later, program.lower(*arguments).as_text().count("stablehlo.")


if __name__ == "__main__":
    print(harness.isolated(harness.machine), end="\n\n")
    rows = []
    for name in PROGRAMS:
        first, later, count = np.median([harness.isolated(measure, name) for _ in range(3)], 0)
        rows.append([name, f"{count:,.0f}", harness.duration(first), harness.duration(later)])
    harness.print_table(["program, 2,000 × 50", "operations", "first call", "later calls"], rows)
