"""What users stored with any release still opens. The fixtures were written by those releases."""

import hashlib
import pickle
import shutil

import jax
import numpy as np
import pandas as pd
import pytest

import radojax as rj
from tests.helpers import KEY, ROOT, examples

FIXTURES = ROOT / "tests/fixtures"
each_release = pytest.mark.parametrize(
    "release", ["0.1.0", "0.2.0", "0.3.0", "0.4.0", "0.5.0", "0.6.0"]
)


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
@pytest.mark.parametrize("release", ["0.3.0", "0.4.0", "0.5.0", "0.6.0"])
def test_a_pickled_study_goes_on(release):
    study = pickle.loads((FIXTURES / f"pickles-{release}.pkl").read_bytes())["study"]
    frame, sites, model = pd.DataFrame(study["frame"]), study["sites"], study["model"]
    again = rj.estimators.RadoClassifier(regularizer=None).fit_holders(
        sites, formula=study.get("formula")
    )
    np.testing.assert_allclose(model.predict_proba(frame), again.predict_proba(frame), atol=1e-6)
    assert str(study["summary"]) == str(model.summary()) == str(again.summary())
    assert model.score_holders(sites).loss == pytest.approx(study["scores"].loss)
    assert sites[0].spent == pytest.approx((1.0, 1e-6)) and study["solution"].converged
    assert all(map(repr, study["others"]))


def test_a_released_sites_folder_opens_and_its_ledger_still_counts(tmp_path, capsys):
    folder = shutil.copytree(FIXTURES / "site-0.3.0", tmp_path / "site")
    rj.secure.SiteKey(bytes([1] * 32)).save(folder / "site.key")
    settings = folder / "site.toml"
    settings.write_text("trust_learner = true\n" + settings.read_text("utf-8"), "utf-8")
    rj.site.run(settings, check_only=True)
    assert "30 rows, 0 dropped" in capsys.readouterr().out
    holder = rj.Holder([[1.0]], [1], policy=rj.Policy(), ledger=folder / "ledger.jsonl")
    assert 1.1 < holder.spent.epsilon < 1.7


def test_version_2_of_the_rado_file_and_the_moment_file_open():
    rados, moments = (rj.load_rados(FIXTURES / f"{n}.npz") for n in ("rados-v2", "moments-v1"))
    for stored in (rados, moments):  # The rows are (3, 1) and (5, 1), of weights 1 and 4.
        assert stored.center.tolist() == [-8.5, -1.5] and stored.total_weight == 5
        assert stored.constants.tolist() == [0, 1] and stored.feature_names == ("x", "one")
    assert rados.offsets.shape == (4, 2) and moments.covariance[0].tolist() == [27.25, 5.75]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_pickled_results_and_a_model_of_three_classes_open():
    saved = pickle.loads((FIXTURES / "pickles-0.4.0.pkl").read_bytes())
    model, probabilities = saved["three"]
    np.testing.assert_allclose(model.predict_proba(saved["X"]), probabilities)
    assert saved["lenient"].release()["label_sum"] == -10  # It still has no policy.
    rados, moments, run, fit, _ = saved["results"]
    assert rj.verify.boosting_bound(run, rados).ok and not fit.is_estimate
    assert rj.fit_rados(moments, rj.LOG_EXP).converged and all(map(repr, saved["results"]))


def test_version_3_of_the_rado_file_and_version_2_of_the_moment_file_open():
    rados, moments = (rj.load_rados(FIXTURES / f"{n}.npz") for n in ("rados-v3", "moments-v2"))
    for stored in (rados, moments):  # The rows are 3, 5 and 9, of which the first is positive.
        assert stored.class_sizes.tolist() == stored.class_weights.tolist() == [2, 1]
        assert stored.class_means.tolist() == [[7], [3]]
        assert stored.class_spreads.tolist() == [[2], [0]]
    assert rados.class_offsets.shape == (4, 2) and rados.least_label == -1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_pickled_booster_gives_probabilities_only_if_it_was_calibrated():
    old, new = (
        pickle.loads((FIXTURES / f"pickles-{v}.pkl").read_bytes()) for v in ("0.1.0", "0.4.0")
    )
    with pytest.raises(ValueError, match="Fit it again"):
        old["models"]["boost"].predict_proba(old["X"])
    model = new["models"]["boost"]
    assert model._is_calibrated_ == (not model.keep_best)
