"""Shares of the noise, and their six conditions, each attacked from the learner's side."""

import json
import pickle
import secrets
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import beta, chi2
from sklearn.linear_model import LogisticRegression

import radojax as rj
from radojax.estimators import RadoClassifier
from radojax.privacy import Budget, _noise, concentrated_budget
from radojax.secure import unmask
from tests.helpers import Spy, groups, paper_data

SCHEMA = rj.Schema(numbers=["x"], classes=[0, 1], bounds={"x": (-1, 1)})
BUDGET, RHO = Budget(1.0, 1e-6), concentrated_budget(1.0, 1e-6)
SPREADS = {"kind": "private_spreads", "rho": RHO, "delta": 1e-6, "center": [0.0], "factors": [1.0]}


def site(group, honest, x=(0.5,), epsilon=1000.0, **options):
    policy = rj.Policy(epsilon=epsilon, delta=1e-6, honest_sites=honest)
    frame = pd.DataFrame({"x": x, "y": 1})
    return rj.Holder(frame, "y", schema=SCHEMA, policy=policy, secure=group, **options)


def message(**fields):
    fields = {"version": 5, "nonce": secrets.token_hex(8)} | fields
    return {name: np.array(value) for name, value in fields.items()}


def salts_of(sites):
    greetings = [own.answer(message(kind="announce", rho=RHO)) for own in sites]
    return [reply["salt"] for reply in sorted(greetings, key=lambda reply: str(reply["site"]))]


def total(sites, request):
    return unmask([own.answer(request)["masked"] for own in sites])


def test_1_the_threshold_is_the_sites_own_and_under_the_groups_size():
    with pytest.raises(ValueError, match="more sites than that"):
        site(groups(4)[0], 4)
    sites = [site(group, 2) for group in groups(4)]
    request = SPREADS | {"salts": salts_of(sites)}
    for honest in (3, 0, -1, 2**40):
        with pytest.raises(ValueError, match="honest_sites"):
            sites[0].answer(message(**request, honest_sites=honest))
    assert sites[0].spent == (0, 0)
    # The masks bind t, so a site that is told another one spoils the total.
    asked = [message(**request, nonce="n", honest_sites=t) for t in (1, 2, 2, 2)]
    assert unmask([own.answer(r)["masked"] for own, r in zip(sites, asked, strict=True)]) is None


def test_2_no_share_leaves_unmasked():
    with pytest.raises(ValueError, match="secure=Group"):
        site(None, 2)
    with pytest.raises(ValueError, match="needs a cap"):
        rj.Policy(honest_sites=2)
    shared, plain = site(groups(3)[0], 2), site(None, 1)
    for own, fields, error in (
        (plain, {"honest_sites": 2}, "honest_sites"),
        (shared, {"honest_sites": 2, "version": 2}, "Upgrade"),
        (shared, {"honest_sites": 2}, "salt"),
        (shared, {"kind": "summary"}, "private answers only"),
    ):
        with pytest.raises(ValueError, match=error):
            own.answer(message(**SPREADS | fields))
        assert own.spent == (0, 0)
    assert shared.release(privacy=BUDGET)["sigma"] == plain.release(privacy=BUDGET)["sigma"]
    assert shared.spent.epsilon_if_alone == shared.spent.epsilon


def test_3_the_noisy_integers_are_masked_and_no_range_depends_on_the_rows():
    sites = [site(group, 2, x=[1e300] * k) for k, group in enumerate(groups(3), 1)]
    request = SPREADS | {"salts": salts_of(sites), "honest_sites": 2, "factors": [1e300]}
    found = total(sites, message(**request | {"kind": "private_moments", "with_labels": False}))
    assert not (found.sum(0) * 2**30 % 1).any() and found[0, 1] != found[0, 2]
    before = sites[0].spent
    with pytest.raises(ValueError, match="rho must be"):  # A draw could saturate.
        sites[0].answer(message(**request | {"rho": 1e-30}))
    assert sites[0].spent == before
    for sensitivity, rho in ((2.0**38, 1e-16), (1.0, 1.0)):  # Too much noise, and too little.
        with pytest.raises(ValueError, match="out of range"):
            _noise.share_of_noise(sensitivity, rho, 2)
    largest = np.full(200, 2**63 - 1)
    assert (_noise.add_noise(largest, 2.0**50).sum(0) > 2**33).any()


def test_4_no_mask_is_used_twice():
    sites = [site(group, 2) for group in groups(3)]
    request = message(**SPREADS, salts=salts_of(sites), honest_sites=2)
    sites[0].answer(request)
    before, copy = sites[0].spent, pickle.loads(pickle.dumps(sites[0]))
    swapped = request | {"center": request["center"].astype(">f4")}
    for own, again in ((sites[0], request), (sites[0], swapped), (copy, request)):
        with pytest.raises(ValueError, match=r"twice|restarted"):
            own.answer(again)
        assert own.spent == before


def test_5_a_missing_site_fails_the_exchange_and_a_retry_is_charged_again():
    sites = [site(group, 2) for group in groups(4)]
    with pytest.raises(rj.HolderError, match="Missing are the keys"):
        RadoClassifier().fit_holders(sites[:3], privacy=BUDGET)
    request = SPREADS | {"salts": salts_of(sites), "honest_sites": 2}
    with pytest.raises(ValueError, match="every site"):
        sites[0].answer(message(**request | {"salts": request["salts"][:3]}))
    assert sites[0].spent == (0, 0) and total(sites[:3], message(**request)) is None
    assert total(sites, message(**request)) is not None
    assert sites[0].spent.epsilon == pytest.approx(1.45, abs=0.01)


def test_6_the_whole_cost_is_recorded_with_that_of_misplaced_trust(tmp_path):
    places = groups(3)
    sites = [site(g, 2, epsilon=1.0, ledger=tmp_path / str(k)) for k, g in enumerate(places)]
    request = SPREADS | {"salts": salts_of(sites), "honest_sites": 2}
    sites[0].answer(message(**request))
    entry = json.loads((tmp_path / "0").read_text().splitlines()[-1])
    assert (entry["rho"], entry["honest_sites"], entry["rho_if_alone"]) == (RHO, 2, 2 * RHO)
    with pytest.raises(ValueError, match="too little budget"):
        sites[0].answer(message(**request | {"rho": RHO / 100}))
    spent = site(places[0], 2, epsilon=1.0, ledger=tmp_path / "0").spent
    assert (spent.epsilon, spent.epsilon_if_alone) == pytest.approx((1, 1.45), abs=0.01)


def test_a_masked_total_has_the_stated_noise():
    sites = [site(group, 3) for group in groups(5)]
    request = SPREADS | {"salts": salts_of(sites), "honest_sites": 3}
    draws = np.array([total(sites, message(**request))[0] for _ in range(200)]) - [5, 1.25, 1.25]
    variance = 3 / (2 * RHO) * 5 / 3  # σ²·n/t, at a sensitivity of √3.
    low, high = chi2.interval(1 - 1e-7, draws.size)
    assert low < np.square(draws).sum() / variance < high


def audited_epsilon(trials):
    """A lower bound on ε, for one who knows all but the t honest sites' noise. It errs at 1e-6."""
    fields = SPREADS | {"kind": "private_center", "theta": [-1e9, 0.0], "honest_sites": 2}
    fields["whitening"], totals = [[1e9, 0.0], [0, 0]], []
    for rows in ([0.0], [0.0, 1.0]):
        places = groups(3)
        sites = [site(g, 2, x=x) for g, x in zip(places, (rows, [0.0], [0.0]), strict=True)]
        salts = salts_of(sites)
        # The third site is the auditor's, and adds no noise.
        next(iter(sites[2]._responders.values())).private = lambda *_: {"center": np.zeros((2, 2))}
        totals.append(
            np.array([total(sites, message(**fields, salts=salts))[0, 0] for _ in range(trials)])
        )
    found, mistaken = (totals[1] > 0.8).sum(), (totals[0] > 0.8).sum()
    true_rate = beta.ppf(5e-7, found, trials - found + 1)
    return np.log((true_rate - 1e-6) / beta.isf(5e-7, mistaken + 1, trials - mistaken))


def test_an_audit_finds_no_more_than_epsilon_and_catches_a_tenth_of_a_share(monkeypatch):
    assert audited_epsilon(300) < 1
    tenth = lambda sums, share: _noise.add_noise(sums, share / 10)  # noqa: E731
    monkeypatch.setattr("radojax.holders.site._private_sums.add_noise", tenth)
    assert audited_epsilon(600) > 1


def rare_factor():
    rng = np.random.default_rng(0)
    age, rare = rng.normal(64, 10, 8000).clip(40, 100), rng.random(8000) < 0.015
    ill = rng.random(8000) < expit(0.12 * (age - 64) - 1.6)
    schema = rj.Schema(
        numbers=["age"], categories={"rare": [0, 1]}, classes=[0, 1], bounds={"age": (40, 100)}
    )
    return pd.DataFrame({"ill": ill * 1, "age": age, "rare": rare * 1}), schema


@pytest.mark.filterwarnings("ignore:.*mostly privacy noise")
@pytest.mark.parametrize("loss", ["logistic", "square"])
def test_the_learner_asks_for_the_least_share_that_all_allow(loss):
    (frame, schema), spies = rare_factor(), []
    for k, group in enumerate(groups(5)):
        policy = rj.Policy(epsilon=1.0, delta=1e-6, honest_sites=3 if k == 2 else 4)
        spies.append(Spy(rj.Holder(frame[k::5], "ill", schema=schema, policy=policy, secure=group)))
    model = RadoClassifier(loss=loss).fit_holders(spies, columns=["age"], privacy=BUDGET)
    assert {int(request["honest_sites"]) for request in spies[0].requests[1:]} == {3}
    assert model.coef_[0, 0] == pytest.approx(0.12 if loss == "logistic" else 0.033, rel=0.25)


def test_a_rare_factor_stays_near_its_value_and_is_named():
    (frame, schema), found, named = rare_factor(), [], 0
    exact = LogisticRegression().fit(frame[["age", "rare"]], frame["ill"]).coef_[0, 1]
    sites = [rj.Holder(frame[k::4], "ill", schema=schema) for k in range(4)]
    for _ in range(40):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            table = RadoClassifier().fit_holders(sites, privacy=BUDGET).summary()
        named += any(
            "'rare[1]'" in str(w.message) and "'age'" not in str(w.message) for w in caught
        )
        found.append(table.coef[1])
    assert abs(np.median(found) - exact) < 0.5 and np.abs(found).max() < 3 and named >= 36
    assert table.noise[1] > 30 * table.noise[0] and "noise" in str(table).splitlines()[3]


def test_a_good_model_of_many_columns_is_not_called_drowned():
    X, y = paper_data("statlog", standardise=False)
    frame = pd.DataFrame(X[:, :-1]).add_prefix("x")
    bounds = {name: (own.min(), own.max()) for name, own in frame.items()}
    holder = rj.Holder(
        frame, y, schema=rj.Schema(numbers=list(frame), classes=[-1, 1], bounds=bounds)
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*mostly privacy noise")
        assert RadoClassifier().fit_holders([holder], privacy=BUDGET).score(frame, y) > 0.93
