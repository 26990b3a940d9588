"""A table as users save it gives the clean table's rows, or a message that names the cause."""

import gzip

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

import radojax as rj
from radojax.site._settings import Settings
from radojax.site._table import load_holder
from tests import tables

SCHEMA = rj.Schema(
    **tables.PATIENTS | {"categories": {"pain": [1, 2, 3, 4], "ward": ["east", "nörd", "west"]}}
)
FRAME = tables.patients(200).replace("north", "nörd").round(3)
CLEAN = rj.Holder(FRAME, "outcome", schema=SCHEMA).release()


def load(folder, keys="", table="rows.csv", **saved):
    if table.endswith(".csv"):
        FRAME.astype({"pain": float}).to_csv(folder / table, index=False, **saved)
    else:
        FRAME.to_parquet(folder / table)
    SCHEMA.save(folder / "schema.json")
    text = f'table = "{table}"\nlabel = "outcome"\nschema = "schema.json"\n'
    text += f"trust_learner = true\n{keys}"
    (folder / "site.toml").write_text(text)
    return load_holder(Settings.read(folder / "site.toml"), with_ledger=False)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"table": "rows.parquet"},
        {"encoding": "utf-8-sig", "lineterminator": "\r\n"},
        {"quoting": 1},
    ],
    ids=str,
)
def test_these_need_no_key(options, tmp_path):
    assert (load(tmp_path, **options).release()["scatter"] == CLEAN["scatter"]).all()


@pytest.mark.parametrize(
    ("saved", "keys", "advice"),
    [
        ({"encoding": "cp1252"}, 'encoding = "cp1252"', "encoding"),
        ({"encoding": "utf-16"}, 'encoding = "utf-16"', "encoding"),
        ({"na_rep": "?"}, 'gaps = ["?"]', "gaps"),
    ],
)
def test_a_refusal_names_the_key_that_mends_it(saved, keys, advice, tmp_path):
    with pytest.raises(ValueError, match=advice):
        load(tmp_path, **saved)
    assert (load(tmp_path, keys, **saved).release()["scatter"] == CLEAN["scatter"]).all()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("[policy]\nmin_cel = 5", "'min_cel' is no rule"),
        ('seperator = ";"', "'seperator' is no key"),
        ('key = "site.key"', "both key and roster"),
        ("allow_two = 1", "allow_two cannot be"),
        ("[policy", "site.toml"),
    ],
)
def test_a_mistake_in_the_settings_is_never_ignored(keys, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        load(tmp_path, keys)


def test_a_damaged_ledger_stops_the_site(tmp_path):
    (tmp_path / "ledger").write_text('{"rho": 1.0, "delta": 1e-6}\n{"rho": -1\n')
    with pytest.raises(ValueError, match=r"Line 2 .* damaged"):
        rj.Holder(FRAME, "outcome", schema=SCHEMA, ledger=tmp_path / "ledger")


LINES = ["ill,age,bmi,height,note", *(f"{k % 2},{50 + k},{20 + k % 7}.5,170,ok" for k in range(30))]
PLAIN = {"numbers": ["age", "bmi"], "classes": [0, 1], "missing": "drop"}


def site(folder, content, keys="", table="rows.csv", **schema):
    """Writes a site's files, which only their owner can use, and returns the settings' path."""
    if content is not None:
        data = content if isinstance(content, bytes) else "\n".join(content).encode()
        (folder / table).write_bytes(data)
    rj.Schema(**PLAIN | schema).save(folder / "schema.json")
    text = f'table = "{table}"\nlabel = "ill"\nschema = "schema.json"\n'
    text += f"trust_learner = true\n{keys}"
    (folder / "site.toml").write_text(text + "\n[policy]\nmin_cell = 1")
    for name in (table, "site.toml"):
        (folder / name).chmod(0o600)
    return folder / "site.toml"


def summary(*arguments, **options):
    return load_holder(Settings.read(site(*arguments, **options)), with_ledger=False).release()


def changed(lines):
    return [lines.get(number, line) for number, line in enumerate(LINES, 1)]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (changed({6: "0,24.5,170,ok"}), {}, "line 6 has 4 fields"),
        (changed({6: "0,54,24,5,170,ok"}), {}, "line 6 has 6 fields"),
        (changed({4: '0,5,2,1,"dizzy', 20: '0,5,2,1,"much" better'}), {}, "line 4 to line 20"),
        (changed({4: '0,5,2,1,"dizzy'}), {}, "from line 4"),
        (
            changed({1: LINES[0].replace("age", "years")}),
            {},
            r"lacks the columns \['age'\].*'years'",
        ),
        (b"PK\3\4", {"table": "rows.xlsx"}, "spreadsheet"),
        (gzip.compress("\n".join(LINES).encode())[:-20], {"table": "a.csv.gz"}, "truncated"),
        (
            ["ill;age;bmi", "", "1;1.23,5;2"],
            {"keys": 'separator=";"\ndecimal=","'},
            r"line 3.*'1\.23,5'",
        ),
        (changed({3: "1,5,2,1,250.10"}), {"categories": {"note": ["ok", "250.1"]}}, "line 3"),
        (changed({3: f"1,5,2,{2**53},ok"}), {"categories": {"height": [170, 2**53 + 1]}}, "line 3"),
    ],
    ids=range(10),
)
def test_a_bad_file_is_refused_with_its_cause(content, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        summary(tmp_path, content, **options)


@pytest.mark.parametrize("form", ['"{number}",{line}', "{line},"], ids=["R", "trailing"])
def test_a_header_may_lack_the_field_of_row_names_or_a_last_separator(form, tmp_path):
    lines = [form.format(number=number, line=line) for number, line in enumerate(LINES[1:])]
    assert summary(tmp_path, [LINES[0], *lines])["mean"][0] == 64.5


@pytest.mark.parametrize("seed", range(3))
def test_one_table_gives_the_same_sums_however_it_was_saved(seed, tmp_path):
    rng = np.random.default_rng(seed)
    levels = {"town": ["NA", "Zürich", "a,b", "007"], "code": [1, 2.5, -3], "smokes": [False, True]}
    cells = {
        name: [own[k] for k in rng.integers(len(own), size=80)] for name, own in levels.items()
    }
    cells |= {
        "ill": (rng.random(80) < 0.5).tolist(),
        "age": rng.normal(60, 9, 80).round(1).tolist(),
    }
    columns = [cells["age"], *([c == v for c in cells[n]] for n in levels for v in levels[n][1:])]
    cells["town"] = [town.replace("ü", "u\u0308") for town in cells["town"]]
    gaps = [
        ("age", -99.0),
        ("age", None),
        ("age", np.nan),
        ("code", -99),
        *((n, None) for n in cells),
    ]
    for row, (name, gap) in enumerate(gaps):
        cells[name][row] = gap
    expected = np.array(columns, float).T[len(gaps) :]
    arrow, frame = pa.table(cells), pd.DataFrame(cells)
    schema = {"numbers": ["age"], "categories": levels, "classes": [False, True]}
    for name, save in {
        "pandas.csv": frame.to_csv,
        "pandas.parquet": frame.set_index("town").to_parquet,
        "polars.csv": pl.from_arrow(arrow).write_csv,
        "polars.parquet": pl.from_arrow(arrow).write_parquet,
        "arrow.csv": lambda path: pyarrow.csv.write_csv(arrow, path),
        "arrow.parquet": lambda path: pyarrow.parquet.write_table(arrow, path),
    }.items():
        save(tmp_path / name)
        found = summary(tmp_path, None, 'gaps = [-99, "NA"]', name, **schema)
        np.testing.assert_allclose(found["scatter"], len(expected) * np.cov(expected.T, ddof=0))
        assert found["label_sum"] == (2 * np.array(cells["ill"][len(gaps) :]) - 1).sum(), name


def test_values_out_of_bounds_and_open_files_get_warnings(tmp_path, capsys):
    path = site(
        tmp_path, changed({2: "0,999,2,1,ok", 3: "1,999,2,1,ok"}), bounds={"age": (50, 105)}
    )
    (tmp_path / "ledger.jsonl").touch()
    for name in ("rows.csv", "site.toml", "ledger.jsonl"):
        (tmp_path / name).chmod(0o666)
    rj.site.run(path, check_only=True)
    printed = capsys.readouterr().err
    assert "2 in 'age'" in printed and printed.count("chmod 600") == 3


@pytest.mark.parametrize(
    ("keys", "lines", "message"),
    [
        ('ledger = "schema.json"', LINES, "Line 1 .* damaged"),
        ('socket = "missing/site.sock"', LINES, "socket's folder"),
        ('socket_group = "no such group"', LINES, "socket_group"),
        ("", LINES[:6], "min_examples"),
    ],
)
def test_the_check_finds_what_would_stop_the_site(keys, lines, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        rj.site.run(site(tmp_path, lines, keys), check_only=True)
