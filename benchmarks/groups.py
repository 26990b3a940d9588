"""Learning from rados of groups: accuracy beside the rows and the usual rivals, and speed.

`python benchmarks/groups.py --accuracy` prints test errors in K classes with 2,048 rados, and log
losses on the paper's sets with 1,024. Each has five 80/20 splits, standardised columns, a free
intercept, and ω = 0.5, or 50 above 300 columns.
"""

import functools
import os
import pathlib
import sys

import estimates
import harness
import jax
import numpy as np
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.preprocessing import StandardScaler

import radojax as rj


def many_classes(name):
    if name == "digits":
        return load_digits(return_X_y=True)
    with np.load(pathlib.Path(os.environ["RADOJAX_DATA"]) / f"classes/{name}.npz") as file:
        return file["X"].astype(float), file["y"]


def errors(name):
    """For the rows, one site, a site for each class, the discriminant, and ridge regression."""
    (X, y), rows = many_classes(name), []
    count, omega = int(y.max()) + 1, 50.0 if X.shape[1] > 300 else 0.5
    options = {"regularizer": rj.FreeIntercept(rj.Ridge(omega)), "backend": "numpy"}
    splits = StratifiedShuffleSplit(5, test_size=0.2, random_state=0).split(X, y)
    for seed, (train, test) in enumerate(splits):
        Z = np.c_[StandardScaler().fit(X[train]).transform(X), np.ones(len(X))].astype(np.float32)
        draw = functools.partial(
            rj.sample_group_rados, X=Z[train], labels=y[train], num_classes=count
        )
        key, *keys = jax.random.split(jax.random.key(seed), count + 1)
        sites = [draw(own, n=2048 // count, mask=y[train] == k) for k, own in enumerate(keys)]
        sets = draw(key, n=2048), functools.reduce(functools.partial(rj.merge_rados, key), sites)
        fits = [rj.fit_multinomial(Z[train], y[train], count, **options)]
        fits += [rj.fit_rados(rados, rj.LOG_EXP, **options) for rados in sets]
        assert all(fit.converged for fit in fits)
        guesses = [(Z[test] @ fit.theta.T).argmax(1) for fit in fits]
        for peer in (LinearDiscriminantAnalysis("lsqr", 0.05), RidgeClassifier(2 * omega)):
            guesses.append(peer.fit(Z[train, :-1], y[train]).predict(Z[test, :-1]))
        rows.append([100 * np.mean(guess != y[test]) for guess in guesses])
    return np.mean(rows, 0)


def log_losses(path):
    rows = []
    for seed, (X, y, X_test, y_test) in enumerate(estimates.splits(path, 5)):
        rados = rj.sample_group_rados(jax.random.key(seed), X, y, 1024)
        exact = rj.fit_examples(X, y, rj.LOG_EXP, regularizer=estimates.RIDGE).theta
        thetas = exact, estimates.fitted(rados, rj.LOG_EXP)
        rows.append([estimates.judged(X_test @ theta, y_test)[0] for theta in thetas])
    return np.mean(rows, 0)


def accuracy():
    def show(header, rows, digits):
        rows["mean"] = np.mean(list(rows.values()), 0)
        cells = ([name, *(f"{value:.{digits}f}" for value in row)] for name, row in rows.items())
        harness.print_table(header, cells)

    header = ["set", "rows", "groups", "a site for each class", "discriminant", "ridge"]
    show(header, {name: errors(name) for name in ("digits", "letter", "mnist", "docstrings")}, 1)
    paths = sorted(pathlib.Path(os.environ["RADOJAX_DATA"]).glob("*.csv.gz"))
    show(["set", "rows", "groups"], {path.name[:-7]: log_losses(path) for path in paths}, 3)


def embeddings(m, d=384, count=50):
    """Overlapping classes, with a spectrum that decays as that of real embeddings does."""
    rng = np.random.default_rng(0)
    labels = rng.integers(count, size=m)
    mixing = np.linalg.qr(rng.normal(size=(d, d)))[0] * np.arange(1, d + 1)[:, None] ** -0.5
    X = rng.standard_normal((m, d), np.float32)
    X += (0.2 * rng.standard_normal((count, d), np.float32))[labels]
    X = X @ (mixing / np.linalg.norm(mixing, axis=0)).astype(np.float32)
    return X, labels


def sampler(X, labels):
    return functools.partial(
        rj.sample_group_rados, jax.random.key(0), X, labels, 4096, num_classes=50
    )


def sample_and_fit():
    (X, labels), options = embeddings(200_000), {"regularizer": rj.Ridge(50.0), "backend": "numpy"}
    draw = sampler(X, labels)
    rival = harness.Rival(
        "`fit_multinomial` on the rows", lambda: rj.fit_multinomial(X, labels, 50, **options)
    )
    name = "4,096 rados of groups and their fit, 200,000 × 384, 50 classes"
    return harness.compare(
        name, lambda: rj.fit_rados(draw(), rj.LOG_EXP, **options), rival, least=3
    )


def ten_times_the_rows():
    X, labels = jax.device_put(embeddings(200_000))
    draw = sampler(X, labels)
    scratch = jax.jit(lambda X: sampler(X, labels)()).lower(X).compile().memory_analysis()
    name = f"the sampler alone, with {scratch.temp_size_in_bytes / X.nbytes:.2f} of X as scratch"
    rival = harness.Rival("ten times a tenth of the rows", sampler(X[:20_000], labels[:20_000]), 10)
    return harness.compare(name, draw, rival)


CASES = [(sample_and_fit,), (ten_times_the_rows,)]

if __name__ == "__main__":
    accuracy() if "--accuracy" in sys.argv else harness.run(CASES)
