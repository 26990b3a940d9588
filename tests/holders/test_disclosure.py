"""What a learner who only makes the documented calls can find in a site's replies."""

import contextlib
import pathlib
import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.formula.api as smf

import radojax as rj
from radojax.estimators import RadoClassifier
from radojax.holders import Sites
from radojax.privacy import Budget
from radojax.secure import Group, SiteKey
from tests.helpers import KEY, Spy, examples, groups

FIXTURES = pathlib.Path(__file__).parents[1] / "fixtures"
NUMBERS = {"numbers": ["age", "pressure"], "classes": [0, 1]}
ARMS = rj.Schema(**NUMBERS, categories={"arm": ["a", "b", "c"]})


def patients(m, seed=0):
    rng = np.random.default_rng(seed)
    age, pressure = rng.normal(55, 12, m).clip(18, 100), rng.normal(120, 15, m)
    ill = 0.08 * (age - 55) + 0.03 * (pressure - 120) + rng.logistic(size=m) > 0
    frame = pd.DataFrame({"age": age, "pressure": pressure, "ill": ill * 1})
    return frame.assign(arm=np.repeat(["a", "b", "c"], -(-m // 3))[:m])


def fit(sites, **options):
    return RadoClassifier(regularizer=None).fit_holders(sites, **options)


def test_the_default_policy_hides_rows_from_a_sample_from_scores_and_from_a_description():
    X, y = examples(60, 3, float)
    mixed = X.copy()
    mixed[:2] = np.array([[1, 1], [1, -1]]) @ X[:2] / np.sqrt(2)  # This keeps XᵀX.
    spies = [Spy(rj.Holder(rows, y)) for rows in (X, mixed)]
    for spy in spies:
        rj.fit_holders([spy], rj.SQUARE_MEAN_VARIANCE, n=1024, key=KEY)
    first, second = (spy.replies[-1]["offsets"] for spy in spies)
    np.testing.assert_allclose(first, second, atol=1e-9)
    np.testing.assert_allclose(first.T @ first / 1024, X.T @ X / 4, atol=3)
    rj.score_holders([spies[0]], np.ones(3), rj.LOG_EXP)
    bins = spies[0].replies[-1]["bins"]
    assert bins[bins > 0].min() >= 3
    with pytest.raises(rj.HolderError, match="min_cell"):
        rj.describe_holders([rj.Holder(X, np.arange(60) == 7)])


@pytest.mark.parametrize("protection", ["policy", "masks"])
def test_sampled_rados_of_few_rows_are_no_sums_of_them(protection):
    X, y = examples(12, 2, float)[0], np.arange(12) % 2
    options = [{}] if protection == "policy" else [{"policy": None, "secure": g} for g in groups(3)]
    sites = Sites([rj.Holder(X, y, **own) for own in options])
    sites.greet("describe", {})
    model = {
        "pair": "log/exp",
        "mu": 1.0,
        "center": [0.0, 0],
        "factors": [1.0, 1],
        "intercept": False,
    }
    request = model | {"inverse_units": [1.0, 1], "theta": [0.0, 0], "n": 1024}
    offsets = sites.total("rados", request, np.ones((len(options), 2), np.uint32))["offsets"][:, 0]
    differences = np.subtract.outer(offsets, offsets)[np.triu_indices(1024, 1)]
    assert np.unique(differences.round(8), return_counts=True)[1].max() <= 3


@pytest.mark.parametrize(
    ("level", "formula"), [("c", "arm * (age + pressure)"), ("a", "arm * age"), ("c", None)]
)
def test_a_product_may_not_hold_a_levels_only_case(level, formula):
    frame = patients(180)
    frame.loc[frame["arm"] == level, "ill"] = [1] + [0] * 59
    holder = rj.Holder(frame, "ill", schema=ARMS)
    assert RadoClassifier().fit_holders([holder], formula="arm + age").coef_.shape == (1, 3)
    if formula is None:  # The product was made by hand.
        columns = np.c_[frame["age"], frame["age"] * (frame["arm"] == level)]
        holder = rj.Holder(scipy.sparse.csr_array(columns), frame["ill"])
    with pytest.raises(rj.HolderError, match="min_cell"):
        fit([spy := Spy(holder)], formula=formula)
    assert not spy.replies


@pytest.mark.parametrize("m", [60, 3000])
def test_no_row_may_have_a_leverage_of_one(m):
    frame = patients(m).assign(asked=np.arange(m) % 2, answered=np.arange(m) % 2)
    flags = rj.Schema(numbers=["age", "asked", "answered"], classes=[0, 1])
    assert RadoClassifier().fit_holders([rj.Holder(frame, "ill", schema=flags)]).coef_.any()
    frame.loc[7, "answered"] = 0
    holder, ages = rj.Holder(frame, "ill", schema=flags), np.sort(frame["age"])[m // 2 :]
    cuts = " + ".join(f"cut(age, [{(ages[k] + ages[k + 1]) / 2}])" for k in (0, 1))
    for call in (
        lambda: fit([holder]),
        lambda: fit([holder], formula=cuts),
        lambda: rj.fit_holders([holder], rj.LOG_EXP),
        holder.release,
    ):
        with pytest.raises(ValueError, match="singles out one row"):
            call()
    assert fit([holder], columns=["age", "asked"]).coef_.shape == (1, 2)


def test_the_coding_of_labels_is_a_flag_and_no_count():
    X, y = examples(90, 2, float)
    codings = (y, (y > 0) * 1, (y > 0) * 1)
    sites = Sites([rj.Holder(X, own, secure=g) for own, g in zip(codings, groups(3), strict=True)])
    totals = sites.greet("describe", {})
    assert not any(np.any(value == (y < 0).sum()) for value in totals.values())
    assert sites.announced("signed") == [True, False, False]
    holders = [rj.Holder(X, own) for own in codings]
    assert fit(holders).classes_.tolist() == [-1, 1] and fit(holders[1:]).classes_.tolist() == [
        0,
        1,
    ]


def test_terms_take_only_the_schemas_columns_and_each_factor_once():
    frame = patients(180)
    spy = Spy(rj.Holder(frame, "ill", schema=ARMS))
    for formula in ("cut(`arm[b]`, [0.5])", "`arm[c]`:age"):
        with pytest.raises(rj.HolderError, match="it has no columns"):
            fit([spy], formula=formula)
    fit([spy], formula="age")
    request = spy.requests[-1]
    terms = {name: value.repeat(170, 0) for name, value in request.items() if "term_" in name}
    with pytest.raises(ValueError, match="malformed"):
        spy.holder.answer(request | terms)
    tiny = rj.Holder(frame[:4].assign(age=[-1.0, 1, 2, 3]), "ill", schema=ARMS)
    with pytest.raises(rj.HolderError, match="min_examples"):
        fit([tiny], formula="log(age)")


def test_no_row_decides_whether_a_private_request_is_refused():
    schema, outcomes = rj.Schema(numbers=["dose", "log(dose)"], classes=[0, 1]), set()
    for dose in (1.0, -1.0):
        frame = pd.DataFrame({"dose": [dose, 2.0], "log(dose)": 0.0, "ill": [0, 1]})
        with pytest.raises(rj.HolderError, match="no bounds follow") as refusal:
            fit(
                [rj.Holder(frame, "ill", schema=schema)],
                formula="log(dose)",
                privacy=Budget(1, 1e-6),
            )
        outcomes.add(str(refusal.value))
    assert len(outcomes) == 1


@pytest.mark.parametrize("written_by", ["0.4.0", "this release"])
def test_a_damaged_ledger_stops_the_site(written_by, tmp_path):
    path, policy = tmp_path / "ledger", rj.Policy(epsilon=2.0, delta=1e-6)

    def holder():
        return rj.Holder([[1.0]], [1], policy=policy, ledger=path)

    if written_by == "0.4.0":
        shutil.copy(FIXTURES / "site-0.4.0/ledger.jsonl", path)
        assert holder().spent.epsilon_if_alone == pytest.approx(0.8999, abs=1e-4)
    else:
        holder().release(privacy=Budget(1.0, 1e-6, [0.0], [1.0]))
    whole, spent = path.read_bytes(), holder().spent
    damaged = [whole.replace(b'"rho"', b'"rhp"'), whole[:-1] + b"\0", bytes(len(whole))]
    damaged += [whole[:-cut] + bytes(cut) for cut in (30, 100)]
    if written_by != "0.4.0":
        damaged += [
            whole.replace(b'"rho": 0.0', b'"rho": 0.00'),
            whole.replace(b"checksum", b"check"),
        ]
    for text in damaged:
        path.write_bytes(text)
        with pytest.raises(ValueError, match="damaged"):
            holder()
    for text in (whole + whole[:25], whole[:-1]):  # A crash tore a line, or only its newline.
        path.write_bytes(text)
        assert holder().spent == spent and path.read_bytes() == whole


def test_a_roster_may_not_spell_one_key_twice():
    own, other = SiteKey.generate(), SiteKey.generate()
    for key in (own, other):
        flipped = key.public[:-2] + f"{int(key.public[-2:], 16) ^ 0x80:02x}"
        with pytest.raises(ValueError, match="twice"):
            Group(own, [own.public, other.public, flipped])


def test_a_learner_and_a_site_of_other_versions_name_both():
    holder = rj.Holder(*examples(30, 2), secure=groups(3)[0])

    class Older:
        def answer(self, request):
            return holder.answer(request) | {"version": np.array(2)}

    with pytest.raises(rj.HolderError, match=r"version 2.*version 5\. Upgrade"):
        rj.fit_holders([Older()], rj.LOG_EXP)
    greeting = {"version": np.array(1), "newest": np.array(3), "kind": np.array("describe")}
    with pytest.raises(ValueError, match=r"version 3.*version 5\. Upgrade"):
        holder.answer(greeting)


def test_values_outside_the_bounds_get_no_exact_answer_and_are_clipped_in_a_private_one():
    frame = patients(20_000)
    frame.loc[:19, "age"] = 999
    schema = rj.Schema(**NUMBERS, bounds={"age": (0, 110), "pressure": (40, 200)})
    with pytest.warns(UserWarning, match=r"20 in 'age'.*gaps"):
        holder = rj.Holder(frame, "ill", schema=schema)
    for options in ({}, {"formula": "log(age)"}):
        with pytest.raises(rj.HolderError, match=r"\['age'\].*bounds") as refusal:
            fit([holder], **options)
        assert "20" not in str(refusal.value)
        with pytest.raises(ValueError, match="20 in 'age'"):
            RadoClassifier().fit(frame, "ill", schema=schema, **options)
    assert fit([holder], columns=["pressure"]).coef_[0, 0] > 0
    assert fit([holder], privacy=Budget(5.0, 1e-6)).coef_[0, 0] == pytest.approx(0.08, abs=0.015)


@pytest.mark.parametrize("formula", [None, "arm * age + rcs(pressure, [105, 120, 135])", "1"])
def test_a_local_fit_with_a_schema_gives_the_studys_summary(formula):
    frame = patients(900).sample(frac=1, random_state=0)
    frame = frame.assign(ill=np.where(frame["ill"], "ill", "well"))
    frame.loc[:9, "age"] = frame.loc[:9, "age"].where(np.arange(len(frame.loc[:9])) % 50 > 0)
    arguments = {"categories": ARMS.categories, "classes": ["well", "ill"], "missing": "drop"}
    schema = rj.Schema(**NUMBERS | arguments)
    local = RadoClassifier(regularizer=None).fit(frame, "ill", schema=schema, formula=formula)
    study = fit([rj.Holder(frame[k::3], "ill", schema=schema) for k in range(3)], formula=formula)
    ours, theirs = local.summary(), study.summary()
    pd.testing.assert_frame_equal(ours.to_frame(), theirs.to_frame(), rtol=2e-3, atol=1e-7)
    assert str(ours).splitlines()[:2] == str(theirs).splitlines()[:2] and ours.num_dropped > 0
    whole = frame.dropna()
    np.testing.assert_allclose(local.predict_proba(whole), study.predict_proba(whole), atol=1e-6)
    plain = RadoClassifier(regularizer=None).fit(whole, whole["ill"] == "ill", formula="log(age)")
    theirs = smf.logit("I(1 * (ill == 'ill')) ~ np.log(age)", whole).fit(disp=0)
    np.testing.assert_allclose(plain.summary().stderr, theirs.bse[::-1], rtol=1e-3)


def rows_in(replies, frame):
    """The numeric values of single rows that are in some reply, or in one class's sums."""
    found = [
        np.ravel(value) for reply in replies for value in reply.values() if value.dtype.kind == "f"
    ]
    for reply in (own for own in replies if "label_sums" in own):
        found += [(reply["sums"][0] + sign * reply["label_sums"][0]) / 2 for sign in (1, -1)]
        found += [np.subtract.outer(column, column).ravel() for column in reply["products"][0]]
    numbers = np.sort(np.abs(np.concatenate([[0, np.inf], *found])))
    values = frame[["age", "pressure"]].to_numpy().ravel()
    values = values[values != 0]
    above = np.searchsorted(numbers, values)
    return values[np.minimum(numbers[above] - values, values - numbers[above - 1]) < 1e-10]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_no_documented_call_puts_a_rows_values_in_a_reply():
    leaks, answered = {"default": 0, "none": 0}, 0
    for seed in range(25):
        rng = np.random.default_rng(seed)
        frame = patients(m := int(rng.integers(40, 200)), seed)
        frame["age"] += rng.random(m)
        frame["arm"] = rng.choice(["a", "b", "c"], m, p=rng.permutation([0.6, 0.34, 0.06]))
        frame["ill"] *= rng.random(m) < rng.choice([0.03, 0.15, 1])
        if seed % 2:  # The pressure is 0 in all but a few rows of a class.
            few = frame.index[frame["ill"] == 1][: rng.integers(1, 5)]
            frame.loc[frame.index[frame["ill"] == 1].difference(few), "pressure"] = 0
        for name, options in (("default", {}), ("none", {"policy": None})):
            spy = Spy(rj.Holder(frame, "ill", schema=ARMS, **options))
            calls = [
                lambda s: RadoClassifier(omega="auto").fit_holders(s).score_holders(s),
                lambda s: RadoClassifier().fit_holders(s, formula="arm * (age + pressure)"),
                lambda s: RadoClassifier().fit_holders(s, formula="cut(age, [75]) * pressure"),
                lambda s: RadoClassifier(loss="hinge", class_weight="balanced").fit_holders(s),
                lambda s: rj.fit_holders(s, rj.SQUARE_MEAN_VARIANCE, n=64, key=KEY),
                rj.describe_holders,
                lambda s: rj.score_holders(s, [0, 1, 0, 0], rj.LINEAR_MEAN),
            ]
            for call in calls if name == "default" else calls[1:3] + calls[5:6]:
                with contextlib.suppress(ValueError):
                    result = call([spy])
                    if isinstance(result, rj.Description):
                        sums = result.mean["pressure"] * result.num_rows
                        is_shown = np.isclose(sums[:, None], frame["pressure"], 0, 1e-8)
                        leaks[name] += is_shown[sums > 1e-6].sum()
                    answered += name == "default"
            leaks[name] += len(rows_in(spy.replies, frame))
    assert leaks["default"] == 0 and leaks["none"] > 10 and answered > 20


@pytest.mark.parametrize("usual", [0, 5])
def test_no_kind_of_answer_gives_away_one_patients_dose(usual):
    dose, y = np.zeros(200), np.arange(200) % 2
    dose[0:40:2], dose[1] = np.arange(1, 21), 137.25
    holder = rj.Holder(pd.DataFrame({"dose": dose + usual}), y)
    for ask in (rj.describe_holders, fit, lambda s: rj.score_holders(s, [1.0], rj.LINEAR_MEAN)):
        with pytest.raises(rj.HolderError, match="in column 'dose', all but too few rows"):
            ask([holder])
