"""One primal-dual interior-point step for the margin programs, the same for every p.

The soft program is written as

    min t + C·Σ ξ   with   Aw + ξ − 1 = s ≥ 0,   ξ ≥ 0,   −u ≤ w ≤ u,   t = ‖u‖_q.

α, β = C − α and λ± are the multipliers of s, ξ and u ∓ w. With λ = λ⁺ + λ⁻, optimality asks for
Aᵀα = λ⁺ − λ⁻ and λ_k = (u_k/t)^(q−1). The last is linearised in logarithms,

    log λ_k / q = log(u_k/t) / p,   with t = Σ λ_k·u_k,

which is nearly linear for any exponent, and at p = ∞ and p = 1 becomes the linear programs'
λ_k = 1 and u_k = t. The hard program drops ξ and β.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from radojax._linalg import cholesky, dot, eps, ratio, solve


class Program(NamedTuple):
    """The constraints `rows @ w + bias * b + ξ ≥ 1`. `cost` is C, or None for the hard program."""

    rows: Array
    bias: Array | None
    cost: Array | None


class Point(NamedTuple):
    """An iterate or a direction. Each of the four arrays has a row for each side of its bound."""

    slacks: Array  # s and ξ; s alone in the hard program.
    prices: Array  # α and β.
    gaps: Array  # u − w and u + w.
    lambdas: Array  # λ⁺ and λ⁻.
    w: Array
    intercept: Array

    def products(self) -> tuple[Array, Array]:
        return self.slacks * self.prices, self.gaps * self.lambdas

    def moved(self, direction: "Point", length: Array) -> "Point":
        return jax.tree.map(lambda x, dx: x + length * dx, self, direction)


def starting_point(program: Program, p: float) -> Point:
    """A point whose products are all equal, with w = 0."""
    (m, d), dtype = program.rows.shape, program.rows.dtype
    sides = 1 if program.cost is None else 2
    price = jnp.ones((), dtype) if program.cost is None else program.cost / 2
    share = d ** (-1 / p) / 2
    return Point(
        jnp.full((sides, m), 2, dtype),
        jnp.full((sides, m), price),
        jnp.full((2, d), 2 * price / share),
        jnp.full((2, d), share, dtype),
        jnp.zeros(d, dtype),
        jnp.zeros((), dtype),
    )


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


class _System:
    """The Newton equations at a point, reduced to the smaller of d×d and m×m.

    Two scalars border that matrix: τ = Δt/t, and the intercept's change.
    """

    def __init__(self, program: Program, p: float, point: Point) -> None:
        self.program, self.point = program, point
        rows, (m, d) = program.rows, program.rows.shape
        self.inv_p, self.inv_q = 1 / p, 1 - 1 / p
        self.bias = jnp.zeros(m, rows.dtype) if program.bias is None else program.bias
        self.u, self.lam = point.gaps.mean(0), point.lambdas.sum(0)
        self.t = dot(self.lam, self.u)
        self.link = self.inv_q * jnp.log(self.lam) - self.inv_p * jnp.log(self.u / self.t)

        self.stiff = stiff = point.lambdas / point.gaps
        self.skew = stiff[0] - stiff[1]
        bend = self.inv_p * self.lam / self.u
        self.pivot = self.inv_q * stiff.sum(0) + bend
        self.spring = (4 * self.inv_q * stiff[0] * stiff[1] + stiff.sum(0) * bend) / self.pivot
        self.weights = 1 / (point.slacks / point.prices).sum(0)

        self.tall = d <= m
        if self.tall:
            matrix, extra = dot(rows.T * self.weights[None], rows), self.spring
        else:
            matrix, extra = dot(rows / self.spring[None], rows.T), 1 / self.weights
        matrix += jnp.diag(extra)
        self.factor = cholesky(matrix, eps(rows) / 4 * jnp.diagonal(matrix))

        # The response of (Δw, Δα) to a unit of τ, and to a unit of intercept.
        self.tau_force = self.skew * self.inv_p * self.lam / self.pivot
        loads = jnp.stack([jnp.zeros_like(self.bias), -self.bias], axis=1)
        forces = jnp.stack([self.tau_force, jnp.zeros_like(self.u)], axis=1)
        self.responses = self._solve(loads, forces)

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
        shortfall = 1 - dot(rows, point.w) - self.bias * point.intercept
        loads = shortfall + (sides * (point.slacks + slack_targets / point.prices)).sum(0)

        # Rounding lets w drift from the gaps, which the step puts right.
        drift = signs * (point.w - (point.gaps[1] - point.gaps[0]) / 2)[None]
        pushes = gap_targets / point.gaps + self.stiff * drift
        du = (lam * self.link + self.inv_q * pushes.sum(0)) / self.pivot
        imbalance = dot(point.prices[0], rows) - (signs * (point.lambdas + pushes)).sum(0)
        dw, dalpha = self._solve(loads[:, None], (imbalance + self.skew * du)[:, None])

        # Columns: the step with both scalars at 0, then the response to each scalar.
        dw, dalpha = (jnp.hstack(pair) for pair in zip((dw, dalpha), self.responses, strict=True))
        zeros = jnp.zeros_like(u)
        du = jnp.stack([du, self.inv_p * lam / self.pivot, zeros], axis=1)
        du += (self.inv_q * self.skew / self.pivot)[:, None] * dw
        dlam = self.skew[:, None] * dw - self.stiff.sum(0)[:, None] * du
        dlam = dlam.at[:, 0].add(pushes.sum(0))
        norm_row = (dot(u, dlam) + dot(lam, du)).at[1].add(-self.t)
        bias_row = dot(self.bias, dalpha).at[0].add(dot(self.bias, point.prices[0]))
        per_tau = ratio(bias_row, bias_row[2])
        tau = -(norm_row[0] - norm_row[2] * per_tau[0]) / (norm_row[1] - norm_row[2] * per_tau[1])
        mix = jnp.stack([jnp.ones_like(tau), tau, -(per_tau[0] + tau * per_tau[1])])

        dw, dalpha, du = (dot(columns, mix) for columns in (dw, dalpha, du))
        dprices, dgaps = sides * dalpha[None], du[None] - signs * dw[None] - drift
        return Point(
            (slack_targets - point.slacks * dprices) / point.prices,
            dprices,
            dgaps,
            gap_targets / point.gaps - self.stiff * dgaps,
            dw,
            mix[2],
        )
