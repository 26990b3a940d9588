"""How often the support vector machine's derivative is finite, and whether it is ever wrong.

The reference is a difference of CVXPY's solutions, in log ω and along one change of X. Near a kink
an interior point blurs the two slopes, so an active-set solver gives a second opinion where it can.
"""

import collections
import functools
import itertools
import warnings

import cvxpy as cp
import jax
import numpy as np
from scipy.optimize import nnls

import radojax as rj

SHAPES = {"tall": (100, 6), "wide": (25, 64)}
KINDS = ("plain", "binary", "uneven")
FORMS = list(itertools.product(SHAPES, KINDS, (2, 3), (False, True)))
NUM_TASKS, STEP = 504, 1e-5


def task(seed):
    """X, labels, ω, the number of classes, whether the last column is free, a probe, and a dX."""
    shape, kind, count, free = FORMS[seed % len(FORMS)]
    rng, (m, d) = np.random.default_rng(seed), SHAPES[shape]
    X = rng.random((m, d)) < 0.4 if kind == "binary" else rng.normal(size=(m, d))
    labels = ((X - X.mean(0)) @ rng.normal(size=(d, count)) + rng.gumbel(size=(m, count))).argmax(1)
    labels[:count] = range(count)
    sizes = 10 ** rng.uniform(-2, 2, d) if kind == "uneven" else np.ones(d)
    X, probe = X * sizes, rng.normal(size=(1 if count == 2 else count, d))
    if free:
        X[:, -1], probe[:, -1], sizes[-1] = 1, 0, 0
    copies = np.unique(X, axis=0, return_inverse=True)[1]
    change = rng.normal(size=(m, d))[copies] * sizes  # Rows that repeat move together.
    X, omega = (np.float32(v).astype(float) for v in (X, 10 ** rng.uniform(-2, 1.5)))
    return X, labels, omega, count, free, probe, change


def reference(X, labels, omega, count, free):
    """θ, with a row for each score."""
    units = np.tile(1 / np.maximum(np.abs(X).max(0), 1), (1 if count == 2 else count, 1))
    theta = cp.multiply(units, cp.Variable(units.shape))
    scores, own = X @ theta.T, np.eye(count)[labels]
    if count == 2:
        loss = cp.sum(cp.pos(1 - cp.multiply(2 * labels - 1, scores[:, 0])))
    else:
        loss = cp.sum(cp.max(scores + 1 - own, axis=1)) - cp.sum(cp.multiply(own, scores))
    objective = loss + omega * cp.sum_squares(theta[:, :-1] if free else theta)
    tight = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-14)
    with warnings.catch_warnings(action="ignore"):
        rough = cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")
        cp.Problem(cp.Minimize(objective / max(rough, 1e-6))).solve(solver="CLARABEL", **tight)
    return theta.value


def by_active_set(X, labels, omega, count, free):
    """The same by least-distance programming, if no row needs slack and no column is free."""
    classes = np.eye(count) if count > 2 else np.array([[0], [1]])
    rivals = [(i, k) for i, own in enumerate(labels) for k in range(count) if k != own]
    A = np.array([np.outer(classes[labels[i]] - classes[k], X[i]).ravel() for i, k in rivals])
    system = np.vstack([A.T, np.ones(len(A))])
    active = A[nnls(system, np.append(np.zeros(A.shape[1]), 1), maxiter=10**5)[0] > 0]
    multipliers = np.linalg.lstsq(active @ active.T, np.ones(len(active)))[0]
    theta = active.T @ multipliers
    is_optimal = (A @ theta).min() > 1 - 1e-9 and 2 * omega * count * multipliers.max() < 1
    return theta.reshape(-1, X.shape[1]) * (1 if is_optimal and not free else np.nan)


@functools.cache
def differences(seed, solver):
    """The probe's slopes from either side, in log ω and along dX, and the size of what it sums."""
    X, labels, omega, count, free, probe, change = task(seed)

    def at(h_omega, h_x):
        return probe * solver(X + h_x * change, labels, omega * np.exp(h_omega), count, free)

    middle = at(0, 0)
    in_omega = [(at(h, 0) - middle).sum() / h for h in (10 * STEP, -10 * STEP)]
    in_x = [(at(0, h) - middle).sum() / h for h in (STEP, -STEP)]
    return in_omega, in_x, np.linalg.norm(middle) + 1e-4


def probed(omega, X, labels, probe, count, free):
    ridge = rj.FreeIntercept(rj.Ridge(omega)) if free else rj.Ridge(omega)
    if count == 2:
        fit = rj.fit_examples(X, labels, rj.HINGE_MAX, regularizer=ridge)
    else:
        fit = rj.fit_multinomial(X, labels, count, pair=rj.HINGE_MAX, regularizer=ridge)
    return (fit.theta.ravel() * probe.ravel()).sum(), fit.converged


GRADIENTS = [jax.jit(jax.grad(probed, k, has_aux=True), static_argnums=(4, 5)) for k in (0, 1)]


def agrees(found, seed, which, solver):
    *expected, size = differences(seed, solver)
    # A kink may lie within the step on one side, and the mean has the least rounding.
    slopes = np.append(expected[which], np.mean(expected[which]))
    return (abs(found - slopes) <= 0.01 * (abs(slopes) + size)).any()


def outcomes(seed, dtype):
    """For ω and for X: "unconverged", "refused", "right" or "wrong"."""
    X, labels, omega, count, free, probe, change = task(seed)
    for which, (gradient, along) in enumerate(zip(GRADIENTS, (omega, change), strict=True)):
        with jax.enable_x64(dtype == np.float64):
            found, converged = gradient(dtype(omega), dtype(X), labels, dtype(probe), count, free)
        found = (np.asarray(found) * along).sum()
        if not converged or np.isnan(found):
            yield "refused" if converged else "unconverged"
        elif agrees(found, seed, which, reference):
            yield "right"
        else:
            yield (
                "right, by the active set" if agrees(found, seed, which, by_active_set) else "wrong"
            )


if __name__ == "__main__":
    for dtype in (np.float32, np.float64):
        found = [tuple(outcomes(seed, dtype)) for seed in range(NUM_TASKS)]
        for name, column in zip(("ω", "X"), zip(*found, strict=True), strict=True):
            print(f"{dtype.__name__}, in {name}:", dict(collections.Counter(column)))
