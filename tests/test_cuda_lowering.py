"""The programs that a GPU would get. They are lowered for CUDA, which needs none, and not run."""

import re

import jax
import numpy as np
import pytest

import radojax as rj
from radojax._backend import ops
from tests.helpers import KEY, examples


def logistic(regularizer):
    return lambda X, y: rj.fit_examples(X, y, rj.LOG_EXP, regularizer=regularizer).theta


PROGRAMS = {
    "iid": lambda X, y: rj.sample_rados(KEY, X, y, 1024),
    "hadamard": lambda X, y: rj.sample_rados(KEY, X, y, 1024, method="hadamard"),
    "moments": rj.rado_moments,
    "gradient of a fit": jax.grad(lambda X, y: logistic(rj.Lasso(1.0))(X, y).sum()),
    "wide ridge": lambda X, y: logistic(rj.Ridge(1.0))(X.T, y[:50]),
    "svm": lambda X, y: rj.fit_examples(X, y, rj.HINGE_MAX, margin=1.0).theta,
    "tilted": lambda X, y: rj.fit_tilted(KEY, X, y).theta,
    "boost": lambda X, y: rj.boost(X, regularizer=rj.Slope(1.0)),
    "soft margin": lambda X, y: rj.margins.soft_margin(X, y, 2).theta,
    "batch loss": jax.grad(lambda X, y: rj.batch_loss(KEY, X, y, n=256)),
}


def lowered(function, platform="cuda"):
    shapes = (jax.ShapeDtypeStruct(shape, np.float32) for shape in ((100_000, 50), (100_000,)))
    return jax.jit(function).trace(*shapes).lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize("function", PROGRAMS.values(), ids=PROGRAMS)
def test_every_product_is_exact_and_nothing_calls_the_host(function):
    text = lowered(function)
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products and all("precision = [HIGHEST, HIGHEST]" in line for line in products)
    assert "callback" not in text


def test_kernels_and_blocks_follow_the_platform_compiled_for():
    assert "xi8>" in lowered(PROGRAMS["iid"]) and "xi8>" not in lowered(PROGRAMS["iid"], "cpu")
    # A CPU goes through blocks of rows in loops, where a GPU takes the table whole.
    loops = [lowered(rj.rado_moments, own).count("stablehlo.while") for own in ("cuda", "cpu")]
    assert loops == [0, 2]


def test_slopes_prox_adds_no_floats_into_one_place():
    text = lowered(lambda X, y: rj.Slope(1.0).prox(y, 1.0))
    bodies = re.findall(r'"stablehlo\.scatter".*?stablehlo\.return', text, re.DOTALL)
    assert bodies and not any(re.search(r"stablehlo\.\w+ %.*f32>", body) for body in bodies)


def test_the_gpu_branches_give_the_cpu_results(monkeypatch):
    X, y = examples(9000, 20)

    def run():
        draws = [rj.sample_rados(KEY, X, y, 21, method=name) for name in ("iid", "hadamard")]
        draws.append(rj.sample_tilted_rados(KEY, np.ones(20), X, y, n=16))
        sweep = jax.vmap(lambda omega: logistic(rj.Ridge(omega))(X, y))(np.array([1.0, 9.0]))
        return (
            draws,
            rj.rado_moments(X, y),
            ops.decreasing_fit(X[:, 0] - np.arange(9000, dtype=X.dtype) / 99),
            sweep,
        )

    expected = jax.jit(run)()
    jax.clear_caches()
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda cpu, default: default())
    program = jax.jit(run).lower()
    assert "xi8>" in program.as_text()
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 2e-3), program.compile()(), expected
    )
    jax.clear_caches()
