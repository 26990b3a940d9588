"""A q-norm as a block of the interior point, the same for every q.

Each weight has the pair of values ±c·θ, with multipliers λ± and slacks u ∓ c·θ. So u bounds |c·θ|,
and the norm is t = ‖u‖_q. With λ = λ⁺ + λ⁻, optimality asks for λ = (u/t)^(q−1). That *link* is
linearised in logarithms,

    log λ / q = log(u/t) / p,   with t = Σ λ·u and 1/p + 1/q = 1,

which is nearly linear for any exponent. For the lasso it says λ = 1, and for ℓ∞ that u = t.
"""

import dataclasses
from typing import NamedTuple

from jax import Array

from radojax._backend import STATIC, Node, dot, eps, ops, ratio, xp
from radojax._problems import Ties
from radojax.solvers.methods._mehrotra import Duals


class Norm(Node):
    """‖`costs`·θ‖_q. Its terms have a typical row's `weight`, so that both blocks keep pace."""

    costs: Array
    weight: Array
    p: float = dataclasses.field(metadata=STATIC)

    @classmethod
    def beside(cls, row_weights: Array, costs: Array, p: float) -> "Norm":
        count = (row_weights > 0).sum(dtype=costs.dtype)
        return cls(costs, xp.where(count > 0, ratio(row_weights.sum(), count), 1), p)

    def values(self, theta: Array) -> Array:
        scaled = self.costs * theta / self.weight
        return xp.stack([scaled, -scaled]).T

    def gradient(self, multipliers: Array) -> Array:
        return self.costs * (multipliers[:, 0] - multipliers[:, 1])

    def first_duals(self, theta: Array, room: Array) -> Duals:
        share = len(theta) ** (-1 / self.p)
        multipliers, slacks = Duals.centred(self.values(theta), room / share)
        return Duals(share * multipliers, slacks)

    def without_specks(self, theta: Array, duals: Duals) -> Array:
        """θ with the lasso's exact zeros. By complementarity, a weight is 0 if both λ± are not."""
        sizes, slack = xp.abs(self.costs * theta), 2 * duals.multipliers.min(1)
        return xp.where((self.costs > 0) & (sizes < 0.01 * slack * sizes.max()), 0, theta)


class NormModel(NamedTuple):
    """How the multipliers respond to changes in the values, once u and t are eliminated.

    Attributes:
        ties: the response of λ⁺ against λ⁻, at a fixed λ.
        levels: u.
        radial: the response of λ to u, at a fixed t.
        mending: the change in λ that mends the link.
    """

    norm: Norm
    ties: Ties
    levels: Array
    radial: Array
    mending: Array

    @classmethod
    def of(cls, norm: Norm, duals: Duals) -> "NormModel":
        lam, u, p = duals.multipliers.sum(1), duals.slacks.mean(1), norm.p
        t = dot(lam, u)
        ties = Ties.of(duals.barrier(eps(t) ** -0.6 * len(u) ** (1 - 2 / p) / t))
        miss, bend = xp.log(u / t) / p - xp.log(lam) * (1 - 1 / p), lam / (p * u)
        pivot = (1 - 1 / p) + bend / ties.barrier.sum(1)
        radial, mending = bend / pivot, lam * miss / pivot
        stretch = ratio(dot(u, mending - lam * miss), dot(radial * u, u))
        return cls(norm, ties, u, radial, mending - radial * u * stretch)

    def pulls(self, values: Array, level: Array | float = 0, mending: Array | float = 0) -> Array:
        """The change in λ±. Scaling every u alike changes nothing, so `level` only saves digits."""
        u, radial, shares = self.levels, self.radial, self.ties.shares
        means = ops.row_dots(shares, values) - level
        stretch = ratio(dot(radial * u, means), dot(radial * u, u))
        return (
            self.ties.pulls(values) + shares * (radial * (means - u * stretch) + mending)[:, None]
        )

    def hessian(self) -> tuple[Array, Array]:
        """The h and r for which the block's Hessian in θ is diag(h) − r·rᵀ."""
        costs, weight, u = self.norm.costs, self.norm.weight, self.levels
        leaning = self.norm.gradient(self.ties.shares)
        between = 4 * self.ties.barrier[:, 0] * self.ties.shares[:, 1]
        rank_one = ratio(leaning * self.radial * u, xp.sqrt(weight * dot(self.radial * u, u)))
        return (costs**2 * between + leaning**2 * self.radial) / weight, rank_one
