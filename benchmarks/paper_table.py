"""Reproduces Table 1 of Nock (2016), then compares all the learners without its optimism.

docs/experiments.md gives the protocol, the data sets' sources and the layout of the folder.
"""

import argparse
import concurrent.futures
import csv
import functools
import pathlib
import time
import warnings

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from harness import print_table
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tqdm import tqdm

import radojax as rj
from radojax.estimators import LqMarginClassifier, RadoBoostClassifier, RadoClassifier

KINDS = {"ridge": rj.Ridge, "lasso": rj.Lasso, "linf": rj.LInf, "slope": rj.Slope}
SETTINGS = [("none", 0.0)] + [(kind, omega) for kind in KINDS for omega in 10.0 ** np.arange(-5, 1)]
COLUMNS = ["adaboost", "adaboost+l1", "none", *KINDS]
FOLDS = StratifiedKFold(10, shuffle=True, random_state=0)
LEARNERS = {
    "boosting": RadoBoostClassifier(random_state=0),
    "square": RadoClassifier(loss="square"),
    "square, 2,048 rados": RadoClassifier(loss="square", n_rados=2048, random_state=0),
    "logistic": RadoClassifier(),
    "SVM": RadoClassifier(loss="hinge"),
    "soft margin": LqMarginClassifier(),
    "scikit-learn": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
}


class OneOf(rj.Regularizer):
    """The option at a traced index, so that one `vmap` covers every kind of regularizer."""

    index: jax.Array
    options: tuple

    def bind(self, num_features, dtype):
        options = tuple(option.bind(num_features, dtype) for option in self.options)
        return OneOf(self.omega, self.index, options)

    def _pick(self, hook, *arguments):
        return jnp.stack([getattr(option, hook)(*arguments) for option in self.options])[self.index]

    def penalty(self, theta):
        return self._pick("penalty", theta)

    def penalty_prox(self, theta, weight):
        return self._pick("penalty_prox", theta, weight)

    def coordinate_costs(self, theta, steps):
        return self._pick("coordinate_costs", theta, steps)


def best_iterate(result, columns):
    """The last θ with the lowest training error. `columns` is the edges, transposed."""

    def count_errors(margins, move):
        margins += move[1] * columns[move[0]]
        return margins, (margins <= 0).sum(dtype=jnp.float32)

    errors = jax.lax.scan(count_errors, 0 * columns[0], (result.features, result.steps))[1]
    kept = jnp.arange(len(errors)) < len(errors) - errors[::-1].argmin()
    return jnp.zeros_like(result.theta).at[result.features].add(kept * result.steps)


@functools.partial(jax.jit, static_argnums=3)
def fit_fold(key, X, y, n):
    """(27, d): the weights of AdaBoost and AdaBoost+L1, then those of each setting."""
    edges, rados = rj.edges(X, y), rj.sample_rados(key, X, y, n)
    options = tuple(kind(1.0) for kind in KINDS.values())

    def run(index, omega):
        regularizer = OneOf(omega, index, options)
        result = rj.boost(rados, regularizer=regularizer, max_edge=0.8, rank_capped=True)
        return best_iterate(result, edges.T)

    indices = jnp.array([list(KINDS).index(kind) if omega else 0 for kind, omega in SETTINGS])
    thetas = jax.vmap(run)(indices, jnp.array([omega for _, omega in SETTINGS]))
    # Every round refits all the features in use, and no data set has more than 100.
    path = rj.boost_l1(edges, num_rounds=100).path()
    errors = jax.lax.map(lambda theta: (edges @ theta <= 0).sum(), path, batch_size=50)
    refitted = path[len(path) - 1 - errors[::-1].argmin()]
    return jnp.vstack([best_iterate(rj.boost(edges, max_edge=0.8), edges.T), refitted, thetas])


def paper_protocol(X, y):
    """For each column, the mean test error and support in percent, at the best ω."""
    folds = list(FOLDS.split(X, y))
    # Dropping at most one training example gives the folds one shape, and so one compilation.
    m = min(len(train) for train, _ in folds)
    scores = []
    for seed, (train, test) in enumerate(folds):
        train = train[:m]
        scaled = StandardScaler().fit(X[train]).transform(X).astype(np.float32)
        thetas = np.asarray(fit_fold(jax.random.key(seed), scaled[train], y[train], min(m, 10_000)))
        scores.append([(y[test] * (thetas @ scaled[test].T) <= 0).mean(1), (thetas != 0).mean(1)])
    errors, supports = 100 * np.mean(scores, axis=0)
    names = np.array(COLUMNS[:2] + [kind for kind, _ in SETTINGS])
    best = [np.where(names == column, errors, np.inf).argmin() for column in COLUMNS]
    return list(zip(errors[best], supports[best], strict=True))


def fair_protocol(X, y):
    """For each learner, the mean test error in percent and the AUC."""
    runs = [
        cross_validate(model, X, y, cv=FOLDS, scoring=("accuracy", "roc_auc"))
        for model in LEARNERS.values()
    ]
    return [(100 - 100 * run["test_accuracy"].mean(), run["test_roc_auc"].mean()) for run in runs]


def over_data_sets(protocol, data):
    # One data set compiles while another runs.
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda pair: protocol(*pair), data.values())
        return dict(zip(data, tqdm(results, total=len(data), unit="set", leave=False), strict=True))


def draw(results, published, path):
    """Each method's error against its support, for each data set. The paper's are hollow."""
    rows = -(-(len(results) + 1) // 6)
    figure, axes = plt.subplots(rows, 6, figsize=(12, 1.9 * rows), layout="constrained")
    for ax, (name, cells) in zip(axes.flat, results.items(), strict=False):
        for k, (column, (error, support)) in enumerate(zip(COLUMNS, cells, strict=True)):
            ax.plot(support, error, "o", color=f"C{k}", label=column, markersize=5)
            if row := published.get((name, column)):
                ax.plot(
                    float(row["support"]), float(row["error"]), "o", color=f"C{k}", fillstyle="none"
                )
        ax.set_title(name, fontsize=10)
    for ax in axes.flat[len(results) :]:
        ax.axis("off")
    axes.flat[-1].legend(*axes.flat[0].get_legend_handles_labels(), loc="center", fontsize=8)
    figure.supxlabel("non-zero weights, %")
    figure.supylabel("test error, %")
    figure.savefig(path, dpi=90)


def paper_table(data, published, figure):
    start = time.perf_counter()
    results = over_data_sets(paper_protocol, data)
    for position, measure in enumerate(("error", "support")):
        print(f"{measure.capitalize()} in percent, with the paper's in brackets\n")
        rows = []
        for name, cells in results.items():
            theirs = [published.get((name, column)) for column in COLUMNS]
            quoted = [f" ({float(row[measure]):.1f})" if row else "" for row in theirs]
            rows.append(
                [name] + [f"{c[position]:.1f}{q}" for c, q in zip(cells, quoted, strict=True)]
            )
        print_table(["data set", *COLUMNS], rows)
    if figure:
        draw(results, published, figure)
    compared = [
        (f"{name} {column}", abs(error - float(row["error"])), float(row["error_std"]))
        for name, cells in results.items()
        for column, (error, _) in zip(COLUMNS[2:], cells[2:], strict=True)
        if (row := published.get((name, column)))
    ]
    if compared:
        missed = [cell for cell, distance, deviation in compared if distance > deviation]
        print(
            f"{len(compared) - len(missed)} of {len(compared)} rado cells are within one of the "
            f"paper's standard deviations (not: {', '.join(missed) or 'none'}). The mean absolute "
            f"difference is {np.mean([distance for _, distance, _ in compared]):.2f} points."
        )
    print(
        f"The table took {time.perf_counter() - start:.0f} s, compilation included.\n", flush=True
    )


def fair_table(data):
    warnings.filterwarnings("ignore", "n_rados = ")  # What that costs is what the table shows.
    results = over_data_sets(fair_protocol, data)
    results["mean"] = np.mean(list(results.values()), axis=0)
    print("Test error in percent and AUC, with an intercept and default settings\n")
    rows = [
        [name] + [f"{error:.1f} / {auc:.3f}" for error, auc in row] for name, row in results.items()
    ]
    print_table(["data set", *LEARNERS], rows)


def read(folder):
    """The folder's data sets, smallest first, and the paper's figures if they are there."""
    tables = {
        path.name.removesuffix(".csv.gz"): np.loadtxt(path, delimiter=",", skiprows=1)
        for path in sorted(folder.glob("*.csv.gz"))
    }
    names = sorted(tables, key=lambda name: len(tables[name]))
    data = {
        name: (tables[name][:, :-1], np.where(tables[name][:, -1] > 0, 1, -1)) for name in names
    }
    figures = folder / "paper_results.csv"
    lines = figures.read_text(encoding="utf-8-sig").splitlines() if figures.exists() else []
    return data, {(row["domain"], row["method"]): row for row in csv.DictReader(lines)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=pathlib.Path, metavar="DIR", help="a folder of NAME.csv.gz")
    parser.add_argument("--table", choices=("paper", "fair", "both"), default="both")
    parser.add_argument("--figure", type=pathlib.Path, help="where to draw error against sparsity")
    options = parser.parse_args()
    if options.data is None:
        print("With no --data folder, this runs on scikit-learn's bundled breast-cancer data.\n")
        X, y = load_breast_cancer(return_X_y=True)
        data, published = {"breast cancer": (X, 2 * y - 1)}, {}
    else:
        data, published = read(options.data)
        if not data:
            parser.error(f"{options.data} holds no NAME.csv.gz files")
    if options.table != "fair":
        paper_table(data, published, options.figure)
    if options.table != "paper":
        fair_table(data)


if __name__ == "__main__":
    main()
