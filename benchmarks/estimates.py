"""How near a fit to 1,024 rados comes to the fit to the examples, on the paper's data sets.

Each set is split 80/20 five times, standardised, and fitted with ω = 0.5 and a free intercept.
`--figure` draws the test error against the number of rados for each feature instead. `--rare` fits
200 generated tables with a rare class or few rados.
"""

import argparse
import os
import pathlib
import sys

import jax
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import radojax as rj

RIDGE = rj.FreeIntercept(rj.Ridge(0.5))
FIGURES = pathlib.Path(__file__).parents[1] / "docs/figures"


def splits(path, count):
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    X, y = table[:, :-1], table[:, -1] > 0
    for train, test in StratifiedShuffleSplit(count, test_size=0.2, random_state=0).split(X, y):
        scaled = np.c_[StandardScaler().fit(X[train]).transform(X), np.ones(len(X))]
        yield scaled[train].astype(np.float32), y[train], scaled[test], y[test]


def judged(scores, y):
    """The log loss, and the error in percent."""
    return log_loss(y, jax.nn.sigmoid(scores)), 100 * np.mean((scores > 0) != y)


def fitted(rados, pair):
    fit = rj.fit_rados(rados, pair, regularizer=RIDGE, backend="numpy")
    assert fit.converged, fit.message
    return np.asarray(fit.theta)


def compare(path, count=5):
    """Logistic regression's log loss and the estimate's, then the machine's error and its."""
    rows = []
    for seed, (X, y, X_test, y_test) in enumerate(splits(path, count)):
        rados = rj.sample_rados(jax.random.key(seed), X, y, 1024)
        peers = LogisticRegression(max_iter=2000), LinearSVC(loss="hinge", max_iter=20_000)
        row = []
        for measure, (peer, pair) in enumerate(zip(peers, (rj.LOG_EXP, rj.HINGE_MAX), strict=True)):
            exact = peer.fit(X[:, :-1], y).decision_function(X_test[:, :-1])
            row += [judged(s, y_test)[measure] for s in (exact, X_test @ fitted(rados, pair))]
        rows.append(row)
    return np.mean(rows, 0)


def table(paths):
    print("| set | log loss, examples | from rados | `LinearSVC` error, % | from rados |")
    print("|---|--:|--:|--:|--:|")
    rows = {path.name.removesuffix(".csv.gz"): compare(path) for path in paths}
    for name, row in (rows | {"mean": np.mean(list(rows.values()), 0)}).items():
        print("| {} | {:.3f} | {:.3f} | {:.1f} | {:.1f} |".format(name, *row))


def clean_labels():
    rng = np.random.default_rng(0)
    for _ in range(10):
        X = np.c_[rng.normal(size=(20_000, 30)), np.ones(20_000)].astype(np.float32)
        y = X[:, :-1] @ rng.normal(size=30) > 0
        yield X[:10_000], y[:10_000], X[10_000:], y[10_000:]


def first(rados, n):
    cut = {name: np.asarray(vars(rados)[name])[:n] for name in ("offsets", "class_offsets")}
    return rj.Rados(**vars(rados) | cut)


def figure(paths):
    import matplotlib.pyplot as plt

    ratios, ax = 2 ** np.arange(1, 9), plt.subplots(layout="constrained", figsize=(6.4, 3.6))[1]
    real = [split for path in paths for split in splits(path, 2)]
    for label, tasks in {
        "17 data sets": real,
        "labels with no noise": list(clean_labels()),
    }.items():
        errors = []
        for seed, (X, y, X_test, y_test) in enumerate(tasks):
            d = X.shape[1]
            many = rj.sample_rados(jax.random.key(seed), X, y, int(ratios[-1]) * d)
            samples = (first(many, k * d) for k in ratios)
            thetas = [fitted(rados, rj.LOG_EXP) for rados in samples]
            thetas.append(rj.fit_examples(X, y, rj.LOG_EXP, regularizer=RIDGE).theta)
            errors.append([100 * np.mean((X_test @ theta > 0) != y_test) for theta in thetas])
        *sampled, exact = np.mean(errors, 0)
        print(label, np.round(sampled, 1), round(exact, 1))
        (line,) = ax.plot(ratios, sampled, marker="o", label=label)
        ax.axhline(exact, color=line.get_color(), linestyle=":")
    ax.set(xscale="log", xlabel="rados for each feature, n/d", ylabel="test error, %", ylim=0)
    ax.set_xticks(ratios, ratios)
    ax.minorticks_off()
    ax.legend(loc="center right", title="dotted: fitted to the examples")
    ax.figure.savefig(FIGURES / "rados-needed.png", dpi=110)


def rare_classes(seeds=range(2000, 2200)):
    """Tables that played no part in choosing the estimate's constants."""
    sys.path.insert(0, str(FIGURES.parents[1]))
    from tests.tables import rare_table

    ratios = []
    for seed in seeds:
        X, y, n = rare_table(seed)
        theta = fitted(rj.sample_rados(jax.random.key(seed), X[:5000], y[:5000], n), rj.LOG_EXP)
        rows = rj.fit_examples(X[:5000], y[:5000], rj.LOG_EXP, regularizer=RIDGE).theta
        ours, exact = (judged(X[5000:] @ own, y[5000:])[0] for own in (theta, rows))
        constant = log_loss(y[5000:], np.full(len(y) - 5000, y[:5000].mean()))
        if exact < constant:
            ratios.append([ours / constant, ours / exact])
    worst, median = np.max(ratios, 0)[0], np.median(ratios, 0)[1]
    print(f"The rows beat a constant on {len(ratios)} of {len(seeds)} tables. There the rados' log")
    print(
        f"loss is at most {worst:.3f} of the constant's, and typically {median:.3f} of the rows'."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figure", action="store_true")
    parser.add_argument("--rare", action="store_true")
    arguments = parser.parse_args()
    if arguments.rare:
        rare_classes()
    else:
        report = figure if arguments.figure else table
        report(sorted(pathlib.Path(os.environ["RADOJAX_DATA"]).glob("*.csv.gz")))
