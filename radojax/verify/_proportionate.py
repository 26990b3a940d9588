"""Checks whether a generator's two games differ by a constant."""

import functools
import math
from collections.abc import Callable
from typing import Any, cast

import jax
import numpy as np
import scipy
from jax import Array

from radojax._backend import host_array
from radojax._utils import Scalar, checks
from radojax.pairs import LossPair
from radojax.verify import _games
from radojax.verify._draws import draw_margins, generator_from
from radojax.verify._games import REALS, Domain, Function, Game
from radojax.verify._report import Check, Report, worst

_RELATIVE = 2.0**-40
_WIDEST_SEARCH = 60.0  # μ_r is sought within this many powers of e of μ_e.


def proportionate(
    key: Array,
    generator: LossPair | Function,
    *,
    num_examples: int = 6,
    mu_e: Scalar = 1.0,
    mu_r: Scalar | str | None = None,
    domain: Domain = REALS,
    example_generator: Function | None = None,
) -> Report:
    """Checks Theorem 2 and Lemma 4 of Nock (2016) by solving both games on 30 draws of margins.

    Theorem 2: L_e − L_r is constant, and p*_i is the sum of q*_J over the subsets J that hold i.
    Lemma 4: the example side's generator is an affine function of the one that the rado game
    implies at m = 1, which is φ(p) + φ(1 − p).

    Args:
        key: a JAX key.
        generator: a strictly convex, differentiable JAX function φ of one number; or one of the
            four pairs, for its closed forms, where Lemma 4 is not checked.
        num_examples: m; at most 14 for a function and 22 for a pair.
        mu_e: the example game's μ.
        mu_r: the rado game's μ. By default a pair's own, and 1 for a function. "auto" searches for
            the only one that could work. A failing report says if another would pass.
        domain: the interval on which φ is defined.
        example_generator: a φ_e to try on the example side, in place of φ(p) + φ(1 − p).

    Example:
        >>> key = jax.random.key(0)
        >>> rj.verify.proportionate(key, lambda q: q**2 / 2, num_examples=3, mu_r="auto").ok
        True
        >>> rj.verify.proportionate(key, lambda q: q**4, num_examples=3).ok
        False
    """
    rng, m = generator_from(key), _games.check_size(num_examples, generator)
    mu_e = float(checks.positive("mu_e", mu_e))
    closed_form = isinstance(generator, LossPair)
    if closed_form and example_generator is not None:
        raise ValueError("example_generator needs generator to be a function, got a pair.")

    def example_side(z: np.ndarray) -> Game:
        if example_generator is None:
            return _games.example_game(z, generator, mu=mu_e, domain=domain)
        ends = _games.symmetric_domain(domain)
        weights, value = _games.solve_examples(example_generator, z, mu_e, ends)
        return Game(np.asarray(weights), float(value))

    def candidate() -> float | None:
        if isinstance(generator, LossPair):
            return _games.rado_mu(generator, m, mu=mu_e)
        return _matching_mu(generator, example_side, m, mu_e, domain)

    draws = draw_margins(rng, m, mu_e, rounds=6)
    games = functools.partial(_compare_games, generator, example_side, draws, mu_e, domain)
    with jax.enable_x64(True):
        if isinstance(mu_r, str):
            checks.choice("mu_r", mu_r, ("auto",))
        searches = isinstance(mu_r, str) or (mu_r is None and closed_form)
        used = (
            (candidate() or mu_e)
            if searches
            else checks.positive("mu_r", 1.0 if mu_r is None else cast(float, mu_r))
        )
        claims, b = games(used)
        notes = [f"At z = 0, b = L_e - L_r = {b:.12g}."]
        if not all(claim.ok for claim in claims):
            other = None if searches else candidate()
            passes = other is not None and all(claim.ok for claim in games(other)[0])
            notes.append(
                f"It passes with mu_r = {other:.12g}." if passes else "No other mu_r would pass."
            )
        if not isinstance(generator, LossPair):
            phi_e = example_generator or _games.Symmetrised(generator)
            claims.append(_lemma_4(generator, phi_e, domain))
    name = getattr(generator, "name", getattr(generator, "__name__", "generator"))
    title = f"games of {name}, m = {m}, mu_e = {mu_e:g}, mu_r = {used:g}"
    return Report(title, tuple(claims), tuple(notes))


def _marginal(weights: np.ndarray, i: int) -> float:
    """The total weight of the subsets that hold example i."""
    return weights.reshape(-1, 2, 2**i)[:, 1].sum()


def _compare_games(
    generator: LossPair | Function,
    example_side: Callable[[np.ndarray], Game],
    draws: list[dict[str, Any]],
    mu_e: float,
    domain: Domain,
    mu_r: float,
) -> tuple[list[Check], float]:
    """The two checks of Theorem 2, and b."""
    m, rows = len(draws[0]["z"]), []
    for z in [np.zeros(m)] + [draw["z"] for draw in draws]:
        q, rado_value = _games.rado_game(z, generator, mu=mu_r, domain=domain)
        p, example_value = example_side(z)
        mass, reach = np.abs(q).sum(), np.abs(z).sum()
        size = abs(example_value) + abs(rado_value) + mass * reach + m * mu_e
        weight_gap = np.abs(p - [_marginal(q, i) for i in range(m)]).max()
        rows.append(
            (example_value - rado_value, size, weight_gap, mass * (1 + reach / min(mu_e, mu_r)))
        )
    differences, sizes, weight_gaps, weight_sizes = np.transpose(rows[1:])
    b, size_at_zero = rows[0][:2]
    return [
        # A minimiser is known only to about the square root of the value's precision.
        worst("p* = G q*", weight_gaps, _RELATIVE**0.75 * weight_sizes, draws),
        worst(
            "L_e - L_r is constant",
            np.abs(differences - b),
            _RELATIVE * (sizes + size_at_zero),
            draws,
        ),
    ], b


def _matching_mu(
    phi: Function, example_side: Callable[[np.ndarray], Game], m: int, mu_e: float, domain: Domain
) -> float | None:
    """The μ_r at which both games weigh one example alike, which Theorem 2 needs; or None."""
    # A margin that moves the example's weight from ½ to about 0.45, whatever the scale of φ.
    slope, z = jax.grad(phi), np.zeros(m)
    step = min(0.05, (min(domain[1], 1 - domain[0]) - 0.5) / 2)
    z[0] = mu_e * (slope(0.5 + step) - slope(0.5 - step))
    wanted = example_side(z).weights[0]

    def excess(log_ratio: float) -> float:
        game = _games.rado_game(z, phi, mu=mu_e * math.exp(log_ratio), domain=domain)
        return _marginal(game.weights, 0) - wanted

    if not excess(-_WIDEST_SEARCH) * excess(_WIDEST_SEARCH) < 0:
        return None
    found = mu_e * math.exp(
        scipy.optimize.brentq(excess, -_WIDEST_SEARCH, _WIDEST_SEARCH, xtol=1e-15)
    )
    # The search is good to about 14 digits, and the true ratio is usually a round number.
    rounded = mu_e * float(f"{found / mu_e:.9g}")
    return rounded if math.isclose(rounded, found, rel_tol=1e-12) else found


def _lemma_4(phi: Function, phi_e: Function, domain: Domain) -> Check:
    """Recovers the example generator from the one-example rado game, as L_r(z) − p·z."""
    slope = jax.grad(phi)
    edge = max(domain[0], 1 - domain[1], 0)
    # Margins at which the optimal weights spread over the domain, whatever the scale of φ.
    spread = np.linspace(edge, 1 - edge, 11)[1:-1]
    margins = np.array([slope(1 - p) - slope(p) for p in spread])
    games = [_games.rado_game([z], phi, domain=domain) for z in margins]
    p = np.array([game.weights[1] for game in games])
    implied = np.array([game.value for game in games]) - p * margins
    given = np.asarray(jax.vmap(phi_e)(host_array(p)))
    centred = implied - implied.mean()
    gaps = np.abs(given - given.mean() - centred * (centred @ given) / (centred @ centred))
    tolerance = _RELATIVE**0.75 * np.abs(given).max()
    return worst("example generator is symmetrised", gaps, tolerance, [{"p": x} for x in p])
