"""A site starts only once its owner has decided, and reads its table as people save it."""

import csv

import numpy as np
import pandas as pd
import pytest

from radojax.__main__ import main
from radojax.site._settings import Settings
from radojax.site._table import load_holder

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"age": RNG.normal(50, 30, 40).round(1), "cost": RNG.normal(0, 4e3, 40).round(2)}
)
FRAME = FRAME.assign(ward=["east", "west"] * 20, ill=["no", "no", "yes", "yes"] * 10, note="ok")
CLEAN = FRAME.to_csv(index=False)
SCHEMA = """[schema]
numbers = ["age", "cost"]
categories = {ward = ["east", "west"]}
classes = ["no", "yes"]
"""


def site(folder, text, settings="trust_learner = true"):
    (folder / "rows.csv").write_text(text, encoding="utf-8")
    path = folder / "site.toml"
    path.write_text(f'table = "rows.csv"\nlabel = "ill"\n{settings}\n{SCHEMA}', encoding="utf-8")
    return path


def release(*arguments):
    return load_holder(Settings.read(site(*arguments)), with_ledger=False).release()


def with_notes(notes, first=False):
    frame = FRAME.assign(note=[notes.get(row, "ok") for row in range(40)])
    return frame[np.roll(frame.columns, first)].to_csv(index=False)


def accounting(value):
    return f"({-value:,.2f})" if value < 0 else f"{value:,.2f}"


FORMS = {
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=",", quoting=csv.QUOTE_ALL),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "a sep line": "sep=:\n" + FRAME.to_csv(index=False, sep=":"),
    "a title": 'Ward "A", age and cost\n\n' + CLEAN,
    "capitals": CLEAN.upper(),
    "thousands and brackets": FRAME.assign(cost=FRAME["cost"].map(accounting)).to_csv(index=False),
    "units and a total": CLEAN.replace("note\n", "note\nyears,EUR,,,\n") + "2000,9,,,Total\n",
    "currency signs": FRAME.assign(cost=FRAME["cost"].map("${:,.2f}".format)).to_csv(index=False),
    "a dash for no unit": CLEAN.replace("note\n", "note\n-,$,,,\n"),
    "a long note": with_notes({3: "x" * 200_000}),
    "a note of several lines": with_notes({3: "seen,\nthen, once, more, at, home\n\n1,2"}),
    "such a note first": with_notes({3: "seen\nagain"}, first=True),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_gives_the_clean_files_sums(form, tmp_path):
    found, y = release(tmp_path, FORMS[form]), np.where(FRAME["ill"] == "yes", 1, -1)
    X = np.c_[FRAME["age"], FRAME["cost"], FRAME["ward"] == "west"]
    np.testing.assert_allclose(found["mean"], X.mean(0))
    np.testing.assert_allclose(found["label_products"], y @ (X - X.mean(0)), atol=1e-8)


def test_two_currencies_in_one_column_are_refused(tmp_path):
    costs = [f"{'€' if row == 5 else '$'}{row}" for row in range(40)]
    with pytest.raises(ValueError, match=r"'cost', line 7.*€5"):
        release(tmp_path, FRAME.assign(cost=costs).to_csv(index=False))


@pytest.mark.parametrize("last", [4, 35])
def test_stray_quotes_that_swallow_rows_are_refused(last, tmp_path):
    text = with_notes({3: "OPEN", last: "CLOSE"}).replace("OPEN", '"tall').replace("CLOSE", '6"')
    with pytest.raises(ValueError, match=rf"line 5 to line {last + 2}.*themselves rows"):
        release(tmp_path, text)


@pytest.mark.parametrize("mark", ",.")
def test_two_readings_are_both_named(mark, tmp_path):
    frame = FRAME.assign(age=np.arange(40), cost=[f"{k + 1}{mark}250" for k in range(40)])
    text = frame.to_csv(index=False, sep=";")
    with pytest.raises(ValueError, match=r'two ways.*line 2.*decimal = "\.".*decimal = ","'):
        release(tmp_path, text)
    assert release(tmp_path, text, f'decimal = "{mark}"')["mean"][1] == 20.75


@pytest.mark.parametrize("flags", [[], ["--check"]])
def test_a_site_needs_a_cap_or_trust(flags, tmp_path, capsys):
    for undecided in ("", "trust_learner = false", "[policy]\nmin_cell = 10"):
        assert main(["site", str(site(tmp_path, CLEAN, undecided)), *flags]) == 1
        said = capsys.readouterr().err
        assert "trust_learner = true" in said and "epsilon = 1.0" in said
    for decided in ("trust_learner = true", "[policy]\nepsilon = 1.0\ndelta = 1e-6"):
        assert main(["site", str(site(tmp_path, CLEAN, decided)), "--check"]) == 0
