"""The test error and log loss of private fits, against logistic regression with no privacy.

The columns' ranges, and for the last table their means and spreads, stand in for public knowledge.
Taken from private rows, as here, they would void the guarantee. The noise is OpenDP's and has no
seed, so the figures vary between runs.

diffprivlib needs scikit-learn before 1.6, so `--diffprivlib PYTHON` names an interpreter with it.
"""

import argparse
import concurrent.futures
import functools
import multiprocessing
import os
import pickle
import subprocess
import warnings

import harness
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import radojax as rj
from radojax.estimators import RadoClassifier

TUNED_ON = ["abalone", "eeg", "magic", "marketing", "qsar", "statlog", "winered", "winewhite"]
SITES, DELTA, SPLITS = (4, 10, 20), 1e-6, 10

# It gets rows in the unit ball, by their ranges. Its guarantee is the stronger pure ε.
DIFFPRIVLIB = """
import pickle, sys, numpy as np
from diffprivlib.models import LogisticRegression
X, y, splits, C = pickle.load(sys.stdin.buffer)
X, y = np.array(X), np.array(y)
model = LogisticRegression(epsilon=1, data_norm=1.0, C=C, max_iter=1000)
fit = lambda rows: model.fit(X[rows], y[rows])
sys.stdout.buffer.write(pickle.dumps([fit(a).decision_function(X[b]).tolist() for a, b in splits]))
"""


class Table:
    """One data set. Each method gives the mean (error in percent, log loss, share that warned)."""

    def __init__(self, name):
        self.X, self.y = X, y = harness.paper_data(name)
        self.frame, self.low, self.high = pd.DataFrame(X).add_prefix("x"), X.min(0), X.max(0)
        bounds = dict(zip(self.frame, zip(self.low, self.high, strict=True), strict=True))
        self.schema = rj.Schema(numbers=list(self.frame), classes=[-1, 1], bounds=bounds)
        self.splits = list(ShuffleSplit(SPLITS, test_size=0.2, random_state=0).split(y))

    def judge(self, scores, warned=0):
        margins = [self.y[test] * z for (_, test), z in zip(self.splits, scores, strict=True)]
        return (
            100 * np.mean(np.less_equal(margins, 0)),
            np.logaddexp(0, np.negative(margins)).mean(),
            warned,
        )

    def each_split(self, fit):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            scores = [
                fit(train).decision_function(self.frame.iloc[test]) for train, test in self.splits
            ]
        return self.judge(scores, sum("drowns" in str(w.message) for w in caught) / SPLITS)

    def holder(self, rows, **options):
        return rj.Holder(self.frame.iloc[rows], self.y[rows], schema=self.schema, **options)

    def plain(self):
        model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        return self.each_split(lambda rows: model.fit(self.frame.iloc[rows], self.y[rows]))

    def rounds(self, epsilon, sites=1, loss="logistic"):
        model, budget = RadoClassifier(loss=loss), rj.privacy.Budget(epsilon, DELTA)
        return self.each_split(
            lambda rows: model.fit_holders(
                [self.holder(rows[k::sites]) for k in range(sites)], privacy=budget
            )
        )

    def shares(self, sites):
        """At ε = 1, with every site trusting all but one of the others."""
        keys = [rj.secure.SiteKey.generate() for _ in range(sites)]
        groups = [rj.secure.Group(key, [key.public for key in keys]) for key in keys]
        policy = rj.Policy(epsilon=1.0, delta=DELTA, honest_sites=sites - 1)

        def fit(rows):
            holders = [
                self.holder(rows[k::sites], policy=policy, secure=g) for k, g in enumerate(groups)
            ]
            return RadoClassifier().fit_holders(holders, privacy=rj.privacy.Budget(1.0, DELTA))

        return self.each_split(fit)

    def message(self, epsilon, knows_scaling):
        scaling = (self.X.mean(0), self.X.std(0)) if knows_scaling else ()
        model, budget = RadoClassifier(loss="square"), rj.privacy.Budget(epsilon, DELTA, *scaling)
        return self.each_split(
            lambda rows: model.fit_holders([self.holder(rows).release(privacy=budget)])
        )

    def diffprivlib(self, python, C):
        rows = (2 * (self.X - self.low) / (self.high - self.low) - 1) / self.X.shape[1] ** 0.5
        splits = [(train.tolist(), test.tolist()) for train, test in self.splits]
        given = rows.tolist(), self.y.tolist(), splits, C
        command = [python, "-W", "ignore", "-c", DIFFPRIVLIB]
        return self.judge(pickle.loads(subprocess.check_output(command, input=pickle.dumps(given))))


def measure(cases, name):
    table = Table(name)
    return {case: getattr(table, case[0])(*case[1:]) for case in cases}


def results(names, cases):
    """For each case, an array of (data sets, 3)."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with concurrent.futures.ProcessPoolExecutor(None, multiprocessing.get_context("spawn")) as pool:
        measured = list(pool.map(functools.partial(measure, cases), names))
    return {case: np.array([own[case] for own in measured]) for case in cases}


def show(names, found, columns):
    def cell(error, loss, warned):
        return f"{error:.1f} / {loss:.3f}" + "*" * int(warned >= 0.5)

    rows = [
        [name, *(cell(*found[case][k]) for case in columns.values())]
        for k, name in enumerate(names)
    ]
    rows.append(["mean", *(cell(*found[case].mean(0)[:2], 0) for case in columns.values())])
    harness.print_table(["data set", *columns], rows)


def draw(found, path):
    figure, axes = plt.subplots(1, 2, figsize=(8, 3), layout="constrained")
    for k, (ax, label) in enumerate(zip(axes, ("test error, %", "test log loss"), strict=True)):
        full = [found["rounds", 1.0, count][:, k].mean() for count in (1, *SITES)]
        shared = [found["shares", count][:, k].mean() for count in SITES]
        ax.plot((1, *SITES), full, "o-", label="each site adds the full noise")
        ax.plot((1, *SITES), [full[0], *shared], "o-", label="shares of the noise")
        ax.axhline(found["plain",][:, k].mean(), color="gray", linestyle="--", label="no privacy")
        ax.set(xlabel="sites, at ε = 1 and δ = 1e-6", ylabel=label, xticks=(1, *SITES))
    axes[0].legend()
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--diffprivlib", metavar="PYTHON")
    python = parser.parse_args().diffprivlib
    if not all(map(harness.paper_data, harness.DATA_SETS)):
        return
    columns = {"no privacy": ("plain",), "1 site": ("rounds", 1.0, 1)}
    sites = {"20 sites": ("rounds", 1.0, 20), "20 sites, shares": ("shares", 20)}
    sweep = [case for count in SITES for case in (("rounds", 1.0, count), ("shares", count))]
    square = {
        f"{label}, ε = {epsilon:g}": (method, epsilon, *more)
        for label, method, *more in (
            ("one message, true scaling", "message", True),
            ("one message, ranges", "message", False),
            ("ranges, with rounds for the scaling", "rounds", 1, "square"),
        )
        for epsilon in (1.0, 0.1)
    }
    peers = [("diffprivlib", python, C) for C in (0.01, 0.1, 1.0, 10.0)] if python else []
    cases = [*columns.values(), *sites.values(), *sweep, *square.values(), *peers]
    found = results(TUNED_ON, list(dict.fromkeys(cases)))
    best = sorted(peers, key=lambda case: found[case][:, 0].mean())[:1]
    peer = {f"diffprivlib, C = {case[2]:g}": case for case in best}
    print(
        "Error in percent / log loss at ε = 1. * marks a warning that the noise drowns the data.\n"
    )
    show(TUNED_ON, found, columns | sites | peer)
    others = [name for name in harness.DATA_SETS if name not in TUNED_ON]
    show(others, results(others, list(columns.values())), columns)
    rows = [[label, f"{found[case][:, 0].mean():.1f}"] for label, case in square.items()]
    harness.print_table(["square loss", "mean error, %"], rows)
    draw(found, harness.ROOT / "docs/figures/privacy.png")


if __name__ == "__main__":
    main()
