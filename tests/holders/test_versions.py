"""Today's holders and learner, against the code of the release that spoke version 1."""

import io
import pickle
import subprocess
import sys
import tarfile

import numpy as np
import pytest

import radojax as rj
from radojax.estimators import RadoClassifier
from tests.helpers import ROOT, examples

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


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    archive = subprocess.run(["git", "archive", RELEASE, "radojax"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder := tmp_path_factory.mktemp("released"), filter="data")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", PROGRAM], cwd=folder, **pipes) as process:
        (peer := Released(process)).send((X[:80], Y[:80]))
        yield peer
        peer.send(None)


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
