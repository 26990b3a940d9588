"""`omega="auto"`, against refits that leave each example out and against cross-validation."""

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import hinge_loss, log_loss

from radojax.estimators import RadoClassifier
from tests.helpers import examples, holders_of

X, Y = examples(120, 6, float)
WEIGHTS = 1.0 + np.arange(120) % 3


def auto(**options):
    return RadoClassifier(omega="auto", standardize=False, **options)


def left_out_margins(model, X, y, weights):
    """Each example's margin under a refit without it."""
    margins = []
    for i, less in enumerate(weights * (1 - np.eye(len(y)))):
        model.fit(X, y, sample_weight=less)
        margins.append(y[i] * (X[i] @ model.coef_.ravel() + model.intercept_))
    return np.ravel(margins)


@pytest.mark.parametrize("shape", [(120, 6), (30, 80)], ids=["tall", "wide"])
def test_the_curve_is_exact_for_the_square_loss_with_ridge(shape):
    (X, y), weights = examples(*shape, float), WEIGHTS[: shape[0]]
    model = auto(loss="square").fit(X, y, sample_weight=weights)
    assert model.omega_ == model.omegas_[model.omega_losses_.argmin()]
    for k in (0, len(model.omegas_) // 2):
        margins = left_out_margins(Ridge(model.omegas_[k]), X, y, weights)
        expected = np.average((1 - margins) ** 2, weights=weights)
        assert model.omega_losses_[k] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", ["ridge", "lasso", "elastic_net"])
def test_the_curve_is_close_for_the_logistic_loss(name):
    model = auto(regularizer=name).fit(X, Y, sample_weight=WEIGHTS)
    fixed = RadoClassifier(regularizer=name, omega=model.omega_, standardize=False)
    refit = fixed
    if name == "ridge":
        refit = LogisticRegression(C=0.5 / model.omega_, solver="newton-cholesky", tol=1e-9)
    losses = np.logaddexp(0, -left_out_margins(refit, X, Y, WEIGHTS))
    assert model.omega_losses_.min() == pytest.approx(np.average(losses, weights=WEIGHTS), rel=0.01)
    fixed.fit(X, Y, sample_weight=WEIGHTS)
    np.testing.assert_allclose(model.coef_, fixed.coef_, atol=2e-3)
    fitted = log_loss(Y, fixed.predict_proba(X), sample_weight=WEIGHTS)
    assert model.omega_losses_.min() > 1.02 * fitted  # So the fit's own loss would not have passed.


@pytest.mark.parametrize(
    "options",
    [{"loss": "hinge"}, {"regularizer": "slope"}, {"multi_class": "multinomial"}, {"n_rados": 512}],
    ids=str,
)
def test_folds_choose_for_the_other_models(options):
    X, y = examples(2100, 40, float, noise=1.5)
    y = np.digitize(y + X[:, 0], [-1, 1]) if "multi_class" in options else y
    model = auto(random_state=0, **options).fit(X[:100], y[:100])
    assert 0 < model.omega_losses_.argmin() < len(model.omegas_) - 1
    weak = RadoClassifier(omega=0.01, random_state=0, standardize=False, **options)

    def held_out_loss(model):
        if "loss" in options:
            return hinge_loss(y[100:], model.decision_function(X[100:]))
        return log_loss(y[100:], model.predict_proba(X[100:]))

    assert held_out_loss(model) < 0.7 * held_out_loss(weak.fit(X[:100], y[:100]))


def test_the_range_widens_at_either_end():
    rng = np.random.default_rng(0)
    noise = auto().fit(np.vstack([X, X]), np.append(Y, -Y))
    assert noise.omegas_[0] > auto().fit(X, Y).omegas_[0] and noise.omega_ > 1e3
    # The signal lies in a tiny difference between two columns, which any usual ω would hide.
    close = np.column_stack([X[:, 0], X[:, 0] + 0.01 * (Y + rng.normal(size=120))])
    model = auto().fit(close, Y)
    assert model.omega_ < 1e-3 and model.score(close, Y) > 0.75


@pytest.mark.parametrize("options", [{}, {"regularizer": "lasso"}, {"loss": "square"}], ids=str)
def test_holders_choose_what_the_pooled_rows_choose(options):
    pooled, across = (
        auto(**options).fit(X, Y),
        auto(**options).fit_holders(holders_of(X, Y, policy=None)),
    )
    assert across.omega_ == pytest.approx(pooled.omega_)
    np.testing.assert_allclose(across.omega_losses_, pooled.omega_losses_, rtol=2e-3)


def test_a_column_of_incomes_does_not_hide_the_others():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(2000, 3)), rng.normal(5e4, 2e4, 2000)]
    y = X[:, :3] @ [2, -1, 1] + rng.logistic(size=2000) > 0
    expected = LogisticRegression(solver="newton-cholesky").fit(X[:, :3], y).coef_
    np.testing.assert_allclose(auto().fit(X, y).coef_[:, :3], expected, rtol=0.05)


def test_three_classes_on_one_column():
    X, y = load_iris(return_X_y=True)
    assert auto(multi_class="multinomial").fit(X[:, 2:3], y).score(X[:, 2:3], y) > 0.9


@pytest.mark.parametrize("loss", ["square", "logistic"])
def test_the_lassos_path_starts_where_the_model_empties(loss):
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(60, 200)), rng.integers(0, 2, 60)
    model = auto(loss=loss, regularizer="lasso").fit(X, y)
    emptying = np.abs((y - y.mean()) @ X).max() * (4 if loss == "square" else 1)
    assert np.abs(model.omegas_ / emptying - 1).min() < 0.01
    assert np.count_nonzero(model.coef_) < 5


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(15))
def test_the_choice_is_near_the_best_of_a_wide_grid(seed):
    rng = np.random.default_rng(seed)
    loss = ["logistic", "square", "hinge"][seed % 3]
    regularizer = ["ridge", "lasso", "elastic_net", "slope", "linf"][seed % 5]
    (m, d), count = [(400, 5), (150, 20), (300, 1), (60, 80)][seed % 4], 2 + (seed % 6 == 0)
    X = rng.normal(size=(m + 3000, d))
    y = (
        1.5 * X[:, :3] @ rng.normal(size=(min(d, 3), count)) + rng.gumbel(size=(len(X), count))
    ).argmax(1)
    X *= 10.0 ** (rng.uniform(-4, 4) + rng.uniform(-2, 2, d) * (d < m / 8))
    options = {"loss": loss, "regularizer": regularizer, "standardize": False}
    options["multi_class"] = "multinomial" if loss == "logistic" else "ovr"

    def test_loss(model):
        if loss == "logistic":
            return log_loss(y[m:], model.predict_proba(X[m:]))
        shortfall = 1 - (2 * y[m:] - 1) * model.decision_function(X[m:])
        return np.mean(shortfall**2 if loss == "square" else shortfall.clip(0))

    sizes = X.std(0) ** (2 if regularizer == "ridge" else 1)
    omegas = np.geomspace(1e-2 * sizes.min(), 1e3 * sizes.max(), 16)
    grid = [RadoClassifier(omega=omega, max_steps=40, **options) for omega in omegas]
    best = min(test_loss(model.fit(X[:m], y[:m])) for model in grid)
    chosen = test_loss(RadoClassifier(omega="auto", **options).fit(X[:m], y[:m]))
    assert chosen < best * (1 + 15 / m)  # Fewer rows make the held-out loss noisier.
