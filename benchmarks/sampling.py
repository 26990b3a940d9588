"""Both samplers against plain JAX: Bernoulli draws and a full-precision product, in blocks."""

import functools
import importlib.util

import harness
import jax
import jax.numpy as jnp
import numpy as np

import radojax as rj


def data(m, d):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((m, d), np.float32), rng.choice(np.float32([-1, 1]), m)
    return jax.random.key(0), jnp.asarray(X), jnp.asarray(y)


@functools.partial(jax.jit, static_argnums=(3, 4))
def plain_jax(key, X, y, n, block):
    def add(total, item):
        key, edges = item
        chosen = jax.random.bernoulli(key, 0.5, (n, block)).astype(X.dtype)
        return total + jnp.matmul(chosen, edges, precision="highest"), None

    blocks = (X * y[:, None]).reshape(-1, block, X.shape[1])
    return jax.lax.scan(
        add, jnp.zeros((n, X.shape[1])), (jax.random.split(key, len(blocks)), blocks)
    )[0]


def plain_torch(X, y, n):
    import torch

    edges = torch.as_tensor(np.array(X * y[:, None]), device="cuda")

    def work():
        total = 0
        for rows in edges.split(16_384):
            total += torch.empty(n, len(rows), device="cuda").bernoulli_() @ rows
        torch.cuda.synchronize()

    return harness.warm(work)


def dense_product(X, n):
    """The n×m×d product alone, timed on a slice whose signs are already in memory."""
    rows = X[: 2**24 // n * (1 if jax.default_backend() == "cpu" else 16)]
    signs, product = (
        jnp.ones((n, len(rows))),
        jax.jit(functools.partial(jnp.matmul, precision="highest")),
    )
    return harness.warm(lambda: product(signs, rows), budget=0.5) * len(X) / len(rows)


def sampler(method, d, cpu_target, gpu_target):
    on_cpu = jax.default_backend() == "cpu"
    n, m = (2048, 65_536) if on_cpu else (8192, 2**20)
    key, X, y = data(m, d)
    name = f"{method} rados, n {n}, m {m:,}, d {d}"
    row = harness.measure(name, lambda: rj.sample_rados(key, X, y, n, method=method))
    if method == "iid":
        row.above("dense product", dense_product(X, n))
    else:
        row.above("one pass", harness.one_pass(X))
    blocks = (128, 512, 2048) if on_cpu else (4096, 16_384, 65_536)
    plain = min(harness.warm(functools.partial(plain_jax, key, X, y, n, b)) for b in blocks)
    rows = [row.against("plain JAX", plain, at_least=cpu_target if on_cpu else gpu_target)]
    if not on_cpu and importlib.util.find_spec("torch"):
        rows.append(row.against("PyTorch", plain_torch(X, y, n)))
    return rows


def hadamard_growth():
    large, small = (
        functools.partial(rj.sample_rados, *data(m, 64), 2048, method="hadamard")
        for m in (655_360, 65_536)
    )
    row = harness.measure("hadamard rados, m 655,360", large)
    row = row.against("10 × its time at m/10", 10 * harness.warm(small), at_least=0.8)
    return [row.above("one pass", harness.one_pass(large.args[1]))]


def memory():
    key, X, y = data(10**6, 64)
    row = harness.measure(
        "iid rados, n 10,000, m 1e6, d 64", lambda: rj.sample_rados(key, X, y, 10_000), slow=True
    )
    return [
        row.require("under 2 GB", row.memory < 2e9).above("dense product", dense_product(X, 10_000))
    ]


CASES = [
    (sampler, "iid", 64, 2.5, 3),
    (sampler, "iid", 10, 5, None),
    (sampler, "hadamard", 64, 60, 50),
    (hadamard_growth,),
    (memory,),
]

if __name__ == "__main__":
    harness.run(CASES)
