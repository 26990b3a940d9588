"""The test error of one private message, against plain logistic regression.

The noise is OpenDP's and has no seed, so the figures vary a little between runs.
"""

import harness
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import radojax as rj
from radojax.estimators import RadoClassifier

NAMES = ["abalone", "eeg", "magic", "marketing", "qsar", "statlog", "winered", "winewhite"]
EPSILONS, DELTA, MOST_BEHIND = (1.0, 0.1), 1e-6, (2, 6)
SPLITS = 10


def errors(X, y):
    """Mean errors in percent over the splits: no privacy, then each scaling at each ε."""
    # Both stand in for public knowledge. Taken from private rows, they would void the guarantee.
    low, high = X.min(0), X.max(0)
    scalings = (X.mean(0), X.std(0)), ((low + high) / 2, (high - low) / 2)
    rows = []
    for train, test in ShuffleSplit(SPLITS, test_size=0.2, random_state=0).split(X):
        holder = rj.Holder(X[train], y[train])
        plain = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        models = [plain.fit(X[train], y[train])]
        for scaling in scalings:
            for epsilon in EPSILONS:
                release = holder.release(privacy=rj.privacy.Budget(epsilon, DELTA, *scaling))
                models.append(RadoClassifier(loss="square").fit_holders([release]))
        rows.append([100 - 100 * model.score(X[test], y[test]) for model in models])
    return np.mean(rows, axis=0)


def main():
    tables = {name: table for name in NAMES if (table := harness.paper_data(name))}
    if not tables:
        return
    results = {name: errors(*table) for name, table in tables.items()}
    mean = results["mean"] = np.mean(list(results.values()), axis=0)
    header = [f"ε = {epsilon:g}{note}" for note in ("", ", by range") for epsilon in EPSILONS]
    rows = [[name] + [f"{error:.1f}" for error in row] for name, row in results.items()]
    harness.print_table(["data set", "no privacy", *header], rows)
    for epsilon, behind, most in zip(EPSILONS, mean[1:] - mean[0], MOST_BEHIND, strict=False):
        verdict = "met" if behind <= most else "MISSED"
        print(f"At ε = {epsilon:g} it is {behind:.1f} points behind; target {most}: {verdict}.")


if __name__ == "__main__":
    main()
