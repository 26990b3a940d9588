"""Today's holders and learner, against the code of the releases that spoke versions 1 and 2."""

import contextlib
import io
import pickle
import subprocess
import sys
import tarfile
import threading

import numpy as np
import pytest

import radojax as rj
from radojax.estimators import RadoClassifier
from tests.helpers import ROOT, examples, groups

X, Y = examples(200, 4, float)
RELEASE = "ef6fc92"

# Both sides of a conversation, over standard input and output.
PROGRAM = """
import pickle, sys, radojax as rj
assert rj.__version__ == "0.2.0"
def receive(): return pickle.load(sys.stdin.buffer)
def send(value): sys.stdout.buffer.write(pickle.dumps(value)); sys.stdout.flush()
class Far:
    def answer(self, request): send(request); return receive()
holder = rj.Holder(*receive())
while (request := receive()) is not None:
    if isinstance(request, str):
        model = rj.estimators.RadoClassifier(loss=request).fit_holders([holder, Far()])
        send(model.coef_)
    else:
        send(holder.answer(request))
"""


class Released:
    def __init__(self, process):
        self.process = process

    def send(self, value):
        self.process.stdin.write(pickle.dumps(value))
        self.process.stdin.flush()

    def answer(self, request):
        self.send(request)
        return pickle.load(self.process.stdout)


@contextlib.contextmanager
def running(commit, program, folder):
    archive = subprocess.run(["git", "archive", commit, "radojax"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], cwd=folder, **pipes) as process:
        try:
            yield (peer := Released(process))
        finally:
            peer.send(None)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    with running(RELEASE, PROGRAM, tmp_path_factory.mktemp("released")) as peer:
        peer.send((X[:80], Y[:80]))
        yield peer


@pytest.mark.parametrize("loss", ["logistic", "square", "hinge"])
def test_either_side_may_be_the_released_one(released, loss):
    own, expected = rj.Holder(X[80:], Y[80:]), RadoClassifier(loss=loss).fit(X, Y).coef_
    model = RadoClassifier(loss=loss).fit_holders([released, own])
    np.testing.assert_allclose(model.coef_, expected, atol=1e-2 if loss == "hinge" else 1e-3)
    message = released.answer(loss)
    while isinstance(message, dict):
        message = released.answer(own.answer(message))
    np.testing.assert_allclose(message, expected, atol=1e-2 if loss == "hinge" else 1e-3)


def test_what_a_released_holder_cannot_do_is_said(released):
    holders = [released, rj.Holder(X[80:], Y[80:])]
    model = RadoClassifier(regularizer=None).fit_holders(holders)
    pooled = RadoClassifier(regularizer=None).fit(X, Y)
    np.testing.assert_allclose(model.summary().stderr, pooled.summary().stderr, rtol=1e-3)
    scores = model.score_holders(holders)
    assert scores.error == pytest.approx(1 - pooled.score(X, Y)) and np.isnan(scores.auc)
    with pytest.raises(rj.HolderError, match=r"holder 0 speaks version 1"):
        RadoClassifier(omega="auto").fit_holders(holders)


# It runs each piece of code that it is sent, and returns `result`.
VERSION_2 = """
import pickle, sys, radojax as rj
assert rj.__version__ == "0.3.0"
def receive(): return pickle.load(sys.stdin.buffer)
def send(value): sys.stdout.buffer.write(pickle.dumps(value)); sys.stdout.flush()
class Far:
    def answer(self, request): send(request); return receive()
while (task := receive()) is not None:
    code, given = task
    exec(code)
    send(result)
"""


class OldSite:
    def __init__(self, peer, number, lock):
        self.peer, self.number, self.lock = peer, number, lock

    def answer(self, request):
        with self.lock:
            return self.peer.answer((f"result = sites[{self.number}].answer(given)", request))


def test_sites_and_learners_of_version_2(tmp_path):
    keys, lock = [rj.secure.SiteKey.generate() for _ in range(3)], threading.Lock()
    roster, expected = [key.public for key in keys], RadoClassifier().fit(X, Y).coef_
    build = """X, y, keys, roster = given; result = None
sites = [rj.Holder(X[k::3], y[k::3], secure=rj.secure.Group(keys[k], roster)) for k in range(3)]
sites.append(rj.Holder(X, y))"""
    with running("1e479b5", VERSION_2, tmp_path) as peer:
        peer.answer((build, (X, Y, keys, roster)))
        *masked, plain = (OldSite(peer, number, lock) for number in range(4))
        with pytest.warns(UserWarning, match="can take those masks off"):
            np.testing.assert_allclose(
                RadoClassifier().fit_holders(masked).coef_, expected, atol=1e-3
            )
        upgraded = rj.Holder(X[2::3], Y[2::3], secure=rj.secure.Group(keys[2], roster))
        with pytest.raises(rj.HolderError, match="upgrade together"):
            RadoClassifier().fit_holders([*masked[:2], upgraded])
        for use in (
            lambda: RadoClassifier().fit_holders([plain], formula="x"),
            lambda: RadoClassifier(regularizer=None, cov_type="sampling").fit_holders([plain]),
            lambda: rj.describe_holders([plain]),
        ):
            with pytest.raises(rj.HolderError, match="speaks version 2"):
                use()

        message = peer.answer(
            ("result = rj.estimators.RadoClassifier().fit_holders([Far()]).coef_", 0)
        )
        with pytest.raises(ValueError, match="Upgrade the learner"):
            rj.Holder(X, Y, secure=groups(3)[0]).answer(message)
        own = rj.Holder(X, Y, policy=rj.Policy())
        while isinstance(message, dict):
            message = peer.answer(own.answer(message))
        np.testing.assert_allclose(message, expected, atol=1e-3)
