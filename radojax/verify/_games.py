"""The two games behind a pair of losses, in closed form and numerically.

For a convex generator φ, with φ_s(p) = φ(p) + φ(1 − p) and s_J the sum of the margins in J:

    L_e(z) = min over p            of  Σ p_i·z_i + μ_e·Σ φ_s(p_i)
    L_r(z) = min over Σ q_J = 1    of  Σ q_J·s_J + μ_r·Σ φ(q_J)
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._utils import Data, Scalar, checks
from radojax.pairs import LossPair
from radojax.verify._closed_forms import CLOSED_FORMS, ClosedForm
from radojax.verify._draws import limited_examples, subset_sums

Function = Callable[[Array], Array]
Domain = tuple[float, float]
REALS = (-math.inf, math.inf)


class Game(NamedTuple):
    """A solved game in float64: p*, or q* in the order of `all_rados`, and the value.

    Example:
        >>> rj.verify.example_game([-2.0], rj.HINGE_MAX).value
        -2.0
    """

    weights: np.ndarray
    value: float


def example_game(
    z: Data, generator: LossPair | Function, *, mu: Scalar = 1.0, domain: Domain = REALS
) -> Game:
    """p* and L_e at the margins `z`.

    Args:
        z: (m,) margins.
        generator: one of the four pairs, for its generator's closed form; or a strictly convex,
            differentiable JAX function φ of one number, for a numerical solution.
        mu: μ_e.
        domain: the interval on which φ is defined.

    Example:
        >>> rj.verify.example_game([1.0, -3.0], rj.SQUARE_MEAN_VARIANCE).weights
        array([0., 2.])
    """
    with jax.enable_x64(True):
        z, mu = _read(z, mu)
        if not isinstance(generator, LossPair):
            phi = Symmetrised(checked(generator, domain))
            return _game(*solve_examples(phi, z, mu, symmetric_domain(domain)))
        return _game(*_closed_form(generator).on_examples(z, mu))


def rado_game(
    z: Data, generator: LossPair | Function, *, mu: Scalar = 1.0, domain: Domain = REALS
) -> Game:
    """q* and L_r at the examples' margins `z`: as `example_game`, with μ_r as `mu`.

    `z` may have 22 entries for a closed form, and 14 for a numerical solution.

    Example:
        >>> rj.verify.rado_game([1.0, -3.0], rj.HINGE_MAX)
        Game(weights=array([0., 0., 1., 0.]), value=-3.0)
    """
    with jax.enable_x64(True):
        z, mu = _read(z, mu)
        m = check_size(len(z), generator)
        s = subset_sums(z)
        if not isinstance(generator, LossPair):
            return _game(*solve_rados(checked(generator, domain, m), s, mu, _bounds(domain)))
        return _game(*_closed_form(generator).on_rados(s, mu))


def rado_mu(pair: LossPair, num_examples: int, *, mu: float = 1.0) -> float:
    """The μ_r that makes one of the four pairs' generators proportionate at μ_e = `mu`.

    Example:
        >>> rj.verify.rado_mu(rj.SQUARE_MEAN_VARIANCE, 4)
        8.0
    """
    m, mu = checks.count("num_examples", num_examples), checks.positive("mu", mu)
    return _closed_form(pair).mu_growth ** (m - 1) * mu


def game_constant(pair: LossPair, num_examples: int, *, mu: float = 1.0) -> float:
    """b = L_e − L_r for one of the four pairs, at μ_e = `mu` and μ_r = `rado_mu`.

    Example:
        >>> rj.verify.game_constant(rj.LOG_EXP, 3, mu=2.0)
        -4.0
    """
    m, mu = checks.count("num_examples", num_examples), checks.positive("mu", mu)
    return _closed_form(pair).constant * mu * (m - 1)


def check_size(m: int, generator: object) -> int:
    """Refuses a rado game that is too large to solve."""
    return limited_examples(m, 22 if isinstance(generator, LossPair) else 14, "for this game")


def _read(z: Data, mu: Scalar) -> tuple[Array, float]:
    margins = np.asarray(checks.numeric("z", z), np.float64)
    return checks.vector("z", margins), cast(float, checks.positive("mu", mu))


def _game(weights: Array, value: Array) -> Game:
    return Game(np.asarray(weights), float(value))


def _closed_form(pair: object) -> ClosedForm:
    if pair not in CLOSED_FORMS:
        raise ValueError(
            f"Closed forms exist for the four pairs only, got {pair!r}. Pass the generator, "
            "as a function, to example_game, rado_game or proportionate."
        )
    return CLOSED_FORMS[pair]


@dataclasses.dataclass(frozen=True)
class Symmetrised:
    """φ_s, as a value that compares by φ so that it compiles once."""

    phi: Function

    def __call__(self, p: Array) -> Array:
        return self.phi(p) + self.phi(1 - p)


def _bounds(domain: Domain) -> Domain:
    """Finite ends just inside the domain, where φ' can be evaluated."""
    low, high = np.clip(np.array(domain, np.float64), -1e100, 1e100)
    return float(np.nextafter(low + 1e-150, high)), float(np.nextafter(high - 1e-150, low))


def symmetric_domain(domain: Domain) -> Domain:
    """The ends of φ_s's domain."""
    low = max(domain[0], 1 - domain[1])
    return _bounds((low, 1 - low))


def checked(generator: Function, domain: Domain, m: int = 1) -> Function:
    """Refuses a generator that is not strictly convex, or whose games have no feasible point."""
    if not callable(generator):
        raise TypeError(f"generator must be a pair or a function of one number, got {generator!r}.")
    if len(domain) != 2 or not (domain[0] < 2.0**-m and domain[1] > 0.5):
        raise ValueError(
            f"domain must be (low, high) with 2^-m = {2.0**-m:g} and 1/2 inside, got {domain}."
        )
    grid = np.linspace(max(domain[0], -2), min(domain[1], 3), 66)[1:-1]
    values, slopes = jax.device_get(jax.vmap(jax.value_and_grad(generator))(grid))
    undefined, flat = grid[~np.isfinite(values + slopes)], grid[1:][np.diff(slopes) <= 0]
    if len(undefined):
        raise ValueError(
            f"generator must be finite and strictly convex on the domain {domain}, but is not "
            f"finite at {undefined[0]:.3g}. If it is defined on less, say so, as in "
            "domain=(0, math.inf)."
        )
    if len(flat):
        raise ValueError(
            f"generator must be finite and strictly convex on the domain {domain}, but its slope "
            f"does not rise near {flat[0]:.3g}."
        )
    return generator


def _root(excess: Function, low: Array, high: Array) -> Array:
    """Where an increasing function crosses 0, elementwise, or the end that is nearest to it.

    Floats sort as their bit patterns do, so 64 halvings of those reach adjacent floats from any
    bracket, with no need to guess the root's scale.
    """

    def flip(bits: Array) -> Array:
        return jnp.where(bits < 0, np.iinfo(np.int64).min - bits, bits)

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] >> 1) + (ends[1] >> 1) + (ends[0] & ends[1] & 1)
        x = flip(middle).view(jnp.float64)
        value = excess(x)
        # A derivative that overflows to NaN does so far out, on the side that x is on.
        above = jnp.where(jnp.isnan(value), x > 0.5, value > 0)
        return jnp.where(above, ends[0], middle), jnp.where(above, middle, ends[1])

    ends = jax.lax.fori_loop(0, 64, halve, (flip(low.view(jnp.int64)), flip(high.view(jnp.int64))))
    return flip(ends[0]).view(jnp.float64)


def _best_response(phi: Function, costs: Array, mu: Array, ends: Domain) -> tuple[Array, Array]:
    """The x that minimises Σ x·costs + μ·φ(x), and that minimum."""
    slope = jax.vmap(jax.grad(phi))
    x = _root(lambda x: costs + mu * slope(x), *(jnp.full_like(costs, end) for end in ends))
    return x, (x * costs + mu * jax.vmap(phi)(x)).sum()


solve_examples = jax.jit(_best_response, static_argnums=0)


@functools.partial(jax.jit, static_argnums=0)
def solve_rados(phi: Function, s: Array, mu: Array, ends: Domain) -> tuple[Array, Array]:
    """Finds the multiplier at which the weights sum to 1."""
    # One weight is at least 1/n and one is at most 1/n, which brackets the multiplier.
    uniform = mu * jax.grad(phi)(jnp.asarray(1 / len(s)))
    multiplier = _root(
        lambda x: _best_response(phi, s - x, mu, ends)[0].sum() - 1,
        uniform + s.min(),
        uniform + s.max(),
    )
    weights, value = _best_response(phi, s - multiplier, mu, ends)
    return weights, value + multiplier
