"""The soft-margin program against Clarabel through CVXPY, and where it is linear, against HiGHS.

All aim at a relative gap of 1e-4, from NumPy arrays.
"""

import functools
import warnings

import harness
import numpy as np
import scipy.optimize

import radojax as rj


def highs(a, p, method):
    """The dual program, which has d rows to the primal's m and is far quicker for HiGHS."""
    m, d = a.shape
    options = {"method": method, "options": {"ipm_optimality_tolerance": 1e-4, "presolve": False}}
    # The extra variables are Σ α_i·a_i for p = ∞, and its positive and negative parts for p = 1.
    extra = -np.eye(d) if p == np.inf else np.hstack([-np.eye(d), np.eye(d)])
    is_extra = np.arange(m + extra.shape[1]) >= m
    bounds = np.column_stack([-1.0 * (is_extra & (p == np.inf)), np.ones(len(is_extra))])
    budget = {"A_ub": is_extra[None] * 1.0, "b_ub": [1]} if p == 1 else {}
    equations = {"A_eq": np.hstack([a.T, extra]), "b_eq": np.zeros(d)}
    return -scipy.optimize.linprog(
        -1.0 * ~is_extra, bounds=bounds, **equations, **budget, **options
    ).fun


def work(p):
    return functools.partial(
        rj.margins.soft_margin, *harness.gaussian(5000, 100, dtype=np.float32), p
    )


def unit_edges(X, y, p):
    edges = np.asarray(X * y[:, None], float)
    return edges / np.linalg.norm(edges, p, axis=1)[:, None]


def highs_work(p, method):
    return functools.partial(highs, unit_edges(*work(p).args), p, method)


def soft_margin(p):
    ours = work(p)
    first, (X, y, _) = harness.first_call(ours), ours.args

    import cvxpy as cp

    warnings.simplefilter("ignore")
    a, w = unit_edges(X, y, p), cp.Variable(100)
    q = np.inf if p == 1 else 1 / (1 - 1 / p)
    problem = cp.Problem(cp.Minimize(cp.norm(w, q) + cp.sum(cp.pos(1 - a @ w))))
    # Solving one problem again reuses CVXPY's compiled form, so the peer is warm too.
    options = {"tol_gap_rel": 1e-4, "tol_feas": 1e-4, "warm_start": False}
    rivals = [harness.Rival("CVXPY, Clarabel", lambda: problem.solve(cp.CLARABEL, **options))]
    if p in (1, np.inf):
        methods = [functools.partial(highs, a, p, method) for method in ("highs-ds", "highs-ipm")]
        best = min(methods, key=lambda method: harness.once(method)[0])
        assert abs(ours().objective / best() - 1) < 2e-4
        rivals.append(harness.Rival(f"HiGHS on the dual, {best.args[2]}", best))
    if p == 2:
        rivals.append(harness.Rival('`backend="jax"`', lambda: ours(backend="jax")))
    rows = harness.compare(
        f"soft margin, p = {p:g}, 5,000 × 100", ours, *rivals, first=first, least=3
    )
    assert ours().converged and abs(ours().objective / problem.value - 1) < 2e-4
    if p == 1:
        sides = (work, p), rivals[1].name, (highs_work, p, best.args[2])
        rows.append(harness.compare_first_calls(rows[0].work, *sides))
    return rows


CASES = [(soft_margin, p) for p in (1, 1.5, 2, np.inf)]

if __name__ == "__main__":
    harness.run(CASES)
