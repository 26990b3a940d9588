"""Small tables that have misled solvers. A last column of ones is the intercept."""

import numpy as np
import pandas as pd
from scipy.special import expit

SLOPES = [2, -1, 0.5, 1]


def logistic(m=1000, d=8, slopes=SLOPES, seed=0):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(m, d))[:, :-1], np.ones(m)])
    return X, np.where(rng.random(m) < expit(X[:, : len(slopes)] @ slopes), 1.0, -1.0)


def sentinel():
    """One cell holds a code for a missing value."""
    X, y = logistic(slopes=[3.0])
    X[y.argmax(), 0] = 999_999_999
    return X.astype(np.float32), y


def timestamps(m=1000, d=8, spread=1e3):
    X, y = logistic(m, d)
    X[:, 0] = 1.7e9 + spread * X[:, 0]
    return X.astype(np.float32), y


def flag():
    """Column 3 is set in ten positive examples only. There is no intercept column."""
    X, y = logistic(400, 4, [1.0])
    X[:, 3] = (y > 0) & (np.cumsum(y > 0) <= 10)
    return X, y


def all_but_separated():
    """Column 5 less column 4 would separate twenty examples, but for one that it barely harms."""
    X, y = logistic()
    X[:, 5] = X[:, 4] + ((y > 0) & (np.cumsum(y > 0) <= 20))
    X[y.argmin(), 5] += 1e-4
    return X.astype(np.float32), y


def rare_class(share):
    y = (np.arange(20_000) < 20_000 * share).astype(int)
    return np.random.default_rng(0).normal(size=(len(y), 8)) + np.outer(y, np.arange(8) < 2), y


def hostile(seed, dtype):
    """A table with up to three faults, drawn from outliers, offsets, scales and rare flags."""
    rng = np.random.default_rng(seed)
    X, y = logistic(200, 6, seed=seed)
    digits = 6 if dtype == np.float32 else 8
    for column in rng.permutation(5)[: rng.integers(1, 4)]:
        fault = rng.integers(5)
        if fault == 0:
            X[rng.integers(200), column] = rng.choice([-1, 1]) * 10 ** rng.uniform(2, 12)
        elif fault == 1:
            X[:, column] += 10 ** rng.uniform(1, digits)
        elif fault == 2:
            X[:, column] *= 10 ** rng.uniform(-20, 18)
        else:  # A rare flag, in one class or in both.
            rows = rng.choice(np.flatnonzero((y > 0) | (fault == 4)), 4, replace=False)
            X[:, column] = np.isin(np.arange(200), rows) + rng.choice([0, 3.0])
    if rng.random() < 0.25:
        X[:, -1] = rng.normal(size=200) + rng.choice([0, 10**digits / 10])
    return X.astype(dtype), y


def rare_factor(m=100_000, share=0.02, log_odds=0.7):
    """One measurement, and a risk factor that few rows have."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=m), rng.random(m) < share])
    return X, rng.random(m) < expit(X @ [0.5, log_odds] - 2)


def patients(m=1200, seed=0):
    """A frame as a hospital keeps it: text, codes, gaps, and columns that the study ignores."""
    rng = np.random.default_rng(seed)
    age, dose = rng.normal(60, 10, m).clip(20, 100), rng.gamma(2, 20, m).clip(0, 200)
    pain, ward = rng.integers(1, 5, m), rng.choice(["east", "north", "west"], m)
    risk = (age - 60) / 15 - (dose - 40) / 50 + 0.4 * (pain == 3) - 0.6 * (ward == "west")
    frame = pd.DataFrame({"id": [f"p{i}" for i in range(m)], "age": age, "dose": dose})
    frame["pain"], frame["ward"] = pain, ward
    frame["outcome"] = np.where(rng.random(m) < expit(risk), "died", "survived")
    frame["stage"] = np.array(["c", "a", "b"])[np.digitize(risk + rng.logistic(size=m), [-1, 1])]
    frame.loc[rng.random(m) < 0.03, "dose"] = np.nan
    frame.loc[rng.random(m) < 0.02, "ward"] = None
    return frame


PATIENTS = {
    "numbers": ["age", "dose"],
    "categories": {"pain": [1, 2, 3, 4], "ward": ["east", "north", "west"]},
    "classes": ["survived", "died"],
    "bounds": {"age": (20, 100), "dose": (0, 200)},
    "missing": "drop",
}
"""The arguments of that frame's schema."""


def skewed_rare_class():
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(8000, 5))
    return X, (X - 1.6) @ [0.3, 0.2, 0, 0, 0] - 3.5 + rng.logistic(size=8000) > 0


def levels_seen_once():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5200, 20))
    y = 0.7 * X[:, :10].sum(1) + rng.logistic(size=5200) > 0
    return np.c_[X, np.eye(5200, 10)], y


def weak_signal():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5200, 60))
    return X, 0.5 * X[:, :3].sum(1) + rng.logistic(size=5200) > 0


def raw_seconds():
    """Timestamps over five minutes, and a column of ones. The least logistic loss is 592.5."""
    rng = np.random.default_rng(0)
    seconds = 1.7e9 + rng.uniform(0, 300, 2000)
    y = (seconds - seconds.mean()) / 30 + rng.logistic(size=2000) > 0
    return np.c_[seconds, np.ones(2000)], y


def awkward(seed):
    """Training rows, labels and weights, then test rows and labels.

    The tables have rare classes, rare levels, skewed columns and uneven weights, in any mixture.
    """
    rng = np.random.default_rng(seed)
    m, d = rng.choice([200, 400, 1000]), rng.integers(3, 12)
    X = rng.normal(size=(m + 3000, d)) + rng.uniform(0, 0.7) * rng.normal(size=(m + 3000, 1))
    X = np.where(rng.random(d) < rng.choice([0, 0.5, 1]), np.exp(X), X)
    shares = rng.choice([1 / m, 3 / m, 0.02], rng.choice([0, 3, 8]))
    levels = rng.random((len(X), len(shares))) < shares
    scores = (X - X.mean(0)) / X.std(0) @ (rng.normal(size=d) * (rng.random(d) < 0.7) + 0.05)
    scores = scores / scores.std() * rng.uniform(0.6, 2.5) + levels @ rng.normal(size=len(shares))
    scores += rng.logistic(size=len(X))
    y = scores > np.quantile(scores[:m], 1 - rng.choice([0.04, 0.08, 0.2, 0.5]))
    X = np.c_[X * 10 ** rng.uniform(-2, 2, d), levels]
    weights = rng.lognormal(sigma=rng.choice([0, 0.5, 1]), size=m) * rng.choice([1, 1, 30])
    return X[:m], y[:m], weights, X[m:], y[m:]


def rare_class_with_ones(m=4000):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(m, 5)), np.ones(m)]
    return X, X @ [1, 0.5, 0, 0, 0, -2] + rng.logistic(size=m) > 0


def rare_table(seed):
    """X with a column of ones, y, and a number of rados. Train on the first 5,000 rows.

    From 0.2% to 50% of the rows are positive. Columns are normal, skewed, binary or a mixture.
    """
    rng = np.random.default_rng(seed)
    d, share = rng.choice([5, 10, 20, 50]), np.exp(rng.uniform(np.log(0.002), np.log(0.5)))
    Z = rng.normal(size=(25_000, d)) + rng.choice([0, 0.5, 1.5]) * rng.normal(size=(25_000, 1))
    Z /= Z.std(0)
    kinds = np.stack([Z, np.exp(Z), rng.uniform(0, 2.2, d) < Z])
    X = kinds[seed % 4] if seed % 4 < 3 else kinds[rng.integers(3, size=d), :, np.arange(d)].T
    X = (X - X.mean(0)) / X.std(0)
    scores = X @ rng.normal(size=d)
    risk = rng.uniform(0.5, 3) * scores / scores.std() + rng.logistic(size=len(X))
    n = rng.choice([max(d // 2, 2), d, 3 * d, 8 * d, 1024])
    return np.c_[X, np.ones(len(X))].astype(np.float32), risk > np.quantile(risk, 1 - share), int(n)


def rare_positives(share=0.01, d=10, skewed=False):
    """X with a column of ones, and y. Train on the first 5,000 rows."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(25_000, d))
    X = (np.exp(X) - 1.65) / 2.16 if skewed else X
    direction = rng.normal(size=d)
    risk = 1.8 * X @ direction / np.linalg.norm(direction) + rng.logistic(size=len(X))
    return np.c_[X, np.ones(len(X))].astype(np.float32), risk > np.quantile(risk, 1 - share)
