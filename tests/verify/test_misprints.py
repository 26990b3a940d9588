"""Each misprint in docs/mathematics.md that can be computed: the printed form fails, ours holds.

Equation (32) is in test_equivalence.py, and the table's width for qsar at the end of this file.
"""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import radojax as rj
from radojax import verify
from tests import oracles
from tests.helpers import examples, paper_data

Z, MU = np.array([0.7, -1.3, 0.2]), 2.5


def only_ours(truth, printed, ours):
    assert ours == pytest.approx(truth, rel=1e-5)
    assert printed != pytest.approx(truth, rel=1e-2)


def conjugate(phi, z):
    return -minimize_scalar(lambda p: phi(p) - p * z).fun


def phi_r(q):
    return q**2 / 2


def phi_s(p):
    return phi_r(p) + phi_r(1 - p)


def test_equation_17():
    truth = -verify.rado_game([0.7], rj.SQUARE_MEAN_VARIANCE).value
    only_ours(truth, printed=conjugate(phi_r, -0.7), ours=conjugate(phi_s, -0.7))


def test_lemma_3():
    only_ours(conjugate(phi_s, 0.7), printed=-1 / 4 + 1.7**2 / 4, ours=-1 / 2 + 1.7**2 / 4)


def test_corollary_4():
    truth = MU * sum(conjugate(phi_s, -z / MU) for z in Z)
    loss = float(rj.SQUARE_MEAN_VARIANCE.example_loss(Z, MU))
    only_ours(truth, printed=MU * loss / 4 + MU * 3 / 4, ours=MU * loss / 4 - MU * 3 / 2)


def test_corollary_8():
    pair, s = rj.LINEAR_MEAN, oracles.subsets(3) @ Z
    loss, rado_loss = float(pair.example_loss(Z, MU)), float(pair.rado_loss(s, MU))
    only_ours(-verify.example_game(Z, pair, mu=MU).value, printed=loss / 2, ours=MU * loss / 2)
    only_ours(-verify.rado_game(Z, pair, mu=MU).value, printed=rado_loss, ours=MU * rado_loss)


def test_equation_44():
    rados, theta = rj.all_rados(*examples(3, 3)), Z
    moved = rj.regularize_rados(theta, rados, rj.LOG_EXP, rj.Lasso(1.0))
    before, cost = float(rados.values[5] @ theta), np.abs(theta).sum()
    only_ours(float(moved.values[5] @ theta), printed=before + cost, ours=before - cost)


def test_the_range_of_b_after_equation_60():
    z = np.linspace(0.01, 0.999, 500)

    def g(b):
        return -np.log1p(-z * z) - 2 * b * np.arctanh(z) + 2 * b * z - z * z + 2 * b * z**3 / 3

    assert g(3).min() < 0 <= g(3 / 11).min()


def test_equation_71():
    rados, reg = np.array([[1.0], [0.9]]), rj.LInf(0.2)
    result = rj.boost(rados, regularizer=reg, num_rounds=30)
    theta, g = float(result.theta[0]), float(np.abs(result.edges).min())
    assert 0.2 / g <= 3 / 11
    log_loss, bound = np.log(np.exp(-rados * theta).mean()), -(g**2) * 0.2 * 30 / 2
    assert log_loss + 0.2 * theta <= bound < log_loss + 0.2 * theta**2


def test_equations_72_to_83_take_omega_as_one():
    rados, reg = np.array([[10.0], [9.0]]), rj.Slope(50.0)
    result = rj.boost(rados, regularizer=reg, num_rounds=30)
    g, xi = float(np.abs(result.edges).min()), oracles.slope_weights(1, 0.1)[0]
    # The printed condition is met and yet the risk is above 1. With ω, the condition is not met.
    assert xi <= 3 * g / 11 * 10 < 50 * xi and result.log_risk[-1] > 0


def test_equations_76_and_79():
    # They bound each picked feature's cost ξ_rank/π*_k, which sets the ω that Theorem 11 admits.
    rados, reg = np.array([[2.0, 1.0, -1.0], [1.0, -0.5, 4.0], [-1.0, 0.9, 3.0]]), rj.Slope(1e-3)
    result = rj.boost(rados, regularizer=reg, num_rounds=6)
    largest_cost = (
        3 * float(np.abs(result.edges).min()) / 11 / verify.largest_omega(result, rados, reg)
    )
    xi, largest = oracles.slope_weights(3, 0.1), np.abs(rados).max(0)
    costs = (xi[np.argsort(np.argsort(-np.abs(result.theta)))] / largest)[
        np.asarray(result.features)
    ]
    assert largest_cost == pytest.approx(costs.max(), rel=1e-5)
    # As printed, every cost would be at least ξ_1/M. They are at most that.
    assert costs.min() < largest_cost <= xi[0] / largest.min() * (1 + 1e-5)


def test_qsar_has_41_features():
    assert paper_data("qsar")[0].shape[1] - 1 == 41
