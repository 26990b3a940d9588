"""Data and small tools that several test files use."""

import contextlib
import functools
import os
import pathlib
import subprocess
import sys

import jax
import numpy as np
import pytest

import radojax as rj
from tests import oracles

ROOT = pathlib.Path(__file__).parents[1]
KEY = jax.random.key(0)
DATA_SETS = """abalone breastwisc eeg fertility firmteacher hill-noise hill-nonoise ionosphere magic
marketing qsar sonar spectf statlog transfusion winered winewhite""".split()  # noqa: SIM905
PENALTIES = list(oracles.penalties(3))
each_pair = pytest.mark.parametrize("pair", rj.PAIRS, ids=lambda pair: pair.name)
each_penalty = pytest.mark.parametrize("name", PENALTIES)
each_data_set = pytest.mark.parametrize("name", DATA_SETS)
each_method = pytest.mark.parametrize("method", ["iid", "hadamard"])
# Clarabel often stops just short of the very tight tolerances that the oracle asks for.
uses_cvxpy = pytest.mark.filterwarnings(
    "ignore:Solution may be inaccurate", "ignore:pnorm with p", "ignore::UserWarning:cvxpy"
)


def regularizer(name, omega, d):
    """A regularizer, and the oracle's Ω for it."""
    oracle = oracles.penalties(d)[name]
    if oracle.kind == "FreeIntercept":
        return rj.FreeIntercept(rj.Lasso(omega)), oracle
    return getattr(rj, oracle.kind)(omega, **oracle.arguments), oracle


def examples(m, d, dtype=np.float32, seed=0, noise=1.0):
    """Correlated features, and labels ±1 from a noisy linear rule."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(m, d)) + 0.5 * rng.normal(size=(m, 1))
    scores = X @ rng.normal(size=d) / d**0.5 + noise * rng.normal(size=m)
    return X.astype(dtype), np.where(scores > 0, 1, -1)


def tolerance(dtype, single, double):
    return single if dtype == np.float32 else double


def paper_data(name, standardise=True):
    """One of the paper's data sets, with a last column of ones."""
    path = pathlib.Path(os.environ.get("RADOJAX_DATA", "missing")) / f"{name}.csv.gz"
    if not path.exists():
        pytest.skip("RADOJAX_DATA does not name a folder with the paper's data sets")
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    X = table[:, :-1]
    X = (X - X.mean(0)) / X.std(0) if standardise else X
    return np.column_stack([X, np.ones(len(X))]), table[:, -1]


@contextlib.contextmanager
def compilations():
    """Yields a list that gains an entry for each XLA compilation."""
    seen = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def run_python(*arguments, **options):
    """Runs a new interpreter and returns what it printed."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def holders_of(X, y, cuts=(0.15, 0.5), **options):
    """Holders of uneven, consecutive parts of the rows."""
    ends = (len(y) * np.array(cuts)).astype(int)
    parts = np.split(np.arange(len(y)), ends)
    return [rj.Holder(X[rows], y[rows], **options) for rows in parts]


unruled = functools.partial(rj.Holder, policy=None)
"""A holder with no policy, for tiny tables and for budgets past the default cap."""


class Spy:
    """A stand-in that only passes messages on, and keeps them."""

    def __init__(self, holder, barrier=None):
        self.holder, self.barrier, self.requests, self.replies = holder, barrier, [], []

    def answer(self, request):
        if self.barrier:
            self.barrier.wait(30)  # This passes only if all the holders are being asked at once.
        self.requests.append(request)
        self.replies.append(self.holder.answer(request))
        return self.replies[-1]


def groups(count):
    """Each site's place in one group of secure sums."""
    keys = [rj.secure.SiteKey.generate() for _ in range(count)]
    return [rj.secure.Group(key, [key.public for key in keys]) for key in keys]
