"""Independent rados against plain JAX, and Hadamard rados against one pass over the data."""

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

    return work


def sizes():
    return (2048, 65_536) if jax.default_backend() == "cpu" else (8192, 2**20)


def independent(d):
    (n, m), on_cpu = sizes(), jax.default_backend() == "cpu"
    key, X, y = data(m, d)
    ours = functools.partial(rj.sample_rados, key, X, y, n)
    first = harness.first_call(ours)
    blocks = (128, 512, 2048) if on_cpu else (4096, 16_384, 65_536)
    plain = [functools.partial(plain_jax, key, X, y, n, block) for block in blocks]
    best = plain[harness.interleaved(*plain, least=2).min(0).argmin()]
    rivals = [harness.Rival("plain JAX", best)]
    if not on_cpu and importlib.util.find_spec("torch"):
        rivals.append(harness.Rival("PyTorch", plain_torch(X, y, n)))
    return harness.compare(f"independent rados, n {n}, {m:,} × {d}", ours, *rivals, first=first)


def hadamard(factor):
    n, m = sizes()
    key, X, y = data(factor * m, 64)
    ours = functools.partial(rj.sample_rados, key, X, y, n, method="hadamard")
    return harness.compare(f"Hadamard rados, n {n}, {len(X):,} × 64", ours, harness.one_pass(X))


def memory():
    ours = functools.partial(rj.sample_rados, *data(10**6, 64), 10_000)
    return harness.compare("independent rados, n 10,000, 1,000,000 × 64", ours, least=1)


CASES = [(independent, 64), (independent, 10), (hadamard, 1), (hadamard, 10), (memory,)]

if __name__ == "__main__":
    harness.run(CASES)
