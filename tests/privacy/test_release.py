"""Tests that draw real noise say how often they would fail by chance: under 1e-6 in all."""

import functools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.stats import chi2, norm
from sklearn.linear_model import RidgeClassifier

import radojax as rj
from radojax import privacy
from radojax.estimators import RadoClassifier
from radojax.holders.site import PrivateRows
from tests import tables
from tests.helpers import ROOT, examples, run_python, unruled

X, Y = examples(4000, 3, float)


def exact_sums(X, signs, budget):
    """A release before its noise, as one vector of integers."""
    bounds = np.outer([-np.inf, np.inf], np.ones(X.shape[1]))
    sums = PrivateRows(X, signs, bounds, budget.center, privacy.inverse(budget.scale)).moments(True)
    assert sums.sensitivity**2 >= 2 * 2**60
    return np.concatenate([value.ravel() for value in sums.values.values()])


def budget(epsilon=1.0, d=3, center=0.0, delta=1e-6):
    return privacy.Budget(epsilon, delta, np.full(d, center), np.ones(d))


@pytest.mark.parametrize("d", [1, 4, 37])
def test_one_hostile_row_moves_the_sums_by_at_most_the_sensitivity(d, dtype):
    rng, info = np.random.default_rng(d), np.finfo(dtype)
    others, signs = rng.normal(size=(50, d)).astype(dtype), rng.choice([-1.0, 1.0], 51)
    largest = 0
    for trial in range(300):
        direction = rng.normal(size=d) * (rng.random(d) < 0.7)
        radius = (
            (1 + rng.integers(-3, 4) * info.eps) * d**0.5 / max(np.linalg.norm(direction), 1e-9)
        )
        size = [0, float(info.smallest_subnormal), radius, 1, 1e10, float(info.max) / 8][trial % 6]
        row = (size * direction).astype(dtype)
        scale = 10.0 ** rng.choice([0, 0, -300, 300], d)
        public = privacy.Budget(1, 1e-6, rng.choice([0, 0, -1e308], d), scale)
        public, at = (public if trial % 4 == 3 else budget(d=d)), rng.integers(51)
        with_row = exact_sums(np.insert(others, at, row, 0), signs, public)
        change = with_row - exact_sums(others, np.delete(signs, at), public)
        largest = max(largest, sum(int(entry) ** 2 for entry in change))  # Exact integers.
    assert 0.999 * 2 * 2**60 < largest <= 2 * 2**60


def clipped_sums(X, y):
    rows = np.column_stack([X, np.ones(len(X))])
    weights = np.minimum(1, rows.shape[1] ** 0.5 / np.linalg.norm(rows, axis=1))
    rows *= weights[:, None] / rows.shape[1] ** 0.5
    return (weights * y) @ rows, rows.T @ rows


@functools.cache
def releases():
    X, y = examples(20, 7, float)
    holder = unruled(X, y)
    return [holder.release(privacy=budget(d=7)) for _ in range(50)], clipped_sums(X, y)


def noise_is_as_stated(factor):
    """Each of the three chi-square tests fails by chance once in 1e8."""
    made, (first, second) = releases()
    sigma, upper = float(made[0]["sigma"]), np.triu_indices(8, 1)
    draws = (
        [(release["first"] - first) / sigma for release in made],
        [np.diag(release["second"] - second) / sigma for release in made],
        [(release["second"] - second)[upper] / (sigma / 2**0.5) for release in made],
    )
    intervals = [chi2.interval(1 - 1e-8, np.size(part)) for part in draws]
    totals = [np.square(factor * np.array(part)).sum() for part in draws]
    return [low < total < high for total, (low, high) in zip(totals, intervals, strict=True)]


def test_the_noise_has_the_stated_deviation_and_half_of_it_would_fail():
    assert noise_is_as_stated(1.0) == [True] * 3
    assert noise_is_as_stated(0.5) == [False] * 3


@pytest.mark.parametrize(
    ("epsilon", "delta"), [(0.01, 1e-6), (0.1, 1e-6), (1.0, 1e-6), (1.0, 1e-12), (8.0, 1e-6)]
)
def test_the_stated_epsilon_covers_the_exact_gaussian_mechanism(epsilon, delta):
    def exact(sigma):
        """The least ε of the Gaussian mechanism at this δ and sensitivity √2."""
        r = 2**0.5 / sigma
        return brentq(
            lambda e: norm.cdf(r / 2 - e / r) - np.exp(e) * norm.cdf(-r / 2 - e / r) - delta, 0, 100
        )

    release = unruled(X[:1], Y[:1]).release(privacy=budget(epsilon, delta=delta))
    assert release["epsilon"] == epsilon and release["delta"] == delta
    assert 0.8 * epsilon < exact(release["sigma"]) <= epsilon < exact(release["sigma"] / 2)


def test_a_file_holds_nothing_else_that_depends_on_the_rows(tmp_path):
    files = []
    # One row of one class, huge and in float32, gets no refusal and no warning.
    for rows, labels in ((X, Y > 0), (np.float32([[3e38, 0, -3e38]]), [1])):
        unruled(rows, labels).publish(tmp_path / "site", privacy=budget())
        files.append(dict(np.load(tmp_path / "site", allow_pickle=False)))
    assert set(files[0]) == {
        "format",
        "version",
        "epsilon",
        "delta",
        "sigma",
        "center",
        "scale",
        "first",
        "second",
    }
    assert [name for name in files[0] if not np.array_equal(*(f[name] for f in files))] == [
        "first",
        "second",
    ]


def test_learning_from_several_releases(tmp_path):
    frame = pd.DataFrame(X + 5, columns=["a", "b", "c"])
    unruled(frame[:1500], Y[:1500]).publish(tmp_path / "site", privacy=budget(100, center=5))
    other = unruled(frame[1500:][["c", "a", "b"]], Y[1500:]).release(privacy=budget(100, center=5))
    expected = RidgeClassifier().fit(frame, Y).predict(frame)
    # The noise is under 0.2 against sums near 700, so a 5% disagreement is many deviations away.
    for name in ("ridge", "lasso", None):
        model = RadoClassifier(loss="square", regularizer=name).fit_holders(
            [tmp_path / "site", other]
        )
        assert np.mean(model.predict(frame) == expected) > 0.95
    named = RadoClassifier(loss="square").fit_holders([other], classes=["no", "yes"])
    assert named.classes_.tolist() == ["no", "yes"]


@pytest.mark.parametrize("version", [1, 2])
def test_each_version_of_the_file_opens_and_the_learner_allows_for_its_noise(version):
    path, model = (
        ROOT / f"tests/fixtures/private-v{version}.npz",
        RadoClassifier(loss="square", regularizer=None),
    )
    with pytest.warns(UserWarning) as caught:  # Three rows are also drowned by the noise.
        model.fit_holders([path])
    assert any("biases" in str(warning.message) for warning in caught) == (version == 1)
    file = np.load(path)
    values, vectors = np.linalg.eigh(file["second"])
    assert values[0] < 0
    lifted = vectors * (values.clip(0) + 6**0.5 * file["sigma"]) @ vectors.T
    theta = np.linalg.solve(lifted, file["first"]) / 3**0.5
    np.testing.assert_allclose(model.coef_[0] * file["scale"], theta[:2], rtol=1e-5)
    file.close()


def test_what_cannot_be_combined():
    holder = unruled(X, Y)
    private, square = holder.release(privacy=budget()), RadoClassifier(loss="square")
    for use, message in (
        (lambda: square.fit_holders([private, holder]), "holder 0 is a private release"),
        (
            lambda: square.fit_holders([private, holder.release(privacy=budget(center=1))]),
            "holder 1.*another center",
        ),
        (lambda: square.fit_holders([private, private | {"version": np.array(1)}]), "do not add"),
        (lambda: RadoClassifier().fit_holders([private]), "only the square loss"),
        (lambda: rj.fit_holders([private], rj.SQUARE_MEAN_VARIANCE), "RadoClassifier"),
        (lambda: unruled(X, Y, sample_weight=Y**2).release(privacy=budget()), "sample_weight"),
        (lambda: holder.release(privacy=budget(d=2)), "cover the 3 features"),
        (lambda: privacy.Budget(0, 1e-6, [0], [1]), "epsilon"),
        (lambda: privacy.Budget(1, 0, [0], [1]), "delta"),
        (lambda: privacy.Budget(1, 1e-6, None, [1]), "center is required"),
        (lambda: privacy.Budget(1, 1e-6, [0], [0]), "scale must be"),
    ):
        with pytest.raises(ValueError, match=message):
            use()
    with pytest.raises(FileNotFoundError):
        holder.publish(ROOT / "missing" / "site", privacy=budget())
    assert holder.spent == (2.0, 2e-6)


def test_opendp_is_optional_and_its_features_are_left_alone(monkeypatch):
    code = "import sys, radojax.privacy; print('opendp' in sys.modules)"
    assert run_python("-c", code).strip() == "False"
    unruled(X, Y).release(privacy=budget())
    assert "contrib" not in sys.modules["opendp.mod"].GLOBAL_FEATURES
    monkeypatch.setitem(sys.modules, "opendp.prelude", None)
    with pytest.raises(ImportError, match="pip install opendp"):
        unruled(X, Y).release(privacy=budget())


def test_a_rare_risk_factor_stays_one():
    rows, y = tables.rare_factor()
    release = unruled(rows, y).release(privacy=privacy.Budget(100.0, 1e-6, [0, 0.02], [1, 0.14]))
    model = RadoClassifier(loss="square").fit_holders([release])
    assert model.coef_[0, 1] == pytest.approx(RidgeClassifier().fit(rows, y).coef_[1], abs=0.02)


def test_a_very_noisy_release_does_not_spoil_a_good_one():
    good, model = (
        unruled(X[:2000], Y[:2000]).release(privacy=budget(10)),
        RadoClassifier(loss="square"),
    )
    alone = model.fit_holders([good]).coef_
    for _ in range(10):
        noisy = unruled(X[2000:], Y[2000:]).release(privacy=budget(0.01))
        np.testing.assert_allclose(model.fit_holders([good, noisy]).coef_, alone, atol=0.03)


def test_releases_from_several_threads_all_succeed_and_are_all_charged():
    holder = unruled(X, Y)
    with ThreadPoolExecutor(8) as pool:
        made = list(pool.map(lambda k: holder.release(privacy=budget(1 + k % 4)), range(48)))
    assert len(made) == 48 and holder.spent.epsilon == 120


def test_publishing_to_a_folder_fails_before_it_spends(tmp_path):
    holder = unruled(X, Y)
    with pytest.raises(IsADirectoryError):
        holder.publish(tmp_path, privacy=budget())
    assert holder.spent == (0, 0)
