"""The meta-gradient of few-shot heads, against each head written by hand in the rows' span."""

import functools

import harness
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.linalg import cho_factor, cho_solve
from jax.scipy.sparse.linalg import cg

import radojax as rj

TASKS, WAYS, OMEGA = 32, 5, 0.5
PAIRS = {"softmax": rj.LOG_EXP, "ridge": rj.SQUARE_MEAN_VARIANCE, "support vector": rj.HINGE_MAX}


def ours(head, has_intercept, X, labels):
    ridge = rj.FreeIntercept(rj.Ridge(OMEGA)) if has_intercept else rj.Ridge(OMEGA)
    return rj.fit_multinomial(X, labels, WAYS, pair=PAIRS[head], regularizer=ridge).theta


def ridge(G, Y):
    return cho_solve(cho_factor(G + (WAYS - 1) / WAYS / 2 * jnp.eye(len(G))), Y - 1 / WAYS)


def softmax(G, Y):
    """Newton steps by conjugate gradients, on a Cholesky factor of G."""
    lower = jnp.linalg.cholesky(jax.lax.stop_gradient(G))

    def solve_linear(p, b):
        def curved(change):
            return p * (change - (p * change).sum(1, keepdims=True))

        c = cg(lambda c: c + lower.T @ curved(lower @ c), lower.T @ b, tol=1e-4)[0]
        return b - curved(lower @ c)

    def solve(residual, A):
        def step(state):
            change = solve_linear(jax.nn.softmax(G @ state[0]), residual(state[0]))
            return state[0] - change, jnp.abs(change).max(), state[2] + 1

        return jax.lax.while_loop(lambda s: (s[1] > 1e-3) & (s[2] < 30), step, (A, 1.0, 0))[0]

    def residual(A):
        return A + jax.nn.softmax(G @ A) - Y

    A = jax.lax.stop_gradient(solve(residual, jnp.zeros_like(Y)))
    p = jax.nn.softmax(jax.lax.stop_gradient(G) @ A)
    return A - solve_linear(p, residual(A))  # One more step, whose derivative is the optimum's.


def svm(G, Y):
    """Mehrotra's method on the dual, with K + 1 factors of m×m in each step."""
    eye, frozen = jnp.eye(len(G)), jax.lax.stop_gradient(G)

    def solver(P, slack):
        inverse = jax.vmap(lambda D: cho_solve(cho_factor(frozen + jnp.diag(D)), eye), 1)(slack / P)
        joint = cho_factor(inverse.sum(0))

        def solve(b):
            free = jnp.einsum("kij,jk->ik", inverse, b)
            return free - jnp.einsum("kij,j->ik", inverse, cho_solve(joint, free.sum(1)))

        return solve

    def step(state):
        P, slack, steps = state
        solve, gradient = solver(P, slack), frozen @ (P - Y) + Y

        def toward(products):
            dP = solve(products / P - gradient)
            ds = products / P - slack - slack / P * dP
            return dP, ds, 1 / jnp.maximum(jnp.maximum(-dP / P, -ds / slack).max() / 0.99, 1)

        dP, ds, length = toward(0.0)
        now, then = (P * slack).mean(), ((P + length * dP) * (slack + length * ds)).mean()
        dP, ds, length = toward(then**3 / now**2 - dP * ds)
        return P + length * dP, slack + length * ds, steps + 1

    start = jnp.full_like(Y, 1 / WAYS), jnp.ones_like(Y), 0
    P, slack, _ = jax.lax.while_loop(
        lambda s: ((s[0] * s[1]).mean() > 1e-9) & (s[2] < 30), step, start
    )
    return Y - P + solver(P, slack)((G - frozen) @ (P - Y))


def by_qpax(G, Y, has_intercept=False):
    import qpax

    m = len(G)
    Q, sums = jnp.kron(G, jnp.eye(WAYS)), jnp.kron(jnp.eye(m), jnp.ones((1, WAYS)))
    bounds = -jnp.eye(m * WAYS), jnp.zeros(m * WAYS)
    totals = jnp.ones(m)
    if has_intercept:  # Each class's multipliers then add up to its size.
        sums = jnp.vstack([sums, jnp.tile(jnp.eye(WAYS)[1:], m)])
        totals = jnp.append(totals, Y.sum(0)[1:])
    P = qpax.solve_qp_primal(Q, (Y - G @ Y).ravel(), sums, totals, *bounds)
    return Y - P.reshape(m, WAYS)


def by_hand(solve, X, labels):
    return solve(X @ X.T / (2 * OMEGA), jax.nn.one_hot(labels, WAYS)).T @ X / (2 * OMEGA)


def by_qpax_with_intercept(X, labels):
    """X ends in ones. The intercepts level the violations of each row's active classes."""
    X, Y = X[:, :-1], jax.nn.one_hot(labels, WAYS)
    A = by_qpax(X @ X.T / (2 * OMEGA), Y, has_intercept=True)
    weights, P = A.T @ X / (2 * OMEGA), jax.lax.stop_gradient(Y - A)
    covariances = jax.vmap(jnp.diag)(P) - P[:, :, None] * P[:, None]
    pull = jnp.einsum("ikl,il->k", covariances, X @ weights.T - Y)
    return jnp.column_stack([weights, -jnp.linalg.solve(covariances.sum(0) + 1, pull)])


BY_HAND = {"softmax": softmax, "ridge": ridge, "support vector": svm, "qpax": by_qpax}


def meta_gradient(head, is_ours, shots, d, has_intercept=False):
    labels, rng = np.repeat(np.arange(WAYS), shots), np.random.default_rng(0)
    features = rng.normal(size=(TASKS, 2, WAYS * shots, d)) * 4 / d**0.5
    features += rng.normal(size=(TASKS, 1, WAYS, d))[:, :, labels] * 2 / d**0.5
    fit = by_qpax_with_intercept if has_intercept else functools.partial(by_hand, BY_HAND[head])
    fit = functools.partial(ours, head, has_intercept) if is_ours else fit

    def loss(support, query):
        if has_intercept:
            support, query = (
                jnp.pad(X, ((0, 0), (0, 1)), constant_values=1) for X in (support, query)
            )
        scores = query @ fit(support, labels).T
        return optax.softmax_cross_entropy_with_integer_labels(scores, labels).sum()

    gradient = jax.jit(jax.grad(lambda *sets: jax.vmap(loss)(*sets).mean(), (0, 1)))
    return functools.partial(gradient, *jax.device_put(list(np.float32(features).swapaxes(0, 1))))


def heads(head, shots, d):
    name = f"meta-gradient of {TASKS} tasks, {head} head, {shots}-shot, {d:,} features"
    work, hand = (meta_gradient(head, is_ours, shots, d) for is_ours in (True, False))
    assert np.linalg.norm(work()[0] - hand()[0]) < 0.02 * np.linalg.norm(hand()[0])
    rivals = [harness.Rival("that head by hand", hand)]
    if head == "support vector" and (shots, d) == (5, 256):
        rivals.append(harness.Rival("qpax", meta_gradient("qpax", False, shots, d)))
    sides = [(meta_gradient, head, is_ours, shots, d) for is_ours in (True, False)]
    first = harness.compare_first_calls(name, sides[0], "that head by hand", sides[1], rounds=1)
    return [*harness.compare(name, work, *rivals, first=()), first]


def with_intercept(head):
    name = f"meta-gradient of {TASKS} tasks, {head} head with an intercept, 5-shot, 256 features"
    work = meta_gradient(head, True, 5, 256, True)
    first = harness.first_call(work)
    rivals = [harness.Rival("the same with none", meta_gradient(head, True, 5, 256))]
    if head == "support vector":
        rivals.append(harness.Rival("qpax", meta_gradient("qpax", False, 5, 256, True)))
        # qpax differentiates a relaxed problem, so the heads themselves are compared.
        X, labels = np.c_[work.args[0][0], np.ones(5 * WAYS, np.float32)], np.arange(WAYS).repeat(5)
        theta = ours(head, True, X, labels)
        assert np.abs(theta - by_qpax_with_intercept(X, labels)).max() < 0.02 * np.abs(theta).max()
    return harness.compare(name, work, *rivals, first=first)


CASES = [
    *((heads, head, *size) for head in PAIRS for size in ((5, 256), (5, 1600), (1, 640))),
    *((with_intercept, head) for head in PAIRS),
]

if __name__ == "__main__":
    harness.run(CASES)
