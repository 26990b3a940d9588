"""A table as users save it gives the clean table's rows, or a message that names the cause."""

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
    text = f'table = "{table}"\nlabel = "outcome"\nschema = "schema.json"\n{keys}'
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
        ({"sep": ";"}, 'separator = ";"', "separator"),
        ({"sep": "\t"}, 'separator = "\\t"', "separator"),
        ({"decimal": ","}, 'decimal = ","', "decimal"),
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
