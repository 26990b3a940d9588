"""Margins to test on, and the sums of all their subsets."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._utils import checks

KINDS = ("ordinary", "small", "large", "zero", "tied")


def generator_from(key: Array) -> np.random.Generator:
    """A host generator seeded by a JAX key."""
    return np.random.default_rng(np.asarray(jax.random.key_data(checks.key(key))))


def draw_margins(rng: np.random.Generator, m: int, mu: float, rounds: int) -> list[dict[str, Any]]:
    """`rounds` draws of each kind, on the scale of μ."""
    draws = []
    for turn in range(rounds):
        # The first turn takes the extremes: all zero, and the smallest and largest scales.
        reach = rng.uniform(0.25, 1) if turn else 1
        scales = (1, 1e-6**reach, 1e3**reach, rng.random(m) < (0.5 if turn else 0))
        margins = [scale * rng.normal(size=m) for scale in scales]
        margins.append(rng.choice([-1, 1], m) * rng.uniform(0.25, 2))
        draws += [{"kind": kind, "z": mu * z} for kind, z in zip(KINDS, margins, strict=True)]
    return draws


def subset_sums(z: Array) -> Array:
    """(2^m,): entry j sums the z_i for which bit i of j is set."""
    if len(z) <= 8:
        members = np.arange(2 ** len(z))[:, None] >> np.arange(len(z)) & 1
        return jnp.where(members, z[None], 0).sum(1)
    return (subset_sums(z[8:])[:, None] + subset_sums(z[:8])[None]).ravel()


def limited_examples(value: int, limit: int, reason: str) -> int:
    """Checks a number of examples whose 2^m rados will be enumerated."""
    m = checks.count("num_examples", value)
    if m > limit:
        raise ValueError(
            f"num_examples must be at most {limit} {reason}, got {m}, which has 2^{m} rados. "
            "An equivalence holds for every m, so a small one tests it as well."
        )
    return m
