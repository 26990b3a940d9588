"""A study from raw frames to a table, against statsmodels on the pooled rows."""

import dataclasses

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from sklearn.calibration import calibration_curve
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, roc_auc_score

import radojax as rj
from radojax.estimators import RadoClassifier
from tests import tables
from tests.helpers import DATA_SETS, Spy, examples, groups, holders_of, paper_data

SCHEMA = rj.Schema(**tables.PATIENTS)
FRAME = tables.patients()
FRAME.loc[:299, "pain"] = FRAME["pain"].clip(upper=3)  # The first site lacks a level.
POOLED = FRAME.dropna().assign(died=lambda frame: (frame["outcome"] == "died") * 1)
POOLED["number"] = POOLED["stage"].map({"c": 0, "a": 1, "b": 2})
TERMS = "age + dose + C(pain) + C(ward)"
ORDER = [6, 7, 1, 2, 3, 4, 5, 0]  # Where statsmodels puts each of our columns.


def sites(label="outcome", schema=SCHEMA, secure=False):
    """Four sites, each of which saved its table in another way."""
    parts = [FRAME[start : start + 300] for start in range(0, 1200, 300)]
    frames = [
        parts[0],
        parts[1].astype({"pain": float}).iloc[:, ::-1],
        pl.from_pandas(parts[2].astype({"pain": str})),
        pa.Table.from_pandas(parts[3].astype({"ward": "category"})),
    ]
    places = groups(4) if secure else [None] * 4
    return [
        rj.Holder(f, label, schema=schema, secure=g, policy=None)
        for f, g in zip(frames, places, strict=True)
    ]


def plain(**options):
    return RadoClassifier(regularizer=None, **options)


@pytest.mark.parametrize("secure", [False, True], ids=["plain", "masked"])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
@pytest.mark.parametrize("loss", ["logistic", "square"])
def test_the_table_is_that_of_the_pooled_rows(loss, cov_type, secure):
    table = plain(loss=loss, cov_type=cov_type).fit_holders(sites(secure=secure)).summary()
    if loss == "logistic":
        theirs = smf.logit(f"died ~ {TERMS}", POOLED).fit(disp=0, cov_type=cov_type)
    else:
        theirs = smf.ols(f"I(2 * died - 1) ~ {TERMS}", POOLED).fit(cov_type=cov_type)
    errors = theirs.bse.iloc[ORDER].to_numpy()
    assert table.names == (*SCHEMA.names, "intercept") and table.outcomes == ("died",)
    assert np.abs((table.coef - theirs.params.iloc[ORDER]) / errors).max() < 1e-3
    np.testing.assert_allclose(table.stderr, errors, rtol=1e-3)
    assert (table.num_rows, table.num_dropped) == (len(POOLED), 1200 - len(POOLED))
    assert table.aic == pytest.approx(theirs.aic)


def test_raw_frames_are_predicted_and_scored():
    model = plain().fit_holders(holders := sites())
    expected = smf.logit(f"died ~ {TERMS}", POOLED).fit(disp=0).predict()
    assert model.classes_.tolist() == ["died", "survived"]
    for frame in (POOLED, pl.from_pandas(POOLED.iloc[:, ::-1])):
        np.testing.assert_allclose(model.predict_proba(frame)[:, 0], expected, atol=1e-5)
    with pytest.raises(ValueError, match="gap"):
        model.predict(FRAME)
    scores = model.score_holders(holders)
    assert scores.auc == pytest.approx(roc_auc_score(POOLED["died"], expected), abs=1e-4)
    assert scores.loss == pytest.approx(log_loss(POOLED["died"], expected))
    observed, predicted = calibration_curve(POOLED["died"], expected, n_bins=10)
    np.testing.assert_allclose(scores.calibration.observed, observed, atol=1e-9)
    np.testing.assert_allclose(scores.calibration.predicted, predicted, atol=1e-3)


def test_a_sub_model_keeps_the_rows_and_is_tested_against_the_full_one():
    full, small = (
        plain().fit_holders(sites()),
        plain().fit_holders(sites(), columns=["pain", "age"]),
    )
    theirs = [
        smf.logit(f"died ~ {terms}", POOLED).fit(disp=0) for terms in (TERMS, "age + C(pain)")
    ]
    test = full.summary().likelihood_ratio_test(small.summary())
    assert test.df == 3 and test.statistic == pytest.approx(2 * (theirs[0].llf - theirs[1].llf))
    predicted = small.predict_proba(POOLED[["age", "pain"]])[:, 0]
    np.testing.assert_allclose(predicted, theirs[1].predict(), atol=1e-5)
    with pytest.raises(rj.HolderError, match="height"):
        plain().fit_holders(sites(), columns=["height"])


@pytest.mark.parametrize("secure", [False, True], ids=["plain", "masked"])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_three_classes(cov_type, secure):
    holders = sites("stage", dataclasses.replace(SCHEMA, classes=["c", "a", "b"]), secure)
    model = plain(multi_class="multinomial", cov_type=cov_type).fit_holders(holders)
    theirs = smf.mnlogit(f"number ~ {TERMS}", POOLED).fit(disp=0, cov_type=cov_type)
    expected = theirs.predict()[:, [1, 2, 0]]
    np.testing.assert_allclose(model.predict_proba(POOLED), expected, atol=1e-5)
    np.testing.assert_allclose(model.summary().stderr, theirs.bse.iloc[ORDER].T, rtol=1e-3)
    scores = model.score_holders(holders)
    area = roc_auc_score(POOLED["stage"], expected, multi_class="ovr")
    assert scores.auc == pytest.approx(area, abs=1e-3)
    assert scores.loss == pytest.approx(log_loss(POOLED["stage"], expected))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"loss": "square"},
        {"omega": "auto"},
        {"class_weight": "balanced", "regularizer": "lasso"},
    ],
    ids=str,
)
def test_one_class_against_the_rest_is_the_pooled_fit(options):
    holders = sites("stage", dataclasses.replace(SCHEMA, classes=["c", "a", "b"]))
    across = RadoClassifier(**options).fit_holders(holders)
    pooled = RadoClassifier(**options).fit(SCHEMA.encode(POOLED), POOLED["stage"])
    expected = pooled.decision_function(SCHEMA.encode(POOLED))
    np.testing.assert_allclose(across.decision_function(POOLED), expected, atol=2e-3)


@pytest.mark.parametrize(
    ("column", "cell"), [("ward", "secret"), ("outcome", "secret"), ("age", "secret")]
)
def test_an_undeclared_cell_is_an_error_at_the_site_that_quotes_nothing(column, cell):
    frame = FRAME.astype({column: object})
    frame.loc[7, column] = cell
    with pytest.raises(ValueError, match="labels" if column == "outcome" else column) as error:
        rj.Holder(frame, "outcome", schema=SCHEMA)
    assert cell not in str(error.value)


def test_gaps_are_an_error_unless_the_schema_drops_them():
    with pytest.raises(ValueError, match=r"'dose'.*missing='drop'"):
        rj.Holder(FRAME, "outcome", schema=dataclasses.replace(SCHEMA, missing="error"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"categories": SCHEMA.categories | {"pain": [4, 3, 2, 1]}}, "levels of 'pain'"),
        ({"classes": ["died", "survived"]}, "classes"),
        ({"bounds": {"age": (0, 120), "dose": (0, 200)}}, "bounds of 'age'"),
        ({"numbers": ["age"], "bounds": None}, "numeric columns"),
    ],
)
def test_a_schema_that_differs_is_refused_with_the_difference(change, message):
    other = rj.Holder(FRAME, "outcome", schema=dataclasses.replace(SCHEMA, **change), name="west")
    with pytest.raises(rj.HolderError, match=rf"holder 1 \(west\).*{message}"):
        plain().fit_holders([sites()[0], other])


def test_a_schema_survives_a_file_and_a_foreign_one_is_refused(tmp_path):
    SCHEMA.save(tmp_path / "schema.json")
    assert rj.Schema.load(tmp_path / "schema.json") == SCHEMA
    for text in ("[]", "{", SCHEMA.to_text().replace('"version": 1', '"version": 99')):
        with pytest.raises(ValueError, match="not a schema"):
            rj.Schema.from_text(text)


def test_a_level_that_no_site_has_and_one_that_separates_are_named():
    wider = dataclasses.replace(SCHEMA, categories=SCHEMA.categories | {"pain": [1, 2, 3, 4, 5]})
    table = plain().fit_holders(sites(schema=wider)).summary()
    assert np.isnan(table.stderr).sum() == 1 and "'pain[5]'" in table.notes[0]
    frame = FRAME.assign(
        pain=FRAME["pain"].mask((FRAME["outcome"] == "died") & (FRAME.index < 20), 5)
    )
    with pytest.warns(ConvergenceWarning, match=r"separated by column 5 \('pain\[5\]'"):
        plain().fit_holders([rj.Holder(frame, "outcome", schema=wider)])


def test_every_number_in_a_reply_adds_up_over_the_rows():
    spy = Spy(rj.Holder(FRAME, "outcome", schema=SCHEMA, policy=None))
    plain(cov_type="HC0").fit_holders([spy]).score_holders([spy])
    RadoClassifier(omega="auto").fit_holders([spy])
    RadoClassifier(loss="hinge").fit_holders([spy])
    plain(loss="square").fit_holders([spy])
    halves = [
        rj.Holder(part, "outcome", schema=SCHEMA, policy=None)
        for part in (FRAME[:500], FRAME[500:])
    ]
    kinds = {str(request["kind"]): k for k, request in enumerate(spy.requests)}
    assert {"describe", "summary", "step", "scores", "sandwich", "leave_one_out"} <= set(kinds)
    for k in kinds.values():
        first, second = (half.answer(spy.requests[k]) for half in halves)
        assert spy.replies[k]["nonce"] == spy.requests[k]["nonce"]
        for name, whole in spy.replies[k].items():
            if (
                name in ("version", "shape", "smallest_cell", "honest_sites")
                or whole.dtype.kind in "Ub"
            ):
                np.testing.assert_array_equal(first[name], whole)  # These are public.
            else:
                size = np.abs(first[name]).max() + 1
                np.testing.assert_allclose(first[name] + second[name], whole, atol=1e-9 * size)


@pytest.mark.filterwarnings("ignore")  # Some sets are separable, and some have repeated columns.
@pytest.mark.parametrize("regularizer", [None, "ridge"])
def test_a_fit_takes_nine_exchanges_at_the_median(regularizer):
    counts = []
    for name in DATA_SETS:
        X, y = paper_data(name, standardise=False)
        spies = [Spy(rj.Holder(X[k::4, :-1], y[k::4], policy=None)) for k in range(4)]
        notes = RadoClassifier(regularizer=regularizer).fit_holders(spies).summary().notes
        if "separated" not in "".join(notes):  # Those fits go on, to find the other errors.
            counts.append(len(spies[0].replies))
    assert len(counts) > 10 and np.median(counts) <= 9


def test_two_hundred_sites_of_fifty_rows_send_no_more_each_than_twenty_do():
    X, y = examples(10_000, 5, float)
    few, many = (
        rj.fit_holders(holders_of(X, y, (np.arange(1, count) + 1e-6) / count), rj.LOG_EXP)
        for count in (20, 200)
    )
    assert many.converged and many.num_bytes == 10 * few.num_bytes
    np.testing.assert_allclose(many.theta, few.theta, atol=1e-9)
