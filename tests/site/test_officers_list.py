"""The page for a security officer names all the code that a request can run."""

import re
import socket
import sys
import threading

import numpy as np
import pytest

import radojax as rj
from radojax._io import decode_reply, encode
from radojax.estimators import RadoClassifier
from radojax.holders.protocol import KINDS
from radojax.site._server import reply_to
from tests import tables
from tests.helpers import ROOT, groups

PACKAGE = ROOT / "radojax"
_, TO_READ, OTHERS = (
    [PACKAGE / name for name in re.findall(r"`([\w/.]+)`", part)]
    for part in re.split(
        "## (?:The files to read|What else runs)",
        (ROOT / "docs/guides/security.md").read_text("utf-8"),
    )
)


class Traced:
    """Passes requests through the site's server, and notes the files whose code runs."""

    def __init__(self, holder, files, kinds):
        self.holder, self.files, self.kinds = holder, files, kinds

    def answer(self, request):
        self.kinds.add(str(request["kind"]))
        ours, theirs = socket.socketpair()
        with ours, theirs:
            data = encode(request)
            threading.Thread(
                target=ours.sendall, args=(len(data).to_bytes(8, "big") + data,)
            ).start()
            sys.setprofile(lambda frame, *_: self.files.add(frame.f_code.co_filename))
            try:
                reply = reply_to(theirs, self.holder, 2**26, threading.Lock())
            finally:
                sys.setprofile(None)
        return decode_reply(reply)


@pytest.mark.filterwarnings("ignore")
def test_the_list_is_complete():
    files, kinds, frame = set(), set(), tables.patients(900)
    frame["dose"] = frame["age"]  # Repeated columns put a fit in doubt.
    options = {"schema": rj.Schema(**tables.PATIENTS), "policy": rj.Policy()}
    sites = [
        Traced(rj.Holder(frame[k::3], "outcome", secure=group, **options), files, kinds)
        for k, group in enumerate(groups(3))
    ]
    RadoClassifier(regularizer=None, cov_type="HC0").fit_holders(sites).score_holders(sites)
    RadoClassifier(omega="auto").fit_holders(sites, formula="ward * log(age)")
    RadoClassifier(loss="square", n_rados=64).fit_holders(sites, columns=["age"])
    RadoClassifier().fit_holders(sites, privacy=rj.privacy.Budget(1.0, 1e-6))
    rj.describe_holders(sites), rj.fit_holders(sites, rj.LOG_EXP, columns=["age"])
    plain = Traced(rj.Holder(frame, "outcome", **options), files, kinds)
    plain.answer({"version": np.array(5), "nonce": np.array("n"), "kind": np.array("summary")})

    ran = {path for path in PACKAGE.rglob("*.py") if str(path) in files}
    assert kinds == set(KINDS) and set(TO_READ) <= ran
    assert not {path for path in ran if not {path, *path.parents} & {*TO_READ, *OTHERS}}
