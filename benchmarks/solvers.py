"""Logistic regression against its peers, from NumPy arrays.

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
        self.X, self.y = harness.gaussian(m, d, correlation, np.float32)
        self.xi = -ndtri(np.arange(1, d + 1) * 0.1 / (2 * d)) if kind == "SLOPE" else np.ones(d)
        slopes = np.sort(np.abs(self.y @ self.X) / 2)[::-1]
        self.top = float((slopes.cumsum() / self.xi.cumsum()).max())
        self.omega = 0.5 if kind == "ridge" else self.top * (0.01 if m > d else 0.05)
        self.regularizer = {"ridge": rj.Ridge, "lasso": rj.Lasso, "SLOPE": rj.Slope}[kind](
            self.omega
        )

    def fit(self, tol, backend="auto"):
        options = {"regularizer": self.regularizer, "tol": tol, "backend": backend}
        return rj.fit_examples(self.X, self.y, rj.LOG_EXP, **options).theta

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

            for solver in tuning.scikit_learn_solvers(m, d):
                make = functools.partial(
                    LogisticRegression, solver=solver, max_iter=2000, **options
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
                (
                    f"glum, order {order}",
                    order,
                    both,
                    lambda tol: glum(alpha=alpha, gradient_tol=tol),
                )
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


def on_device(problem, tol):
    """The data is placed once, so that this compares the solvers alone."""
    if not hasattr(problem, "placed"):
        problem.placed = jax.device_put((problem.X, problem.y))
    return rj.fit_examples(
        *problem.placed, rj.LOG_EXP, regularizer=problem.regularizer, tol=tol
    ).theta


def our_fit(kind, shape):
    return functools.partial(Problem(kind, shape).fit, None)


def their_fit(kind, shape, name, tol):
    return functools.partial(next(f for own, f in Problem(kind, shape).peers() if own == name), tol)


def against_peers(kind, shape, correlation):
    warnings.simplefilter("ignore")
    problem = Problem(kind, shape, correlation)
    first = harness.first_call(lambda: problem.fit(1e-4))
    ours, peer = tuning.ours(problem.fit, problem.gap), tuning.fastest(problem.peers(), problem.gap)
    on_jax = [harness.Rival('`backend="jax"`', lambda: ours("jax"))] * bool(correlation)
    rows = harness.compare(problem.name, ours, peer, *on_jax, first=first)
    if (kind, shape, correlation) == ("lasso", TALL, 0.9):
        # skglm's first call compiles for many seconds, so the rival here is glum.
        glum = tuning.fastest((p for p in problem.peers() if p[0].startswith("glum")), problem.gap)
        theirs = (their_fit, kind, shape, glum.name, *glum.work.args)
        rows.append(
            harness.compare_first_calls(problem.name, (our_fit, kind, shape), glum.name, theirs)
        )
    return rows


def fit_of_ten_copies(problem):
    """Ten copies of each row, and ten times the lasso's ω, have the same solution."""
    X, y = jax.device_put((np.tile(problem.X, (10, 1)), np.tile(problem.y, 10)))
    lasso = rj.Lasso(10 * problem.omega)
    return lambda: rj.fit_examples(X, y, rj.LOG_EXP, regularizer=lasso, tol=3e-3)


def growth():
    small = Problem("lasso", TALL)
    rival = harness.Rival("10 × its time at m/10", lambda: on_device(small, 3e-3), times=10)
    name = "lasso, 2,000,000 × 100, from JAX arrays"
    return harness.compare(name, fit_of_ten_copies(small), rival, least=3)


def tilted():
    problem = Problem("ridge", TALL)

    def fit(tol):
        options = {"regularizer": problem.regularizer, "tol": tol}
        return rj.fit_tilted(jax.random.key(1), problem.X, problem.y, **options).theta

    first = harness.first_call(lambda: fit(1e-4))
    exact = harness.Rival("`fit_examples`", tuning.ours(problem.fit, problem.gap))
    ours = tuning.ours(fit, problem.gap)
    return harness.compare(f"`fit_tilted`, {problem.name}", ours, exact, first=first, least=3)


def path():
    from glum import GeneralizedLinearRegressor
    from skglm import SparseLogisticRegression

    warnings.simplefilter("ignore")
    problem = Problem("lasso", TALL)
    omegas = problem.top * np.geomspace(1, 1e-3, 50)
    alphas, labels = omegas / TALL[0], problem.y > 0

    def ours(tol, **backend):
        data = problem.X, problem.y
        return rj.fit_path(*data, rj.LOG_EXP, rj.Lasso(1), omegas, tol=tol, **backend).theta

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
    peer = tuning.fastest(peers, gap, ladder=tuning.THEIRS[3:])
    name = "lasso path of 50, 200,000 × 100"
    tuned = tuning.ours(ours, gap)
    on_jax = harness.Rival('`backend="jax"`', lambda: tuned(backend="jax"))
    return harness.compare(name, tuned, peer, on_jax, first=first, least=3)


def on_a_gpu():
    """A table that only an accelerator makes worth timing."""
    if jax.default_backend() == "cpu":
        return []
    return against_peers("ridge", (20_000_000, 100), 0.9)


def gradient(kind):
    problem = Problem(kind, TALL)
    X, y = jax.device_put((problem.X, problem.y))

    def validation_loss(omega, X, y):
        fit = rj.fit_examples(X, y, rj.LOG_EXP, regularizer=type(problem.regularizer)(omega))
        return rj.example_objective(fit.theta, X[:1000], y[:1000], rj.LOG_EXP)

    value, slope = jax.jit(validation_loss), jax.jit(jax.grad(validation_loss))
    rival = harness.Rival("the fit alone", lambda: value(problem.omega, X, y))
    rows = harness.compare(
        f"fit and gradient in ω, {problem.name}", lambda: slope(problem.omega, X, y), rival
    )
    assert np.isfinite(slope(problem.omega, X, y))
    return rows


CASES = [
    *[
        (against_peers, kind, shape, correlation)
        for correlation in (0.9, 0.0)
        for shape in (TALL, WIDE)
        for kind in ("ridge", "lasso", "SLOPE")
    ],
    (on_a_gpu,),
    (growth,),
    (tilted,),
    (path,),
    (gradient, "ridge"),
    (gradient, "lasso"),
]

if __name__ == "__main__":
    harness.run(CASES)
