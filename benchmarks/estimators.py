"""`RadoClassifier` as users call it: NumPy in, scaling included, against a scaled scikit-learn."""

import functools
import warnings

import harness
import numpy as np
import scipy.sparse
import tuning
from scipy.special import expit, logsumexp
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from radojax.estimators import RadoClassifier


def sparse(m, d):
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((m, d), density=1e-3, format="csr", rng=rng)
    return X, rng.random(m) < expit(X @ rng.normal(size=d))


TABLES = {
    "breast cancer": lambda: load_breast_cancer(return_X_y=True),
    "200,000 × 100": lambda: harness.gaussian(200_000, 100),
    "marketing": lambda: harness.paper_data("marketing"),
    "1,500 × 1,000": lambda: harness.gaussian(1500, 1000),
    "digits, multinomial": lambda: load_digits(return_X_y=True),
    "sparse, 100,000 × 50,000": lambda: sparse(100_000, 50_000),
    "sparse, 80,000 × 30,000": lambda: sparse(80_000, 30_000),
}


def pipeline(X, **options):
    scaler = StandardScaler(with_mean=not scipy.sparse.issparse(X))
    return make_pipeline(scaler, LogisticRegression(**options))


def tuned_pair(X, y, holders=None):
    """Both sides at their loosest tolerances. Given holders of the rows, radojax fits on those."""
    warnings.simplefilter("ignore")
    labels = np.unique(y, return_inverse=True)[1]

    def ours(tol, backend="auto"):
        model = RadoClassifier(tol=tol, multi_class="multinomial", backend=backend)
        return model.fit_holders(holders) if holders else model.fit(X, y)

    def theirs(solver, tol):
        return pipeline(X, solver=solver, max_iter=2000, tol=tol).fit(X, y)

    reference = theirs("newton-cg", 1e-7)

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
    solvers = [solver for solver in tuning.scikit_learn_solvers(*X.shape) if solver != "liblinear"]
    fits = [(f"scikit-learn {solver}", functools.partial(theirs, solver)) for solver in solvers]
    return tuning.ours(ours, gap), tuning.fastest(fits, gap, tuning.THEIRS[4:])


def fit_of(model, table):
    return functools.partial(model.fit, *TABLES[table]())


def fit(table):
    if (data := TABLES[table]()) is None:
        return []
    default = harness.first_call(lambda: RadoClassifier(multi_class="multinomial").fit(*data))
    (ours, peer), name = tuned_pair(*data), f"`RadoClassifier`, {table}"
    sides = [(fit_of, clone(work()), table) for work in (ours, peer.work)]
    first = harness.compare_first_calls(name, sides[0], peer.name, sides[1])
    first.first = default[0]
    if scipy.sparse.issparse(data[0]):  # Later calls take as long.
        return [first]
    on_jax = harness.Rival('`backend="jax"`', lambda: ours(backend="jax"))
    return [first, *harness.compare("later calls", ours, peer, on_jax, first=())]


def grid():
    """At the settings that were tuned for one fit."""
    if (data := TABLES["marketing"]()) is None:
        return []
    (ours, peer), omegas = tuned_pair(*data), np.geomspace(0.005, 50, 5)
    searches = (
        GridSearchCV(clone(ours()), {"omega": omegas}, cv=5),
        GridSearchCV(clone(peer.work()), {"logisticregression__C": 0.5 / omegas}, cv=5),
    )
    ours, theirs = ((fit_of, search, "marketing") for search in searches)
    return [
        harness.compare_first_calls("grid of 5 ω × 5 folds, marketing", ours, peer.name, theirs)
    ]


CASES = [*[(fit, table) for table in TABLES], (grid,)]

if __name__ == "__main__":
    harness.run(CASES)
