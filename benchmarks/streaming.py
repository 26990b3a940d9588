"""Streams 1e7 and then 1e8 generated examples (d 32) into 1,024 Hadamard rados."""

import time

import harness
import jax
import numpy as np

import radojax as rj


class Source:
    """Fresh batches of uneven sizes. It keeps the time that it spends making them."""

    def __init__(self, total):
        self.total, self.seconds = total, 0.0

    def __iter__(self):
        rng, left = np.random.default_rng(0), self.total
        while left:
            start = time.perf_counter()
            size = min(left, int(rng.integers(20_000, 60_000)))
            X = rng.random((size, 32), np.float32)
            y = X[:, 0] > X[:, 1]
            left -= size
            self.seconds += time.perf_counter() - start
            yield X, y


def stream(total):
    source = Source(total)
    seconds, rados = harness.once(
        lambda: rj.stream_rados(jax.random.key(0), source, 1024, method="hadamard")
    )
    assert rados.num_examples == total
    return seconds - source.seconds


def growth():
    first, rows = stream(1000), []
    for total in (10**7, 10**8):
        seconds = stream(total)
        name = f"stream of {total:.0e} examples: {total / seconds / 1e6:.0f} million a second"
        rows.append(
            harness.Row(name.replace("e+0", "e"), np.array([seconds]), first, harness.peak_memory())
        )
    small, large = rows
    return [small, large.against("10 × its time at m/10", 10 * small.ours)]


CASES = [(growth,)]

if __name__ == "__main__":
    harness.run(CASES)
