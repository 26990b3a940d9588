"""Each protection of a site, attacked from the learner's side."""

import contextlib
import functools
import pickle
import re
import resource
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

import radojax as rj
from radojax.estimators import RadoClassifier
from radojax.privacy import Budget
from radojax.secure import Group, SiteKey
from tests.helpers import Spy, examples, groups

X, Y = examples(240, 3, float)


def message(**fields):
    return {name: np.array(value) for name, value in fields.items()}


def outcome(holder, request):
    """The reply as plain values, or the refusal."""
    try:
        return {name: value.tolist() for name, value in holder.answer(request).items()}
    except ValueError as error:
        return str(error)


@functools.cache
def exact_requests():
    """One of each kind that does not sample."""
    spy = Spy(rj.Holder(X, Y))
    robust = RadoClassifier(regularizer=None, class_weight={1: 2.0}).fit_holders([spy])
    robust.score_holders([spy])
    RadoClassifier(omega="auto").fit_holders([spy])
    rj.fit_holders([spy], rj.LOG_EXP)
    found = {str(request["kind"]): request for request in spy.requests}
    for kind in ("products", "rays"):
        found[kind] = found["step"] | message(kind=kind, directions=np.eye(3))
        found[kind].pop("moments", None)
    return [request | message(class_weights=[1.0, 2.0]) for request in found.values()]


@np.errstate(invalid="ignore")  # Bytes in the other order can be a signalling NaN.
def test_a_reply_depends_on_the_rows_and_its_own_request_alone():
    rng, used, requests = np.random.default_rng(0), rj.Holder(X, Y), exact_requests()
    assert len(requests) == 9
    for trial in range(180):
        request = requests[trial % len(requests)]
        name = rng.choice([name for name, value in request.items() if value.dtype.kind == "f"])
        value = np.asarray(request[name] * rng.choice([1, 2]), rng.choice([">f8", "<f8", ">f4"]))
        # The same bytes in the other order are other numbers, and the same numbers other bytes.
        twins = [value, value.view(value.dtype.newbyteorder()), value.astype("<f8")]
        for k in rng.permutation(3):
            fresh = outcome(rj.Holder(X, Y), request | {name: twins[k].astype(float)})
            assert outcome(used, request | {name: twins[k]}) == fresh


def test_a_stray_field_of_a_private_request_changes_nothing():
    schema = rj.Schema(numbers=["x"], classes=[0, 1], bounds={"x": (0, 1)}, missing="drop")
    request = message(version=5, kind="private_center", nonce="n", rho=0.1, delta=1e-6)
    request |= message(center=[0.0], factors=[1.0], pair="multinomial")
    request |= message(theta=np.zeros(4), whitening=np.eye(4))
    none, one = (rj.Holder(pd.DataFrame({"x": [x]}), [1], schema=schema) for x in (np.nan, 0.5))
    assert outcome(none, request) == outcome(one, request) and one.spent == (0, 0)


def test_listing_the_inverse_of_a_key_takes_no_mask_off():
    victim, other = SiteKey.generate(), SiteKey.generate()
    u = int.from_bytes(bytes.fromhex(other.public), "little")
    inverse = pow(u, -1, 2**255 - 19).to_bytes(32, "little").hex()
    # The two keys share one secret with the victim, so their masks could cancel.
    with pytest.raises(ValueError, match="twice"):
        Group(victim, [victim.public, other.public, inverse])


def secure_sites(places, **options):
    return [rj.Holder(X[k::3], Y[k::3], secure=group, **options) for k, group in enumerate(places)]


def test_a_request_replayed_to_a_rebuilt_or_unpickled_holder_is_refused():
    spies = list(map(Spy, secure_sites(places := groups(3))))
    copy = pickle.loads(pickle.dumps(spies[0].holder))
    rj.fit_holders(spies, rj.SQUARE_MEAN_VARIANCE)
    rows = [*range(0, 240, 3), 1]
    for again in (rj.Holder(X[rows], Y[rows], secure=places[0]), copy):
        with pytest.raises(ValueError, match="restarted"):
            again.answer(spies[0].requests[-1])


def test_a_restart_ends_the_fit_by_name_and_masks_cost_one_exchange():
    class Restarting(Spy):
        name = "north"

        def answer(self, request):
            if len(self.requests) == 3:
                self.holder = secure_sites(places)[0]
            return super().answer(request)

    first, *others = secure_sites(places := groups(3))
    holders = [Restarting(first), *others]
    with pytest.raises(rj.HolderError, match=r"\(north\).*restarted"):
        rj.fit_holders(holders, rj.LOG_EXP)
    masked, plain = (rj.fit_holders(h, rj.LOG_EXP) for h in (holders, secure_sites([None] * 3)))
    assert masked.converged and masked.num_exchanges == plain.num_exchanges + 1


def test_class_weights_do_not_single_out_a_levels_one_positive():
    level = np.arange(240) < 25
    y = np.where(level, np.arange(240) == 0, Y > 0)
    holder = rj.Holder(np.column_stack([X, level]), y, policy=rj.Policy())
    RadoClassifier().fit_holders([holder])
    with pytest.raises(rj.HolderError, match="min_cell"):
        RadoClassifier(class_weight="balanced").fit_holders([holder])
    for weights in ([1.0, 0.0], [1.0, 1.001]):
        request = message(version=5, kind="summary", nonce="n", class_weights=weights)
        assert "min_cell" in outcome(holder, request)


def test_a_request_cannot_lower_the_smallest_cell():
    holder = rj.Holder(X, Y, policy=rj.Policy(min_cell=5))
    request = message(version=5, kind="scores", nonce="n", pair=rj.LOG_EXP.name, mu=1.0)
    request |= message(models=[[1.0, 0, 0]], intercepts=[0.0], smallest_cell=1)
    for edge in np.sort(X[:, 0])[-8:]:  # A refusal at some of these would give the top value.
        bins = holder.answer(request | message(edges=[[edge - 1e-9, 1e9]]))["bins"]
        assert bins[bins > 0].min() >= 5


def test_a_sum_past_the_fixed_points_range_spoils_the_total_and_names_no_site():
    class Magnifying(Spy):
        def answer(self, request):
            return super().answer(request | message(inverse_units=np.full(3, 1e18)))

    spies = list(map(Magnifying, secure_sites(groups(3))))
    with pytest.raises(rj.HolderError, match=r"^The masks did not cancel.*too large"):
        rj.fit_holders(spies, rj.LOG_EXP)
    assert not np.isin(sum(spy.replies[-1]["masked"][-1] for spy in spies), (0, 2**32 - 1)).any()


def test_the_size_limit_does_not_give_the_number_of_rows(monkeypatch):
    scores = next(request for request in exact_requests() if request["kind"] == "scores")
    step = next(request for request in exact_requests() if request["kind"] == "step")
    monkeypatch.setenv("RADOJAX_MAX_GIB", "1e-6")
    assert "loss" in rj.Holder(X, Y).answer(scores)
    refusal = outcome(rj.Holder(scipy.sparse.csr_array(X), Y), step | message(center=np.ones(3)))
    assert "sparse" in refusal and not re.search(r"\d", refusal)


def test_an_integer_past_float64s_digits_is_read_and_never_quoted():
    table = pa.table({"x": [2**53 + 1, 3], "y": [0, 1]})
    holder = rj.Holder(
        table, "y", schema=rj.Schema(numbers=["x"], classes=[0, 1]), min_examples=1, policy=None
    )
    assert holder.release()["mean"] == pytest.approx(2.0**52)


def test_the_stricter_min_examples_holds():
    rows = X[:8, :1], np.arange(8) % 2
    assert rj.Holder(*rows, policy=rj.Policy(min_examples=5)).release()["total_weight"] == 8
    with pytest.raises(ValueError, match="min_examples = 10"):
        rj.Holder(*rows, min_examples=10, policy=rj.Policy(min_examples=5)).release()


BUDGET = Budget(0.6, 1e-6, np.zeros(3), np.ones(3))


def capped(ledger):
    return rj.Holder(X, Y, policy=rj.Policy(epsilon=1.0, delta=1e-6), ledger=ledger)


def test_holders_on_one_ledger_share_one_cap(tmp_path):
    def releases(holder):
        with contextlib.suppress(ValueError):
            return holder.release(privacy=BUDGET)

    holders = [capped(tmp_path / "ledger") for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert sum(release is not None for release in pool.map(releases, holders)) == 2
    assert all(0.8 < holder.spent.epsilon < 1 for holder in holders)


def test_a_charge_that_lost_its_newline_still_counts(tmp_path):
    capped(path := tmp_path / "ledger").release(privacy=BUDGET)
    path.write_bytes(path.read_bytes().rstrip())
    capped(path).release(privacy=BUDGET)
    assert capped(path).spent.epsilon > 0.8


def test_a_write_to_a_full_disk_is_rolled_back(tmp_path):
    holder = capped(path := tmp_path / "ledger")
    holder.release(privacy=BUDGET)
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 20, limits[1]))
    try:
        with pytest.raises(OSError):
            holder.release(privacy=BUDGET)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == before
    holder.release(privacy=BUDGET)
    assert capped(path).spent == holder.spent


def test_spent_is_stated_at_the_caps_delta_whatever_the_request_says():
    holder = rj.Holder(X, Y, policy=rj.Policy())
    request = message(version=5, kind="private_spreads", nonce="n", rho=1.5, delta=0.999)
    holder.answer(request | message(center=np.zeros(3), factors=np.ones(3)))
    assert holder.spent.delta == 1e-6 and 9 < holder.spent.epsilon < 10
