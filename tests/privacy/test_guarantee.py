"""What a site enforces, whatever its rows and whatever the learner sends."""

import math
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta, norm

import radojax as rj
from radojax.estimators import RadoClassifier
from radojax.holders.site import PrivateRows
from radojax.privacy import Budget, _noise, concentrated_budget
from tests.helpers import Spy

SCHEMA = rj.Schema(numbers=["x"], classes=[0, 1], bounds={"x": (-1, 1)}, missing="drop")


def hostile(rng, shape):
    """Ordinary numbers, or ones of any size that a float can have."""
    values = rng.normal(size=shape) * (rng.random(shape) < 0.8)
    exponents = [0, rng.integers(-300, 300), rng.integers(-300, 300, shape)][rng.integers(3)]
    return values * 10.0**exponents


ANSWERS = {
    "spreads": lambda rows, theta, whitening: rows.spreads(),
    "curvature": lambda rows, theta, whitening: rows.moments(False),
    "release": lambda rows, theta, whitening: rows.moments(True),
    "round": lambda rows, theta, whitening: rows.tilted_center(theta, whitening),
}


@pytest.mark.parametrize("d", [1, 5, 30])
@pytest.mark.parametrize("answer", ANSWERS.values(), ids=ANSWERS)
def test_one_row_moves_no_answer_past_its_sensitivity(answer, d):
    rng, largest = np.random.default_rng(d), 0
    for trial in range(200):
        m = 1500 if trial % 50 == 0 else 20  # The longer table has two blocks.
        X, signs, at = hostile(rng, (m, d)), rng.choice([-1.0, 1.0], m), rng.integers(m)
        X[at] = hostile(rng, d) + 1e3 * (trial % 7 == 0)
        bounds = np.outer([-1, 1], np.full(d, np.inf if trial % 2 else 1e4))
        scaling, request = (
            (hostile(rng, d), hostile(rng, d) + (trial % 7 == 0)),
            (hostile(rng, d + 1), hostile(rng, (d + 1, d + 1))),
        )
        more, fewer = (
            answer(PrivateRows(X[kept], signs[kept], bounds, *scaling), *request)
            for kept in (np.arange(m), np.delete(np.arange(m), at))
        )
        changes = [(more.values[name] - fewer.values[name]).ravel() for name in more.values]
        square = sum(int(entry) ** 2 for entry in np.concatenate(changes))  # Exact integers.
        assert more.sensitivity == fewer.sensitivity and square <= more.sensitivity**2
        largest = max(largest, math.sqrt(square) / more.sensitivity)
    assert largest > 0.9  # The bound is tight, so the test could fail.


def request(kind, rho, **fields):
    common = {"version": 5, "kind": kind, "nonce": "n", "rho": rho, "delta": 1e-6}
    scaling = {"center": [0.0], "factors": [1.0]}
    return {name: np.array(value) for name, value in (common | scaling | fields).items()}


def holder_of(x, y, **options):
    return rj.Holder(pd.DataFrame({"x": x}), y, schema=SCHEMA, **{"policy": None} | options)


def audited_epsilon(trials=400):
    """A lower bound on ε, from telling two neighbours apart. It errs once in a million audits."""
    fields = {"theta": [-1e9, 0.0], "whitening": [[1e9, 0.0], [0, 0]]}
    hostile_request = request("private_center", concentrated_budget(1.0, 1e-6), **fields)
    # The second has one more row, which this request makes count for as much as a row can.
    with pytest.warns(UserWarning, match="outside the schema"):
        sites = holder_of([0.0], [0]), holder_of([0.0, 1e6], [0, 1])
    without, with_row = (
        np.array([site.answer(hostile_request)["center"][0] for _ in range(trials)])
        for site in sites
    )
    found, mistaken = (with_row > 0.8).sum(), (without > 0.8).sum()
    true_rate = beta.ppf(5e-7, found, trials - found + 1)
    return np.log((true_rate - 1e-6) / beta.isf(5e-7, mistaken + 1, trials - mistaken))


def test_an_audit_finds_no_more_than_epsilon_and_catches_a_tenth_of_the_noise(monkeypatch):
    assert audited_epsilon() < 1
    monkeypatch.setattr(
        "radojax.holders.site._private_sums.add_noise",
        lambda sums, share: _noise.add_noise(sums, share / 10),
    )
    assert audited_epsilon(1000) > 1


def test_a_whole_fit_spends_its_budget_and_no_more():
    rng = np.random.default_rng(0)
    spy = Spy(holder_of(rng.uniform(-1, 1, 5000), rng.integers(2, size=5000)))
    RadoClassifier().fit_holders([spy], privacy=Budget(1.0, 1e-6))
    kinds = [str(request["kind"]) for request in spy.requests]
    assert kinds[0] == "announce" and all(kind.startswith("private") for kind in kinds[1:])
    # Gaussian answers compose into one Gaussian, whose δ at an ε is known exactly.
    r = math.sqrt(2 * sum(request["rho"] for request in spy.requests[1:]))
    assert 1e-8 < norm.cdf(r / 2 - 1 / r) - math.e * norm.cdf(-r / 2 - 1 / r) <= 1e-6
    assert spy.holder.spent == pytest.approx((1.0, 1e-6), rel=1e-6) and spy.holder.spent[0] <= 1


def test_no_number_of_rounds_passes_the_cap():
    holder = holder_of([0.5], [1], policy=rj.Policy(epsilon=1.0, delta=1e-6))
    for rho in (0.0, -1.0, 1e-300, np.nan, 1.0):
        with pytest.raises(ValueError):
            holder.answer(request("private_spreads", rho))
    share = concentrated_budget(1.0, 1e-6) / 10.5
    for _ in range(10):
        holder.answer(request("private_spreads", share, delta=0.5))
    for use in (
        lambda: holder.answer(request("private_spreads", share)),
        lambda: holder.release(privacy=Budget(0.5, 1e-6)),
        lambda: RadoClassifier().fit_holders([holder], privacy=Budget(0.5, 1e-6)),
    ):
        with pytest.raises(ValueError, match="too little budget"):
            use()
    assert 0.95 < holder.spent.epsilon < 1 and holder.spent.delta == 1e-6


@pytest.mark.parametrize("loss", ["logistic", "square"])
def test_nothing_but_the_noisy_sums_depends_on_the_rows(loss):
    policy, conversations = rj.Policy(epsilon=1.0, delta=1e-6), []
    # Ordinary rows; one row far out of bounds; and rows that the schema all drops.
    for x, y in (([0.1, -0.5] * 30, [0, 1] * 30), ([1e308], [1]), ([np.nan] * 3, [0, 1, 1])):
        spy = Spy(holder_of(x, y, policy=policy))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*privacy noise")
            model = RadoClassifier(loss=loss).fit_holders([spy], privacy=Budget(1.0, 1e-6))
        assert model.summary().num_rows is None and np.isfinite(model.coef_).all()
        noisy = {"count", "sums", "sizes", "first", "second", "center", "nonce"}
        conversations.append(
            [{k: v.shape if k in noisy else v.tolist() for k, v in r.items()} for r in spy.replies]
        )
    assert conversations[0] == conversations[1] == conversations[2]
