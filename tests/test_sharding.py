import re
import socket
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import radojax as rj
from tests.helpers import KEY, examples, run_python

RIDGE = rj.Ridge(1.0)
WORK = {
    "iid": lambda X, y, mask: rj.sample_rados(KEY, X, y, 24, mask=mask).values,
    "hadamard": lambda X, y, mask: (
        rj.sample_rados(KEY, X, y, 24, method="hadamard", mask=mask).values
    ),
    "tilted": lambda X, y, mask: rj.fit_tilted(KEY, X, y, n=24, regularizer=RIDGE, mask=mask).theta,
}
each_work = pytest.mark.parametrize("work", WORK.values(), ids=WORK)
each_kind = pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)


def mesh_of(shape, kind):
    names = ("rows", "other")[: len(shape)]
    return jax.make_mesh(shape, names, (kind,) * len(shape), devices=jax.devices("cpu"))


@each_work
@each_kind
def test_uneven_rows_give_the_same_result_and_no_examples_cross(work, kind):
    X, y = examples(4001, 3)
    sharded = rj.shard_examples(X, y, mesh_of((4,), kind))
    assert [shard.data.shape for shard in sharded[0].addressable_shards] == [(1001, 3)] * 4
    program = jax.jit(work).lower(*sharded).compile()
    np.testing.assert_allclose(program(*sharded), work(X, y, None), atol=1e-3)
    text = program.as_text()
    assert not re.search(r"all-gather|all-to-all|collective-permute|\[4004", text)
    exchanged = re.findall(r"= (.*) all-reduce\(", text)
    sizes = [
        np.prod(list(map(int, re.findall(r"\d+", s))))
        for s in re.findall(r"\[(.*?)\]", "".join(exchanged))
    ]
    assert 24 * 3 <= max(sizes) <= 32 * 5  # Each class adds a column.


@each_work
@each_kind
def test_rows_sharded_by_hand_on_one_axis_of_two(work, kind):
    X, y = examples(402, 3)
    sharded = jax.device_put(X, NamedSharding(mesh_of((2, 2), kind), PartitionSpec("rows")))
    np.testing.assert_allclose(work(sharded, y, None), work(X, y, None), atol=1e-3)


@each_kind
def test_sharded_rados_feed_the_learners_and_differentiate(kind):
    X, y = examples(402, 3)
    mesh = mesh_of((4,), kind)
    rows, labels, mask = rj.shard_examples(X, y, mesh)
    rados, plain = rj.sample_rados(KEY, rows, labels, 24, mask=mask), rj.sample_rados(KEY, X, y, 24)
    for learn in (
        rj.boost,
        lambda r: rj.fit_rados(r, rj.SQUARE_MEAN_VARIANCE, regularizer=rj.Slope(1)),
    ):
        np.testing.assert_allclose(learn(rados).theta, learn(plain).theta, rtol=1e-2, atol=1e-3)
    with jax.set_mesh(mesh):
        gradient = jax.jit(jax.grad(lambda *data: WORK["iid"](*data).sum()))(rows, labels, mask)
    expected = jax.grad(lambda X: WORK["iid"](X, y, None).sum())(X)
    np.testing.assert_allclose(np.asarray(gradient)[:402], expected, atol=1e-4)


def thirds(X):
    return (X[:, 0] + X[:, 1] > 0.5) * 1 + (X[:, 0] - X[:, 2] > 0)


def two_classes(regularizer, pair=rj.LOG_EXP, **options):
    return lambda X, y, mask, omega: rj.fit_examples(
        X, y > 0, pair, regularizer=regularizer(omega), mask=mask, **options
    )


def classes(X, y, mask, omega):
    return rj.fit_multinomial(X, y, 3, regularizer=rj.Ridge(omega), mask=mask)


FITS = {
    "newton": (4, two_classes(lambda omega: rj.FreeIntercept(rj.Ridge(omega)))),
    "lbfgs": (4, two_classes(rj.Ridge, solver="lbfgs")),
    "fista": (4, two_classes(rj.Lasso, solver="fista")),
    "optax": (4, two_classes(rj.Ridge, solver=optax.lbfgs())),
    "svm": (4, two_classes(rj.Ridge, rj.HINGE_MAX, margin=1.0, tol=1e-5)),
    "lasso svm": (4, two_classes(rj.Lasso, rj.HINGE_MAX, tol=1e-5)),
    "classes": (4, classes),
    "kronecker": (90, classes),
}


@pytest.mark.parametrize("name", FITS)
def test_a_sharded_fit_is_that_on_one_device_and_exchanges_only_sums(name):
    (d, fit), kind = FITS[name], AxisType.Explicit if name == "classes" else AxisType.Auto
    X = np.asarray(examples(1001, d)[0])
    sharded = rj.shard_examples(X, thirds(X), mesh_of((4,), kind))
    program = jax.jit(fit).lower(*sharded, 2.0).compile()
    found, expected = program(*sharded, 2.0), fit(X, thirds(X), None, 2.0)
    assert found.converged
    np.testing.assert_allclose(found.theta, expected.theta, atol=5e-3)
    assert not re.search(r"all-gather|all-to-all|collective-permute|\[1004", program.as_text())


@pytest.mark.parametrize("name", ["newton", "classes"])
def test_a_sharded_fit_has_the_gradient_of_that_on_one_device(name):
    X, fit = np.asarray(examples(402, 4)[0]), FITS[name][1]
    gradient = jax.jit(jax.grad(lambda *data: (fit(*data).theta ** 2).sum(), (0, 3)))
    found = gradient(*rj.shard_examples(X, thirds(X), mesh_of((4,), AxisType.Auto)), 2.0)
    expected = gradient(X, thirds(X), None, 2.0)
    np.testing.assert_allclose(np.asarray(found[0])[:402], expected[0], atol=2e-3)
    np.testing.assert_allclose(found[1], expected[1], rtol=2e-3)


PROCESS = """
import sys, jax, numpy as np
address, rank, folder = sys.argv[1], int(sys.argv[2]), sys.argv[3]
jax.config.update("jax_platforms", "cpu")
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
import radojax as rj
data = np.load(f"{folder}/part{rank}.npz")
X, y, mask = rj.shard_examples(data["X"], data["y"], jax.make_mesh((2,), ("rows",)))
key = jax.random.key(0)
np.savez(
    f"{folder}/out{rank}.npz",
    iid=rj.sample_rados(key, X, y, 24, mask=mask).values,
    hadamard=rj.sample_rados(key, X, y, 24, method="hadamard", mask=mask).values,
    tilted=rj.fit_tilted(key, X, y, n=24, regularizer=rj.Ridge(1.0), mask=mask).theta,
    classes=rj.fit_multinomial(X, y > 0, 2, regularizer=rj.Ridge(1.0), mask=mask).theta,
)
"""


def test_two_processes_with_unequal_shares(tmp_path):
    X, y = examples(402, 3)
    for rank, rows in enumerate((slice(251), slice(251, None))):
        np.savez(tmp_path / f"part{rank}.npz", X=X[rows], y=y[rows])
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda rank: run_python("-c", PROCESS, address, rank, tmp_path), (0, 1)))
    for rank in (0, 1):
        with np.load(tmp_path / f"out{rank}.npz") as results:
            for name, work in WORK.items():
                np.testing.assert_allclose(results[name], work(X, y, None), atol=1e-3)
            expected = rj.fit_multinomial(X, y > 0, 2, regularizer=RIDGE).theta
            np.testing.assert_allclose(results["classes"], expected, atol=1e-3)
