"""An estimate of any pair's loss over all the rados, from two moments.

Each class's margins are taken to be normal, with one covariance W. With a class's share π_y and its
mean edge e_y, the loss of m examples is then

    m·Σ_y π_y·E ℓ(θ·e_y − κ + s·N),   s² = θᵀWθ,   N standard normal.

That is convex in θ, and exact for the square and linear losses if the moments are.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import Array

from radojax._backend import STATIC, cholesky, dot, eps, nan_unless, ops, ratio, replace, xp
from radojax._data import design_of
from radojax._problems.losses._base import Point
from radojax._problems.losses._margins import Product
from radojax._problems.losses._rados import ROUNDING_UNITS, CoupledFit
from radojax._problems.losses._rows import is_unbounded
from radojax.pairs import LossPair
from radojax.rados import Classes, Moments, Rados, total_weight

# The trapezoid rule converges geometrically on a normal density. Gauss and Hermite's nodes lie too
# far apart for a logistic loss whose scores have a wide spread.
_NODES = np.linspace(-8, 8, 513)
_DENSITIES = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()
# A variance that is under this many rounding units of the mean square has lost its digits.
_LEAST_VARIANCE = 64


class _Derivatives(NamedTuple):
    """The derivatives of E ℓ(a + s·N) for each class, in its mean margin a and the spread s."""

    a: Array
    s: Array
    aa: Array
    a_s: Array
    ss: Array


class NormalFit(CoupledFit):
    """The estimate as a data fit. Its margins are θ·e_y for each class, then R·θ, with RᵀR = W.

    Attributes:
        pair: a smooth stand-in if `has_kink`, since the expectation is smooth.
        weights: (2,), each class's total.
    """

    weights: Array
    margin: Array | None
    has_kink: bool = dataclasses.field(metadata=STATIC)

    @classmethod
    def of(
        cls, rados: Rados | Moments, pair: LossPair, mu: Array, margin: Array | None
    ) -> "NormalFit":
        classes = Classes.of(rados)
        design = design_of(xp.concatenate([classes.edges, _root_within_classes(rados, classes)]))
        if has_kink := pair.facts.smoothed is not None:
            pair = replace(pair, smooth=True, facts=pair.facts._replace(smoothed=None))
        return cls(pair, mu, design, total_weight(rados) * classes.shares, margin, has_kink)

    def _means_and_spread(self, z: Array) -> tuple[Array, Array]:
        z = self._in_mu(z)
        means = z[:2] if self.margin is None else z[:2] - self.margin / self.mu
        return means, xp.sqrt(dot(z[2:], z[2:]) + eps(z))  # The floor keeps θ = 0 smooth.

    def _rule(self, dtype: np.dtype) -> tuple[Array, Array]:
        """The nodes and their weights. Two are exact for a quadratic."""
        rule = ([-1, 1], [0.5, 0.5]) if self.pair.facts.quadratic else (_NODES, _DENSITIES)
        return xp.asarray(rule[0], dtype), xp.asarray(rule[1], dtype)

    def _at_nodes(self, function: Callable[[Array, Array], Array], a: Array, s: Array) -> Array:
        """(2, nodes): a function of the margin, times the density at each node."""
        nodes, densities = (v[None] for v in self._rule(a.dtype))
        return function((a[:, None] + s * nodes).ravel(), self.mu).reshape(2, -1) * densities

    def value(self, z: Array) -> Array:
        a, s = self._means_and_spread(z)
        if self.has_kink:
            return dot(self.weights, s * _density(a / s) - a * ops.normal_cdf(-a / s))
        return dot(self.weights, self._at_nodes(self.pair.terms_at, a, s).sum(1))

    def _derivatives(self, a: Array, s: Array) -> _Derivatives:
        if self.has_kink:
            u, density = a / s, _density(a / s)
            parts = [
                -ops.normal_cdf(-u),
                density,
                density / s,
                -u * density / s,
                u * u * density / s,
            ]
        else:
            nodes = self._rule(a.dtype)[0]
            slopes = self._at_nodes(self.pair.slopes_at, a, s)
            curvatures = self._at_nodes(self.pair.curvatures_at, a, s)
            # By Stein's lemma E N·ℓ′ = s·E ℓ″, and the second form does not cancel at a small s.
            by_spread = xp.where(
                self.pair.smooth & (s < 0.1), s * curvatures.sum(1), dot(slopes, nodes)
            )
            parts = [slopes.sum(1), by_spread, *(dot(curvatures, nodes**k) for k in range(3))]
        return _Derivatives(*(self.weights * part for part in parts))

    def slopes(self, z: Array) -> Array:
        a, s = self._means_and_spread(z)
        by = self._derivatives(a, s)
        return self._in_mu(xp.concatenate([by.a, by.s.sum() / s * self._in_mu(z[2:])]))

    def curvature(self, z: Array) -> Product:
        a, s = self._means_and_spread(z)
        by, unit = self._derivatives(a, s), self._in_mu(z[2:]) / s

        def product(change: Array) -> Array:
            change = self._in_mu(change)
            da, ds = change[:2], dot(unit, change[2:])
            along = (by.a_s * da + by.ss * ds).sum()
            spread = along * unit + by.s.sum() / s * (change[2:] - ds * unit)
            return self._in_mu(xp.concatenate([by.aa * da + by.a_s * ds, spread]))

        return product

    def _slope_allowance(self, z: Array, slopes: Array, curvature: Product) -> Array:
        # The entries of R·θ act only through their length, so they share one allowance.
        sizes = xp.abs(slopes)
        return xp.concatenate([sizes[:2], xp.full_like(sizes[2:], sizes[2:].max())]) / 32

    def is_unbounded_along(self, point: Point, growth: Array) -> Array:
        assert self.pair.facts.tails is not None
        left, right = self.pair.facts.tails
        rounding = ROUNDING_UNITS * eps(growth) * self.design.term_sizes(point.theta)
        z = xp.where(xp.abs(point.margins) <= rounding, 0, point.margins)
        a, s = z[:2], xp.sqrt(dot(z[2:], z[2:]))
        # Any spread puts some margins on the steeper side, by s·E|N|/2 at most.
        rates = left * xp.minimum(a, 0) + right * xp.maximum(a, 0) + (right - left) * s
        return is_unbounded(
            self.pair.facts.never_flat, dot(self.weights, rates), (a > 0).sum(), growth
        )


def _density(u: Array) -> Array:
    return xp.exp(-u * u / 2) / math.sqrt(2 * math.pi)


def _root_within_classes(rados: Rados | Moments, classes: Classes) -> Array:
    """R with RᵀR = W: the covariance of all the rows, less the part between the classes."""
    has_classes, d = classes.intercept.any(), len(rados.center)
    between = xp.where(has_classes, xp.sqrt(classes.shares.prod()), 0.5) * classes.difference
    if isinstance(rados, Moments):
        root, most = _root_of_moments(rados, classes), 1 - eps(between)
    else:
        n = len(rados.offsets)
        root = classes.centred(rados.offsets) * xp.sqrt(4 / (n * total_weight(rados)))
        if n <= d + 1:  # Too few rados to estimate the between-class part.
            return root
        # The center is exact and the sample's covariance is not, so W could be indefinite. This is
        # the largest share of any direction's variance that the classes may explain.
        most = 1 - min(0.5, math.sqrt(2 / n) + d / n)
    gram = dot(root.T, root)
    lower, sizes = _cholesky(gram, ops.diagonal(gram))
    coefficients = dot(root, ops.cho_solve(lower, between / sizes) / sizes)
    explained = dot(coefficients, coefficients)
    shrink = ratio(1 - xp.sqrt(1 - xp.minimum(explained, most)), explained)
    return root - shrink * coefficients[:, None] * dot(coefficients, root)[None]


def _root_of_moments(moments: Moments, classes: Classes) -> Array:
    """A root of the rows' covariance; NaN if a column's offset has taken all its digits."""
    second = 4 * moments.covariance / moments.total_weight
    covariance, squares = second - classes.mean[:, None] * classes.mean[None], ops.diagonal(second)
    is_flat = squares == 0
    if moments.constants is not None:
        is_flat |= (moments.constants != 0) & classes.intercept.any()
    has_digits = (
        is_flat | (ops.diagonal(covariance) > _LEAST_VARIANCE * eps(second) * squares)
    ).all()
    kept = (~is_flat).astype(second.dtype)
    lower, sizes = _cholesky(covariance * kept[:, None] * kept[None], squares * kept)
    return lower.T * (sizes * kept)[None] + nan_unless(has_digits, second.dtype)


def _cholesky(matrix: Array, squares: Array) -> tuple[Array, Array]:
    """The factor of a matrix over sizes·sizesᵀ, damped against its rounding, and those sizes."""
    sizes = xp.sqrt(xp.where(squares > 0, ops.stop_gradient(squares), 1))
    scaled = matrix / sizes[:, None] / sizes[None]
    scaled = (scaled + scaled.T) / 2
    # The least damping that factors is doubled, so that other rounding cannot undo the success.
    damping = 2 * cholesky(ops.stop_gradient(scaled), xp.full_like(sizes, eps(sizes)))[1]
    return ops.cholesky(ops.plus_diagonal(scaled, damping)), sizes
