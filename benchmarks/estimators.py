"""`RadoClassifier` as users call it: NumPy in, scaling included, against a scaled scikit-learn."""

import functools
import os
import subprocess
import sys
import warnings

import harness
import numpy as np
import scipy.sparse
import tuning
from scipy.special import expit, logsumexp
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from radojax.estimators import RadoClassifier

FIRST_FIT = """
import time
from sklearn.datasets import load_breast_cancer
from radojax.estimators import RadoClassifier
X, y = load_breast_cancer(return_X_y=True)
start = time.perf_counter()
RadoClassifier().fit(X, y)
print(time.perf_counter() - start)
"""


def gaussian(m, d):
    """`datasets.correlated_logistic` in NumPy, so that JAX starts cold."""
    rng = np.random.default_rng(0)
    X, w = rng.standard_normal((m, d)), np.zeros(d)
    for k in range(1, d):
        X[:, k] = 0.9 * X[:, k - 1] + 0.19**0.5 * X[:, k]
    w[rng.choice(d, 20, replace=False)] = rng.normal(size=20)
    return X, rng.random(m) < expit(3 * (X @ w) / (X @ w).std())


def sparse():
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((100_000, 50_000), density=1e-3, format="csr", rng=rng)
    return X, rng.random(100_000) < expit(X @ rng.normal(size=50_000))


TABLES = {
    "200,000 × 100": lambda: gaussian(200_000, 100),
    "marketing": lambda: harness.paper_data("marketing"),
    "1,500 × 1,000": lambda: gaussian(1500, 1000),
    "digits, multinomial": lambda: load_digits(return_X_y=True),
    "sparse, 100,000 × 50,000": sparse,
}


def pipeline(X, **options):
    scaler = StandardScaler(with_mean=not scipy.sparse.issparse(X))
    return make_pipeline(scaler, LogisticRegression(**options))


def tuned_pair(X, y, target):
    """Both sides at their loosest tolerances, and radojax's first call."""
    warnings.simplefilter("ignore")
    labels = np.unique(y, return_inverse=True)[1]

    def ours(tol):
        return RadoClassifier(tol=tol, multi_class="multinomial").fit(X, y)

    def theirs(solver, limit, tol):
        return pipeline(X, solver=solver, max_iter=limit, tol=tol).fit(X, y)

    first = harness.first_call(lambda: ours(1e-4))
    reference = theirs("newton-cg", 2000, 1e-7)

    def objective(model):
        scores = model.decision_function(X)
        scores = np.column_stack([0 * scores, scores]) if scores.ndim == 1 else scores
        coef = model.coef_ * reference[0].scale_ if hasattr(model, "coef_") else model[-1].coef_
        return (logsumexp(scores, 1) - scores[np.arange(len(y)), labels]).sum() + (
            coef**2
        ).sum() / 2

    def gap(model, optimum=objective(reference)):  # noqa: B008 (computed once)
        return objective(model) / optimum - 1

    # liblinear penalises the intercept, so it solves another problem.
    solvers = [pair for pair in tuning.scikit_learn_solvers(*X.shape) if pair[0] != "liblinear"]
    fits = [(f"scikit-learn {pair[0]}", functools.partial(theirs, *pair)) for pair in solvers]
    return tuning.ours(ours, gap), tuning.fastest(fits, gap, target, tuning.THEIRS[4:]), first


def warm_fit(name, target):
    if (table := TABLES[name]()) is None:
        return []
    ours, peer, first = tuned_pair(*table, target)
    (row,) = harness.compare(f"`RadoClassifier`, {name}", ours, peer, first=first)
    return [row.require("under 1 GB", row.memory < 1e9) if "sparse" in name else row]


def _search(model, parameter, values):
    X, y = TABLES["marketing"]()
    return harness.once(lambda: GridSearchCV(model, {parameter: values}, cv=5).fit(X, y))[0]


def grid():
    """Each search runs in a new process, at the settings that were tuned for one fit."""
    if (table := TABLES["marketing"]()) is None:
        return []
    ours, peer, _ = tuned_pair(*table, None)
    omegas = np.geomspace(0.005, 50, 5)
    searches = (ours(), "omega", omegas), (peer.work(), "logisticregression__C", 0.5 / omegas)
    times = np.array(
        [[harness.isolated(_search, *search) for search in searches] for _ in range(3)]
    )
    row = harness.Row("grid of 5 ω × 5 folds on marketing, compilation included", times[:, 0])
    return [row.against(peer.name, times[:, 1], 1)]


def cold(name, arguments, rounds, target):
    """New processes with no cache on disk. The demo is timed whole, and the fit by itself."""

    def run(folder):
        environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
        command = functools.partial(subprocess.check_output, cwd=folder, env=environment, text=True)
        seconds, output = harness.once(lambda: command([sys.executable, *arguments]))
        return float(output) if arguments[0] == "-c" else seconds

    with harness.released_source() as release:
        times = np.array([[run(harness.ROOT), run(release)] for _ in range(rounds)])
    return [
        harness.Row(name, times[:, 0]).against(f"radojax {harness.RELEASE}", times[:, 1], target)
    ]


def widths():
    X, y = gaussian(300, 500)
    seconds, _ = harness.once(lambda: [RadoClassifier().fit(X[:, :d], y) for d in range(1, 501)])
    row = harness.Row("500 widths in one process", np.array([seconds]), None, harness.peak_memory())
    return [row.require("under 2 GB", row.memory < 2e9)]


CASES = [
    (cold, "first `RadoClassifier` fit, breast cancer", ("-c", FIRST_FIT), 5, 3),
    (cold, "`python -m radojax`", ("-m", "radojax"), 3, 2),
    *[(warm_fit, *case) for case in zip(TABLES, (2, 1, 0.5, 0.5, 0.33), strict=True)],
    (grid,),
    (widths,),
]

if __name__ == "__main__":
    harness.run(CASES)
