import cvxpy as cp
import jax.numpy as jnp
import numpy as np
import pytest

import radojax as rj
from radojax import verify
from tests import oracles
from tests.helpers import KEY, each_pair, uses_cvxpy

Z = np.array([0.7, -1.3, 0.2, -0.4])
POSITIVE = (0, np.inf)


def entropy(q):
    return q * jnp.log(q) - q


def quadratic(q):
    return q**2 / 2


def quartic(q):
    return q**4


def cvxpy_games(phi, bounds, mu_e, mu_r):
    p, q = cp.Variable(4), cp.Variable(16)
    on_examples = oracles.minimise(
        Z @ p + mu_e * cp.sum(phi(p) + phi(1 - p)), bounds(p) + bounds(1 - p)
    )
    cost = oracles.subsets(4) @ Z @ q + mu_r * cp.sum(phi(q))
    return (p, on_examples), (q, oracles.minimise(cost, [cp.sum(q) == 1, *bounds(q)]))


def assert_solves(games, expected):
    for game, (variable, value) in zip(games, expected, strict=True):
        assert game.value == pytest.approx(value, abs=1e-7)
        np.testing.assert_allclose(game.weights, variable.value, atol=1e-4)


@uses_cvxpy
@each_pair
def test_closed_forms_match_cvxpy(pair):
    phi, bounds = [
        (lambda x: -cp.entr(x) - x, lambda x: []),
        (lambda x: x**2 / 2, lambda x: []),
        (lambda x: 0 * x, lambda x: [x >= 0, x <= 1]),
        (lambda x: 0 * x, lambda x: [x >= 1 / 16, x <= 0.5]),
    ][rj.PAIRS.index(pair)]
    mu_r = verify.rado_mu(pair, 4, mu=1.7)
    expected = cvxpy_games(phi, bounds, 1.7, mu_r)
    assert_solves(
        (verify.example_game(Z, pair, mu=1.7), verify.rado_game(Z, pair, mu=mu_r)), expected
    )
    b = verify.game_constant(pair, 4, mu=1.7)
    assert b == pytest.approx(expected[0][1] - expected[1][1], abs=1e-7)
    assert verify.proportionate(KEY, pair, num_examples=4, mu_e=1.7, mu_r=mu_r).ok


@uses_cvxpy
@pytest.mark.parametrize("domain", [(-np.inf, np.inf), (0, 0.7)])
def test_numerical_games_match_cvxpy(domain):
    limits = (lambda x: [x >= 0, x <= 0.7]) if domain[0] == 0 else (lambda x: [])
    games = (
        verify.example_game(Z, quartic, mu=0.8, domain=domain),
        verify.rado_game(Z, quartic, mu=9.0, domain=domain),
    )
    assert_solves(games, cvxpy_games(quartic, limits, 0.8, 9.0))


@pytest.mark.parametrize(
    ("generator", "options", "holds"),
    [
        (entropy, {"domain": POSITIVE}, True),
        (entropy, {"domain": POSITIVE, "mu_e": 0.03, "mu_r": 0.03}, True),
        (entropy, {"domain": POSITIVE, "mu_r": 1.5}, False),
        (entropy, {"domain": POSITIVE, "mu_r": 1 + 1e-6}, False),
        (quadratic, {"mu_e": 2.5, "mu_r": 80.0}, True),
        (quadratic, {}, False),
        (quartic, {}, False),
        (quartic, {"num_examples": 1}, True),
        (rj.SQUARE_MEAN_VARIANCE, {"mu_r": 1.0}, False),
    ],
)
def test_proportionate_and_its_negative_controls(generator, options, holds):
    report = verify.proportionate(KEY, generator, **options)
    assert [check.ok for check in report.checks[:2]] == [holds, holds], report
    assert report.ok == holds


def test_lemma_4_admits_only_the_symmetrised_generator():
    def scaled(p):
        return p**2 + (1 - p) ** 2 + 3

    assert verify.proportionate(KEY, quadratic, mu_r=64.0, example_generator=scaled).ok
    report = verify.proportionate(KEY, quadratic, mu_r=32.0, example_generator=quadratic)
    assert not report.checks[-1].ok


@pytest.mark.parametrize(
    ("generator", "options", "message"),
    [
        (entropy, {}, "say so"),
        (lambda q: -(q**2), {}, "strictly convex"),
        (quadratic, {"domain": (0.1, 1)}, "domain must be"),
        (quadratic, {"num_examples": 15}, "at most 14"),
    ],
)
def test_unusable_generators_are_refused(generator, options, message):
    with pytest.raises(ValueError, match=message):
        verify.proportionate(KEY, generator, **options)


def test_the_verifier_finds_the_rado_games_mu():
    assert verify.proportionate(KEY, rj.SQUARE_MEAN_VARIANCE, mu_e=3.0).ok
    found = verify.proportionate(KEY, quadratic, mu_e=3.0, mu_r="auto")
    assert found.ok and "mu_r = 96" in found.title
    assert "It passes with mu_r = 32." in verify.proportionate(KEY, quadratic).notes
    assert "No other mu_r would pass." in verify.proportionate(KEY, quartic, mu_r="auto").notes
    with pytest.raises(
        ValueError, match=r"domain \(0, 1\), but its slope does not rise near 0\.\d"
    ):
        verify.proportionate(KEY, lambda q: -(q**2), domain=(0, 1))
