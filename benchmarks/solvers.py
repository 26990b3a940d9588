"""Time to within 1e-5 (relative) of the logistic optimum, each solver at its best setting.

Every solver, radojax included, walks down a ladder of tolerances until its answer is that close,
and is timed there. Peers try float32 and float64, in the memory order that they prefer.
"""

import functools
import warnings

import harness
import jax
import numpy as np
from scipy.special import ndtri

import radojax as rj

GOAL = 1e-5


class Problem:
    """Logistic regression on correlated features. A sparse one's ω is a share of the largest."""

    def __init__(self, kind, m, d):
        self.kind, self.name = kind, f"{kind} logistic, m {m:,}, d {d:,}"
        self.X, self.y, _ = rj.datasets.correlated_logistic(jax.random.key(0), m, d)
        self.xi = -ndtri(np.arange(1, d + 1) * 0.1 / (2 * d)) if kind == "SLOPE" else np.ones(d)
        slopes = np.sort(np.abs(self.y @ self.X) / 2)[::-1]
        top = float((slopes.cumsum() / self.xi.cumsum()).max())
        self.omega = 0.5 if kind == "ridge" else top * (0.01 if m > d else 0.05)
        self.regularizer = {"ridge": rj.Ridge, "lasso": rj.Lasso, "SLOPE": rj.Slope}[kind](
            self.omega
        )

    def fit(self, tol):
        return rj.fit_examples(
            self.X, self.y, rj.LOG_EXP, regularizer=self.regularizer, tol=tol
        ).theta

    def objective(self, theta):
        theta = np.asarray(theta, float).ravel()
        size = theta @ theta if self.kind == "ridge" else self.xi @ np.sort(np.abs(theta))[::-1]
        X, y = np.asarray(self.X), np.asarray(self.y)
        blocks = (slice(i, i + 10_000) for i in range(0, len(X), 10_000))
        return (
            sum(np.logaddexp(0, -y[b] * (X[b] @ theta)).sum() for b in blocks) + self.omega * size
        )

    @functools.cached_property
    def optimum(self):
        return self.objective(self.fit(1e-4))

    def loosest(self, fit, ladder, give_up=np.inf):
        """The first tolerance that reaches the goal, or None if it fails or is hopelessly slow."""
        for tol in ladder:
            seconds, theta = harness.once(functools.partial(fit, tol))
            gap = self.objective(theta) / self.optimum - 1
            assert gap > -GOAL / 10, "A peer beat the reference optimum."
            if seconds > give_up:
                return None
            if gap <= GOAL:
                return tol
        return None

    def measure(self):
        first = harness.once(lambda: self.fit(1e-4))[0]
        tol = self.loosest(self.fit, 10.0 ** -np.arange(1, 4.1, 0.5))
        row = harness.measure(self.name, lambda: self.fit(tol))
        row.first = first
        return row.above("one pass", harness.one_pass(self.X))


def peers(problem):
    """Yields (name, memory order, a maker of the estimator from a tolerance)."""
    m, d = problem.X.shape
    alpha, options = problem.omega / m, {"fit_intercept": False}
    if problem.kind == "ridge":
        from sklearn.linear_model import LogisticRegression

        for solver in ("lbfgs", "newton-cg", "newton-cholesky", "liblinear", "sag", "saga"):
            if solver != "newton-cholesky" or d <= m:
                limit = (
                    20 if solver.startswith("sag") else 2000
                )  # Already far slower than the rest.
                make = functools.partial(
                    LogisticRegression, solver=solver, max_iter=limit, **options
                )
                yield (
                    f"scikit-learn {solver}",
                    "C",
                    lambda tol, make=make: make(C=0.5 / problem.omega, tol=tol),
                )
    elif problem.kind == "lasso":
        from glum import GeneralizedLinearRegressor
        from skglm import SparseLogisticRegression

        yield "skglm", "F", lambda tol: SparseLogisticRegression(alpha, tol=tol, **options)
        glum = functools.partial(
            GeneralizedLinearRegressor, family="binomial", l1_ratio=1, **options
        )
        for order in "CF":
            yield "glum", order, lambda tol: glum(alpha=alpha, gradient_tol=tol)
    else:
        from sortedl1 import Slope

        yield (
            "sortedl1",
            "F",
            lambda tol: Slope(lam=problem.xi, alpha=alpha, loss="logistic", tol=tol, **options),
        )


def fastest_peer(problem):
    best, name = np.inf, "none reached the goal"
    for peer, order, make in peers(problem):
        for dtype in (np.float64, np.float32):
            X, y = np.array(problem.X, dtype, order=order), np.array(problem.y > 0, dtype)

            def fit(tol, X=X, y=y, make=make):
                return make(tol).fit(X, y).coef_

            try:
                if peer == "skglm":
                    fit(1e-1)  # Numba compiles.
                tol = problem.loosest(fit, 10.0 ** -np.arange(1, 9, 0.5), give_up=2 * best)
            except AssertionError:
                raise
            except Exception:  # Some peers have no float32.
                if dtype is np.float64:
                    raise
                continue
            if tol is not None and (seconds := harness.warm(functools.partial(fit, tol))) < best:
                best, name = seconds, f"{peer}, {dtype.__name__}"
    return name, best


def against_peers(kind, m, d, target):
    warnings.simplefilter("ignore")
    problem = Problem(kind, m, d)
    row = problem.measure()
    return [row.against(*fastest_peer(problem), at_least=target)]


def growth(kind):
    large, small = (Problem(kind, m, 100).measure() for m in (2_000_000, 200_000))
    return [large.against("10 × its time at m/10", 10 * small.seconds)]


def tilted():
    problem, key = Problem("ridge", 200_000, 100), jax.random.key(1)

    def fit(tol):
        return rj.fit_tilted(key, problem.X, problem.y, regularizer=problem.regularizer, tol=tol)

    row = harness.measure(f"tilted rados, {problem.name}", lambda: fit(3e-3), slow=True)
    solution = fit(3e-3)
    assert problem.objective(solution.theta) / problem.optimum - 1 <= GOAL
    from sampling import dense_product

    return [
        row.above("its products", (int(solution.num_steps) + 1) * dense_product(problem.X, 800))
    ]


CASES = [
    (against_peers, "ridge", 200_000, 100, 2),
    (against_peers, "lasso", 200_000, 100, 3),
    (against_peers, "SLOPE", 200_000, 100, 3),
    *[(against_peers, kind, 2000, 10_000, None) for kind in ("ridge", "lasso", "SLOPE")],
    (growth, "lasso"),
    (tilted,),
]

if __name__ == "__main__":
    harness.run(CASES)
