"""One primal-dual interior-point step for the margin programs, the same for every p.

The soft program is written as

    min t + C·Σ ξ   with   Aw + ξ − 1 = s ≥ 0,   ξ ≥ 0,   −u ≤ w ≤ u,   t = ‖u‖_q.

α, β = C − α and λ± are the multipliers of s, ξ and u ∓ w. With λ = λ⁺ + λ⁻, optimality asks for
Aᵀα = λ⁺ − λ⁻ and λ_k = (u_k/t)^(q−1). The last is linearised in logarithms,

    log λ_k / q = log(u_k/t) / p,   with t = Σ λ_k·u_k,

which is nearly linear for any exponent, and at p = ∞ and p = 1 becomes the linear programs'
λ_k = 1 and u_k = t.

The hard program is solved as max γ with Aw − γ = s ≥ 0 and ‖u‖_q = 1, which has a solution whether
or not the data can be separated. There, Σ α = 1, and t = Σ λ_k·u_k divides λ in place of u.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from radojax._linalg import cholesky, dot, eps, solve


class Program(NamedTuple):
    """The rows of A, the intercept's column (m, 0 or 1), and C, or None for the hard program."""

    rows: Array
    bias: Array
    cost: Array | None

    def border(self) -> Array:
        """The columns of the variables that the norm leaves free: the intercept, then γ."""
        return jnp.pad(self.bias, ((0, 0), (0, int(self.cost is None))), constant_values=-1)


class Point(NamedTuple):
    """An iterate or a direction. Each of the four arrays has a row for each side of its bound."""

    slacks: Array  # s and ξ; s alone in the hard program.
    prices: Array  # α and β.
    gaps: Array  # u − w and u + w.
    lambdas: Array  # λ⁺ and λ⁻.
    w: Array
    free: Array  # One for each column of the border.

    def products(self) -> tuple[Array, Array]:
        return self.slacks * self.prices, self.gaps * self.lambdas

    def moved(self, direction: "Point", length: Array) -> "Point":
        return jax.tree.map(lambda x, dx: x + length * dx, self, direction)


def starting_point(program: Program, p: float) -> Point:
    """A point whose products are all equal, with w = 0."""
    (m, d), dtype = program.rows.shape, program.rows.dtype
    one, share = jnp.ones((), dtype), d ** (-1 / p) / 2
    free = jnp.zeros(program.border().shape[1], dtype)
    if program.cost is None:
        u = d ** (1 / p - 1)
        values, free = (one, one / m, u * one, one / (m * u)), free.at[-1].set(-1)
    else:
        values = (2 * one, program.cost / 2, program.cost / share, share * one)
    shapes = [(1 if program.cost is None else 2, m)] * 2 + [(2, d)] * 2
    slacks, prices, gaps, lambdas = map(jnp.full, shapes, values)
    return Point(slacks, prices, gaps, lambdas, jnp.zeros(d, dtype), free)


def advance(program: Program, p: float, point: Point) -> Point:
    """Mehrotra's predictor and corrector, with one factorisation."""
    system = _System(program, p, point)
    products = point.products()
    mean = _mean(products)
    predictor = system.direction(-products[0], -products[1])
    reach = jnp.minimum(_longest(point, predictor), 1)
    centring = jnp.clip(_mean(point.moved(predictor, reach).products()) / mean, 0.1, 1) ** 3
    # After a short predictor step, its second-order term is mostly error.
    targets = (
        centring * mean - product - reach * second
        for product, second in zip(products, predictor.products(), strict=True)
    )
    corrector = system.direction(*targets)
    return point.moved(corrector, jnp.minimum(0.97 * _longest(point, corrector), 1))


def _mean(products: tuple[Array, Array]) -> Array:
    return (products[0].sum() + products[1].sum()) / (products[0].size + products[1].size)


def _longest(point: Point, direction: Point) -> Array:
    """The step length at which the first bound is reached."""
    rates = [(-dx / x).max() for x, dx in zip(point[:4], direction[:4], strict=True)]
    return 1 / jnp.maximum(jnp.stack(rates).max(), 1e-3)


def _gram_factor(wide: Array, diagonal: Array) -> Array:
    """The Cholesky factor of `wide @ wide.T + diag(diagonal)`.

    Forming that product squares the condition number, which float32 cannot afford near the optimum.
    So when a pivot shows that digits were lost, the first factor whitens `wide` and the product is
    factored again (Cholesky QR, twice).
    """

    def factor_of(wide: Array, rest: Array) -> tuple[Array, Array]:
        matrix = dot(wide, wide.T) + rest
        factor = cholesky(matrix, eps(wide) * jnp.diagonal(matrix))
        return factor, (jnp.diagonal(factor) ** 2 / jnp.diagonal(matrix)).min()

    def again(factor: Array) -> Array:
        identity = jnp.eye(len(factor), dtype=factor.dtype)
        inverse = jax.scipy.linalg.solve_triangular(factor, identity, lower=True)
        rest = dot(inverse * diagonal[None], inverse.T)
        return dot(factor, factor_of(dot(inverse, wide), rest)[0])

    factor, least_pivot = factor_of(wide, jnp.diag(diagonal))
    return jax.lax.cond(least_pivot < 1e4 * eps(wide), again, lambda factor: factor, factor)


class _System:
    """The Newton equations at a point, reduced to the smaller of d×d and m×m.

    A few scalars border that matrix: τ = Δt/t, and the changes in the free variables.
    """

    def __init__(self, program: Program, p: float, point: Point) -> None:
        self.program, self.point = program, point
        rows, (m, d) = program.rows, program.rows.shape
        self.hard, self.border = program.cost is None, program.border()
        self.inv_p, self.inv_q = 1 / p, 1 - 1 / p
        self.u, self.lam = point.gaps.mean(0), point.lambdas.sum(0)
        self.t = dot(self.lam, self.u)
        lam, u = (self.lam / self.t, self.u) if self.hard else (self.lam, self.u / self.t)
        self.link = self.inv_q * jnp.log(lam) - self.inv_p * jnp.log(u)

        self.stiff = stiff = point.lambdas / point.gaps
        self.skew = stiff[0] - stiff[1]
        bend = self.inv_p * self.lam / self.u
        self.pivot = self.inv_q * stiff.sum(0) + bend
        self.spring = (4 * self.inv_q * stiff[0] * stiff[1] + stiff.sum(0) * bend) / self.pivot
        self.weights = 1 / (point.slacks / point.prices).sum(0)

        self.tall = d <= m
        if self.tall:
            self.factor = _gram_factor(rows.T * jnp.sqrt(self.weights)[None], self.spring)
        else:
            self.factor = _gram_factor(rows * jax.lax.rsqrt(self.spring)[None], 1 / self.weights)

        # The response of (Δw, Δα) to a unit of each scalar.
        du = (-self.inv_q if self.hard else self.inv_p) * self.lam / self.pivot
        self.direct = jnp.pad(du[:, None], ((0, 0), (0, self.border.shape[1])))
        loads = jnp.pad(-self.border, ((0, 0), (1, 0)))
        self.responses = self._solve(loads, self.skew[:, None] * self.direct)

    def _solve(self, loads: Array, forces: Array) -> tuple[Array, Array]:
        """Columns Δw and Δα with AΔw + Δα/weights = loads and spring·Δw − AᵀΔα = forces."""
        rows, weights, spring = self.program.rows, self.weights[:, None], self.spring[:, None]

        def correct(_: Array, guess: tuple[Array, Array]) -> tuple[Array, Array]:
            dw, dalpha = guess
            if self.tall:
                dw += (change := solve(self.factor, forces + dot(dalpha.T, rows).T - spring * dw))
                return dw, dalpha - weights * dot(rows, change)
            change = solve(self.factor, loads - dot(rows, dw) - dalpha / weights)
            return dw + dot(change.T, rows).T / spring, dalpha + change

        # Each guess satisfies one of the two equations. The second turn refines the first, which
        # float32 needs once the weights span many orders of magnitude.
        if self.tall:
            guess = jnp.zeros_like(forces), weights * loads
        else:
            guess = forces / spring, jnp.zeros_like(loads)
        return jax.lax.fori_loop(0, 2, correct, guess)

    def direction(self, slack_targets: Array, gap_targets: Array) -> Point:
        """The Newton step that changes the products by these targets and removes the residuals."""
        point, rows, lam, u = self.point, self.program.rows, self.lam, self.u
        signs = jnp.array([[1], [-1]], rows.dtype)
        sides = signs[: len(point.slacks)]
        shortfall = (not self.hard) - dot(rows, point.w) - dot(self.border, point.free)
        loads = shortfall + (sides * (point.slacks + slack_targets / point.prices)).sum(0)

        # Rounding lets w drift from the gaps, which the step puts right.
        drift = signs * (point.w - (point.gaps[1] - point.gaps[0]) / 2)[None]
        pushes = gap_targets / point.gaps + self.stiff * drift
        du = (lam * self.link + self.inv_q * pushes.sum(0)) / self.pivot
        imbalance = dot(point.prices[0], rows) - (signs * (point.lambdas + pushes)).sum(0)
        dw, dalpha = self._solve(loads[:, None], (imbalance + self.skew * du)[:, None])

        # Columns: the step with the scalars at 0, then the response to each scalar.
        dw, dalpha = (jnp.hstack(pair) for pair in zip((dw, dalpha), self.responses, strict=True))
        du = jnp.hstack([du[:, None], self.direct])
        du += (self.inv_q * self.skew / self.pivot)[:, None] * dw
        dlam = self.skew[:, None] * dw - self.stiff.sum(0)[:, None] * du
        dlam = dlam.at[:, 0].add(pushes.sum(0))
        norm_row = (dot(u, dlam) + dot(lam, du)).at[1].add(-self.t)
        if self.hard and not self.inv_q:  # At q = ∞, u is fixed and τ drops out.
            norm_row = jnp.zeros_like(norm_row).at[1].set(1)
        unmet = dot(point.prices[0], self.border)
        unmet = unmet.at[-1].add(1) if self.hard else unmet
        equations = jnp.vstack([norm_row, dot(self.border.T, dalpha).at[:, 0].add(unmet)])
        # An intercept whose column is all zero has an empty equation.
        empty = jnp.diag(~equations[:, 1:].any(1)).astype(u.dtype)
        mix = jnp.pad(jnp.linalg.solve(equations[:, 1:] + empty, -equations[:, 0]), (1, 0))
        mix = mix.at[0].set(1)

        dw, dalpha, du = (dot(columns, mix) for columns in (dw, dalpha, du))
        dprices, dgaps = sides * dalpha[None], du[None] - signs * dw[None] - drift
        return Point(
            (slack_targets - point.slacks * dprices) / point.prices,
            dprices,
            dgaps,
            gap_targets / point.gaps - self.stiff * dgaps,
            dw,
            mix[2:],
        )
