"""Fits across holders that share one process: against the pooled rows, masked, and private."""

import functools
import warnings

import estimators
import harness
import numpy as np
import pandas as pd
from sklearn.base import clone

import radojax as rj
from radojax.estimators import RadoClassifier

TABLE = "tall correlated 200,000 × 100"
SHARES = (0.1, 0.3, 0.6)


def holders_of(X, y, shares=SHARES, **options):
    cuts = np.rint(len(X) * np.array(shares)).astype(int)
    return [
        rj.Holder(*part, **options)
        for part in zip(np.split(X, cuts), np.split(y, cuts), strict=True)
    ]


def building_and_fitting(model):
    X, y = estimators.TABLES[TABLE]()
    return lambda: model.fit_holders(holders_of(X, y))


def four_holders():
    warnings.simplefilter("ignore")
    X, y = estimators.TABLES[TABLE]()
    ours, peer = estimators.tuned_pair(X, y, holders_of(X, y))
    sides = (building_and_fitting, clone(ours())), (estimators.fit_of, clone(peer.work()), TABLE)
    name = f"four holders of {TABLE}, building them included"
    first = harness.compare_first_calls(name, sides[0], f"{peer.name}, pooled", sides[1])
    pooled = harness.Rival("`fit` on the pooled rows", functools.partial(clone(ours()).fit, X, y))
    return [first, *harness.compare("later calls", ours, peer, pooled, first=())]


def secure_sums():
    X, y = estimators.TABLES[TABLE]()
    keys = [rj.secure.SiteKey.generate() for _ in range(10)]
    groups = [rj.secure.Group(key, [key.public for key in keys]) for key in keys]
    masked, plain = (
        functools.partial(
            RadoClassifier().fit_holders,
            [rj.Holder(X[k::10], y[k::10], secure=group) for k, group in enumerate(places)],
        )
        for places in (groups, [None] * 10)
    )
    np.testing.assert_allclose(masked().coef_, plain().coef_, atol=1e-9)
    rival = harness.Rival("plain sums", plain)
    return harness.compare(f"secure sums, ten holders of {TABLE}", masked, rival, first=())


def private_fit():
    """Each fit gets a new holder, which has kept nothing from the last. Building it is untimed."""
    X, y = estimators.TABLES[TABLE]()
    frame = pd.DataFrame(X).add_prefix("x")
    schema = rj.Schema(numbers=list(frame), classes=[-1, 1], bounds=dict.fromkeys(frame, (-6, 6)))

    def seconds(budget):
        holder = rj.Holder(frame, y, schema=schema)
        return harness.once(lambda: RadoClassifier().fit_holders([holder], privacy=budget))[0]

    times = np.array([[seconds(rj.privacy.Budget(1.0, 1e-6)), seconds(None)] for _ in range(6)])
    row = harness.Row(f"private fit, ε = 1, {TABLE}", times[1:, 0], times[0, 0])
    return [row.against("the exact fit", times[1:, 1])]


def many_sites():
    def fit(count):
        table = harness.gaussian(50 * count, 20)
        holders = holders_of(*table, np.arange(1, count) / count, policy=None)
        return functools.partial(rj.fit_holders, holders, rj.LOG_EXP, regularizer=rj.Ridge(0.5))

    few, many = fit(20), fit(200)
    sizes = [harness.digits(f().num_bytes / f().num_exchanges / 1e3) for f in (many, few)]
    rival = harness.Rival(f"10 × 20 sites, {sizes[1]} kB an exchange", few, times=10)
    name = f"200 sites of 50 × 20, {sizes[0]} kB an exchange"
    return harness.compare(name, many, rival, first=())


CASES = [(four_holders,), (secure_sums,), (private_fit,), (many_sites,)]

if __name__ == "__main__":
    harness.run(CASES)
