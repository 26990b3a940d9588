"""Centring and scaling columns: the one change of variables of estimators, holders and solvers."""

import dataclasses
from typing import Any, Self

import numpy as np
from jax import Array

from radojax._backend import (
    NUMPY,
    STATIC,
    HostMatrix,
    Layout,
    Node,
    SparseMatrix,
    aligned_empty,
    compiled,
    dot,
    eps,
    ops,
    ratio,
    replace,
    typical,
    xp,
)
from radojax._data import ColumnSummary, canonical, is_sparse, over_blocks
from radojax._utils import checks
from radojax.regularizers import Regularizer

# A column whose offset is this many times its range loses four of float32's seven digits in the
# Hessian. Smaller offsets are not worth centring.
_LARGE_OFFSET = 16

FULL_COLUMN = 4
"""A column with a mean of this many standard deviations is 94% non-zero, so it may be centred."""

# Searching this many neighbours each way cuts the intercept's rounding error about 2,000-fold.
_NUDGES = 1024


class Scaling(Node):
    """Subtracts `center[k]` times the constant column `anchor` from column k, then scales it.

    The anchor's weight takes up the centring, so the scores do not change. A θ may have several
    scores for each column, as a (columns, scores) matrix that is flattened.

    Attributes:
        center: None if nothing is centred.
        intercept: whether the last column is one of ones, which `apply` adds to X.
    """

    factors: Any
    center: Any = None
    anchor: Any = None
    intercept: bool = dataclasses.field(default=False, metadata=STATIC)

    @classmethod
    def of(cls, center: np.ndarray, factors: np.ndarray, intercept: bool) -> Self:
        """x ↦ (x − center)·factors, followed by a 1 if there is an intercept."""
        if not intercept:
            return cls(factors, center if center.any() else None)
        return cls(np.append(factors, 1.0), np.append(center, 0.0), len(factors), True)

    @classmethod
    def standardizing(
        cls, columns: ColumnSummary, *, standardize: bool, intercept: bool, sparse: bool
    ) -> Self:
        """The scaling that an estimator uses. Centring never changes the model, only its rounding.

        It needs an intercept to absorb the mean.
        """
        spread = columns.spread
        factors = 1 / np.where((spread > 0) & standardize, spread, 1)
        factors[(spread == 0) & intercept] = 0  # Beside an intercept, a constant says nothing.
        # A mean that is small beside the spread may come from one outlier, and subtracting it would
        # round away the other rows' values. Means under 1/√d standard deviations barely affect the
        # conditioning, so those columns are not centred.
        least = FULL_COLUMN if sparse else min(len(spread) ** -0.5, 0.5)
        is_centred = (np.abs(columns.mean) > least * spread) & intercept
        return cls.of(columns.mean * is_centred, factors, intercept)

    @classmethod
    def centring(cls, sample: Array, unpenalized: np.ndarray, layout: Layout = Layout()) -> Self:  # noqa: B008 (immutable)
        """An exact centring of the columns with large offsets, found from a sample of rows.

        It needs an unpenalised constant column to absorb the offsets.
        """
        sample = ops.stop_gradient(sample)
        used = (sample != 0).any(1, keepdims=True)
        high = layout.largest(xp.where(used, sample, -xp.inf).max(0))
        low = -layout.largest(xp.where(used, -sample, -xp.inf).max(0))
        # Multiples of the anchor are exact if it holds a power of two, as a column of ones does.
        constant = ((high == low) & (high != 0) & (_power_of_two(high) == high))[unpenalized]
        anchor = xp.asarray(unpenalized)[constant.argmax()]
        # The offset is the column's value nearest to 0. Subtracting the mean instead could round
        # small entries away.
        offsets = xp.clip(xp.zeros_like(low), low, high)
        wanted = constant.any() & (high >= low) & (xp.abs(offsets) > _LARGE_OFFSET * (high - low))
        center = xp.where(wanted, ratio(offsets, high[anchor]), 0)
        return cls(None, ops.set_at(center, anchor, 0), anchor)

    @compiled(4)
    def equilibrated(
        self, sizes: Array, mu: Array, regularizer: Regularizer | None, num_scores: int
    ) -> Self:
        """Sets power-of-two factors that bring each column, or its ridge if larger, to size 1."""
        sizes, mu, regularizer = ops.stop_gradient((sizes, mu, regularizer))
        sizes = xp.where(xp.isfinite(sizes), sizes, 1)  # The loss of such a column is NaN anyway.
        quadratic, rest = (
            (xp.zeros_like(sizes), None) if regularizer is None else regularizer.split(sizes)
        )
        # An all-zero column must not sway a unit that it shares. The clip keeps reciprocals from
        # being flushed to zero.
        limit = float(np.finfo(sizes.dtype).max) ** 0.8
        sizes = xp.where(
            sizes == 0, 1 if rest is None else typical(sizes), xp.clip(sizes, 1 / limit, limit)
        )
        units = xp.clip(sizes / mu, 1 / limit**1.2, limit**1.2)
        ridge = quadratic if quadratic.ndim == 1 else xp.diagonal(quadratic)
        units = xp.maximum(units, xp.sqrt(ridge))
        # A norm such as SLOPE has a prox only if the coordinates that it joins share a unit.
        units = units if rest is None else rest.metric(units)
        units = xp.repeat(units.reshape(-1, num_scores).max(1), num_scores)
        return replace(self, factors=1 / _power_of_two(units))

    @property
    def units(self) -> Array:
        """The reciprocal factors: a scaled weight is the user's weight times its unit."""
        return 1 / self.factors

    @property
    def width(self) -> int:
        """The number of scaled columns."""
        return len(self.factors)

    def sizes(self, columns: ColumnSummary) -> np.ndarray:
        """Each scaled column's spread beside an intercept, and else its root mean square."""
        sizes = columns.spread if self.intercept else np.hypot(columns.spread, columns.mean)
        return np.pad(sizes, (0, int(self.intercept)), constant_values=1) * self.factors

    def entry_rounding(self, columns: ColumnSummary) -> np.ndarray:
        """For each scaled column, how much larger its raw entries were than its centred ones."""
        spread = np.pad(columns.spread, (0, int(self.intercept)))
        offsets = 0 if self.center is None else self.center
        return np.hypot(1, offsets / np.where(spread > 0, spread, np.inf))

    def apply(self, X: HostMatrix, num_rows: int | None = None) -> HostMatrix:
        """Host rows, scaled in their own dtype, followed by rows of zeros up to `num_rows`."""
        m, d = X.shape
        num_rows, factors = num_rows or m, self.factors[:d]
        exact = np.zeros(d) if self.center is None else self.center[:d]
        if is_sparse(X):
            return _scaled_sparse(canonical(X), exact, factors, self.intercept, num_rows)
        rows = aligned_empty((num_rows, self.width), X.dtype)
        # Rounding the center to float32 would shift whole columns, so its rounding error is
        # subtracted separately.
        center = exact.astype(X.dtype)
        factors, rest = (v.astype(X.dtype) for v in (factors, (exact - center) * factors))

        def fill(block: slice) -> None:
            np.multiply(X[block] - center if center.any() else X[block], factors, rows[block, :d])
            if rest.any():
                rows[block, :d] -= rest
            rows[block, d:] = 1

        over_blocks(fill, X)
        rows[m:] = 0
        return rows

    def to_user(self, thetas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients (k, d) and intercepts (k,) on the raw rows, from (k, width) weights."""
        with NUMPY.activated():
            weights = np.asarray(self.outward(xp.asarray(thetas.T))).T
        d = self.width - self.intercept
        return weights[:, :d], weights[:, d:].sum(1)

    def inward(self, theta: Array) -> Array:
        """The weights on the scaled columns that give the scores of θ."""
        shifted = self._shifted(theta, 1).reshape(self.width, -1)
        return ratio(shifted, self.factors[:, None]).reshape(theta.shape)

    def outward(self, inner: Array) -> Array:
        """θ, from the weights on the scaled columns."""
        theta = inner.reshape(self.width, -1) * self.factors[:, None]
        return self._shifted(theta.reshape(inner.shape), -1)

    def _shifted(self, theta: Array, sign: int) -> Array:
        if self.anchor is None:
            return theta
        matrix = theta.reshape(len(self.center), -1)
        return ops.add_at(matrix, self.anchor, sign * dot(self.center, matrix)).reshape(theta.shape)

    @compiled()
    def representable(self, inner: Array) -> tuple[Array, Array]:
        """A representable θ near `outward(inner)`, and the scaled weights that it stands for."""
        by_score = tuple(v.reshape(len(self.center), -1).T for v in (inner, self.units))
        outer, moved = ops.vectorized_map(
            lambda own: _nudged(own[0] / own[1], own[1], self.center, self.anchor), by_score
        )
        return outer.T.ravel(), moved.T.ravel()


def _scaled_sparse(
    X: SparseMatrix, center: np.ndarray, factors: np.ndarray, intercept: bool, num_rows: int
) -> HostMatrix:
    import scipy.sparse

    dtype = X.dtype
    if center.any():
        shape = (X.shape[0], int(np.count_nonzero(center)))
        checks.require_room("Centring a sparse X", shape, np.float64, "Centre fewer columns.")
        X = X - scipy.sparse.kron(
            np.ones((shape[0], 1)), scipy.sparse.csr_array(center[None]), "csr"
        )
    values = (X.data * factors[X.indices]).astype(dtype, copy=False)
    scaled = scipy.sparse.csr_array((values, X.indices, X.indptr), shape=X.shape)
    if intercept:
        ones = scipy.sparse.csr_array(np.ones((X.shape[0], 1), dtype))
        scaled = scipy.sparse.hstack([scaled, ones], format="csr")
    scaled.resize(num_rows, scaled.shape[1])
    return scaled


def _nudged(theta: Array, units: Array, center: Array, anchor: Array) -> tuple[Array, Array]:
    """`representable` for one score, from its weights on the centred columns.

    Undoing a centring can make the intercept so large that its rounding error ruins the fit. This
    moves the weight of the largest offset by a few units in the last place, until the exact
    intercept is almost representable.
    """
    effects = xp.abs(center * theta)
    spacing = _spacing(effects.sum() + xp.abs(theta[anchor]))
    # With Dekker's splitting the products are exact. So are their integer and fractional parts, in
    # units of `spacing`.
    parts = [-a * b for a in _halves(center) for b in _halves(theta)]
    terms = xp.concatenate([*parts, theta[anchor][None]]) / spacing
    whole, fraction = xp.round(terms).sum(), (terms - xp.round(terms)).sum()

    k = effects.argmax()
    nudges = xp.arange(-_NUDGES, _NUDGES, dtype=theta.dtype) * _spacing(theta[k])
    nudged = ops.barrier(theta[k] + xp.where(effects[k] > 0, nudges, 0))
    nudges = nudged - theta[k]
    fractions = fraction - center[k] * nudges / spacing
    misses = (xp.round(fractions) - fractions) * spacing
    best = xp.hypot(misses * units[anchor], nudges * units[k]).argmin()
    theta = ops.add_at(theta, k, nudges[best])
    outer = ops.set_at(theta, anchor, (whole + xp.round(fractions[best])) * spacing)
    return outer, ops.add_at(theta, anchor, misses[best]) * units


def _power_of_two(x: Array) -> Array:
    return ops.round_mantissa(x, 0)


def _spacing(x: Array) -> Array:
    """A power of two whose multiples are representable up to |x| at least."""
    return xp.maximum(_power_of_two(xp.abs(x)) * eps(x), np.finfo(x.dtype).tiny)


def _halves(x: Array) -> tuple[Array, Array]:
    high = ops.round_mantissa(x, int(np.finfo(x.dtype).nmant) // 2)
    return high, x - high
