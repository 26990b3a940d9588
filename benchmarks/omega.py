"""`omega="auto"` against five-fold `LogisticRegressionCV`, each as the first call of a process.

Both choose by log loss, on three quarters of each of the paper's data sets.
"""

import warnings

import harness
import numpy as np
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from radojax.estimators import RadoClassifier

SPLITS = 3


def peer(solver):
    search = LogisticRegressionCV(cv=5, scoring="neg_log_loss", solver=solver, max_iter=1000)
    return make_pipeline(StandardScaler(), search)


def measure(model, name, splits):
    """The seconds of the first fit, and the mean test log loss over the splits."""
    warnings.simplefilter("ignore")
    (X, y), results = harness.paper_data(name), []
    for seed in range(splits):
        train, test = train_test_split(np.arange(len(y)), stratify=y, random_state=seed)
        seconds, _ = harness.once(lambda: model.fit(X[train], y[train]))  # noqa: B023 (run at once)
        results.append((seconds, log_loss(y[test], model.predict_proba(X[test]))))
    return results[0][0], np.mean(results, axis=0)[1]


def main():
    rows = {}
    for name in filter(harness.paper_data, harness.DATA_SETS):
        ours = harness.isolated(measure, RadoClassifier(omega="auto"), name, SPLITS)
        theirs = harness.isolated(measure, peer("newton-cholesky"), name, SPLITS)
        fastest = min(theirs[0], harness.isolated(measure, peer("lbfgs"), name, 1)[0])
        rows[name] = [ours[1], theirs[1], ours[0], fastest, fastest / ours[0]]
    if rows:
        table = np.array(list(rows.values()))
        rows["mean loss, median time"] = [*table[:, :2].mean(0), *np.median(table[:, 2:], axis=0)]
    harness.print_table(
        ["data set", "log loss", "scikit-learn's", "time", "scikit-learn's", "ratio"],
        [
            [
                name,
                f"{a:.3f}",
                f"{b:.3f}",
                *map(harness.duration, times),
                f"{harness.digits(ratio)}×",
            ]
            for name, (a, b, *times, ratio) in rows.items()
        ],
    )


if __name__ == "__main__":
    main()
