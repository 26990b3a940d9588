"""The fit to weighted examples of two classes."""

from typing import NamedTuple, Self

import numpy as np
from jax import Array

from radojax._backend import compiled, dot, eps, ops, ratio, replace, xp
from radojax._data import DenseDesign
from radojax._problems.losses._base import Point
from radojax._problems.losses._margins import Product
from radojax._problems.losses._rows import RowFit

# Below this value of 1 − leverage, one row may be all that keeps some weight non-zero.
_OWNS_A_WEIGHT = 0.5


class HingeBounds(NamedTuple):
    """Two sums Σ slope_i·(z_i − κ), each at most the hinge loss if its slopes are feasible.

    Attributes:
        tangent: with the smoothed loss's slopes, at the start of a step.
        predicted: with the slopes that the model predicts, at its end.
    """

    tangent: Array
    predicted: Array


class ExampleFit(RowFit):
    """Σ weights_i·ℓ(signs_i·z_i − margin/μ).

    With a `temperature` t, it is t times that sum with the arguments divided by t. `copies_weights`
    holds the total weight of each row and its copies, for leaving them out together.
    """

    signs: Array
    margin: Array | None = None
    temperature: Array | None = None
    copies_weights: Array | None = None

    def smoothed(self, temperature: Array) -> Self:
        """The smooth fit that tends to this one, which has a kink, as the temperature falls."""
        return replace(self, pair=self.pair.facts.smoothed, temperature=temperature)

    def narrowed(self, columns: Array) -> Self:
        """The fit of a θ that is zero outside these columns. It copies them."""
        assert isinstance(self.design, DenseDesign)
        return replace(self, design=self.design.columns(columns))

    def edges(self, rows: Array) -> Array:
        """(k, d): y·x for some rows, in units of μ."""
        return self._in_mu(self.design.take_rows(rows) * self.signs[rows][:, None])

    def _excess(self, z: Array) -> Array:
        """The examples' margins less the one that is asked for, in units of μ."""
        margins = self._in_mu(self.signs * z)
        return margins if self.margin is None else margins - self.margin / self.mu

    def arguments(self, z: Array) -> Array:
        """(m,): where each example's loss is evaluated."""
        return self._excess(z) if self.temperature is None else self._excess(z) / self.temperature

    # Many places need these at the same margins. JAX traces each once.
    @compiled()
    def value(self, z: Array) -> Array:
        total = (self.weights * self.pair.terms_at(self.arguments(z), self.mu)).sum()
        return total if self.temperature is None else self.temperature * total

    @compiled()
    def slopes(self, z: Array) -> Array:
        slopes = self.pair.slopes_at(self.arguments(z), self.mu)
        return self._in_mu(self.weights * self.signs * slopes)

    @compiled()
    def curvatures(self, z: Array) -> Array:
        """(m,): the second derivative of each example's term."""
        values = self.weights * self.pair.curvatures_at(self.arguments(z), self.mu)
        values = values * self._in_mu(self._in_mu(xp.ones_like(self.mu)))
        return values if self.temperature is None else values / self.temperature

    def loss_at_zero(self) -> Array:
        one = xp.ones(1, self.design.dtype)
        merged = replace(self, weights=self.weights.sum(keepdims=True), signs=one)
        return self.layout.total(merged.value(0 * one))

    def curvature(self, z: Array) -> Product:
        curvatures = self.curvatures(z)
        return lambda change: curvatures * change

    def hessian(self, z: Array, sample_share: Array | None) -> tuple[Array, Array]:
        gram, boost = self.design.sampled_gram(xp.maximum(self.curvatures(z), 0), sample_share)
        return self.layout.total(gram), self.layout.largest(boost)

    def diagonal(self, z: Array) -> Array:
        return self.layout.total(self.design.squares(xp.maximum(self.curvatures(z), 0)))

    def _slope_allowance(self, z: Array, slopes: Array, curvature: Product) -> Array:
        # Each slope depends on one margin, so the only allowance is for rounding.
        return 16 * eps(z) * (xp.abs(slopes) + xp.abs(curvature(z)))

    def ray_rates(self, z: Array, rounding: Array | None = None) -> tuple[Array, Array]:
        assert self.pair.facts.tails is not None
        left, right = self.pair.facts.tails
        z = self.signs * z * xp.sign(self.weights)
        if rounding is not None:
            z = xp.where(xp.abs(z) <= rounding, 0, z)
        rates = self.weights * (left * xp.minimum(z, 0) + right * xp.maximum(z, 0))
        rate = (rates + 8 * eps(z) * xp.abs(rates)).sum()
        # A row counts as separated only if its margin is well above its rounding error.
        separated = z > (0 if rounding is None else 64 * rounding)
        return self.layout.total((rate, separated.sum(dtype=np.int32)))

    def _ray_rounding(self, direction: Array) -> Array:
        return 4 * eps(direction) * self.design.term_sizes(direction)

    # The hinge in the form max_k v_ik that K classes use: v_i0 = 0, and v_i1 = κ − y·z.
    def violations(self, z: Array) -> Array:
        return _after_zeros(-self._excess(z))

    def no_multipliers(self) -> Array:
        """(m, 2): those of rows that violate nothing."""
        return 1 - _after_zeros(xp.ones_like(self.weights))

    def only_rows(self, rows: Array | None) -> Self:
        """The fit to a back end's `subset` of the rows."""
        weights, signs = (ops.take_rows(own, rows) for own in (self.weights, self.signs))
        return replace(self, design=self.design.only_rows(rows), weights=weights, signs=signs)

    def violation_diagonal(self, shares: Array, weights: Array) -> Array:
        return self.layout.total(self.design.squares(weights * shares[:, 0] * shares[:, 1]))

    def violation_product(self, shares: Array, weights: Array) -> Product:
        curvatures = weights * shares[:, 0] * shares[:, 1]
        return lambda v: self.transpose_times(curvatures * self.margins(v))

    def violation_changes(self, change: Array) -> Array:
        return _after_zeros(-self._in_mu(self.signs * change))

    def violation_slopes(self, multipliers: Array) -> Array:
        return -self._in_mu(self.signs * multipliers[:, 1])

    def violation_hessian(self, shares: Array, weights: Array) -> Array:
        return self.layout.total(self.design.gram(weights * shares[:, 0] * shares[:, 1]))

    def hinge_bounds(self, start: Point, end: Point) -> HingeBounds:
        """For a smoothed fit, along a Newton step."""
        slopes = self.slopes(start.margins)
        change = self.curvatures(start.margins) * (end.margins - start.margins)
        at_start, at_end = (self.signs * self._excess(point.margins) for point in (start, end))
        return self.layout.total(HingeBounds(dot(slopes, at_start), dot(slopes + change, at_end)))

    def score_products(self, point: Point, sampling: bool) -> Array:
        slopes = self.pair.slopes_at(self.arguments(point.margins), self.mu)
        weights = self.weights * (self.weights if sampling else self._one_copy())
        return self.design.gram(weights * slopes * slopes)

    def leave_one_out_margins(self, point: Point, root: Array, has_kink: Array) -> Array:
        """(m,): each row's margin under a fit without it (Rad and Maleki, 2020).

        A row is left out whole, whatever its weight: its other copies would be training rows.
        """
        u, forms = self.arguments(point.margins), self.design.quadratic_forms(root)
        weights = self.weights if self.copies_weights is None else self.copies_weights
        room = 1 - weights * forms * self.pair.curvatures_at(u, self.mu)
        # Without row i, θ moves by lengths_i·H⁻¹·e_i.
        lengths = weights * self.pair.slopes_at(u, self.mu) / xp.maximum(room, eps(u))

        def stopped_at_kinks(lengths: Array) -> Array:
            """Shortens the step of a high-leverage row where a lasso weight would cross 0."""
            rows = ops.largest(-room, min(len(u), 2 * len(root)))  # The leverages sum to d at most.
            moves = dot(dot(self.edges(rows), root), root.T) * lengths[rows][:, None]
            owned = xp.abs(moves * has_kink[None]).argmax(1)
            to_kink = ratio(-point.theta[owned], ops.pick(moves, owned))
            stops = (room[rows] < _OWNS_A_WEIGHT) & (to_kink > 0) & (to_kink < 1)
            return ops.set_at(lengths, rows, xp.where(stops, to_kink, 1) * lengths[rows])

        is_needed = has_kink.any() & (room < _OWNS_A_WEIGHT).any()
        return u + forms * ops.only_if(is_needed, stopped_at_kinks, lengths, lengths)

    def leave_one_out_loss(self, point: Point, root: Array, has_kink: Array) -> Array:
        terms = self.pair.terms_at(self.leave_one_out_margins(point, root, has_kink), self.mu)
        return dot(self.weights, terms)


def _after_zeros(column: Array) -> Array:
    """(m, 2), stored by columns so that sums across a row vectorise."""
    return xp.stack([xp.zeros_like(column), column]).T
