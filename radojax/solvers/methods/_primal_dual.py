"""One primal-dual interior-point step for the margin programs, the same for every p.

The soft program is written as

    min t + C·ξ   with   Aw + ξ − 1 = s ≥ 0,   ξ ≥ 0,   −u ≤ w ≤ u,   t = ‖u‖_q.

C holds a cost for each row. α, β = C − α and λ± are the multipliers of s, ξ and u ∓ w. With
λ = λ⁺ + λ⁻, optimality asks for Aᵀα = λ⁺ − λ⁻ and λ_k = (u_k/t)^(q−1). The last, the *link*, is
linearised in logarithms,

    log λ_k / q = log(u_k/t) / p,   with t = Σ λ_k·u_k,

which is nearly linear for any exponent, and at p = ∞ and p = 1 becomes the linear programs'
λ_k = 1 and u_k = t.

The hard program is solved as max γ with Aw − γ = s ≥ 0 and ‖u‖_q = 1, which has a solution whether
or not the data can be separated. There, Σ α = 1, and t = Σ λ_k·u_k divides λ in place of u.

With the square loss, C·(1 − Aw)² takes the place of C·ξ. Then α = 2C·(1 − Aw) has no bounds, and
there are no slacks.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import Array

from radojax._backend import STATIC, Node, cholesky, dot, eps, norm, ops, xp
from radojax._data import DenseDesign, dense_design

_TO_BOUNDARY = 0.97  # The share of the way to the nearest bound that a step may go.

# A pivot under this many rounding units of its diagonal entry has kept fewer than four digits.
_WEAK_PIVOT = 1e4


class Program(Node):
    """A, the intercept's column (m, 0 or 1), and C (m,) or, if hard, None.

    Attributes:
        design: A, followed by that column, if there is one.
    """

    design: DenseDesign
    bias: Array
    costs: Array | None
    is_square: bool = dataclasses.field(default=False, metadata=STATIC)

    @classmethod
    def of(
        cls, design: DenseDesign, has_intercept: bool, costs: Array | None, is_square: bool = False
    ) -> "Program":
        m, d = design.shape
        bias = (
            design.take_column(xp.int32(d - 1))[:, None]
            if has_intercept
            else xp.zeros((m, 0), design.dtype)
        )
        return cls(design, bias, costs, is_square)

    @property
    def shape(self) -> tuple[int, int]:
        """That of A."""
        return len(self.bias), self.design.shape[1] - self.bias.shape[1]

    def _padded(self, v: Array) -> Array:
        extra = xp.zeros((self.bias.shape[1], *v.shape[1:]), v.dtype)
        return xp.concatenate([v, extra])

    def times(self, v: Array) -> Array:
        """A·v."""
        return self.design.times(self._padded(v))

    def transpose_times(self, u: Array) -> Array:
        return self.design.transpose_times(u)[: self.shape[1]]

    def gram(self, weights: Array, whitening: Array | None) -> Array:
        """Aᵀ·diag(weights)·A, between the whitening and its transpose if there is one."""
        if whitening is None:
            return self.design.gram(weights)[: self.shape[1], : self.shape[1]]
        return self.design.transformed_gram(weights, self._padded(whitening.T))

    def border(self) -> Array:
        """The columns of the variables that the norm leaves free: the intercept, then γ."""
        return xp.pad(self.bias, ((0, 0), (0, int(self.costs is None))), constant_values=-1)


class PrimalDual(NamedTuple):
    """An iterate or a direction. Each of the four arrays has a row for each side of its bound."""

    slacks: Array  # s and ξ; s alone in the hard program.
    prices: Array  # α and β.
    gaps: Array  # u − w and u + w.
    lambdas: Array  # λ⁺ and λ⁻.
    w: Array
    free: Array  # One for each column of the border.

    def products(self) -> tuple[Array, Array]:
        return self.slacks * self.prices, self.gaps * self.lambdas

    def moved(self, direction: "PrimalDual", length: Array) -> "PrimalDual":
        return PrimalDual(*(x + length * dx for x, dx in zip(self, direction, strict=True)))


def starting_point(program: Program, p: float) -> PrimalDual:
    """A point whose products are all equal, with w = 0."""
    (m, d), dtype = program.shape, program.design.dtype
    one, share = xp.ones((), dtype), d ** (-1 / p) / 2
    free = xp.zeros(program.border().shape[1], dtype)
    if program.costs is None:
        u = d ** (1 / p - 1)
        values, free = (one, one / m, u * one, one / (m * u)), ops.set_at(free, -1, -1)
    else:
        # A row of cost 0 has already been set to zero, so any positive cost keeps its multiplier
        # interior without changing the problem.
        usual = program.costs.sum() / xp.maximum((program.costs > 0).sum(dtype=dtype), 1)
        costs = xp.where(program.costs > 0, program.costs, usual)[None]
        values = (2 * usual / costs, costs / 2, usual / share, share * one)
    shapes = [(1 if program.costs is None else 2, m)] * 2 + [(2, d)] * 2
    slacks, prices, gaps, lambdas = map(xp.full, shapes, values)
    if program.is_square:
        slacks, prices = slacks[:0], 0 * prices[:1]
    return PrimalDual(slacks, prices, gaps, lambdas, xp.zeros(d, dtype), free)


def dual_rounding(alpha: Array) -> Array:
    """How far rounding may move ‖Aᵀα‖, a sum of unit rows that cancels when C is large.

    The terms' rounding errors add like random ones. Those of the partial sums can add up coherently
    if the rows are sorted by class.
    """
    return eps(alpha) * xp.maximum(4 * norm(alpha, 2), xp.abs(alpha).sum() / 16)


def advance(program: Program, p: float, point: PrimalDual) -> PrimalDual:
    """Mehrotra's predictor and corrector, with one factorisation."""
    system = _System(program, p, point)
    products = point.products()
    mean = _mean(products)
    predictor = system.direction(-products[0], -products[1])
    reach = xp.minimum(_longest(point, predictor), 1)
    # Mehrotra's cube, with a floor: the link is not linear, so some centring is always needed.
    centring = xp.clip(_mean(point.moved(predictor, reach).products()) / mean, 0.1, 1) ** 3
    # After a short predictor step, its second-order term is mostly error.
    targets = (
        centring * mean - product - reach * second
        for product, second in zip(products, predictor.products(), strict=True)
    )
    corrector = system.direction(*targets)
    return point.moved(corrector, xp.minimum(_TO_BOUNDARY * _longest(point, corrector), 1))


def _mean(products: tuple[Array, Array]) -> Array:
    return (products[0].sum() + products[1].sum()) / (products[0].size + products[1].size)


def _longest(point: PrimalDual, direction: PrimalDual) -> Array:
    """The step length at which the first bound is reached; a long one if none is."""
    bounded = np.s_[0 if len(point.slacks) else 2 : 4]
    rates = [(-dx / x).max() for x, dx in zip(point[bounded], direction[bounded], strict=True)]
    return 1 / xp.maximum(xp.stack(rates).max(), 1e-3)


def _gram_factor(gram: Callable[[Array | None], Array], diagonal: Array) -> Array:
    """The Cholesky factor of `gram(None) + diag(diagonal)`, for a function like `Program.gram`.

    Forming that product squares the condition number, which float32 cannot afford near the optimum.
    So when a pivot shows that digits were lost, the first factor whitens the rows and the product
    is factored again (Cholesky QR, twice).
    """

    def factor_of(matrix: Array) -> tuple[Array, Array]:
        factor = cholesky(matrix, eps(matrix) * xp.diagonal(matrix))[0]
        return factor, (xp.diagonal(factor) ** 2 / xp.diagonal(matrix)).min()

    def again(factor: Array) -> Array:
        inverse = ops.invert_triangular(factor)
        return dot(factor, factor_of(gram(inverse) + dot(inverse * diagonal[None], inverse.T))[0])

    factor, least_pivot = factor_of(gram(None) + xp.diag(diagonal))
    return ops.only_if(least_pivot < _WEAK_PIVOT * eps(factor), again, factor, factor)


class _System:
    """The Newton equations at a point, reduced to the smaller of d×d and m×m.

    A few scalars border that matrix: τ = Δt/t, and the changes in the free variables.

    Attributes:
        link: by how much the link is missed, for each feature.
        bound_curvatures: λ±/(u ∓ w), the barrier's curvature at each side of |w| ≤ u.
        coupling: their difference, which ties a change in u to one in w.
        u_pivot: the coefficient of Δu in the linearised link, by which u is eliminated.
        w_curvatures: what is left on the diagonal for Δw once u has gone.
        row_curvatures: the barrier's curvature in each row's margin, once s and ξ have gone.
        u_responses: the change in u for a unit of each scalar, at a fixed w.
        responses: the change in (w, α) for a unit of each scalar.
    """

    def __init__(self, program: Program, p: float, point: PrimalDual) -> None:
        self.program, self.point = program, point
        m, d = program.shape
        self.hard, self.border = program.costs is None, program.border()
        self.inv_p, self.inv_q = 1 / p, 1 - 1 / p
        self.u, self.lam = point.gaps.mean(0), point.lambdas.sum(0)
        self.t = dot(self.lam, self.u)
        lam, u = (self.lam / self.t, self.u) if self.hard else (self.lam, self.u / self.t)
        self.link = self.inv_q * xp.log(lam) - self.inv_p * xp.log(u)
        if program.costs is not None:
            # Aiming inside ‖Aᵀα‖ ≤ 1 leaves room for rounding, and costs the dual very little.
            rounding = dual_rounding(xp.minimum(point.prices[0], program.costs))
            self.link -= xp.log1p(-xp.minimum(3 * rounding, 0.9))

        self.bound_curvatures = sides = point.lambdas / point.gaps
        self.coupling = sides[0] - sides[1]
        link_curvatures = self.inv_p * self.lam / self.u
        self.u_pivot = self.inv_q * sides.sum(0) + link_curvatures
        self.w_curvatures = (
            4 * self.inv_q * sides[0] * sides[1] + sides.sum(0) * link_curvatures
        ) / self.u_pivot
        self.row_curvatures = 1 / (point.slacks / point.prices).sum(0)
        if program.is_square and program.costs is not None:
            self.row_curvatures = 2 * xp.where(program.costs > 0, program.costs, 1)

        self.tall = d <= m
        if self.tall:
            gram = functools.partial(program.gram, self.row_curvatures)
            self.factor = _gram_factor(gram, self.w_curvatures)
        else:
            transposed = Program.of(dense_design(program.design.dense()[:, :d].T), False, None)
            gram = functools.partial(transposed.gram, 1 / self.w_curvatures)
            self.factor = _gram_factor(gram, 1 / self.row_curvatures)

        du = (-self.inv_q if self.hard else self.inv_p) * self.lam / self.u_pivot
        self.u_responses = xp.pad(du[:, None], ((0, 0), (0, self.border.shape[1])))
        row_targets = xp.pad(-self.border, ((0, 0), (1, 0)))
        self.responses = self._solve(row_targets, self.coupling[:, None] * self.u_responses)

    def _solve(self, row_targets: Array, w_targets: Array) -> tuple[Array, Array]:
        """Columns Δw and Δα that solve two equations.

        AΔw + Δα/row_curvatures = row_targets, and w_curvatures·Δw − AᵀΔα = w_targets.
        """
        program = self.program
        row_curvatures, w_curvatures = self.row_curvatures[:, None], self.w_curvatures[:, None]

        def correct(_: Array, guess: tuple[Array, Array]) -> tuple[Array, Array]:
            dw, dalpha = guess
            if self.tall:
                change = ops.cho_solve(
                    self.factor, w_targets + program.transpose_times(dalpha) - w_curvatures * dw
                )
                return dw + change, dalpha - row_curvatures * program.times(change)
            change = ops.cho_solve(
                self.factor, row_targets - program.times(dw) - dalpha / row_curvatures
            )
            return dw + program.transpose_times(change) / w_curvatures, dalpha + change

        # Each guess satisfies one of the two equations. The second turn refines the first, which
        # float32 needs once the curvatures span many orders of magnitude.
        if self.tall:
            guess = xp.zeros_like(w_targets), row_curvatures * row_targets
        else:
            guess = w_targets / w_curvatures, xp.zeros_like(row_targets)
        return ops.fori_loop(0, 2, correct, guess)

    def direction(self, slack_targets: Array, gap_targets: Array) -> PrimalDual:
        """The Newton step that changes the products by these targets and removes the residuals."""
        point, program, lam, u = self.point, self.program, self.lam, self.u
        signs = xp.array([[1], [-1]], u.dtype)
        sides = signs[: len(point.prices)]
        shortfall = int(not self.hard) - program.times(point.w) - dot(self.border, point.free)
        row_targets = shortfall + (sides * (point.slacks + slack_targets / point.prices)).sum(0)
        if self.program.is_square:
            row_targets -= point.prices[0] / self.row_curvatures

        # Rounding lets w drift from the value that its gaps imply. The step removes that drift.
        drift = signs * (point.w - (point.gaps[1] - point.gaps[0]) / 2)[None]
        lambda_changes = gap_targets / point.gaps + self.bound_curvatures * drift
        du = (lam * self.link + self.inv_q * lambda_changes.sum(0)) / self.u_pivot
        imbalance = program.transpose_times(point.prices[0]) - (
            signs * (point.lambdas + lambda_changes)
        ).sum(0)
        dw, dalpha = self._solve(row_targets[:, None], (imbalance + self.coupling * du)[:, None])

        # Columns: the step with the scalars at 0, then the response to each scalar.
        dw, dalpha = (xp.hstack(pair) for pair in zip((dw, dalpha), self.responses, strict=True))
        du = xp.hstack([du[:, None], self.u_responses])
        du += (self.inv_q * self.coupling / self.u_pivot)[:, None] * dw
        dlam = self.coupling[:, None] * dw - self.bound_curvatures.sum(0)[:, None] * du
        dlam = ops.add_at(dlam, np.s_[:, 0], lambda_changes.sum(0))
        norm_row = ops.add_at(dot(u, dlam) + dot(lam, du), 1, -self.t)
        if self.hard and not self.inv_q:  # At q = ∞, u is fixed and τ drops out.
            norm_row = ops.set_at(xp.zeros_like(norm_row), 1, 1)
        unmet = dot(point.prices[0], self.border)
        unmet = ops.add_at(unmet, -1, 1) if self.hard else unmet
        equations = xp.vstack(
            [norm_row, ops.add_at(dot(self.border.T, dalpha), np.s_[:, 0], unmet)]
        )
        # An intercept whose column is all zero has an empty equation.
        empty = xp.diag((equations[:, 1:] == 0).all(1)).astype(u.dtype)
        scalars = ops.solve(equations[:, 1:] + empty, -equations[:, 0])
        mix = xp.concatenate([xp.ones(1, u.dtype), scalars])

        dw, dalpha, du = (dot(columns, mix) for columns in (dw, dalpha, du))
        dprices, dgaps = sides * dalpha[None], du[None] - signs * dw[None] - drift
        return PrimalDual(
            (slack_targets - point.slacks * dprices) / point.prices,
            dprices,
            dgaps,
            gap_targets / point.gaps - self.bound_curvatures * dgaps,
            dw,
            mix[2:],
        )
