"""The exact change of variables that hides the scales and offsets of the columns from a solver."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._ground import Layout, compiled, dot, eps, ratio
from radojax.regularizers import Regularizer

# An offset of this many ranges costs four of float32's seven digits in the Hessian. Smaller ones
# are not worth a copy of X.
LARGE_OFFSET = 16

_NUDGES = 1024  # Trying so many values each way leaves about a 2,000th of the rounding.


class Centring(NamedTuple):
    """Column k loses `multiples[k]` times the `anchor` column, which is constant and unpenalised.

    The anchor's weight takes up the difference, so the objective does not change.
    """

    anchor: Array
    multiples: Array


def find_centring(sample: Array, unpenalized: np.ndarray, layout: Layout) -> Centring:
    """The centring that a sample of the rows suggests. Its multiples are 0 if there is none."""
    sample = jax.lax.stop_gradient(sample)
    used = (sample != 0).any(1, keepdims=True)
    high = layout.largest(jnp.where(used, sample, -jnp.inf).max(0))
    low = -layout.largest(jnp.where(used, -sample, -jnp.inf).max(0))
    # Multiples of the anchor are exact if it holds a power of two, as a column of ones does.
    constant = ((high == low) & (high != 0) & (_power_of_two(high) == high))[unpenalized]
    anchor = jnp.asarray(unpenalized)[constant.argmax()]
    # Taking off the value nearest to 0 never rounds a small entry away, as an outlier's mean would.
    offsets = jnp.clip(jnp.zeros_like(low), low, high)
    wanted = constant.any() & (high >= low) & (jnp.abs(offsets) > LARGE_OFFSET * (high - low))
    multiples = jnp.where(wanted, ratio(offsets, high[anchor]), 0)
    return Centring(anchor, multiples.at[anchor].set(0))


class Frame(NamedTuple):
    """Solvers work on `units`·θ, after any centring. Each unit is a power of two."""

    units: Array
    centring: Centring | None

    @staticmethod
    @compiled()
    def choose(
        sizes: Array, mu: Array, regularizer: Regularizer | None, centring: Centring | None
    ) -> "Frame":
        """Units in which the columns, or else the ridge on them, are of size 1."""
        sizes, mu, regularizer = jax.lax.stop_gradient((sizes, mu, regularizer))
        # An all-zero column borrows a size. The clip keeps reciprocals from being flushed to zero.
        limit = float(jnp.finfo(sizes.dtype).max) ** 0.8
        sizes = jnp.where(sizes == 0, typical(sizes), jnp.clip(sizes, 1 / limit, limit))
        units = jnp.clip(sizes / mu, 1 / limit**1.2, limit**1.2)
        if regularizer is not None:
            quadratic, rest = regularizer.split(units)
            ridge = quadratic if quadratic.ndim == 1 else jnp.diagonal(quadratic)
            units = jnp.maximum(units, jnp.sqrt(ridge))
            # A norm such as SLOPE has a prox only if the coordinates that it joins share a unit.
            units = units if rest is None else rest.metric(units)
        return Frame(_power_of_two(units), centring)

    def inward(self, theta: Array) -> Array:
        """The solver's coordinates for a θ."""
        return self._shifted(theta, 1) * self.units

    def outward(self, inner: Array) -> Array:
        """θ, from the solver's coordinates."""
        return self._shifted(inner / self.units, -1)

    def _shifted(self, theta: Array, sign: int) -> Array:
        if self.centring is None:
            return theta
        anchor, multiples = self.centring
        return jnp.asarray(theta).at[anchor].add(sign * dot(multiples, theta))

    @compiled()
    def representable(self, inner: Array) -> tuple[Array, Array]:
        """A θ in floating point that is all but `outward(inner)`, and its exact inner coordinates.

        After centring, the intercept can be so large that rounding it would undo the fit. Nudging
        the weight of the largest offset by a few rounding units finds one that barely rounds.
        """
        assert self.centring is not None
        (anchor, multiples), theta = self.centring, inner / self.units
        effects = jnp.abs(multiples * theta)
        spacing = _spacing(effects.sum() + jnp.abs(theta[anchor]))
        # Products of halves are exact, and so are their whole and fractional parts in this spacing.
        parts = [-a * b for a in _halves(multiples) for b in _halves(theta)]
        terms = jnp.concatenate([*parts, theta[anchor][None]]) / spacing
        whole, fraction = jnp.round(terms).sum(), (terms - jnp.round(terms)).sum()

        k = effects.argmax()
        nudges = jnp.arange(-_NUDGES, _NUDGES, dtype=theta.dtype) * _spacing(theta[k])
        nudged = jax.lax.optimization_barrier(theta[k] + jnp.where(effects[k] > 0, nudges, 0))
        nudges = nudged - theta[k]
        fractions = fraction - multiples[k] * nudges / spacing
        misses = (jnp.round(fractions) - fractions) * spacing
        best = jnp.hypot(misses * self.units[anchor], nudges * self.units[k]).argmin()
        theta = theta.at[k].add(nudges[best])
        outer = theta.at[anchor].set((whole + jnp.round(fractions[best])) * spacing)
        return outer, theta.at[anchor].add(misses[best]) * self.units


def _power_of_two(x: Array) -> Array:
    return jax.lax.reduce_precision(x, int(jnp.finfo(x.dtype).nexp), 0)


def _spacing(x: Array) -> Array:
    """A power of two whose multiples are representable up to |x| at least."""
    return jnp.maximum(_power_of_two(jnp.abs(x)) * eps(x), jnp.finfo(x.dtype).tiny)


def _halves(x: Array) -> tuple[Array, Array]:
    info = jnp.finfo(x.dtype)
    high = jax.lax.reduce_precision(x, int(info.nexp), int(info.nmant) // 2)
    return high, x - high


def typical(values: Array) -> Array:
    """The geometric mean of the non-zero values, or 1."""
    known = values != 0
    logs = jnp.log(jnp.where(known, values, 1))
    return jnp.exp(logs.sum() / jnp.maximum(known.sum(dtype=values.dtype), 1))
