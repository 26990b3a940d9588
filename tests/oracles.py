"""Reference implementations in float64 NumPy, SciPy and CVXPY. Nothing here imports radojax."""

import itertools
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from scipy.linalg import orth
from scipy.optimize import isotonic_regression, linprog
from scipy.special import expit
from scipy.stats import norm

EXAMPLE_LOSSES = {
    "log/exp": lambda u: np.logaddexp(0, -u).sum(),
    "square/mean-variance": lambda u: ((1 - u) ** 2).sum(),
    "hinge/max": lambda u: np.maximum(0, -u).sum(),
    "linear/mean": lambda u: -u.sum(),
}


def subsets(m):
    """(2^m, m) of 0/1; row j holds the bits of j."""
    return np.array(list(itertools.product([0, 1], repeat=m)))[:, ::-1]


def slope_weights(d, q):
    return norm.ppf(1 - np.arange(1, d + 1) * q / (2 * d))


def sorted_l1(x, weights):
    gaps = -np.diff(np.append(weights, 0))
    return sum(gap * cp.sum_largest(cp.abs(x), k + 1) for k, gap in enumerate(gaps) if gap > 0)


def p_norm(x, p):
    return cp.norm(x, p) if p in (1, 2, np.inf) else cp.pnorm(x, p)


def group_norm(x, q, labels):
    parts = [cp.norm(x[np.flatnonzero(labels == g)], 2) for g in np.unique(labels)]
    return p_norm(cp.hstack(parts), q)


class Penalty(NamedTuple):
    """Ω as a CVXPY expression, with the class name and arguments that should give the same."""

    kind: str
    arguments: dict
    expression: object

    def __call__(self, theta):
        return float(self.expression(cp.Constant(np.asarray(theta, float))).value)


def penalties(d):
    rng = np.random.default_rng(d)
    diagonal, root = rng.uniform(0.5, 2, d), rng.normal(size=(d, d)) / d**0.5
    full, labels = root @ root.T + np.eye(d) / 2, np.arange(d) * 7 % 3
    return {
        "ridge": Penalty("Ridge", {}, cp.sum_squares),
        "ridge-diagonal": Penalty("Ridge", {"gamma": diagonal}, lambda x: diagonal @ cp.square(x)),
        "ridge-full": Penalty("Ridge", {"gamma": full}, lambda x: cp.quad_form(x, full)),
        "lasso": Penalty("Lasso", {}, cp.norm1),
        "linf": Penalty("LInf", {}, cp.norm_inf),
        "slope": Penalty("Slope", {"q": 0.3}, lambda x: sorted_l1(x, slope_weights(d, 0.3))),
        "elastic-net": Penalty(
            "ElasticNet", {"l1_ratio": 0.7}, lambda x: 0.7 * cp.norm1(x) + 0.3 * cp.sum_squares(x)
        ),
        "lq": Penalty("Lq", {"q": 1.5}, lambda x: p_norm(x, 1.5)),
        "groups": Penalty("Lq", {"q": 1, "groups": labels}, lambda x: group_norm(x, 1, labels)),
        "groups-3": Penalty("Lq", {"q": 3, "groups": labels}, lambda x: group_norm(x, 3, labels)),
        "free-lasso": Penalty("FreeIntercept", {}, lambda x: cp.norm1(x[:-1])),
    }


def minimise(objective, constraints=(), tol=1e-10):
    problem = cp.Problem(cp.Minimize(objective), list(constraints))
    problem.solve(cp.CLARABEL, tol_gap_abs=tol, tol_gap_rel=tol, tol_feas=tol)
    assert problem.status.startswith("optimal")
    return problem.value


def slope_prox(theta, weights):
    """The prox of the sorted ℓ1 norm, by SciPy's isotonic regression."""
    order, sizes = np.argsort(-np.abs(theta)), np.empty(len(theta))
    sizes[order] = isotonic_regression(np.abs(theta)[order] - weights, increasing=False).x
    return np.sign(theta) * sizes.clip(0)


def slope_least_squares(X, y, weights):
    """The least of ‖y − X·θ − b‖² plus the sorted ℓ1 norm of θ, by FISTA to a duality gap of 1e-7.

    CVXPY is very slow with a few hundred sorted weights.
    """
    X, y = X - X.mean(0, float), y - y.mean(dtype=float)
    step = 1 / (2 * np.linalg.norm(X, 2) ** 2)
    theta = ahead = np.zeros(X.shape[1])
    for k in range(100_000):
        moved = ahead + 2 * step * (y - X @ ahead) @ X
        theta, last = slope_prox(moved, step * weights), theta
        ahead = theta + k / (k + 3) * (theta - last)
        residual = y - X @ theta
        value = residual @ residual + np.sort(np.abs(theta))[::-1] @ weights
        pull = np.sort(np.abs(2 * residual @ X))[::-1]
        dual = residual / max(1, (pull.cumsum() / weights.cumsum()).max())
        if value - dual @ (2 * y - dual) < 1e-7 * value:
            return value
    raise AssertionError("the oracle did not converge")


def boost(rados, penalty, rounds, cap=0.98, rank_capped=False):
    """Ω-R.AdaBoost, line by line. Returns the features, θ and the log risks."""
    n, d = rados.shape
    largest, theta, weights = np.abs(rados).max(0), np.zeros(d), np.full(n, 1 / n)
    features, log_risks, log_risk = [], [], 0
    for _ in range(rounds):
        edges = weights @ rados / largest
        capped = np.clip(edges, -cap, cap)
        steps = np.arctanh(capped) / largest
        costs = np.array([penalty(theta + move) for move in np.diag(steps)]) - penalty(theta)
        k = np.argmax(np.abs(capped if rank_capped else edges) - costs)
        theta[k] += steps[k]
        weights = weights * np.exp(-steps[k] * rados[:, k] + costs[k])
        log_risk += np.log(weights.sum())
        weights /= weights.sum()
        features.append(k)
        log_risks.append(log_risk)
    return features, theta, log_risks


def logistic_loss(X, y, theta, weights=1):
    return (weights * np.logaddexp(0, -y * (X.astype(float) @ np.asarray(theta, float)))).sum()


def logistic_optimum(X, y, ridge):
    """The least of the logistic loss plus Σ ridge·θ², and its θ.

    Newton's method by QR, on columns scaled to size 1. It goes on while the objective falls at all,
    and doubles its steps while that helps, so that it outlasts an outlier's exponential tail.
    """
    size = np.maximum(np.abs(X).max(0).astype(float), np.sqrt(ridge))
    edges, ridge = X.astype(float) * y[:, None] / size, ridge / size**2
    theta = np.zeros(len(size))

    def objective(theta):
        return np.logaddexp(0, -edges @ theta).sum() + ridge @ theta**2

    idle = 0
    while idle < 30:
        z = edges @ theta
        rows = np.vstack(
            [edges * np.sqrt(expit(z) * expit(-z))[:, None], np.diag(np.sqrt(2 * ridge))]
        )
        units = np.linalg.norm(rows, axis=0) + 1e-300
        inverse = np.linalg.pinv(np.linalg.qr(rows / units, "r"), 1e-14) / units[:, None]
        step = inverse @ (inverse.T @ (expit(-z) @ edges - 2 * ridge * theta))
        before = objective(theta)
        with np.errstate(all="ignore"):
            trials = [theta + length * step for length in [1, 0, *2.0 ** np.arange(-30, 4)]]
            theta = trials[np.nanargmin([objective(trial) for trial in trials])]
        idle = 0 if objective(theta) < before - 1e-13 * (before + 1) else idle + 1
    return objective(theta), theta / size


def separates_some(edges):
    """Whether a direction gives no example a negative margin and some a positive one (an LP)."""
    # Medians, so that an outlier does not push the rest of its column under the LP's tolerance.
    edges = edges.astype(float) / [np.median(np.abs(column[column != 0])) for column in edges.T]
    edges /= np.abs(edges).max(1, keepdims=True) + 1e-300
    basis = orth(edges, 1e-13)
    options = {"bounds": (-1, 1), "options": {"primal_feasibility_tolerance": 1e-9}}
    return -linprog(-basis.sum(0), -basis, np.zeros(len(basis)), **options).fun > 1e-5


def svm(X, y, penalty, weights=1):
    """The least of Σ weights·max(0, 1 − y·x·θ) plus a CVXPY expression of θ."""
    theta = cp.Variable(X.shape[1])
    slack = cp.pos(1 - (X.astype(float) * y[:, None]) @ theta)
    return minimise(cp.sum(cp.multiply(weights, slack)) + penalty(theta), tol=1e-8)


def svm_lower_bound(X, y, penalty, near, most=3000):
    """`svm` with all but `most` rows summed in groups, by their margins at `near`.

    The hinge of a sum is at most the sum of the hinges, so this is a lower bound for any `near`.
    """
    edges = X * y[:, None]
    if len(y) > most:
        groups = np.argsort(np.argsort(edges @ near)) * most // len(y)
        sizes, sums = np.bincount(groups), np.zeros((most, X.shape[1]))
        np.add.at(sums, groups, edges)
        return svm(sums / sizes[:, None], np.ones(most), penalty, sizes)
    return svm(X, y, penalty)


def ridge_path(X, y, weights, omegas):
    """Logistic regressions for falling ω, by damped Newton steps. The last column is free."""
    theta, ridge, path = np.zeros(X.shape[1]), np.append(np.ones(X.shape[1] - 1), 0), []
    for omega in omegas:
        for _ in range(100):
            p = (1 + np.tanh(X @ theta / 2)) / 2
            hessian = X.T * (weights * p * (1 - p)) @ X + np.diag(2 * omega * ridge)
            step = np.linalg.solve(hessian, X.T @ (weights * (p - y)) + 2 * omega * ridge * theta)
            theta = theta - step / max(1, np.abs(X @ step).max() / 4)
            if np.abs(step).max() < 1e-3:
                break
        path.append(theta)
    return np.array(path)


def class_loss(name, scores, labels, margin, weights):
    """A pair's weighted loss in K classes, of (m, K) scores that are a CVXPY expression."""
    count = scores.shape[1]
    own = np.eye(count)[labels]
    u = scores + margin * (1 - own)
    true, centred = cp.sum(cp.multiply(own, u), axis=1), u @ (np.eye(count) - 1 / count)
    return (
        weights
        @ {
            "log/exp": cp.log_sum_exp(u, axis=1) - true,
            "square/mean-variance": count
            / (count - 1)
            * cp.sum(cp.square(centred - own + 1 / count), axis=1),
            "hinge/max": cp.max(u, axis=1) - true,
            "linear/mean": (cp.sum(u, axis=1) - true) / (count - 1) - true,
        }[name]
    )
