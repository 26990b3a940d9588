"""The law that the estimate from rados gives each class's margins: their correlations and tails.

The manual's "The estimate from a sample" gives the reasons for each choice.
"""

from typing import NamedTuple, Self

import numpy as np
from jax import Array

from radojax._backend import dot, eps, norm, ops, power, ratio, xp
from radojax.pairs import LossPair
from radojax.rados import Classes

# The weights of the grounds for `Law.caution`, chosen on generated tables with a rare class.
_FEW_AT_ALL, _FEW_ROWS, _UNKNOWN_SPREADS = 0.35, 5.0, 0.25
_FAR_APART = 8  # Past this squared distance between the classes, uneven spreads matter less.

# The trapezoid rule converges geometrically on these densities. Gauss's nodes lie too far apart for
# a logistic loss whose scores have a wide spread.
_GRID = np.linspace(-1, 1, 513)
_WIDE_NODES, _NORMAL_NODES = np.sinh(7 * _GRID), 8 * _GRID


class Tail(NamedTuple):
    """P(N > u), E[N; N > u], and the density at u."""

    above: Array
    mean_above: Array
    density: Array


class Rule(NamedTuple):
    """Nodes, their probabilities, and Stein's kernel τ, with E N·f(N) = E τ(N)·f′(N)."""

    nodes: Array
    masses: Array
    kernel: Array


class Law(NamedTuple):
    """The correlations R = rootᵀ·root + diag(own²), and the law of a standardised margin N.

    Attributes:
        caution: N has Student's law with four degrees of freedom, but with this probability the law
            that bounds every convex loss from above, given a mean of 0 and a variance of 1.
    """

    root: Array
    own: Array
    caution: Array

    @classmethod
    def of(cls, classes: Classes, is_sampled: bool) -> Self:
        spreads = classes.pooled_spreads
        root = xp.where(spreads[None] > 0, ratio(classes.root, norm(classes.root, 2, 0)[None]), 0)
        # A column that no rado has seen vary is taken to be uncorrelated with the others.
        is_seen = (root != 0).any(0)
        effects = ratio(classes.difference, spreads)
        caution = _unevenness(classes, effects)
        if not is_sampled:
            return cls(root, 1 - is_seen.astype(root.dtype), xp.minimum(caution, 1))
        n, d = len(root), is_seen.sum(dtype=root.dtype)
        share = _shrinkage(root, d)
        # A fit seeks out the directions whose variance the sample understates.
        overfit = (1 - share) * xp.minimum(d / n, 1)
        caution += overfit + _FEW_AT_ALL * (1 + 2 * classes.imbalance) * share / n**0.5
        # The classes' difference does not depend on the sample, so the sample's variance along it
        # is unbiased. Shrinking must not lower it, unless it comes from just two or three rados.
        along = ratio(effects, norm(effects, 2))
        excess = xp.maximum(xp.square(dot(root, along)).sum() - 1 - 5 / n**2, 0)
        rows = power(1 - share, 0.5) * root, power(share * excess, 0.5) * along[None]
        own = xp.where(is_seen, power(share * (1 + overfit), 0.5), 1)
        return cls(xp.concatenate(rows), own, xp.minimum(caution, 1))

    def tail(self, u: Array) -> Tail:
        size = xp.where(u < 0, -u, u)
        student, worst = 1 / xp.sqrt(2 + u * u), 1 / xp.sqrt(1 + u * u)
        rest = (
            2 * student * student / (1 + size * student)
        )  # 1 − |u|·student, with no cancellation.
        laws = (
            (rest * rest * (3 - rest) / 4, student**3, 3 * student**5),
            (worst * worst / (2 + 2 * size * worst), worst / 2, worst**3 / 2),
        )
        beyond, *others = (a + self.caution * (b - a) for a, b in zip(*laws, strict=True))
        return Tail(xp.where(u < 0, 1 - beyond, beyond), *others)

    def rule(self, pair: LossPair, mu: Array) -> Rule:
        """A rule for the mean of the pair's loss."""
        dtype = mu.dtype
        if pair.facts.quadratic:  # Two nodes are exact.
            return Rule(*xp.array([[-1, 1], [0.5, 0.5], [1, 1]], dtype))
        nodes = xp.asarray(_WIDE_NODES, dtype)
        _, mean_above, density = self.tail(nodes)
        kernel = (mean_above - mean_above[0]) / density  # That of the law cut off at the last node.
        wide = Rule(nodes, density * xp.sqrt(1 + nodes * nodes), kernel)
        normal = np.stack([_NORMAL_NODES, np.exp(-(_NORMAL_NODES**2) / 2), np.ones(len(_GRID))])
        # A loss that outgrows a line has no mean under heavy tails, so it gets the normal law.
        far = xp.abs(pair.terms_at(xp.array([-32, 32, -64, 64], dtype), mu))
        has_mean = ops.stop_gradient(far[2:].sum() < 2.5 * far[:2].sum())
        nodes, masses, kernel = xp.where(has_mean, xp.stack(wide), normal.astype(dtype))
        return Rule(nodes, masses / masses.sum(), kernel)


def _shrinkage(root: Array, d: Array) -> Array:
    """Ledoit and Wolf's share for normal draws, from d columns of length 1 and any others of 0.

    It is reduced when the draws are many, to spare columns that are nearly collinear.
    """
    n = len(root)
    gram = dot(root, root.T) if n < root.shape[1] else dot(root.T, root)
    off_diagonal = xp.maximum((gram * gram).sum() - d, eps(root))
    share = xp.minimum((d * (d - 1) + off_diagonal) / (n * off_diagonal), 1)
    return share * xp.square(xp.minimum(3 * d / n, 1))


def _unevenness(classes: Classes, effects: Array) -> Array:
    """How far a rare class's spreads differ from the other's, in the telling columns.

    That marks rare flags and skewed columns, whose far rows a fit would be overconfident about.
    """
    if classes.sizes is None:
        return _UNKNOWN_SPREADS * classes.imbalance
    variances = xp.square(ratio(classes.spreads, classes.pooled_spreads[None]))
    contrasts = ratio(xp.abs(variances[1] - variances[0]), variances.sum(0))
    distance = dot(effects, effects)
    contrast = ratio(dot(effects * effects, contrasts), distance)
    fading = 1 / (1 + xp.square(distance / _FAR_APART))
    few = _FEW_ROWS / xp.maximum(classes.sizes.min(), 1).astype(distance.dtype)
    return classes.imbalance * contrast * contrast * (fading + few)
