"""An estimate of any pair's loss over all the rados, from two moments of each class.

With a class's share π_y, its mean edge e_y and its covariance W_y, the loss of m examples is taken
to be

    m·Σ_y π_y·E ℓ(θ·e_y − κ + s_y·N),   s_y² = θᵀ·W_y·θ,

where N has mean 0. That is convex in θ, and exact for the square and linear losses if the moments
are. W_y = S_y·R·S_y, where S_y holds the class's spreads. `_law.py` chooses R and the law of N.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Self

from jax import Array

from radojax._backend import STATIC, dot, eps, nan_unless, norm, ops, replace, xp
from radojax._data import design_of
from radojax._problems.losses._base import Point
from radojax._problems.losses._law import Law, Rule
from radojax._problems.losses._margins import Product
from radojax._problems.losses._rados import ROUNDING_UNITS, CoupledFit
from radojax._problems.losses._rows import is_unbounded
from radojax.pairs import LossPair
from radojax.rados import Classes, Moments, Rados, total_weight


class _Derivatives(NamedTuple):
    """The derivatives of E ℓ(a + s·N) for each class, in its mean margin a and its spread s."""

    a: Array
    s: Array
    aa: Array
    a_s: Array
    ss: Array


class EstimateFit(CoupledFit):
    """The estimate as a data fit. Each class's margins are θ·e_y, then a vector of length s_y.

    Attributes:
        pair: a smooth stand-in if `has_kink`, since the expectation is smooth.
        design: (2, d), the classes' mean edges.
        weights: (2,), each class's total.
        spreads: (2, d), the diagonals S_y.
    """

    weights: Array
    spreads: Array
    law: Law
    margin: Array | None
    has_kink: bool = dataclasses.field(metadata=STATIC)

    @classmethod
    def of(cls, rados: Rados | Moments, pair: LossPair, mu: Array, margin: Array | None) -> Self:
        classes = Classes.of(rados)
        edges = classes.means * xp.array([[-1], [1]], mu.dtype)
        # Only the pooled covariance enters a quadratic loss, and pooled spreads keep that exact.
        spreads = (
            xp.stack([classes.pooled_spreads] * 2) if pair.facts.quadratic else classes.spreads
        )
        weights = total_weight(rados) * classes.shares + nan_unless(classes.is_sound, mu.dtype)
        if has_kink := pair.facts.smoothed is not None:
            pair = replace(pair, smooth=True, facts=pair.facts._replace(smoothed=None))
        law = Law.of(classes, isinstance(rados, Rados))
        return cls(pair, mu, design_of(edges), weights, spreads, law, margin, has_kink)

    def sizes(self) -> Array:
        return xp.maximum(super().sizes(), ops.stop_gradient(self.spreads).max(0))

    def scaled(self, factors: Array) -> Self:
        return replace(super().scaled(factors), spreads=self.spreads * factors[None])

    def margins(self, theta: Array) -> Array:
        scaled = self.spreads * theta[None]
        parts = (
            self.design.times(theta)[:, None],
            dot(scaled, self.law.root.T),
            self.law.own[None] * scaled,
        )
        return xp.concatenate(parts, 1).ravel()

    def transpose_times(self, slopes: Array) -> Array:
        means, shared, own = xp.split(slopes.reshape(2, -1), [1, 1 + len(self.law.root)], 1)
        spread = self.spreads * (dot(shared, self.law.root) + self.law.own[None] * own)
        return self.design.transpose_times(means[:, 0]) + spread.sum(0)

    def loss_at_zero(self) -> Array:
        return self.value(self.margins(xp.zeros_like(self.law.own)))

    def _means_and_spreads(self, z: Array) -> tuple[Array, Array, Array]:
        """Each class's a and s, and the unit vector along which its s grows."""
        z = self._in_mu(z).reshape(2, -1)
        means = z[:, 0] if self.margin is None else z[:, 0] - self.margin / self.mu
        spreads = xp.sqrt(xp.square(z[:, 1:]).sum(1) + eps(z))  # The floor keeps θ = 0 smooth.
        return means, spreads, z[:, 1:] / spreads[:, None]

    def _at_nodes(
        self, function: Callable[[Array, Array], Array], rule: Rule, a: Array, s: Array
    ) -> Array:
        """(2, nodes): a function of the margin, times the probability of each node."""
        margins = a[:, None] + s[:, None] * rule.nodes[None]
        return function(margins.ravel(), self.mu).reshape(2, -1) * rule.masses[None]

    def value(self, z: Array) -> Array:
        a, s, _ = self._means_and_spreads(z)
        if self.has_kink:
            above, mean_above, _ = self.law.tail(a / s)
            return dot(self.weights, s * mean_above - a * above)
        rule = self.law.rule(self.pair, self.mu)
        return dot(self.weights, self._at_nodes(self.pair.terms_at, rule, a, s).sum(1))

    def _derivatives(self, a: Array, s: Array) -> _Derivatives:
        if self.has_kink:
            above, mean_above, density = self.law.tail(u := a / s)
            parts = [-above, mean_above, *(density / s * own for own in (1, -u, u * u))]
        else:
            rule = self.law.rule(self.pair, self.mu)
            slopes = self._at_nodes(self.pair.slopes_at, rule, a, s)
            curvatures = self._at_nodes(self.pair.curvatures_at, rule, a, s)
            # E N·ℓ′ = s·E τ·ℓ″, and the second form does not cancel at a small s.
            by_spread = xp.where(
                self.pair.smooth & (s < 0.1),
                s * dot(curvatures, rule.kernel),
                dot(slopes, rule.nodes),
            )
            parts = [slopes.sum(1), by_spread, *(dot(curvatures, rule.nodes**k) for k in range(3))]
        return _Derivatives(*(self.weights * part for part in parts))

    def _joined(self, by_mean: Array, by_spread: Array) -> Array:
        return self._in_mu(xp.concatenate([by_mean[:, None], by_spread], 1).ravel())

    def slopes(self, z: Array) -> Array:
        a, s, unit = self._means_and_spreads(z)
        by = self._derivatives(a, s)
        return self._joined(by.a, by.s[:, None] * unit)

    def curvature(self, z: Array) -> Product:
        a, s, unit = self._means_and_spreads(z)
        by = self._derivatives(a, s)

        def product(change: Array) -> Array:
            change = self._in_mu(change).reshape(2, -1)
            da, ds = change[:, 0], ops.row_dots(unit, change[:, 1:])
            along = by.a_s * da + (by.ss - by.s / s) * ds
            spread = along[:, None] * unit + (by.s / s)[:, None] * change[:, 1:]
            return self._joined(by.aa * da + by.a_s * ds, spread)

        return product

    def _hessian_parts(self, z: Array) -> tuple[Array, Array, Array]:
        """A and B (4, d), and C (2, d), with the Hessian AᵀB + (CᵀC)∘R."""
        a, s, unit = self._means_and_spreads(z)
        by, edges, r = self._derivatives(a, s), self.design.dense(), len(self.law.root)
        growths = self.spreads * (
            dot(unit[:, :r], self.law.root) + self.law.own[None] * unit[:, r:]
        )
        aa, a_s, ss = (part[:, None] for part in (by.aa, by.a_s, by.ss - by.s / s))
        left = xp.concatenate([edges, growths])
        right = xp.concatenate([aa * edges + a_s * growths, a_s * edges + ss * growths])
        across = xp.sqrt(xp.maximum(by.s / s, 0))[:, None] * self.spreads
        return self._in_mu(left), self._in_mu(right), self._in_mu(across)

    def hessian(self, z: Array, sample_share: Array | None) -> tuple[Array, Array]:
        left, right, across = self._hessian_parts(z)
        correlations = ops.plus_diagonal(
            dot(self.law.root.T, self.law.root), self.law.own * self.law.own
        )
        matrix = dot(left.T, right) + dot(across.T, across) * correlations
        return (matrix + matrix.T) / 2, xp.ones((), z.dtype)

    def diagonal(self, z: Array) -> Array:
        left, right, across = self._hessian_parts(z)
        variances = xp.square(self.law.root).sum(0) + xp.square(self.law.own)
        return (left * right).sum(0) + (across * across).sum(0) * variances

    def _slope_allowance(self, z: Array, slopes: Array, curvature: Product) -> Array:
        # A class's vector acts only through its length, so its entries share one allowance.
        sizes = xp.abs(slopes).reshape(2, -1)
        shared = xp.broadcast_to(sizes[:, 1:].max(1, keepdims=True), sizes[:, 1:].shape)
        return xp.concatenate([sizes[:, :1], shared], 1).ravel() / 32

    def is_unbounded_along(self, point: Point, growth: Array) -> Array:
        assert self.pair.facts.tails is not None
        left, right = self.pair.facts.tails
        z, unit = point.margins.reshape(2, -1), ROUNDING_UNITS * eps(growth)
        a = xp.where(xp.abs(z[:, 0]) <= unit * self.design.term_sizes(point.theta), 0, z[:, 0])
        s = norm(z[:, 1:], 2, 1)
        s = xp.where(s <= unit * dot(self.spreads, xp.abs(point.theta)), 0, s)
        # Any spread puts some margins on the steeper side, by s·E|N|/2 at most.
        rates = left * xp.minimum(a, 0) + right * xp.maximum(a, 0) + (right - left) * s
        separated = ((a > 0) & (self.weights > 0)).sum()
        return is_unbounded(self.pair.facts.never_flat, dot(self.weights, rates), separated, growth)
