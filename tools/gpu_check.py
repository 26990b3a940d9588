"""Compiles the main functions for an H100, and holds each program to its limits.

It needs no GPU and runs nothing, so it measures programs, never times. `make gpu-check` installs
XLA's CUDA compiler for it. Words on the command line select the cases that contain them.
"""

import functools
import pathlib
import re
import sys
from typing import NamedTuple

import jax
import numpy as np
from jax.experimental import topologies

import radojax as rj

MOST_TURNS = 500


class Case(NamedTuple):
    """A function, its arguments' shapes, and its limits.

    A loop of unknown length makes the host wait for the device at every turn; `open_loops` is how
    many the program may hold.
    """

    name: str
    function: object
    shapes: tuple
    scratch_gb: float
    open_loops: int


KEY = (2,)
TALL, SAMPLED = ((20_000_000, 100), (20_000_000,)), ((2**20, 64), (2**20,))
WIDE = ((2000, 10_000), (2000,))
EMBEDDINGS = ((500_000, 512), (500_000,), ())


def iid(key, X, y, n=8192):
    return rj.sample_rados(key, X, y, n)


def logistic(regularizer):
    return lambda X, y: rj.fit_examples(X, y, rj.LOG_EXP, regularizer=regularizer).theta


def tilted_sweep(key, X, y, omegas):
    return jax.vmap(lambda omega: rj.fit_tilted(key, X, y, regularizer=rj.Ridge(omega)))(omegas)


def iid_gradient(key, X, y):
    return jax.grad(lambda X: (iid(key, X, y, 10_000).values ** 2).sum())(X)


def groups(key, X, y):
    return rj.sample_group_rados(key, X, y, 4096, num_classes=50)


def hadamard(key, X, y):
    return rj.sample_rados(key, X, y, 8192, method="hadamard")


def fit_gradient(X, y, omega):
    return jax.grad(lambda omega: logistic(rj.Ridge(omega))(X, y).sum())(omega)


def probe(X, y, omega):
    return rj.fit_multinomial(X, y, 100, regularizer=rj.Ridge(omega)).theta.std()


def svm_heads(X, y):
    def head(X):
        return rj.fit_examples(X, y, rj.HINGE_MAX, regularizer=rj.Ridge(0.5), margin=1.0).theta

    return jax.grad(lambda X: jax.vmap(head)(X).sum())(X)


def masked(function):
    return lambda X, y, mask: function(X, y, mask=mask)


def ridge(regularizer):
    return functools.partial(rj.fit_examples, pair=rj.LOG_EXP, regularizer=regularizer)


def heads(pair):
    def head(X, labels):
        return rj.fit_multinomial(X, labels, 5, pair=pair, regularizer=rj.Ridge(0.5)).theta

    return jax.grad(lambda X, labels: jax.vmap(head, (0, None))(X, labels).std())


CASES = [
    Case("iid rados", iid, (KEY, *SAMPLED), 1, 1),
    Case("gradient of iid rados", iid_gradient, (KEY, (10**6, 64), (10**6,)), 1, 0),
    Case("iid rados over 100 keys", jax.vmap(iid, (0, None, None)), ((100, 2), *SAMPLED), 1, 1),
    Case("Hadamard rados", hadamard, (KEY, *TALL), 1, 1),
    Case("rados of groups", groups, (KEY, *EMBEDDINGS[:2]), 0.5, 2),
    Case("moments", rj.rado_moments, TALL, 1, 1),
    Case("tilted rados", rj.sample_tilted_rados, (KEY, (100,), *TALL), 2, 0),
    Case("ridge logistic", logistic(rj.Ridge(1.0)), TALL, 2, 10),
    Case("gradient of that fit", fit_gradient, (*TALL, ()), 2, 14),
    Case("iid rados, tall", functools.partial(iid, n=256), (KEY, *TALL), 2, 1),
    Case(
        "iid rados, wide",
        functools.partial(iid, n=1024),
        (KEY, (60_000, 20_000), (60_000,)),
        1.2,
        1,
    ),
    Case("moments with a mask", masked(rj.rado_moments), (*TALL, TALL[1]), 2, 1),
    Case("fit with a mask", masked(ridge(rj.Ridge(1.0))), (*TALL, TALL[1]), 2, 10),
    Case("fit with an intercept", ridge(rj.FreeIntercept(rj.Ridge(1.0))), TALL, 2, 12),
    Case("fit with no regularizer", ridge(None), TALL, 2, 12),
    Case("soft margin", functools.partial(rj.margins.soft_margin, p=2), TALL, 8, 10),
    *(
        Case(f"32 heads, {pair.name}", heads(pair), ((32, m, d), (m,)), 0.2, 14)
        for pair in rj.PAIRS[:3]
        for m, d in ((25, 256), (100, 32))
    ),
    Case("100 classes", probe, EMBEDDINGS, 3, 14),
    Case("gradient of 100 classes", jax.grad(probe, 2), EMBEDDINGS, 3, 16),
    Case("gradient of 32 SVM heads", svm_heads, ((32, 25, 256), (25,)), 0.2, 14),
    Case("tilted sweep of 32", tilted_sweep, (KEY, (100_000, 200), (100_000,), (32,)), 1, 14),
    Case("wide SLOPE", logistic(rj.Slope(1.0)), WIDE, 1, 22),
    Case("SLOPE's prox", lambda theta: rj.Slope(1.0).prox(theta, 1.0), ((10_000,),), 0.01, 1),
    Case("batch_loss", jax.grad(rj.batch_loss, 1), (KEY, (4096, 1000), (4096,)), 0.2, 0),
    Case("boosting", functools.partial(rj.boost, num_rounds=MOST_TURNS), ((10_000, 96),), 0.1, 0),
]


def h100():
    jax.devices()  # This loads the CUDA plugin.
    target = pathlib.Path(__file__).with_name("h100.textproto").read_text(encoding="utf-8")
    topology = topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1")
    return jax.sharding.SingleDeviceSharding(topology.devices[0])


def check(case, device):
    """Prints the case's row, and returns whether it is within its limits."""
    arguments = [
        jax.ShapeDtypeStruct(shape, np.uint32 if shape[-1:] == KEY else np.float32, sharding=device)
        for shape in case.shapes
    ]
    # Autotuning would need the device.
    program = jax.jit(case.function).lower(*arguments).compile({"xla_gpu_autotune_level": "0"})
    text, scratch = program.as_text(), program.memory_analysis().temp_size_in_bytes / 1e9
    loops = re.findall(r" while\(.*", text)
    turns = list(map(int, re.findall(r'known_trip_count":\{"n":"(\d+)', "\n".join(loops))))
    longest, open_loops = max(turns, default=0), len(loops) - len(turns)
    ok = scratch <= case.scratch_gb and longest <= MOST_TURNS and open_loops <= case.open_loops
    shapes = " × ".join(f"{size:,}" for size in max(case.shapes, key=np.prod))
    cells = [case.name, shapes, f"{scratch:.2f} ({case.scratch_gb:g})", f"{longest} ({MOST_TURNS})"]
    cells += [f"{open_loops} ({case.open_loops})", "ok" if ok else "FAILED"]
    print("| " + " | ".join(cells) + " |", flush=True)
    return ok


def main():
    device = h100()
    print(f"Compiled for an H100 with JAX {jax.__version__}; limits are in brackets.\n")
    print(
        "| program | data | scratch, GB | longest loop | open loops | |\n|---|---|--:|--:|--:|---|"
    )
    chosen = [case for case in CASES if all(word in case.name for word in sys.argv[1:])]
    results = [check(case, device) for case in chosen]
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    raise SystemExit(main())
