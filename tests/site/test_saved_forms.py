"""A site starts only once its owner has decided, and reads its table as people save it."""

import bz2
import csv
import tarfile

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
    "a grand total": CLEAN + "2000,9,,,Grand Total\n",
    "a total with a colon and a count": CLEAN + "Total:,9,,20,\n",
    "a repeated header": CLEAN.replace("ok\n", "ok\n\ufeffage,cost,ward,ill,note\n", 1),
    "spare commas on some lines": CLEAN.replace("ok\n", "ok,,\n", 7),
    "spare commas on the header alone": CLEAN.replace("note\n", "note,,\n"),
    "R's row names": FRAME.rename(str).to_csv(quoting=csv.QUOTE_NONNUMERIC, index_label=False),
    "percent signs": FRAME.assign(age=FRAME["age"].map("{}%".format)).to_csv(index=False),
    "a currency's code": FRAME.assign(cost=FRAME["cost"].map("{:,} EUR".format)).to_csv(
        index=False
    ),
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


def test_check_says_which_columns_have_a_unit(tmp_path, capsys):
    assert main(["site", str(site(tmp_path, FORMS["percent signs"])), "--check"]) == 0
    assert "column 'age' has %, and is read as it is written" in capsys.readouterr().out


@pytest.mark.parametrize(
    "cell", ["25¹", "TRUE", "29,500", "(25)", "25-", "2½", "25%", "1 2", "2\x005"]
)
def test_a_cell_is_a_number_only_if_all_of_it_is_one_in_its_columns_way(cell, tmp_path):
    ages = FRAME["age"].abs().astype(object).mask(FRAME.index == 5, cell)
    text = FRAME.assign(age=ages).to_csv(index=False, escapechar="\\")
    with pytest.raises(ValueError, match=r"'age', line 7"):
        release(tmp_path, text)


@pytest.mark.parametrize("form", ["{:,}", "{},5"])
@pytest.mark.parametrize("notes", ["none", "empty", "one line"])
def test_unquoted_commas_in_numbers_are_refused(form, notes, tmp_path):
    costs = [form.format(1100 + k * k) if notes != "one line" or k == 5 else k for k in range(40)]
    if notes == "none":
        header, row = "id,age,cost,ward,ill", "{k},{k},{cost},east,no"
    else:
        header, row = "ill,ward,age,cost,note", "no,east,{k},{cost},"
    lines = [header, *(row.format(k=k, cost=cost) for k, cost in enumerate(costs))]
    with pytest.raises(ValueError, match=r"Either .* or a number .*unquoted"):
        release(tmp_path, "\n".join(lines))


@pytest.mark.parametrize("suffix", ["bz2", "tar"])
def test_a_damaged_archive_says_so(suffix, tmp_path):
    path, table = site(tmp_path, CLEAN), tmp_path / f"rows.csv.{suffix}"
    path.write_text(path.read_text().replace("rows.csv", table.name))
    table.write_bytes(bz2.compress(CLEAN.encode()))
    if suffix == "tar":
        with tarfile.open(table, "w") as archive:
            archive.add(tmp_path / "rows.csv", "rows.csv")
    assert load_holder(Settings.read(path), with_ledger=False).num_rows == (40, 0)
    table.write_bytes(table.read_bytes()[:20] + b"?" * 40)
    with pytest.raises(ValueError, match="truncated or damaged"):
        load_holder(Settings.read(path), with_ledger=False)


def spoilt(rng, text, separator):
    """One cell gains a mark that leaves it no plain number, or one line gains or loses a field."""
    lines = text.splitlines()
    row = int(rng.integers(1, len(lines)))
    fields, place = next(csv.reader([lines[row]], delimiter=separator)), int(rng.integers(2))
    cell, kind = fields[place], rng.integers(4)
    if kind == 0:
        fields[place] = rng.choice(
            ["{}¹", "{}*", "<{}", "{} kg", "{}%", "~{}", "€{}", "{} 7"]
        ).format(cell)
    elif kind == 1:
        fields[place] = rng.choice(["TRUE", "#N/A", "1.2.3", "1,2,3", "12:30", "2020-01-02", "²"])
    elif kind == 2:
        del fields[place]
    else:
        fields[place : place + 1] = [cell[:1], cell[1:] or "0"]
    lines[row] = separator.join(f'"{own}"' if separator in own else own for own in fields)
    return "\n".join(lines)


def test_a_spoilt_file_gives_the_clean_result_or_a_refusal(tmp_path):
    clean, refused = release(tmp_path, CLEAN), 0
    for seed in range(300):
        rng = np.random.default_rng(seed)
        separator, marks = rng.choice([",", ";", "\t"]), rng.choice([",.", ".,", " ,", "'."])
        form = rng.choice(["{:.2f}", "{:,.2f}", "${:,.2f}", "{:.2f} USD"])
        cells = {
            name: [own.format(v).translate(str.maketrans(",.", marks)) for v in FRAME[name]]
            for name, own in (("age", "{:.1f}"), ("cost", form))
        }
        frame = FRAME.assign(**cells, note=rng.choice(["ok", "", "12"][: 1 + seed % 3], 40))
        text = frame.to_csv(index=False, sep=separator)
        np.testing.assert_allclose(release(tmp_path, text)["scatter"], clean["scatter"])
        try:
            found = release(tmp_path, spoilt(rng, text, separator))
        except ValueError as error:
            refused += "line" in str(error)
        else:
            np.testing.assert_allclose(found["scatter"], clean["scatter"])
    assert refused > 290
