"""A refusal's advice leads to a fit, and a coarse figure has a range that holds the truth."""

import pathlib
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.metrics import roc_auc_score
from statsmodels.genmod import tests as genmod_tests

import radojax as rj
from radojax.__main__ import main
from radojax.estimators import RadoClassifier
from tests.helpers import ROOT

BIRTHS = pd.read_csv(pathlib.Path(genmod_tests.__file__).parent / "results/stata_lbw_glm.csv")
NUMBERS = ["age", "lwt", "smoke", "ptl", "ht", "ui"]
RACES = {"white": ["white"], "other": ["black", "other"]}
# The first site has two black mothers.
SITE = np.where((BIRTHS["race"] == "black").cumsum() > 2, np.arange(len(BIRTHS)) % 2 + 1, 0)
SITE = np.where(BIRTHS["race"] == "black", SITE, np.arange(len(BIRTHS)) % 3)


def sites(race):
    schema = rj.Schema(numbers=NUMBERS, categories={"race": race}, classes=[0, 1])
    return [rj.Holder(BIRTHS[k == SITE], "low", schema=schema) for k in range(3)]


def test_following_a_refusals_advice_gives_the_pooled_fit():
    race, columns, model = (
        ["white", "black", "other"],
        [*NUMBERS, "race"],
        RadoClassifier(regularizer=None),
    )
    for _ in range(5):
        try:
            model.fit_holders(sites(race), columns=columns)
            break
        except rj.HolderError as error:
            said = str(error).split("refuses")[1]
        assert "Merge rare levels" in said and "leave such a column out" in said
        assert "lower min_cell" in said and not re.search(r"\d|black", said)
        named = re.findall(r"column '(\w+)'", said)
        race = RACES if "race" in named else race
        columns = [name for name in columns if name == "race" or name not in named]
    assert race is RACES and len(columns) >= 5
    pooled = BIRTHS.assign(race=(BIRTHS["race"] != "white") * 1)
    expected = smf.logit(f"low ~ {' + '.join(columns)}", pooled).fit(disp=0)
    np.testing.assert_allclose(model.coef_[0], expected.params[columns], rtol=1e-4)
    np.testing.assert_allclose(model.coef_stderr_[0], expected.bse[columns], rtol=1e-4)
    np.testing.assert_allclose(model.predict_proba(BIRTHS)[:, 1], expected.predict(), atol=1e-5)


def test_check_tells_the_owner_the_level_for_a_fit_and_a_description(tmp_path, capsys):
    BIRTHS[SITE == 0].to_csv(tmp_path / "rows.csv", index=False)

    def said(race):
        (tmp_path / "site.toml").write_text(
            'table = "rows.csv"\nlabel = "low"\ntrust_learner = true\n[schema]\nnumbers = ["age"]\n'
            f"classes = [0, 1]\n[schema.categories]\nrace = {race}"
        )
        assert main(["site", str(tmp_path / "site.toml"), "--check"]) == 0
        return capsys.readouterr().err

    apart = said('["white", "black", "other"]')
    assert re.search(r"an exact fit.*In column 'race', that is 'black'", apart)
    assert re.search(r"a description.*that is 'black'", apart)
    assert "refuse" not in said('{white = ["white"], other = ["black", "other"]}')


def test_a_schema_merges_levels():
    schema = rj.Schema(categories={"pain": {0: [0], 1: [1, 2, None]}}, classes=[0, 1])
    frame = pd.DataFrame({"pain": [0, 1, 2.0, np.nan]})
    assert schema.names == ("pain[1]",) and schema.encode(frame)[:, 0].tolist() == [0, 1, 1, 1]
    assert (
        rj.Schema.load(ROOT / "tests/fixtures/schema-v2.json") == schema.select(["pain"]) == schema
    )
    other = rj.Schema(categories={"pain": {0: [0, 1], 1: [2, None]}}, classes=[0, 1])
    assert "the values of 'pain'" in schema.difference(other)
    assert rj.Schema.from_text(other.to_text()) == other
    for bad in (
        {"a": [1], "b": [1, 2]},
        {"a": [1, 2], "b": []},
        {"a": [1, 2]},
        {"a": "xy", "b": [1]},
    ):
        with pytest.raises((ValueError, TypeError)):
            rj.Schema(categories={"pain": bad}, classes=[0, 1])


def test_each_range_holds_the_pooled_auc_or_quartile():
    widths = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        count, m, cell = rng.integers(1, 5), rng.integers(60, 300), int(rng.choice([3, 5]))
        X = np.c_[
            rng.normal(size=count * m), rng.poisson(6, count * m), rng.lognormal(size=count * m)
        ]
        risks = (X[:, 0] + rng.logistic(size=len(X))).reshape(count, m)
        y = (risks > np.quantile(risks, rng.uniform(0.1, 0.88), axis=1)[:, None]).ravel()
        parts = zip(np.split(X, count), np.split(y, count), strict=True)
        holders = [rj.Holder(*part, policy=rj.Policy(min_cell=cell)) for part in parts]
        models = np.array([[1, 0, 0.1], [0, 0.2, 0]])
        scores, table = rj.score_holders(holders, models, rj.LOG_EXP), rj.describe_holders(holders)
        areas = [roc_auc_score(y, X @ model) for model in models]
        figures = [(areas, scores.auc_range)]
        for k, ranges in enumerate(table.quartile_ranges.values()):
            figures.append(([np.quantile(X[y == c, k], [0.25, 0.5, 0.75]) for c in (0, 1)], ranges))
        for true, ends in figures:
            assert (ends[..., 0] - 1e-12 <= true).all() and (true <= ends[..., 1] + 1e-12).all()
        widths.append([np.ptp(scores.auc_range[0]), np.ptp(table.quartile_ranges["x0"][0, 1])])
    assert (np.median(widths, 0) < [0.1, 0.3]).all()
    assert "auc_range=[[0." in repr(scores) and re.search(r"bins allow +\S+ to \S+ \[", str(table))
    exact = [rj.Holder(X, y, policy=None)]
    assert "allow" not in str(rj.describe_holders(exact))
    assert rj.score_holders(exact, models, rj.LOG_EXP).auc_range is None
