"""Checks each pair on all 2^30 rados of 30 examples: five draws, in value and gradient."""

import harness
import jax
import numpy as np

import radojax as rj


def all_rados(name):
    pair = next(pair for pair in rj.PAIRS if pair.name == name)
    seconds, report = harness.once(
        lambda: rj.verify.equivalence(jax.random.key(0), pair, num_examples=30)
    )
    assert report.ok, report
    row = harness.Row(
        f"verify {name} on 2^30 rados, cold", np.array([seconds]), None, harness.peak_memory()
    )
    return [row]


CASES = [(all_rados, pair.name) for pair in rj.PAIRS]

if __name__ == "__main__":
    harness.run(CASES)
