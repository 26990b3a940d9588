"""Logistic regression against its peers, from NumPy arrays, and against the last release.

The optimum comes from a peer at a tight tolerance. Peers try float32 and float64, in the memory
order that they prefer.
"""

import functools
import warnings

import harness
import jax
import numpy as np
import tuning
from scipy.special import ndtri

import radojax as rj

TALL, WIDE = (200_000, 100), (2000, 10_000)


class Problem:
    """Logistic regression on Gaussian features. A sparse one's ω is a share of the largest."""

    def __init__(self, kind, shape, correlation=0.9):
        (m, d), self.kind, self.correlation = shape, kind, correlation
        self.name = f"{kind}, {m:,} × {d:,}{'' if correlation else ', uncorrelated'}"
        made = rj.datasets.correlated_logistic(jax.random.key(0), m, d, correlation=correlation)
        self.X, self.y = np.array(made[0]), np.array(made[1])
        self.xi = -ndtri(np.arange(1, d + 1) * 0.1 / (2 * d)) if kind == "SLOPE" else np.ones(d)
        slopes = np.sort(np.abs(self.y @ self.X) / 2)[::-1]
        self.top = float((slopes.cumsum() / self.xi.cumsum()).max())
        self.omega = 0.5 if kind == "ridge" else self.top * (0.01 if m > d else 0.05)
        self.regularizer = {"ridge": rj.Ridge, "lasso": rj.Lasso, "SLOPE": rj.Slope}[kind](
            self.omega
        )

    def fit(self, tol):
        return rj.fit_examples(
            self.X, self.y, rj.LOG_EXP, regularizer=self.regularizer, tol=tol
        ).theta

    def objective(self, theta, omega=None):
        theta = np.asarray(theta, float).ravel()
        size = theta @ theta if self.kind == "ridge" else self.xi @ np.sort(np.abs(theta))[::-1]
        blocks = (slice(i, i + 2000) for i in range(0, len(self.X), 2000))
        loss = sum(np.logaddexp(0, -self.y[b] * (self.X[b] @ theta)).sum() for b in blocks)
        return loss + (self.omega if omega is None else omega) * size

    @functools.cached_property
    def optimum(self):
        return self.objective(next(self.peers())[1](1e-7))

    def gap(self, theta):
        return self.objective(theta) / self.optimum - 1

    def peers(self):
        """Yields (name, a function from a tolerance to weights)."""
        for name, order, dtypes, make in self._estimators():
            for dtype in dtypes:
                X, y = np.array(self.X, dtype, order=order), np.array(self.y > 0, dtype)

                def fit(tol, X=X, y=y, make=make):
                    return make(tol).fit(X, y).coef_

                if name == "skglm":
                    make(0.1).fit(X[:200].copy(order), y[:200])  # Numba compiles.
                yield f"{name}, {dtype.__name__}", fit

    def _estimators(self):
        (m, d), both = self.X.shape, (np.float64, np.float32)
        alpha, options = self.omega / m, {"fit_intercept": False}
        if self.kind == "ridge":
            from sklearn.linear_model import LogisticRegression

            for solver, limit in tuning.scikit_learn_solvers(m, d):
                make = functools.partial(
                    LogisticRegression, solver=solver, max_iter=limit, **options
                )
                dtypes = both if "newton" in solver or solver == "lbfgs" else both[1:]
                yield (
                    f"scikit-learn {solver}",
                    "C",
                    dtypes,
                    lambda tol, make=make: make(C=0.5 / self.omega, tol=tol),
                )
        elif self.kind == "lasso":
            from glum import GeneralizedLinearRegressor
            from skglm import SparseLogisticRegression

            glum = functools.partial(
                GeneralizedLinearRegressor, family="binomial", l1_ratio=1, **options
            )
            peers = [
                ("glum", order, both, lambda tol: glum(alpha=alpha, gradient_tol=tol))
                for order in "CF"
            ]
            skglm = (
                "skglm",
                "F",
                both[:1],
                lambda tol: SparseLogisticRegression(alpha, tol=tol, **options),
            )
            # glum forms a d×d matrix, which on wide data takes far longer than skglm's whole fit.
            yield from [*peers, skglm] if m > d else [skglm]
        else:
            from sortedl1 import Slope

            yield (
                "sortedl1",
                "F",
                both,
                lambda tol: Slope(lam=self.xi, alpha=alpha, loss="logistic", tol=tol, **options),
            )


def tuned(method, kind, shape, optimum):
    """A method of the problem at its loosest tolerance. The last release runs this too."""
    problem = Problem(kind, shape)
    problem.optimum = optimum
    return tuning.ours(functools.partial(method, problem), problem.gap)


def on_device(problem, tol):
    """The data is placed once, so that this compares the solvers alone."""
    if not hasattr(problem, "placed"):
        problem.placed = jax.device_put((problem.X, problem.y))
    return rj.fit_examples(
        *problem.placed, rj.LOG_EXP, regularizer=problem.regularizer, tol=tol
    ).theta


def by_tilted_rounds(problem, tol):
    key = jax.random.key(1)
    return rj.fit_tilted(key, problem.X, problem.y, regularizer=problem.regularizer, tol=tol).theta


def against_peers(kind, shape, correlation, target):
    warnings.simplefilter("ignore")
    problem = Problem(kind, shape, correlation)
    first = harness.first_call(lambda: problem.fit(1e-4))
    peer = tuning.fastest(problem.peers(), problem.gap, target)
    rows = harness.compare(problem.name, tuning.ours(problem.fit, problem.gap), peer, first=first)
    if correlation:
        ours = tuning.ours(functools.partial(on_device, problem), problem.gap)
        with harness.released(tuned, on_device, kind, shape, problem.optimum, at_least=0.87) as old:
            rows += harness.compare("the same, from JAX arrays", ours, old, first=(None, None))
    return rows


def growth():
    small = Problem("lasso", TALL)
    # Ten copies of each row, and ten times ω, have the same solution.
    X, y = jax.device_put((np.tile(small.X, (10, 1)), np.tile(small.y, 10)))
    lasso = rj.Lasso(10 * small.omega)
    rival = harness.Rival("10 × its time at m/10", lambda: on_device(small, 3e-3), times=10)
    return harness.compare(
        "lasso, 2,000,000 × 100, from JAX arrays",
        lambda: rj.fit_examples(X, y, rj.LOG_EXP, regularizer=lasso, tol=3e-3),
        rival,
        least=3,
    )


def tilted():
    problem = Problem("ridge", TALL)
    fit = functools.partial(by_tilted_rounds, problem)
    first = harness.first_call(lambda: fit(1e-4))
    with harness.released(
        tuned, by_tilted_rounds, "ridge", TALL, problem.optimum, at_least=5
    ) as old:
        ours = tuning.ours(fit, problem.gap)
        return harness.compare(f"`fit_tilted`, {problem.name}", ours, old, first=first, least=3)


def path():
    from glum import GeneralizedLinearRegressor
    from skglm import SparseLogisticRegression

    warnings.simplefilter("ignore")
    problem = Problem("lasso", TALL)
    omegas = problem.top * np.geomspace(1, 1e-3, 50)
    alphas, labels = omegas / TALL[0], problem.y > 0

    def ours(tol):
        return rj.fit_path(problem.X, problem.y, rj.LOG_EXP, rj.Lasso(1), omegas, tol=tol).theta

    def glum(X, tol):
        options = {
            "family": "binomial",
            "l1_ratio": 1,
            "fit_intercept": False,
            "alpha_search": True,
        }
        model = GeneralizedLinearRegressor(
            alpha=list(alphas.astype(X.dtype)), gradient_tol=tol, **options
        )
        return model.fit(X, labels.astype(X.dtype)).coef_path_

    def skglm(X, tol):
        model = SparseLogisticRegression(tol=tol, fit_intercept=False, warm_start=True)
        return [model.set_params(alpha=alpha).fit(X, labels).coef_[0].copy() for alpha in alphas]

    def objectives(thetas):
        thetas = np.asarray(thetas, float)
        losses = np.logaddexp(0, -problem.y * (thetas @ wide.T)).sum(1)
        return losses + omegas * np.abs(thetas).sum(1)

    first, wide = harness.first_call(lambda: ours(1e-4)), np.array(problem.X, float, order="F")
    optima = objectives(glum(wide, 1e-6))
    SparseLogisticRegression(fit_intercept=False).fit(wide[:200].copy("F"), labels[:200])

    def gap(thetas):
        return (objectives(thetas) / optima - 1).max()

    peers = [("glum's path, float32", functools.partial(glum, problem.X))]
    peers += [("skglm's path, float64", functools.partial(skglm, wide))]
    peer = tuning.fastest(peers, gap, 3, ladder=tuning.THEIRS[3:])
    name = "lasso path of 50, 200,000 × 100"
    return harness.compare(name, tuning.ours(ours, gap), peer, first=first, least=3)


def on_a_gpu():
    """A table that only an accelerator makes worth timing."""
    if jax.default_backend() == "cpu":
        return []
    return against_peers("ridge", (20_000_000, 100), 0.9, 50)


def gradient(kind):
    problem = Problem(kind, TALL)
    X, y = jax.device_put((problem.X, problem.y))

    def validation_loss(omega, X, y):
        fit = rj.fit_examples(X, y, rj.LOG_EXP, regularizer=type(problem.regularizer)(omega))
        return rj.example_objective(fit.theta, X[:1000], y[:1000], rj.LOG_EXP)

    value, slope = jax.jit(validation_loss), jax.jit(jax.grad(validation_loss))
    rival = harness.Rival("the fit alone", lambda: value(problem.omega, X, y), 0.5)
    rows = harness.compare(
        f"fit and gradient in ω, {problem.name}", lambda: slope(problem.omega, X, y), rival
    )
    assert np.isfinite(slope(problem.omega, X, y))
    return rows


TARGETS = {("ridge", TALL): 2, ("lasso", TALL): 3, ("SLOPE", TALL): 3}
TARGETS |= {(kind, WIDE): 2 for kind in ("ridge", "lasso", "SLOPE")}
CASES = [
    *[(against_peers, *case, 0.9, target) for case, target in TARGETS.items()],
    *[(against_peers, *case, 0.0, None) for case in TARGETS],
    (on_a_gpu,),
    (growth,),
    (tilted,),
    (path,),
    (gradient, "ridge"),
    (gradient, "lasso"),
]

if __name__ == "__main__":
    harness.run(CASES)
