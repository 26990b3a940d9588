"""A site's own process: it survives bad messages and crashes, and forgets nothing that it spent."""

import contextlib
import gc
import io
import json
import pickle
import signal
import socket
import subprocess
import sys
import threading
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import radojax as rj
from radojax._io import decode_reply, encode, exchange
from radojax.estimators import RadoClassifier
from radojax.site import Client
from radojax.site._server import reply_to
from tests import tables
from tests.helpers import Spy, run_python

SCHEMA, FRAME = rj.Schema(**tables.PATIENTS), tables.patients(600)
EXPECTED = RadoClassifier().fit_holders([rj.Holder(FRAME, "outcome", schema=SCHEMA)]).coef_


def write_site(folder, rows, more=""):
    rows.to_csv(folder / "rows.csv", index=False)
    SCHEMA.save(folder / "schema.json")
    text = 'table = "rows.csv"\nlabel = "outcome"\nschema = "schema.json"\n'
    text += f"trust_learner = true\n{more}"
    (folder / "site.toml").write_text(text)


@contextlib.contextmanager
def running(folder):
    command = [sys.executable, "-m", "radojax", "site", "site.toml"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "Listening" in process.stdout.readline()
            yield process
        finally:
            process.kill()


def entries(folder):
    return [json.loads(line) for line in (folder / "ledger.jsonl").read_text().splitlines()]


class Interrupting(Spy):
    """Does something to the site just before its fourth request."""

    name = "north"

    def __init__(self, holder, act):
        super().__init__(holder)
        self.act = act

    def answer(self, request):
        if len(self.requests) == 3:
            self.act()
        return super().answer(request)


@pytest.fixture
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("s")  # A socket's path must be short.


def test_a_site_that_dies_or_hangs_is_named_and_a_restart_refunds_nothing(folder):
    public = run_python("-m", "radojax", "key", folder / "site.key").split()[-1]
    others = [rj.secure.SiteKey.generate() for _ in range(2)]
    roster = [public, *(key.public for key in others)]
    write_site(folder, FRAME[:200], f'key = "site.key"\nroster = {json.dumps(roster)}')
    rest = [
        rj.Holder(part, "outcome", schema=SCHEMA, secure=rj.secure.Group(key, roster))
        for part, key in zip((FRAME[200:400], FRAME[400:]), others, strict=True)
    ]
    north, budget = Client(folder / "site.sock", name="north"), rj.privacy.Budget(6.0, 1e-6)

    with running(folder) as process:
        assert (folder / "site.sock").stat().st_mode & 0o777 == 0o600
        RadoClassifier().fit_holders([north, *rest], privacy=budget)
        impatient = Client(north.path, timeout=1)
        hung = Interrupting(impatient, lambda: process.send_signal(signal.SIGSTOP))
        with pytest.raises(rj.HolderError, match=r"\(north\).*within 1 s"):
            RadoClassifier().fit_holders([hung, *rest])
        process.send_signal(signal.SIGCONT)
        dead = Interrupting(north, lambda: (process.kill(), process.wait()))
        with pytest.raises(rj.HolderError, match=r"\(north\).*not running"):
            RadoClassifier().fit_holders([dead, *rest])
    before = entries(folder)
    with open(folder / "ledger.jsonl", "a") as file:
        file.write('{"time": "2026-')  # The crash came in the middle of a line.

    with running(folder) as process:
        model = RadoClassifier().fit_holders([spy := Spy(north), *rest])
        np.testing.assert_allclose(model.coef_, EXPECTED, atol=1e-7)
        after = entries(folder)
        assert after[: len(before)] == before
        assert sum("kind" in entry for entry in after[len(before) :]) == len(spy.requests)
        # Two fits at ε = 6 fit under the default cap of 10, and a third does not.
        RadoClassifier().fit_holders([north, *rest], privacy=budget)
        with pytest.raises(rj.HolderError, match=r"\(north\).*too little budget"):
            RadoClassifier().fit_holders([north, *rest], privacy=budget)
        with pytest.raises(ValueError, match="restarted"):
            north.answer(dead.requests[1])
        with pytest.raises(ValueError, match="Another site process"):
            rj.site.run(folder / "site.toml")
        process.terminate()
        assert process.wait(30) == 0 and not (folder / "site.sock").exists()


def test_bad_and_stalled_connections_hold_up_nobody(folder):
    write_site(folder, FRAME, "max_message_bytes = 100000")
    with running(folder), socket.socket(socket.AF_UNIX) as stalled:
        stalled.connect(str(path := folder / "site.sock"))
        stalled.sendall(b"\0\0\0")
        for data, message in (
            (pickle.dumps({"kind": "describe"}), "cannot be read"),
            (encode({"kind": np.array([{}])}), "pickled"),
            (bytes(10**7), "past the limit of 100,000"),
        ):
            with pytest.raises(ValueError, match=message):
                decode_reply(exchange(path, data, 30))
        np.testing.assert_allclose(RadoClassifier().fit_holders([Client(path)]).coef_, EXPECTED)
        assert sum("refused" in entry for entry in entries(folder)) == 3


def served(holder, data, declared=None):
    """The reply to some bytes. The connection stays open, so reading too much would time out."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall((declared or len(data)).to_bytes(8, "big") + data)
        with np.load(io.BytesIO(reply_to(theirs, holder, 2**20, threading.Lock()))) as reply:
            return dict(reply)


def test_what_is_too_large_is_refused_before_it_is_read():
    holder, bomb = rj.Holder(FRAME, "outcome", schema=SCHEMA), io.BytesIO()
    assert "past the limit" in str(served(holder, b"", declared=2**62)["error"])
    with (
        zipfile.ZipFile(bomb, "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("theta.npy", "w") as member,
    ):
        np.save(member, np.zeros(2**22))
    assert "past the size limit" in str(served(holder, bomb.getvalue())["error"])


def test_fuzzed_bytes_and_fields_get_a_reply_or_a_refusal(caplog):
    holder = rj.Holder(FRAME, "outcome", schema=SCHEMA, policy=rj.Policy())
    spy, rng = (
        Spy(rj.Holder(FRAME, "outcome", schema=SCHEMA, policy=None)),
        np.random.default_rng(0),
    )
    RadoClassifier(regularizer=None, cov_type="HC0").fit_holders([spy]).score_holders([spy])
    RadoClassifier(omega="auto").fit_holders([spy], columns=["age", "ward"])
    RadoClassifier().fit_holders([spy], privacy=rj.privacy.Budget(10.0, 1e-6))
    rj.describe_holders([spy])
    requests = list({str(request["kind"]): request for request in spy.requests}.values())
    formula = "rcs(age, [45, 60, 75]) + ward * log(age) + cut(dose, [40])"
    for privacy in (None, rj.privacy.Budget(100.0, 1e-6)):
        with warnings.catch_warnings(action="ignore"):
            RadoClassifier().fit_holders([spy], formula=formula, privacy=privacy)
        requests += [spy.requests[-1]] * 2
    strange = [np.nan, -1, 0, 2**62, 1e308, -1e-320, "x", True, 1j, b"x", [], [[1.0]], [1, 2]]
    refused = 0
    for trial in range(1500):
        request = dict(requests[trial % len(requests)])
        name, how = rng.choice(list(request)), rng.integers(6)
        if how == 0:
            del request[name]
        elif how == 1:
            request[name] = np.array(strange[rng.integers(len(strange))])
        elif how == 2 and request[name].dtype.kind in "fi":
            request[name] = np.full(request[name].shape, strange[rng.integers(6)])
        data = bytearray(encode(request))
        if how == 3:
            data = data[: rng.integers(1, len(data))]
        for at in rng.integers(len(data), size=rng.integers(1, 8) * (how > 3)):
            data[at] = rng.integers(256)
        reply = served(holder, bytes(data))
        refused += "error" in reply
        assert "error" in reply or "version" in reply
    assert not caplog.records and 900 < refused < 1450


def test_idle_connections_hold_up_nobody_and_a_crowd_waits_its_turn(folder):
    write_site(folder, FRAME)
    client = Client(folder / "site.sock", timeout=20)
    request = {"version": np.array(5), "nonce": np.array("n"), "kind": np.array("describe")}
    with running(folder), contextlib.ExitStack() as stack:
        for _ in range(40):
            stack.enter_context(socket.socket(socket.AF_UNIX)).connect(str(client.path))
        with ThreadPoolExecutor(250) as pool:
            replies = list(pool.map(client.answer, [request] * 250))
    assert len({reply["total_weight"].tobytes() for reply in replies}) == 1


def test_a_message_is_read_whole_whenever_another_thread_reads_one():
    """Each garbage collection hands over to the other thread, as a finaliser may."""
    reply, others = encode({"theta": np.arange(3.0)}), []

    def hand_over(phase, info):
        others.append(pool.submit(decode_reply, reply))
        wait(others[-1:], timeout=0.005)

    with ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as stack:
        stack.callback(gc.set_threshold, *gc.get_threshold())
        stack.callback(gc.callbacks.remove, hand_over)
        gc.callbacks.append(hand_over)
        gc.set_threshold(1, 10**6, 10**6)
        own = decode_reply(reply)
    assert others
    for message in [own, *(other.result() for other in others)]:
        assert message["theta"].tolist() == [0, 1, 2]
