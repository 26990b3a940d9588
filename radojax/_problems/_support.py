"""The linear system that a ridge support vector machine's optimum solves, given its support.

With V the rows inside the margin and F those on it, Qθ = Σ_V w·e + Σ_F α·e, and e·θ is the margin
on F (as in OptNet; Amos and Kolter, 2017).
"""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from radojax._backend import FALSE, Factor, dot, eps, ops, ratio, xp

Pair = tuple[Array, Array]


class Support(NamedTuple):
    """Where each row lies.

    Attributes:
        nearest: (k,), the rows that may be on the margin.
        is_on: (k,), which of them are.
        is_inside: (m,).
        is_independent: whether the edges on the margin are linearly independent.
    """

    nearest: Array
    is_on: Array
    is_inside: Array
    is_independent: Any = FALSE


class MarginSystem:
    """The symmetric system in θ and β = −α/√w. The roots share α among repeated rows by weight."""

    def __init__(self, problem: Any, support: Support) -> None:
        fit, self._penalty, self._is_on = problem.fit, problem.penalty, support.is_on
        self.roots = ops.stop_gradient(xp.sqrt(fit.weights[support.nearest])) * support.is_on
        self._edges = fit.edges(support.nearest) * self.roots[:, None]
        inside, margin = fit.weights * support.is_inside, fit.margin / fit.mu
        self._constant = inside.sum() * margin
        self.targets = (fit.edge_sum(inside), margin * self.roots)

    def product(self, unknowns: Pair) -> Pair:
        theta, beta = unknowns
        off = xp.where(self._is_on, 0, beta)
        return self._penalty.apply(theta) + dot(beta, self._edges), dot(self._edges, theta) + off

    def lagrangian(self, theta: Array, beta: Array) -> Array:
        """The objective at the optimum, in a form whose derivative needs no dθ."""
        on_margin = dot(beta, dot(self._edges, theta) - self.targets[1])
        return self._penalty(theta) + self._constant - dot(self.targets[0], theta) + on_margin

    def factored(self) -> "_Factored":
        """Adding ρ·EᵀE to Q changes no solution, and makes it definite on a free intercept."""
        edges, ridge = self._edges, self._penalty.diagonal()
        reach = ratio(edges * edges, ridge[None]).sum(1).max()
        rho = 1 / xp.where(reach > 0, reach, 1)
        matrix = self._penalty.added_to(rho * dot(edges.T, edges))
        is_free = ops.diagonal(matrix) == 0
        factor = Factor.of(matrix, is_free.astype(matrix.dtype))
        responses = ops.vectorized_map(factor.solve, edges)
        schur = dot(edges, responses.T)
        sizes = ratio(xp.ones_like(self.roots), xp.sqrt(xp.abs(ops.diagonal(schur))))
        values, vectors = ops.eigh(schur * sizes[:, None] * sizes[None])
        is_kept = values > 16 * eps(values) * values[-1]
        inverse_roots = xp.sqrt(ratio(is_kept.astype(values.dtype), xp.abs(values)))
        root = sizes[:, None] * vectors * inverse_roots[None]
        is_unique = ~is_free.any() & (ops.diagonal(factor.lower).min() ** 2 > 1e3 * eps(values))
        rank = is_kept.sum(dtype=np.int32)
        return _Factored(self, factor, rho, responses, root, ops.diagonal(schur), is_unique, rank)


class _Factored(NamedTuple):
    """`root` times its transpose is the pseudo-inverse of E·M⁻¹·Eᵀ, whose diagonal is `reach`."""

    system: MarginSystem
    factor: Factor
    rho: Array
    responses: Array
    root: Array
    reach: Array
    is_unique: Array
    rank: Array

    def _solve_once(self, a: Array, b: Array) -> tuple[Array, Array, Array]:
        edges = self.system._edges
        free = self.factor.solve(a + self.rho * dot(b, edges))
        beta = dot(self.root, dot(dot(edges, free) - b, self.root))
        return free - dot(beta, self.responses), xp.where(self.system._is_on, beta, b), free

    def solve(self, targets: Pair) -> tuple[Pair, Array]:
        """The solution, twice refined, and whether the last refinement was negligible."""
        theta, beta, free = self._solve_once(*targets)
        for _ in range(2):
            a, b = self.system.product((theta, beta))
            change, more, _ = self._solve_once(targets[0] - a, targets[1] - b)
            theta, beta = theta + change, beta + more
        size = xp.abs(theta).max() + 1e-2 * xp.abs(free).max()
        return (theta, beta), xp.abs(change).max() <= 4 * eps(theta) ** 0.5 * size

    def solve_or_nan(self, targets: Pair) -> Pair:
        (theta, beta), is_accurate = self.solve(targets)
        return xp.where(is_accurate, theta, xp.nan), xp.where(is_accurate, beta, xp.nan)
