"""Columns are matched by name wherever they have names, whichever library holds them."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import radojax as rj
from radojax.estimators import RadoClassifier
from tests import oracles
from tests.helpers import KEY, examples

X, Y = examples(200, 3, float)
SHUFFLE = [2, 0, 1]
FRAMES = {
    "pyarrow": lambda X, order: pa.table({"abc"[k]: X[:, k] for k in order}),
    "polars": lambda X, order: pl.DataFrame({"abc"[k]: X[:, k] for k in order}),
    "integers": lambda X, order: pd.DataFrame({(10, 20, 30)[k]: X[:, k] for k in order}),
    "positions": lambda X, order: pd.DataFrame(X)[order],
    "mixed": lambda X, order: pd.DataFrame({("a", 1, 2.5)[k]: X[:, k] for k in order}),
    "multi-index": lambda X, order: pd.DataFrame({("lab", "abc"[k]): X[:, k] for k in order}),
}
each_frame = pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)


@each_frame
def test_holders_in_different_orders_give_the_pooled_fit(frame):
    first, second = frame(X[:90], [0, 1, 2]), frame(X[90:], SHUFFLE)
    fit = rj.fit_holders([rj.Holder(first, Y[:90]), rj.Holder(second, Y[90:])], rj.LOG_EXP)
    np.testing.assert_allclose(fit.theta, oracles.logistic_optimum(X, Y, np.zeros(3))[1], atol=1e-6)


@each_frame
def test_moments_in_different_orders_merge_by_name(frame):
    first, second = frame(X[:90], [0, 1, 2]), frame(X[90:], SHUFFLE)
    merged = rj.merge_moments(rj.rado_moments(first, Y[:90]), rj.rado_moments(second, Y[90:]))
    np.testing.assert_allclose(merged.center, Y @ X / 2, rtol=1e-4)


@each_frame
def test_a_model_refuses_its_columns_in_another_order(frame):
    model = RadoClassifier().fit(frame(X, [0, 1, 2]), Y) if frame is not FRAMES["mixed"] else None
    if model is None:  # scikit-learn's own rule for names that are only partly text.
        with pytest.raises(TypeError, match="string names"):
            RadoClassifier().fit(frame(X, [0, 1, 2]), Y)
        return
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame(X, SHUFFLE))


@pytest.mark.parametrize("names", [["a", "a", "b"], [1, 1, 2], [1, "1", 2]])
def test_a_name_that_is_used_twice_is_an_error(names):
    with pytest.raises(ValueError, match="duplicate"):
        rj.Holder(pd.DataFrame(X, columns=names), Y)


def test_a_budget_is_read_by_name_and_a_mismatch_spends_nothing():
    holder = rj.Holder(pd.DataFrame(X, columns=list("abc")), Y)
    center, scale = pd.Series({"c": 3.0, "a": 1, "b": 2}), pd.Series({"b": 5.0, "c": 6, "a": 4})
    with pytest.raises(ValueError, match="'z'"):
        holder.release(privacy=rj.privacy.Budget(1, 1e-6, center.rename({"c": "z"}), scale))
    assert holder.spent == (0, 0)
    release = holder.release(privacy=rj.privacy.Budget(1, 1e-6, center, scale))
    assert release["center"].tolist() == [1, 2, 3] and release["scale"].tolist() == [4, 5, 6]


@pytest.mark.parametrize(
    "build",
    [
        lambda values: {"regularizer": rj.Lasso(3.0, weights=values)},
        lambda values: {"regularizer": rj.ElasticNet(3.0, weights=values)},
        lambda values: {"regularizer": rj.Ridge(3.0, gamma=values)},
        lambda values: {"init": values, "max_steps": 1},
    ],
    ids=["lasso", "elastic net", "ridge", "init"],
)
def test_per_feature_arguments_are_read_by_name(build):
    frame, values = pd.DataFrame(X, columns=list("abc")), np.array([0.1, 1.0, 3.0])
    named = pd.Series(values, list("abc")).iloc[SHUFFLE]
    for fit in (
        lambda **options: rj.fit_examples(frame, Y, rj.LOG_EXP, **options),
        lambda **options: rj.fit_holders([rj.Holder(frame, Y)], rj.LOG_EXP, **options),
    ):
        np.testing.assert_array_equal(fit(**build(named)).theta, fit(**build(values)).theta)


@pytest.mark.parametrize(
    "use",
    [
        lambda X, y: RadoClassifier().fit(X, y),
        lambda X, y: rj.fit_examples(X, y, rj.LOG_EXP),
        lambda X, y: rj.sample_rados(KEY, X, y, 4),
        rj.Holder,
    ],
)
def test_labels_in_another_order_are_refused(use):
    with pytest.raises(ValueError, match="another order"):
        use(pd.DataFrame(X), pd.Series(Y)[::-1])


def test_a_boolean_sparse_entry_that_is_repeated_is_one():
    rows, columns = np.nonzero(X > 0)
    twice = (np.ones(2 * len(rows), bool), (np.tile(rows, 2), np.tile(columns, 2)))
    coo = scipy.sparse.coo_array(twice, X.shape)
    starts = np.append(0, np.cumsum(2 * (X > 0).sum(1)))
    csr = scipy.sparse.csr_array((twice[0], np.repeat(columns, 2), starts), X.shape)
    for matrix in (coo, csr):
        for f in (
            lambda X: rj.rado_moments(X, Y).center,
            lambda X: rj.fit_examples(X, Y, rj.LOG_EXP).theta,
            lambda X: RadoClassifier(standardize=False).fit(X, Y).coef_,
            lambda X: rj.Holder(X, Y).release()["mean"],
        ):
            np.testing.assert_allclose(f(matrix), f(matrix.toarray()), atol=2e-3)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_date_column_is_named_and_never_becomes_a_number(frame):
    days = [datetime.datetime(2020, 1, 1) + datetime.timedelta(k) for k in range(200)]
    table = frame({"a": X[:, 0], "admitted": days})
    for use in (rj.Holder, rj.rado_moments, RadoClassifier().fit):
        with pytest.raises((TypeError, ValueError), match="admitted"):
            use(table, Y)


@pytest.mark.parametrize("names", [None, list("abcd")])
def test_the_one_cell_that_is_no_number_is_named(names):
    cells = pd.DataFrame(np.column_stack([X, X[:, 0]]), columns=names)
    cells.isetitem(3, ["130"] * 150 + ["?"] + ["7"] * 49)
    cells.columns = names or np.arange(4)
    for use in (rj.Holder, rj.rado_moments, RadoClassifier().fit):
        with pytest.raises(ValueError, match=r"'\?'") as error:
            use(cells, Y)
        assert "column 3" in str(error.value)
        assert "130" not in str(error.value) and "int64" not in str(error.value)


def test_repeated_column_names_are_refused():
    frame = pd.DataFrame(np.eye(3), columns=["a", "b", "a"])
    for use in (rj.rado_moments, lambda X, y: rj.fit_examples(X, y, rj.LOG_EXP)):
        with pytest.raises(ValueError, match=r"duplicate column names \['a'\]"):
            use(frame, [0, 1, 1])
