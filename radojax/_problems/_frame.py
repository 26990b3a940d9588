"""The exact change of variables that hides the scales and offsets of the columns from a solver."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._ground import Layout, dot, eps, ratio
from radojax.regularizers import Regularizer

# An offset of this many ranges costs four of float32's seven digits in the Hessian. Smaller ones
# are not worth a copy of X.
LARGE_OFFSET = 16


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
    constant = (high == low)[unpenalized] & (high != 0)[unpenalized]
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

    @classmethod
    def choose(
        cls, sizes: Array, mu: Array, regularizer: Regularizer | None, centring: Centring | None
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
        exponent_bits = int(jnp.finfo(units.dtype).nexp)
        return cls(jax.lax.reduce_precision(units, exponent_bits, 0), centring)

    def inward(self, theta: Array) -> Array:
        """The solver's coordinates for a θ."""
        return self._shifted(theta, 1) * self.units

    def outward(self, inner: Array) -> Array:
        """θ, from the solver's coordinates."""
        return self._shifted(inner / self.units, -1)

    def _shifted(self, theta: Array, sign: int) -> Array:
        if self.centring is None:
            return theta
        return theta.at[self.centring.anchor].add(sign * dot(self.centring.multiples, theta))

    def rounding_cost(self, inner: Array, curvature: Array) -> Array | float:
        """Twice what the objective may gain when `outward` rounds a large intercept."""
        if self.centring is None:
            return 0.0
        anchor, multiples = self.centring
        error = eps(inner) / 2 * dot(jnp.abs(multiples), jnp.abs(inner / self.units))
        return curvature[anchor] * jnp.square(error * self.units[anchor])


def typical(values: Array) -> Array:
    """The geometric mean of the non-zero values, or 1."""
    known = values != 0
    logs = jnp.log(jnp.where(known, values, 1))
    return jnp.exp(logs.sum() / jnp.maximum(known.sum(dtype=values.dtype), 1))
