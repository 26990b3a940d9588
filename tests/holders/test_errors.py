"""What goes wrong between sites names the holder."""

import os

import numpy as np
import pandas as pd
import pytest

import radojax as rj
from radojax.estimators import RadoClassifier
from tests.helpers import examples

X, Y = examples(60, 3, float)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
SQUARE = rj.SQUARE_MEAN_VARIANCE


class Faulty:
    """A stand-in that spoils its replies to one kind of request."""

    name = "east"

    def __init__(self, kind, spoil):
        self.kind, self.spoil, self.holder = kind, spoil, rj.Holder(FRAME, Y)

    def answer(self, request):
        reply = self.holder.answer(request)
        return self.spoil(reply) if request["kind"] == self.kind else reply


def changed(**fields):
    return lambda reply: {k: v for k, v in (reply | fields).items() if v is not None}


@pytest.mark.parametrize(
    ("holder", "message"),
    [
        (rj.Holder(FRAME.rename(columns={"c": "z"}), Y), r"lacks \['c'\] and has \['z'\]"),
        (rj.Holder(X[:, :2], Y), "has 2 columns"),
        (rj.Holder(X[:9], Y[:9], policy=None), "min_examples = 10"),
        (rj.Holder(X, Y, sample_weight=np.arange(60) < 3), "rule min_examples"),
        (Faulty("describe", changed(version=np.array(6))), "version 6.*version 5"),
        (Faulty("describe", changed(total_weight=np.array([-1.0, 0]))), "not positive"),
        (Faulty("describe", lambda reply: None), "must be a dict"),
        (Faulty("moments", changed(center=None)), "no 'center'"),
        (Faulty("moments", changed(covariance=np.ones((2, 2)))), "malformed"),
        (Faulty("moments", changed(center=np.array(["x"] * 3))), "malformed"),
        (Faulty("moments", changed(loss=np.array(np.nan))), "not finite"),
        (Faulty("step", lambda reply: 1 / 0), r"\(east\) raised ZeroDivisionError"),
        (rj.Holder(X, Y).release(), "only the square loss"),
    ],
)
def test_a_bad_holder_is_named(holder, message):
    with pytest.raises(rj.HolderError, match=f"holder 1.*{message}"):
        rj.fit_holders([rj.Holder(FRAME, Y), holder], rj.LOG_EXP)


def test_bad_lists_of_holders_and_bad_rows():
    holder = rj.Holder(X, Y)
    for holders, error, message in (
        ([], ValueError, "empty"),
        (holder, TypeError, "must be a list"),
        ([holder, X], TypeError, "holder 1 must have an answer"),
        ([holder, holder], rj.HolderError, "count twice"),
    ):
        with pytest.raises(error, match=message):
            rj.fit_holders(holders, SQUARE)
    with pytest.raises(ValueError, match=r"column 1 \('b'\)"):
        rj.Holder(FRAME.assign(b=np.nan), Y)
    with pytest.raises(ValueError, match="version 7"):
        holder.answer({"version": np.array(7), "kind": np.array("describe")})
    with pytest.raises(ValueError, match="one class"):
        RadoClassifier().fit_holders([rj.Holder(X, np.ones(60))])


def test_published_files_are_checked_like_rado_files(tmp_path, monkeypatch):
    path, holder = tmp_path / "site", rj.Holder(FRAME, Y)
    holder.publish(path)
    whole, arrays = path.read_bytes(), dict(np.load(path, allow_pickle=False))

    def refused(message):
        with pytest.raises(rj.HolderError, match=f"holder 0 .*bad.npz.*{message}"):
            rj.fit_holders([tmp_path / "bad.npz"], SQUARE)

    refused("FileNotFoundError")
    (tmp_path / "bad.npz").write_bytes(whole[:-40])
    refused("truncated")
    rj.save_rados(tmp_path / "bad.npz", rj.all_rados(X[:2], Y[:2]), allow_small=True)
    refused("not a published file")
    for change, message in (
        ({"version": 2}, "a later version"),
        ({"mean": np.array([{}])}, "pickled objects"),
        ({"scatter": np.eye(2)}, "malformed"),
        ({"mean": np.full(3, np.inf)}, "not finite"),
    ):
        np.savez(tmp_path / "bad.npz", **(arrays | change))
        refused(message)

    monkeypatch.setattr(os, "fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        rj.Holder(2 * X, Y).publish(path)
    assert path.read_bytes() == whole and sorted(os.listdir(tmp_path)) == ["bad.npz", "site"]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda summary: {"label_sum": summary["total_weight"] + 1},
        lambda summary: {"scatter": summary["scatter"] + 500 * (1 - np.eye(3))},
        lambda summary: {"scatter": np.triu(summary["scatter"])},
        lambda summary: {"label_products": summary["label_products"] + 500},
    ],
    ids=["labels", "indefinite", "asymmetric", "products"],
)
def test_a_summary_that_no_rows_could_give_is_refused(spoil):
    summary = rj.Holder(X, Y).release()
    with pytest.raises(rj.HolderError, match="holder 1"):
        rj.fit_holders([rj.Holder(X, Y), summary | spoil(summary)], SQUARE)


def test_a_reply_to_an_earlier_request_is_refused():
    replies = []

    def stale(reply):
        replies.append(reply)
        return replies[0]

    with pytest.raises(rj.HolderError, match=r"holder 1 .*another request"):
        rj.fit_holders([rj.Holder(FRAME, Y), Faulty("step", stale)], rj.LOG_EXP)


@pytest.mark.parametrize("kind", ["summary", "rados"])
def test_no_flipped_bit_in_a_members_name_goes_unnoticed(kind, tmp_path):
    path = tmp_path / "file"
    if kind == "summary":
        rj.Holder(FRAME, Y).publish(path)
    else:
        rj.save_rados(path, rj.all_rados(FRAME[:2], Y[:2]), allow_small=True)
    whole = path.read_bytes()
    for start in (whole.index(b"feature_names"), whole.rindex(b"feature_names")):
        for at in range(start, start + len("feature_names.npy")):
            path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
            with pytest.raises(ValueError, match="damaged"):
                rj.fit_holders([path], SQUARE) if kind == "summary" else rj.load_rados(path)


@pytest.mark.parametrize("labels", [("no", "yes"), (1, 2)])
def test_other_labels_get_the_call_to_make(labels):
    with pytest.raises(ValueError, match=rf"Holder\(X, y == {labels[1]!r}\)"):
        rj.Holder(X, np.array(labels)[(Y > 0) * 1])
