"""The example study, on real Flower processes."""

import contextlib
import os
import pathlib
import runpy
import threading
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import radojax as rj
from radojax._io import decode_reply, encode
from tests.helpers import ROOT, examples, run_python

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


class Grid:
    """Two nodes. The pull of the first one's reply blocks, as that of half an upload does."""

    def __init__(self, most_bytes=10**6, stores=True, slow=(0,)):
        self.most_bytes, self.stores, self.slow = most_bytes, stores, slow
        self.released, self.requests = threading.Event(), []
        self.holder = rj.Holder(*examples(50, 2))

    def get_nodes(self):
        return [SimpleNamespace(name=name, node_id=k) for k, name in enumerate(("west", "east"))]

    def push_messages(self, messages):
        if len(messages[0].content["radojax"]["message"]) > self.most_bytes:
            return []
        self.requests += messages
        return [str(len(self.requests) - 1) if self.stores else ""]

    def pull_messages(self, sent):
        message = self.requests[int(sent[0])]
        if message.node_id in self.slow:
            self.released.wait(20)
            return []
        request = decode_reply(message.content["radojax"]["message"])
        replies = {"another request": b"junk", sent[0]: encode(self.holder.answer(request))}
        return [
            SimpleNamespace(
                has_error=lambda: False,
                content={"radojax": {"message": data}},
                metadata=SimpleNamespace(reply_to_message_id=asked),
            )
            for asked, data in replies.items()
        ]


def test_a_slow_node_and_a_request_that_is_too_large_are_named(monkeypatch):
    def message(content, node_id, *_, **__):
        return SimpleNamespace(content=content, node_id=node_id)

    monkeypatch.setattr(rj.flower, "Message", message)
    grid = Grid()
    with pytest.raises(rj.HolderError, match=r"\(west\).*within 2 s"):
        threading.Timer(8, grid.released.set).start()
        rj.fit_holders(rj.flower.holders(grid, 2, timeout=2), rj.LOG_EXP)
    assert not grid.released.is_set()  # The error did not wait for the pull.
    grid.released.set()
    with pytest.raises(rj.HolderError, match=r"request of [\d,]+ bytes"):
        rj.fit_holders(rj.flower.holders(Grid(most_bytes=10), 2, timeout=2), rj.LOG_EXP)
    with pytest.raises(rj.HolderError, match="did not store the request"):
        rj.fit_holders(rj.flower.holders(Grid(stores=False), 2, timeout=2), rj.LOG_EXP)
    # Each pull also brings a reply to some other request.
    sites = rj.flower.holders(Grid(slow=()), 2, timeout=20)
    assert rj.fit_holders(sites, rj.SQUARE_MEAN_VARIANCE).converged


def test_the_relay_imports_no_jax():
    code = "import sys; from radojax.flower import client_app; print('jax' in sys.modules)"
    assert run_python("-c", code).strip() == "False"
