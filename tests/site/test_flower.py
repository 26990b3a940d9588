"""The example study, on real Flower processes."""

import contextlib
import os
import pathlib
import runpy

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

from tests.helpers import ROOT, run_python

SCRIPT = ROOT / "examples/run_study.py"


def processes_in(folder):
    """The command lines that name the folder, where Linux lists them."""
    lines = []
    for path in pathlib.Path("/proc").glob("*/cmdline"):
        with contextlib.suppress(OSError):
            lines.append(path.read_text() + os.readlink(path.with_name("cwd")))
    return [line for line in lines if str(folder) in line]


def test_the_study_matches_statsmodels_and_stops_all_that_it_started(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")
    printed = run_python(
        SCRIPT, "--output", folder / "table.csv", env=os.environ | {"TMPDIR": str(folder)}
    )
    assert "944 rows used" in printed and not processes_in(folder)

    rows = runpy.run_path(SCRIPT)["table"]()
    terms = "age + income + selfLR + TVnews + C(school, Treatment('high school'))"
    theirs = smf.logit(f"I(1 * (vote == 'Dole')) ~ {terms}", rows).fit(disp=0)
    ours, order = pd.read_csv(folder / "table.csv"), [3, 4, 5, 6, 1, 2, 0]
    errors = theirs.bse.to_numpy()[order]
    assert np.abs((ours["coef"] - theirs.params.to_numpy()[order]) / errors).max() < 1e-3
    np.testing.assert_allclose(ours["stderr"], errors, rtol=1e-3)
