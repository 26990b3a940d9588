import jax
import jax.numpy as jnp
import numpy as np
import pytest

import radojax as rj
from radojax import verify
from radojax.verify import _enumerated, _equivalence
from tests import oracles
from tests.helpers import KEY, each_pair, regularizer


def square_with(rado_loss, scale=lambda value, m: m + 4 * value, shift=0.25):
    return rj.LossPair(
        "own",
        lambda z, mu: jnp.square(1 - z / mu).sum(),
        rado_loss,
        scale,
        shift=shift,
        smooth=True,
    )


def mean_variance(s, mu):
    return jnp.var(s / mu) - jnp.mean(s / mu)


@each_pair
@pytest.mark.parametrize(("m", "name"), [(1, None), (12, "slope"), (18, "ridge-full")])
def test_the_four_pairs_pass(pair, m, name):
    reg = name and regularizer(name, 0.7, 4)[0]
    for mu in (1e-3, 2.5, 1e3):
        report = verify.equivalence(KEY, pair, num_examples=m, mu=mu, regularizer=reg)
        assert report.ok and report.worst_input is None, report
    assert not jax.config.jax_enable_x64


@each_pair
def test_streaming_gives_the_loss_of_the_enumerated_rados(pair, x64):
    # A common shift is no subset sum, so the identity under test could not supply this value.
    z = np.random.default_rng(0).normal(size=17)
    v = (oracles.subsets(17) @ z + 0.3) / 2
    expected = [np.log(np.exp(-v).mean()), v.var() - v.mean(), (-v).max(), -v.mean()]
    streamed = jax.jit(_equivalence._rado_loss)(pair, z, 0.3, 2.0)
    assert streamed == pytest.approx(expected[rj.PAIRS.index(pair)], rel=1e-12)


def test_equation_32_as_printed_holds_only_at_mu_one():
    printed = square_with(lambda s, mu: mu * jnp.var(s / mu) - jnp.mean(s / mu))
    assert verify.equivalence(KEY, printed, mu=1).ok and not verify.equivalence(KEY, printed).ok
    assert not verify.equivalence(KEY, printed, mu=2.5).ok
    assert verify.equivalence(KEY, square_with(mean_variance), mu=2.5).ok


@pytest.mark.parametrize(
    ("pair", "failed"),
    [
        (square_with(mean_variance, lambda value, m: m + 4 * value + 1e-6), "value"),
        (square_with(mean_variance, lambda value, m: (m + 4 * value) * (1 + 1e-6)), "value"),
        (square_with(lambda s, mu: jax.lax.stop_gradient(mean_variance(s, mu))), "gradient"),
        (square_with(lambda s, mu: mean_variance(s, mu) + 0 * jnp.exp(s).sum()), "no overflow"),
    ],
    ids=["offset", "factor", "gradient only", "overflow"],
)
def test_slightly_wrong_pairs_fail(pair, failed):
    report = verify.equivalence(KEY, pair)
    assert not report and failed in [check.name for check in report.checks if not check.ok]
    assert report.worst_input["z"].shape == (report.worst_input["m"],)
    assert "FAILED" in str(report) and "Worst input" in str(report)


def test_a_wrong_shift_fails_theorem_7():
    pair = square_with(mean_variance, shift=0.5)
    assert not verify.equivalence(KEY, pair, regularizer=rj.Lasso(0.1)).ok


def test_other_subgradients_at_a_kink_are_no_failure():
    pair = rj.LossPair(
        "relu",
        lambda z, mu: jax.nn.relu(-z / mu).sum(),
        lambda s, mu: (-s / mu).max(),
        lambda v, m: v,
    )
    assert verify.equivalence(KEY, pair).ok


def test_oversized_requests_are_refused():
    with pytest.raises(ValueError, match="at most 30"):
        verify.equivalence(KEY, rj.LOG_EXP, num_examples=31)
    with pytest.raises(ValueError, match="at most 22"):
        verify.equivalence(KEY, square_with(mean_variance), num_examples=23)


def test_reports_render():
    report = verify.Report("a < b", (verify.Check("gap", np.nan, 1.0, {"z": 1}),), ("A note.",))
    assert not report.ok and report.worst_input == {"z": 1}
    assert str(report).splitlines()[2].split() == ["gap", "nan", "1.0e+00", "FAILED"]
    assert "a &lt; b" in report._repr_html_() and "<td>FAILED</td>" in report._repr_html_()


def test_a_pair_that_ignores_mu_fails_and_an_overflow_is_explained():
    log = rj.LOG_EXP
    deaf = rj.LossPair(
        "deaf",
        lambda z, mu: log.example_loss(z),
        lambda s, mu: log.rado_loss(s),
        log.to_example_scale,
    )
    assert "ignores mu" in str(verify.equivalence(KEY, deaf)) and not verify.equivalence(KEY, deaf)
    naive = rj.LossPair(
        "naive",
        lambda z, mu: jnp.log1p(jnp.exp(-z / mu)).sum(),
        log.rado_loss,
        log.to_example_scale,
    )
    report = verify.equivalence(KEY, naive)
    assert [check.name for check in report.checks if not check.ok] == ["no overflow"]
    assert "overflowed" in report.notes[0] and "identities hold on the others" in report.notes[0]


def test_the_enumerated_checks_pass_and_can_fail(monkeypatch):
    assert verify.moments(KEY).ok and verify.multinomial(KEY, num_classes=4).ok
    moments, value = _enumerated.rado_moments, _enumerated._value_and_gradient
    monkeypatch.setattr(_enumerated, "rado_moments", lambda X, y, theta: moments(X, y))
    monkeypatch.setattr(
        _enumerated, "_value_and_gradient", lambda fit, t: value(fit, t * (1 + 1e-8))
    )
    assert not verify.moments(KEY).ok and not verify.multinomial(KEY).ok
    with pytest.raises(ValueError, match="past the limit"):
        verify.multinomial(KEY, num_examples=15)
