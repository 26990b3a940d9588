"""Secure sums give the plain fit, and hide each site's part of it."""

import fractions

import numpy as np
import pytest

import radojax as rj
from radojax.estimators import RadoClassifier
from radojax.secure import Group, SiteKey, unmask
from tests.helpers import Spy, examples, groups

X, Y = examples(600, 4, float)
PARTS = [slice(0, 123), slice(123, 350), slice(350, 600)]


def sites(places, X=X):
    return [rj.Holder(X[rows], Y[rows], secure=g) for rows, g in zip(PARTS, places, strict=True)]


@pytest.mark.parametrize("loss", ["logistic", "square"])
def test_masked_fits_equal_plain_ones_on_raw_timestamps_and_tiny_columns(loss):
    rows = X * [1, 1e-9, 1e9, 1] + [1.7e9, 0, 0, 0]
    masked, plain = (
        RadoClassifier(loss=loss, regularizer=None).fit_holders(sites(places, rows)).summary()
        for places in (groups(3), [None] * 3)
    )
    assert np.abs((masked.coef - plain.coef) / plain.stderr).max() < 1e-7
    np.testing.assert_allclose(masked.stderr, plain.stderr, rtol=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "hinge"},
        {"regularizer": "slope", "class_weight": "balanced"},
        {"omega": "auto"},
        {"omega": "auto", "regularizer": "linf"},
        {"n_rados": 256},
    ],
    ids=str,
)
def test_every_kind_of_fit_and_score_goes_through_the_masks(options):
    results = []
    for holders in (sites(groups(3)), sites([None] * 3)):
        model = RadoClassifier(**options).fit_holders(holders)
        scores = model.score_holders(holders)
        results.append([*model.coef_[0], model.omega_, scores.auc, scores.loss])
    np.testing.assert_allclose(*results, atol=2e-3 if "n_rados" in options else 1e-7)


def test_totals_are_exact_to_float64_over_the_whole_range():
    rng = np.random.default_rng(0)
    terms = rng.normal(size=(3, 1, 200)) * 10.0 ** rng.integers(-20, 30, 200)
    terms[2, 0, :50] = -terms[:2, 0, :50].sum(0)  # These cancel but for their rounding.
    replies = [g.mask(own, 16, b"one request") for g, own in zip(groups(3), terms, strict=True)]
    exact = [float(sum(map(fractions.Fraction, column))) for column in terms[:, 0].T]
    np.testing.assert_array_equal(unmask(replies)[0], exact)


def test_no_count_or_sum_appears_in_a_reply_and_no_mask_is_used_twice():
    spies = [Spy(holder) for holder in sites(groups(3))]
    for _ in range(2):
        RadoClassifier(regularizer=None, cov_type="HC0").fit_holders(spies).score_holders(spies)
    spy = spies[0]
    masked = [reply for reply in spy.replies if "masked" in reply]
    for reply in spy.replies:
        numbers = {name for name, value in reply.items() if value.dtype.kind in "fiu"}
        assert numbers <= {"masked", "version", "shape", "smallest_cell", "honest_sites"}
        assert reply.get("shape", np.array([4, 2])).tolist() == [4, 2]
    for reply in masked:
        # In the clear, the top limb of every sum would be all zeros or all ones.
        assert np.isin(reply["masked"][-1], (0, 2**32 - 1)).sum() <= 1
    words = np.concatenate([reply["masked"].ravel() for reply in masked])
    assert np.unpackbits(words.view(np.uint8)).mean() == pytest.approx(0.5, abs=0.002)
    # The second fit asked for the same sums as the first.
    assert (masked[0]["masked"] != masked[len(masked) // 2]["masked"]).all()
    with pytest.raises(ValueError, match="never uses a mask twice"):
        spy.holder.answer(spy.requests[1])


class Altered(Spy):
    """It changes the requests on their way."""

    def answer(self, request):
        return super().answer(
            request | {"theta": request["theta"] + 1} if "theta" in request else request
        )


def test_what_would_give_a_wrong_total_is_an_error():
    def fit(holders):
        return rj.fit_holders(holders, rj.LOG_EXP)

    first, second, third = sites(groups(3))
    for holders, message in (
        ([first, second], "Missing are the keys"),
        ([first, second, sites(groups(3))[2]], "roster of holder 2 differs"),
        ([first, second, sites([None] * 3)[2]], "only one masks"),
        ([first, second, third, Spy(third)], "must answer, once"),
        ([first, second, Altered(third)], "masks did not cancel"),
    ):
        with pytest.raises(rj.HolderError, match=message):
            fit(holders)
    assert fit([third, first, second]).converged
    with pytest.raises(ValueError, match="Upgrade the learner"):
        first.answer({"version": np.array(1), "kind": np.array("summary")})


def test_a_roster_needs_three_different_sites_with_this_one_among_them():
    keys = [SiteKey.generate() for _ in range(4)]
    public = [key.public for key in keys]
    for roster, message in (
        (public[:2], "allow_two"),
        (public[1:], "own key"),
        ([*public, public[1].upper()], "twice"),
        ([*public, "north"], "hexadecimal"),
    ):
        with pytest.raises(ValueError, match=message):
            Group(keys[0], roster)
    pair = [rj.Holder(X, Y, secure=Group(key, public[:2], allow_two=True)) for key in keys[:2]]
    assert rj.fit_holders(pair, rj.LOG_EXP).converged


def test_a_key_is_for_its_owner_alone_and_is_never_replaced(tmp_path):
    (key := SiteKey.generate()).save(path := tmp_path / "site.key")
    assert path.stat().st_mode & 0o777 == 0o600 and SiteKey.load(path).public == key.public
    with pytest.raises(FileExistsError):
        SiteKey.generate().save(path)
    path.chmod(0o644)
    with pytest.raises(ValueError, match="chmod 600"):
        SiteKey.load(path)
