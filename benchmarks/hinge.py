"""The support vector machine against `LinearSVC`, and how its cost grows."""

import tracemalloc
import warnings

import classes
import harness
import numpy as np
import scipy.sparse
import tuning
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import radojax as rj


def word_counts(m, d, words):
    """Sparse rows of norm 1 with Zipf's frequencies, and labels of which a fifth are positive."""
    rng = np.random.default_rng(0)
    frequencies = 1 / np.arange(5, d + 5)
    columns = rng.choice(d, m * words, p=frequencies / frequencies.sum())
    places = np.arange(m, dtype=np.int32).repeat(words), columns.astype(np.int32)
    X = scipy.sparse.csr_array((np.ones(m * words), places), (m, d))
    X = scipy.sparse.diags_array(X.multiply(X).sum(1) ** -0.5) @ X
    scores = X @ rng.normal(size=d)
    return X.tocsr(), scores + 0.3 * rng.normal(size=m) > np.quantile(scores, 0.8)


def table(name):
    texts = {"short texts": (3000, 6000, 15), "long texts": (30_000, 20_000, 40)}
    if name in texts:
        return word_counts(*texts[name])
    if name not in ("magic", "marketing"):
        return classes.table(name)
    data = harness.paper_data(name)
    return data and (StandardScaler().fit_transform(data[0]), data[1])


def fit(X, y, regularizer, tol=None):
    options = {"pair": rj.HINGE_MAX, "regularizer": regularizer, "tol": tol, "backend": "numpy"}
    if (count := y.max() + 1) == 2:
        return rj.fit_examples(X, y, **options).theta[None]
    return rj.fit_multinomial(X, y, count, **options).theta


def against_linear_svc(name, omega):
    """Each side gets the loosest tolerance that comes within 1e-4 of the optimum."""
    warnings.simplefilter("ignore")
    if (data := table(name)) is None:
        return []
    X, y = data[0], np.unique(data[1], return_inverse=True)[1]
    wide, own = X.astype(float), np.eye(y.max() + 1)[y]
    kind = {"loss": "hinge"} if y.max() == 1 else {"multi_class": "crammer_singer"}

    def theirs(tol):
        options = {"fit_intercept": False, "tol": tol, "max_iter": 10**7, "random_state": 0}
        return LinearSVC(C=0.5 / omega, **kind, **options).fit(wide, y).coef_

    def value(theta):
        scores = wide @ theta.T
        scores = np.c_[0 * scores, scores] if y.max() == 1 else scores
        return ((scores + 1 - own).max(1) - (scores * own).sum(1)).sum() + omega * (theta**2).sum()

    optimum = value(fit(X, y, rj.Ridge(omega), 1e-5))

    def gap(theta):
        return (value(theta) / optimum - 1) * tuning.GOAL / 1e-4

    ladder = 10.0 ** -np.arange(0, 9, 0.5)
    peer = harness.Rival("scikit-learn's `LinearSVC`", tuning.loosest(theirs, gap, ladder)[0])
    ours = tuning.loosest(lambda tol: fit(X, y, rj.Ridge(omega), tol), gap, tuning.OURS[4:])[0]
    return harness.compare(f"hinge, {name}, ω = {omega}", ours, peer, first=(), least=1)


def clusters(m, d, count):
    rng = np.random.default_rng(0)
    y = rng.integers(count, size=m)
    X = rng.normal(size=(m, d)) + 0.3 * rng.normal(size=(count, d))[y]
    return np.c_[X, np.ones(m)], y


def free_intercept():
    (X, y), ridge = clusters(100, 170, 13), rj.Ridge(0.5)
    rival = harness.Rival("the same with none", lambda: fit(X, y, ridge))
    name = "hinge with a free intercept, 100 × 171, 13 classes"
    return harness.compare(name, lambda: fit(X, y, rj.FreeIntercept(ridge)), rival)


def scratch(work):
    """The most bytes that a call holds at once, beyond its input."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def growth(axis):
    sizes = {
        "rows": [(100_000, 20, 2), (10_000, 20, 2)],
        "classes": [(5000, 20, 100), (5000, 20, 10)],
    }
    (large, small), ridge = (clusters(*own) for own in sizes[axis]), rj.Ridge(0.5)
    rival = harness.Rival(f"ten times a tenth of the {axis}", lambda: fit(*small, ridge), 10)
    memory = scratch(lambda: fit(*large, ridge)) / scratch(rival.work)
    name = "hinge, {:,} × {}, {} classes, in {:.1f} times the memory".format(
        *sizes[axis][0], memory
    )
    return harness.compare(name, lambda: fit(*large, ridge), rival, least=2)


CASES = [
    *(
        (against_linear_svc, name, 0.5)
        for name in ("magic", "marketing", "short texts", "long texts")
    ),
    *((against_linear_svc, name, w) for name in ("digits", "letter", "mnist") for w in (0.5, 15)),
    (free_intercept,),
    (growth, "rows"),
    (growth, "classes"),
]

if __name__ == "__main__":
    harness.run(CASES)
