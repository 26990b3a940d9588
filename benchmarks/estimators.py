"""`RadoClassifier` as users call it: NumPy in, scaling included, against a scaled scikit-learn."""

import functools
import warnings

import harness
import numpy as np
import scipy.sparse
import tuning
from classes import embeddings
from scipy.special import expit, logsumexp
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_digits, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from radojax.estimators import RadoClassifier


def sparse(m, d):
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((m, d), density=1e-3, format="csr", rng=rng)
    return X, rng.random(m) < expit(X @ rng.normal(size=d))


def words(m, d):
    """Counts of 60 words a row, by Zipf's law."""
    rng = np.random.default_rng(0)
    law = 1 / np.arange(10, d + 10)
    places = np.repeat(np.arange(m), 60), rng.choice(d, 60 * m, p=law / law.sum())
    X = scipy.sparse.csr_array((np.ones(60 * m), places), shape=(m, d))
    return X, rng.random(m) < expit(X @ rng.normal(size=d) / 3)


def one_hot(m, columns, levels):
    """Categories whose levels are unevenly common, and a class of about one row in six."""
    rng = np.random.default_rng(0)
    codes = (levels * rng.random((m, columns)) ** 3).astype(int) + levels * np.arange(columns)
    X = scipy.sparse.csr_array((np.ones(codes.size), codes.ravel(), columns * np.arange(m + 1)))
    scores = X @ rng.normal(size=X.shape[1]) / 2
    return X, rng.random(m) < expit(scores - scores.mean() - 2.5)


def skewed(m, d):
    """Uncorrelated log-normal and binary columns, and a class of about one row in ten."""
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(m, d))
    X[:, ::2] = X[:, ::2] > 3
    scores = X @ (rng.normal(size=d) / X.std(0))
    return X, rng.random(m) < expit(1.5 * (scores - scores.mean()) / scores.std() - 3)


# Three tables of each kind: small, of ten classes, tall and sparse. Then two others.
TABLES = {
    "breast cancer": lambda: load_breast_cancer(return_X_y=True),
    "correlated 569 × 30": lambda: harness.gaussian(569, 30),
    "skewed 569 × 30": lambda: skewed(569, 30),
    "digits, ten classes": lambda: load_digits(return_X_y=True),
    "embeddings, ten classes": lambda: embeddings(1797, 64, 10),
    "clusters, ten classes": lambda: make_classification(
        1797, 64, n_informative=20, n_classes=10, random_state=0
    ),
    "tall correlated 200,000 × 100": lambda: harness.gaussian(200_000, 100),
    "tall uncorrelated 100,000 × 200": lambda: harness.gaussian(100_000, 200, 0),
    "tall skewed 500,000 × 30": lambda: skewed(500_000, 30),
    "sparse uniform 80,000 × 30,000": lambda: sparse(80_000, 30_000),
    "sparse words 50,000 × 20,000": lambda: words(50_000, 20_000),
    "sparse one-hot 100,000 × 10,000": lambda: one_hot(100_000, 20, 500),
    "marketing": lambda: harness.paper_data("marketing"),
    "1,500 × 1,000": lambda: harness.gaussian(1500, 1000),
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
