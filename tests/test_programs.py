"""Each computing function inside a larger JAX program, on four devices.

Every cell of the grid is traced, which is where JAX refuses a program. A few of each row also run.
"""

import functools
import os

import jax
import numpy as np
import pytest
from jax.experimental import checkify
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import radojax as rj
from tests.helpers import KEY, examples, run_python

TASKS = [np.stack(part) for part in zip(*(examples(16, 4, seed=s) for s in range(4)), strict=True)]
RIDGE, THETA = rj.Ridge(0.5), np.float32([0.5, -1, 0.25, 0])


def fit(pair, regularizer, **options):
    return lambda X, y: rj.fit_examples(X, y, pair, regularizer=regularizer, **options).theta


def head(pair, regularizer=RIDGE, copies=5, **options):
    def theta(X, y):
        X = X[:, :, None].repeat(copies, 2).reshape(16, -1)
        options.update(pair=pair, regularizer=regularizer)
        return rj.fit_multinomial(X, (y + 1) // 2, 3, **options).theta

    return theta


def rados(X, y, n=32, **options):
    return rj.sample_rados(KEY, X, y, n, **options)


SMOOTH = {
    "binary_loss": lambda X, y: rj.binary_loss(X, X > 0),
    "multiclass_loss": lambda X, y: rj.multiclass_loss(X, y + 1),
    "multiclass hinge": lambda X, y: rj.multiclass_loss(X, y + 1, pair=rj.HINGE_MAX),
    "batch_loss": lambda X, y: rj.batch_loss(None, X, y + 1, mask=y > -2),
    "sampled batch_loss": lambda X, y: rj.batch_loss(KEY, X, y + 1, n=8),
    "example_objective": lambda X, y: rj.example_objective(THETA, X, y, rj.LOG_EXP),
    "rado_objective": lambda X, y: rj.rado_objective(THETA, rados(X, y), rj.LOG_EXP),
    "edges": rj.edges,
    "all_rados": lambda X, y: rj.all_rados(X, y).offsets.max(0),
    "rados_from_signs": lambda X, y: rj.rados_from_signs(np.ones((2, 16)), X, y).values,
    "iid rados": lambda X, y: rados(X, y).values,
    "hadamard rados": lambda X, y: rados(X, y, method="hadamard").values,
    "rado_moments": lambda X, y: rj.rado_moments(X, y, mask=y > -2).covariance,
    "ridge": fit(rj.LOG_EXP, rj.FreeIntercept(RIDGE)),
    "lasso": fit(rj.LOG_EXP, rj.Lasso(0.5)),
    "slope by fista": fit(rj.SQUARE_MEAN_VARIANCE, rj.Slope(0.5), solver="fista"),
    "lq": fit(rj.LOG_EXP, rj.Lq(0.5, 1.5)),
    "lbfgs": fit(rj.LOG_EXP, RIDGE, solver="lbfgs"),
    "machine": fit(rj.HINGE_MAX, RIDGE),
    "svm by multipliers": fit(rj.HINGE_MAX, rj.FreeIntercept(RIDGE), solver="newton"),
    "fit_path": lambda X, y: rj.fit_path(X, y, rj.LOG_EXP, RIDGE, [2.0, 1.0]).theta,
    "softmax head": head(rj.LOG_EXP),
    "ridge head": head(rj.SQUARE_MEAN_VARIANCE),
    "support vector head": head(rj.HINGE_MAX),
    "head with an intercept": head(rj.LOG_EXP, rj.FreeIntercept(RIDGE)),
    "lasso head": head(rj.LOG_EXP, rj.FreeIntercept(rj.Lasso(0.5)), 1),
    "head by lbfgs": head(rj.LOG_EXP, rj.FreeIntercept(RIDGE), 25, solver="lbfgs"),
    "fit_rados": lambda X, y: rj.fit_rados(rados(X, y), rj.LOG_EXP, regularizer=RIDGE).theta,
    "fit_tilted": lambda X, y: rj.fit_tilted(KEY, X, y, regularizer=RIDGE).theta,
}
FUNCTIONS = SMOOTH | {
    "tilted rados": lambda X, y: rj.sample_tilted_rados(KEY, THETA, X, y, n=8).center,
    "lasso machine": fit(rj.HINGE_MAX, rj.Lasso(0.5)),
    "boost": lambda X, y: rj.boost(rados(X, y), regularizer=RIDGE, num_rounds=5).theta,
    "boost_l1": lambda X, y: rj.boost_l1(rados(X, y), num_rounds=5).theta,
    "soft_margin": lambda X, y: rj.margins.soft_margin(X, y, 2).theta,
}


def mesh_of(kind):
    return jax.make_mesh((4,), ("devices",), axis_types=(kind,))


def plainly(function):
    return jax.vmap(function), TASKS


def in_shard_map(function):
    def one(X, y):
        return function(X[0], y[0])[None]

    mesh = mesh_of(AxisType.Auto)
    return jax.shard_map(one, mesh=mesh, in_specs=P("devices"), out_specs=P("devices")), TASKS


def tasks_split(kind, function):
    return jax.vmap(function), jax.device_put(TASKS, NamedSharding(mesh_of(kind), P("devices")))


def one_task_split(specs, kind, function):
    shardings = [NamedSharding(mesh_of(kind), spec) for spec in specs]
    return lambda X, y: function(X, y)[None], jax.device_put([part[0] for part in TASKS], shardings)


ROWS, COLUMNS = (P("devices"), P("devices")), (P(None, "devices"), P())
SETTINGS = {"vmap": plainly, "shard_map": in_shard_map} | {
    f"{name} on {kind.name.lower()} axes": functools.partial(setting, kind)
    for kind in (AxisType.Explicit, AxisType.Auto)
    for name, setting in {
        "tasks": tasks_split,
        "rows": functools.partial(one_task_split, ROWS),
        "columns": functools.partial(one_task_split, COLUMNS),
    }.items()
}
each_setting = pytest.mark.parametrize("setting", SETTINGS)
each_function = pytest.mark.parametrize("name", FUNCTIONS)


def with_gradient(name):
    """The function; or if it is smooth, the gradient in X of its sum of squares."""
    function = FUNCTIONS[name]
    return jax.grad(lambda X, y: (function(X, y) ** 2).sum()) if name in SMOOTH else function


@each_setting
@each_function
def test_it_traces_with_its_gradient_in_strict_modes(name, setting):
    function, arguments = SETTINGS[setting](with_gradient(name))
    with jax.numpy_dtype_promotion("strict"):
        # A machine's derivative needs its rows on one device, and automatic axes hide where they
        # are.
        is_tall_svm = name in ("machine", "svm by multipliers")
        is_spread = setting == "rows on explicit axes" or (is_tall_svm and "auto" in setting)
        if (is_tall_svm or name == "support vector head") and is_spread:
            with pytest.raises(NotImplementedError, match="shard_map"):
                jax.eval_shape(function, *arguments)
        elif setting == "shard_map":  # Some of its types are checked only as they are lowered.
            assert "stablehlo" in jax.jit(function).lower(*arguments).as_text()
        else:
            assert np.issubdtype(jax.eval_shape(function, *arguments).dtype, np.floating)


@functools.cache
def on_one_device(name):
    return np.asarray(jax.jit(jax.vmap(with_gradient(name)))(*TASKS))


@pytest.mark.parametrize("setting", list(SETTINGS)[1:])
@pytest.mark.parametrize(
    "name", ["batch_loss", "multiclass_loss", "iid rados", "boost", "ridge head"]
)
def test_it_gives_the_one_device_result(name, setting):
    function, arguments = SETTINGS[setting](with_gradient(name))
    found = np.asarray(jax.jit(function)(*arguments))
    np.testing.assert_allclose(found, on_one_device(name)[: len(found)], rtol=1e-3, atol=1e-4)


def test_replicated_inputs_give_a_replicated_fit_inside_shard_map():
    function = jax.shard_map(
        FUNCTIONS["ridge"], mesh=mesh_of(AxisType.Auto), in_specs=P(), out_specs=P()
    )
    assert jax.eval_shape(function, TASKS[0][0], TASKS[1][0]).shape == (4,)


LOSSES = [name for name in FUNCTIONS if "loss" in name or "hinge" in name]


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_raises_no_false_alarm(name):
    X, y = (part[0] for part in TASKS)
    error, _ = checkify.checkify(with_gradient(name), checkify.float_checks)(X, y)
    assert error.get() is None
    with jax.debug_nans(True), jax.disable_jit():
        assert np.isfinite(with_gradient(name)(X, y)).all()


@pytest.mark.parametrize("name", [name for name in LOSSES if "sampled" not in name])
def test_a_loss_exports_with_a_symbolic_batch_size(name):
    (size,), (X, y) = jax.export.symbolic_shape("b"), (part[0] for part in TASKS)
    shapes = jax.ShapeDtypeStruct((size, 4), np.float32), jax.ShapeDtypeStruct((size,), np.int32)
    exported = jax.export.export(jax.jit(FUNCTIONS[name]))(*shapes)
    np.testing.assert_allclose(exported.call(X, np.int32(y)), FUNCTIONS[name](X, y), rtol=1e-5)


def test_work_on_the_host_starts_no_device():
    script = """
import numpy as np, radojax as rj
from radojax.estimators import LqMarginClassifier, RadoClassifier
X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
y = X[:, 0] + X[:, 1] ** 2 > 1
LqMarginClassifier().fit(X, y).predict(X)
RadoClassifier(omega="auto").fit(X, y).predict(X)
fit = rj.fit_examples(X, y, rj.LOG_EXP, regularizer=rj.Ridge(1.0), backend="numpy")
print(fit.converged, rj.margins.soft_margin(X, y, 2, backend="numpy").converged, len(fit.history))
"""
    # Starting this platform would be an error.
    assert run_python("-c", script, env=os.environ | {"JAX_PLATFORMS": "absent"}).split() == [
        "True",
        "True",
        "200",
    ]
