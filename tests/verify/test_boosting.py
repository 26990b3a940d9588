import dataclasses

import numpy as np
import pytest

import radojax as rj
from radojax import verify
from tests.helpers import regularizer

THEOREMS = {
    "ridge": "Theorem 9",
    "ridge-full": "Theorem 9",
    "lasso": "Theorem 10",
    "linf": "Theorem 10",
    "slope": "Theorem 11",
}


def rados_of(seed, dtype=np.float32):
    rng = np.random.default_rng(seed)
    center, offsets = rng.uniform(0.3, 4) * rng.normal(size=5), rng.normal(size=(40, 5))
    return rj.Rados(center.astype(dtype), offsets.astype(dtype), 20)


def report_of(rados, reg, **options):
    result = rj.boost(rados, regularizer=reg, num_rounds=30, **options)
    return verify.boosting_bound(result, rados, regularizer=reg)


@pytest.mark.parametrize("name", THEOREMS)
def test_theorems_hold_where_their_conditions_do(name, dtype):
    applied = 0
    for seed in range(12):
        rados = rados_of(seed, dtype)
        limit = verify.largest_omega(
            rj.boost(rados, num_rounds=30), rados, regularizer(name, 1, 5)[0]
        )
        inside = report_of(rados, regularizer(name, 0.5 * limit, 5)[0])
        outside = report_of(rados, regularizer(name, 100.0, 5)[0])
        assert inside.ok and outside.ok, (inside, outside)
        applied += THEOREMS[name] in inside.gaps
        assert THEOREMS[name] not in outside.gaps and "does not hold" in str(outside)
    assert applied >= 8


def test_largest_omega_is_the_printed_condition():
    rados = rados_of(0)
    result, largest = rj.boost(rados, num_rounds=30), np.abs(rados.values).max(0)
    g, least = np.abs(result.edges).min(), largest.min()
    ridge = rj.Ridge(1.0, [1, 2, 3, 4, 5])
    assert verify.largest_omega(result, rados, ridge) == pytest.approx(2 / 7 * least**2 / 150, 1e-5)
    assert verify.largest_omega(result, rados, rj.LInf(1)) == pytest.approx(
        3 * g * least / 11, 1e-5
    )
    assert "max_edge is above" in str(report_of(rados, rj.Ridge(1e-9), max_edge=0.9999))
    assert "No theorem covers" in str(report_of(rados, rj.ElasticNet(0.1)))
    with pytest.raises(ValueError, match="must have a theorem"):
        verify.largest_omega(result, rados, rj.ElasticNet(1))


@pytest.mark.parametrize("center", [0.0, 0.05, 3.0, 1e3])
def test_long_float32_runs_pass(center):
    rados = rj.Rados(np.full(5, center), rados_of(1).offsets, 20)
    result = rj.boost(rados, regularizer=rj.Slope(0.1), num_rounds=10_000)
    report = verify.boosting_bound(result, rados, regularizer=rj.Slope(0.1))
    assert report.ok, report


@pytest.mark.parametrize("field", ["theta", "features", "edges", "steps", "log_risk"])
def test_a_tampered_trace_fails(field):
    rados, reg = rados_of(0), rj.Lasso(0.1)
    result = rj.boost(rados, regularizer=reg, num_rounds=30)
    values = getattr(result, field)
    changed = values.at[3].set((values[3] + 1) % 5 if field == "features" else values[3] - 0.003)
    tampered = dataclasses.replace(result, **{field: changed})
    assert not verify.boosting_bound(tampered, rados, regularizer=reg).ok


def test_other_rados_or_another_regularizer_fail():
    result = rj.boost(rados_of(0), regularizer=rj.Lasso(0.1), num_rounds=30)
    assert not verify.boosting_bound(result, rados_of(1), regularizer=rj.Lasso(0.1)).ok
    assert not verify.boosting_bound(result, rados_of(0)).ok
