"""A pair's rado loss on the examples' scale, from margins in two parts or from their moments."""

from jax import Array

from radojax.pairs._pair import LossPair


def split_loss(pair: LossPair, common: Array, spread: Array, m: Array, mu: Array) -> Array:
    """The rado loss of the margins `common + spread`, on the scale of m examples."""
    if pair.facts.commutes_with_shift:  # Then the large common part never rounds the spread.
        return pair.rado_value(spread, m, mu) + pair.rescaled(-common / mu, 0 * m)
    return pair.rado_value(common + spread, m, mu)


def moment_loss(pair: LossPair, mean: Array, variance: Array, total_weight: Array) -> Array:
    """The rado loss on the examples' scale, from the mean and the variance of s/μ."""
    assert pair.facts.from_moments is not None
    return pair.rescaled(pair.facts.from_moments(mean, variance), total_weight)
