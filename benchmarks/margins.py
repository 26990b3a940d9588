"""The soft-margin program against CVXPY with Clarabel, both asked for a relative gap of 1e-4."""

import warnings

import harness
import jax
import jax.numpy as jnp
import numpy as np

import radojax as rj


def soft_margin(p):
    X, y, _ = rj.datasets.correlated_logistic(jax.random.key(0), 5000, 100)
    name = f"soft margin, p {p:g}, m 5,000, d 100"
    row = harness.measure(name, lambda: rj.margins.soft_margin(X, y, p))
    fit = rj.margins.soft_margin(X, y, p)
    gram = jax.jit(lambda X: jnp.matmul(X.T, X, precision="highest"))
    row.above("its products", int(fit.num_steps) * harness.warm(lambda: gram(X), budget=0.3))

    import cvxpy as cp

    warnings.simplefilter("ignore")
    edges, w = np.asarray(X * y[:, None], float), cp.Variable(100)
    a = edges / np.linalg.norm(edges, p, axis=1)[:, None]
    q = np.inf if p == 1 else 1 / (1 - 1 / p)
    problem = cp.Problem(cp.Minimize(cp.norm(w, q) + cp.sum(cp.pos(1 - a @ w))))
    # Solving one problem again reuses CVXPY's compiled form, so the peer is warm too.
    options = {"tol_gap_rel": 1e-4, "tol_feas": 1e-4, "warm_start": False}
    seconds = harness.warm(lambda: problem.solve(cp.CLARABEL, **options))
    assert fit.converged and abs(fit.objective / problem.value - 1) < 2e-4
    return [row.against("CVXPY, Clarabel", seconds, at_least=10)]


CASES = [(soft_margin, p) for p in (1, 1.5, 2, np.inf)]

if __name__ == "__main__":
    harness.run(CASES)
