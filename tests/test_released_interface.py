"""Programs written against a release keep working.

The fixtures list each public name of a release, with its parameters and their defaults, and hold
objects that the release pickled.
"""

import functools
import hashlib
import importlib
import inspect
import json
import pickle
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import radojax as rj
from tests.helpers import KEY, ROOT, examples

FIXTURES = ROOT / "tests/fixtures"
each_release = pytest.mark.parametrize("release", ["0.1.0", "0.2.0", "0.3.0"])


def interface(release):
    names = json.loads((FIXTURES / f"interface-{release}.json").read_text(encoding="utf-8"))
    # These defaults gave wrong verdicts, and now choose μ to suit the pair.
    for name, parameter in (("equivalence", "mu"), ("proportionate", "mu_r")):
        key = f"radojax.verify:{name}"
        names[key] = names[key].replace(f" {parameter}=1.0", f" {parameter}=None")
    if (key := "radojax:batch_loss") in names:  # Its default estimated what it now computes.
        names[key] = names[key].replace("n=256; method='hadamard'", "n=None; method=None")
    return names


def written(parameter):
    default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
    return parameter.name + default


@each_release
def test_every_released_name_and_signature_binds(release):
    for name, released in interface(release).items():
        home, path = name.split(":")
        value = functools.reduce(getattr, path.split("."), importlib.import_module(home))
        if released is None:
            continue
        positional, _, keywords = (
            [item for item in part.split("; ") if item] for part in released.partition("*")
        )
        signature = inspect.signature(value)
        now = list(signature.parameters.values())
        # A parameter that had no default may have gained one.
        forms = [(parameter.name, written(parameter)) for parameter in now]
        assert all(item in form for item, form in zip(positional, forms, strict=False)), name
        assert all(any(item in form for form in forms) for item in keywords), name
        signature.bind(*positional, **{keyword.split("=")[0]: None for keyword in keywords})
        signature.bind(**{item.split("=")[0]: None for item in positional + keywords})


@pytest.mark.parametrize(
    ("method", "n", "digest"),
    [
        ("iid", 5, "3fcd210725b638c9"),
        ("iid", 600, "8f1525585fb7ebbe"),
        ("hadamard", 5, "d1cbcee43d6fef6e"),
        ("hadamard", 600, "c3d8753bfc602fa1"),
    ],
)
def test_a_seed_gives_the_released_subsets(method, n, digest):
    with jax.threefry_partitionable(True):
        rados = rj.sample_rados(jax.random.key(7), np.eye(70), np.ones(70), n, method=method)
    members = np.asarray(rados.values).astype(np.uint8)
    assert hashlib.sha256(members.tobytes()).hexdigest()[:16] == digest


class OwnNet(rj.Regularizer):
    """‖θ‖₁ + share·‖θ‖², written with every hook of version 0.1.0."""

    share: float = 0.5

    def bind(self, num_features, dtype):
        return super().bind(num_features, dtype)

    def penalty(self, theta):
        return jnp.abs(theta).sum() + self.share * (theta**2).sum()

    def penalty_prox(self, theta, weight):
        return (theta - jnp.clip(theta, -weight, weight)) / (1 + 2 * weight * self.share)

    def coordinate_costs(self, theta, steps):
        return jnp.abs(theta + steps) - jnp.abs(theta) + self.share * steps * (2 * theta + steps)

    def growth(self, direction):
        return jnp.where(direction.any(), jnp.inf, 0)

    def split(self, theta):
        return jnp.full_like(theta, 2 * self.omega * self.share), OwnLasso(self.omega)

    def on_subset(self, size):
        return self


class OwnLasso(rj.Regularizer):
    is_norm = True

    def penalty(self, theta):
        return jnp.abs(theta).sum()

    def penalty_prox(self, theta, weight):
        return theta - jnp.clip(theta, -weight, weight)

    def metric(self, curvature):
        return curvature

    def scaled_prox(self, theta, metric):
        return self.penalty_prox(theta, self.omega / metric)


@pytest.mark.parametrize("shape", [(60, 5), (30, 300)], ids=["tall", "wide"])
def test_a_regularizer_with_every_hook_and_a_pair_of_ones_own(shape):
    X, y = examples(*shape)
    X[:, -1] = 1
    pair = rj.LossPair("own", lambda z, mu: jax.nn.softplus(-z / mu).sum(), max, max, smooth=True)
    model = LogisticRegression(C=1 / 4, l1_ratio=0.5, solver="saga", tol=1e-10, max_iter=10**5)
    model.fit(X[:, :-1].astype(float), y)
    for loss in (pair, rj.LOG_EXP):
        fit = rj.fit_examples(X, y, loss, regularizer=rj.FreeIntercept(OwnNet(2.0)))
        assert fit.converged
        np.testing.assert_allclose(fit.theta, np.append(model.coef_, model.intercept_), atol=2e-3)
    own, net = (
        rj.boost(X, regularizer=r, num_rounds=9) for r in (OwnNet(2.0, 1), rj.ElasticNet(4))
    )
    assert own.features.tolist() == net.features.tolist()


def test_results_are_rebuilt_from_their_fields():
    X, y = examples(20, 3)
    tilted = rj.sample_tilted_rados(KEY, np.ones(3), X, y)
    for result in (tilted, rj.sample_rados(KEY, X, y, 4), rj.fit_examples(X, y, rj.LOG_EXP)):
        rebuilt = type(result)(**vars(result))
        jax.tree.map(np.testing.assert_array_equal, rebuilt, result)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@each_release
def test_pickles_predict_refit_and_answer(release):
    saved = pickle.loads((FIXTURES / f"pickles-{release}.pkl").read_bytes())
    X, y, models = saved["X"], saved["y"], saved["models"]
    stages = np.array(list(models["boost"].staged_predict(X)))
    np.testing.assert_array_equal(stages[[0, -1]], saved["stages"])
    assert saved["regularizer"]([1.0, -2.0, 5.0]) == 6
    for name, model in models.items():
        np.testing.assert_allclose(model.decision_function(X), saved["scores"][name], atol=1e-6)
        assert repr(model) and model.fit(X, y).score(X, y) > 0.65
    if "holder" in saved:
        assert saved["holder"].spent == (1.0, 1e-6) and saved["holder"].name == "north"
        across = rj.estimators.RadoClassifier(regularizer=None).fit_holders([saved["holder"]])
        np.testing.assert_allclose(across.decision_function(X), saved["scores"]["plain"], atol=1e-4)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_pickled_study_goes_on():
    study = pickle.loads((FIXTURES / "pickles-0.3.0.pkl").read_bytes())["study"]
    frame, sites, model = pd.DataFrame(study["frame"]), study["sites"], study["model"]
    again = rj.estimators.RadoClassifier(regularizer=None).fit_holders(sites)
    np.testing.assert_allclose(model.predict_proba(frame), again.predict_proba(frame), atol=1e-6)
    assert str(study["summary"]) == str(model.summary()) == str(again.summary())
    assert model.score_holders(sites).loss == pytest.approx(study["scores"].loss)
    assert sites[0].spent == pytest.approx((1.0, 1e-6)) and study["solution"].converged
    assert all(map(repr, study["others"]))


def test_a_released_sites_folder_opens_and_its_ledger_still_counts(tmp_path, capsys):
    folder = shutil.copytree(FIXTURES / "site-0.3.0", tmp_path / "site")
    rj.secure.SiteKey(bytes([1] * 32)).save(folder / "site.key")
    rj.site.run(folder / "site.toml", check_only=True)
    assert "30 rows, 0 dropped" in capsys.readouterr().out
    holder = rj.Holder([[1.0]], [1], policy=rj.Policy(), ledger=folder / "ledger.jsonl")
    assert 1.1 < holder.spent.epsilon < 1.7
