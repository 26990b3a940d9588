"""Verify the four loss equivalences, then train from rados on the breast-cancer data."""

import functools
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TypeVar

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

import radojax as rj

T = TypeVar("T")

_NUM_RADOS, _OMEGA = 1024, 5.0
_BOOSTED = {
    "none": None,
    "ridge": rj.Ridge(_OMEGA),
    "lasso": rj.Lasso(_OMEGA),
    "l-infinity": rj.LInf(_OMEGA),
    "SLOPE": rj.Slope(_OMEGA),
    "elastic net": rj.ElasticNet(_OMEGA),
    "Lq, q = 1.5": rj.Lq(_OMEGA, 1.5),
}


def run(seed: int) -> bool:
    """Whether every check passed and every solver converged."""
    with ThreadPoolExecutor(2) as pool:  # Most of the time is compilation, which one core does.
        verified = _equivalences(jax.random.key(seed), pool)
        return _classifiers(seed, pool) and verified


def _equivalences(key: Array, pool: Executor) -> bool:
    print("Each loss on 12 examples against its loss on all 4,096 rados (float64)\n")
    print(f"{'pair':<24}{'value gap':>12}{'gradient gap':>14}  result")
    reports = list(pool.map(functools.partial(rj.verify.equivalence, key), rj.PAIRS))
    for pair, report in zip(rj.PAIRS, reports, strict=True):
        gaps, result = report.gaps, "equal" if report.ok else "FAILED"
        print(
            f"{pair.name:<24}{gaps['value']:>12.1e}{gaps['gradient']:>14.1e}  {result}", flush=True
        )
    return all(reports)


def _timed(work: Callable[[], T]) -> tuple[T, str]:
    """The result, and two columns: the time of a warm call, and of the first."""
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        result = jax.block_until_ready(work())
        seconds.append(time.perf_counter() - start)
    return result, f"{1e3 * seconds[1]:>9.1f} ms{seconds[0]:>10.2f} s"


def _classifiers(seed: int, pool: Executor) -> bool:
    # Imported here so that the first table appears at once.
    from sklearn.datasets import load_breast_cancer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import train_test_split

    raw, labels = load_breast_cancer(return_X_y=True)
    train, test = train_test_split(np.arange(len(raw)), stratify=labels, random_state=seed)
    scaled = (raw - raw[train].mean(0)) / raw[train].std(0)
    design = np.column_stack([scaled, np.ones(len(raw))]).astype(np.float32)
    X, y, key = design[train], labels[train], jax.random.key(seed)

    def show(name: str, theta: ArrayLike, times: str) -> None:
        weights = np.asarray(theta)
        error = np.mean((design[test] @ weights > 0) != labels[test])
        support = f"{np.count_nonzero(weights[:-1])}/{raw.shape[1]}"
        print(f"{name:<34}{error:>10.1%}{support:>9}{times}", flush=True)

    print(f"\nBreast cancer: {len(train)} training and {len(test)} test examples, seed {seed}\n")
    print(f"{'':<34}{'test error':>10}{'support':>9}{'warm time':>12}{'first call':>12}")
    rados, times = _timed(lambda: rj.sample_rados(key, X, y, _NUM_RADOS))
    print(f"{f'sampling {_NUM_RADOS} rados':<53}{times}")

    def boost(regularizer: rj.Regularizer | None) -> tuple[rj.BoostResult, str]:
        free = None if regularizer is None else rj.FreeIntercept(regularizer)
        return _timed(functools.partial(rj.boost, rados, regularizer=free))

    for name, (result, times) in zip(_BOOSTED, pool.map(boost, _BOOSTED.values()), strict=True):
        show(f"boosting, {name}", result.theta, times)

    ridge, square = rj.FreeIntercept(rj.Ridge(0.5)), rj.SQUARE_MEAN_VARIANCE
    holders = [rj.Holder(X[part::3], y[part::3]) for part in range(3)]
    solvers = {
        "mean-variance, ridge": lambda: rj.fit_rados(
            rados, square, regularizer=ridge, backend="numpy"
        ),
        "tilted rados, ridge": lambda: rj.fit_holders(holders, rj.LOG_EXP, regularizer=ridge),
    }
    converged = True
    for name, solver in solvers.items():
        solution, times = _timed(solver)
        show(name, solution.theta, times)
        if not solution.converged:
            converged = False
            print(f"  {solution.message}")
    model, times = _timed(lambda: LogisticRegression().fit(X[:, :-1], y))
    show("logistic regression on examples", np.append(model.coef_, model.intercept_), times)
    return converged
