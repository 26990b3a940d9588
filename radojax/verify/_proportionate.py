"""Checks whether a generator's two games differ by a constant."""

import jax
import numpy as np
from jax import Array

from radojax._ground import Scalar, checks
from radojax.pairs import LossPair
from radojax.verify import _games
from radojax.verify._draws import draw_margins, generator_from
from radojax.verify._games import REALS, Domain, Function, Game
from radojax.verify._report import Check, Report, worst

_RELATIVE = 2.0**-40


def proportionate(
    key: Array,
    generator: LossPair | Function,
    *,
    num_examples: int = 6,
    mu_e: Scalar = 1.0,
    mu_r: Scalar = 1.0,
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
        mu_r: the rado game's μ.
        domain: the interval on which φ is defined.
        example_generator: a φ_e to try on the example side, in place of φ(p) + φ(1 − p).

    Example:
        >>> key = jax.random.key(0)
        >>> rj.verify.proportionate(key, lambda q: q**2 / 2, num_examples=3, mu_r=4.0).ok
        True
        >>> rj.verify.proportionate(key, lambda q: q**4, num_examples=3).ok
        False
    """
    rng, m = generator_from(key), _games.check_size(num_examples, generator)
    mu_e, mu_r = checks.positive("mu_e", mu_e), checks.positive("mu_r", mu_r)
    closed_form = isinstance(generator, LossPair)
    if closed_form and example_generator is not None:
        raise ValueError("example_generator needs generator to be a function, got a pair.")

    def example_side(z: np.ndarray) -> Game:
        if example_generator is None:
            return _games.example_game(z, generator, mu=mu_e, domain=domain)
        ends = _games.symmetric_domain(domain)
        weights, value = _games.solve_examples(example_generator, z, mu_e, ends)
        return Game(np.asarray(weights), float(value))

    draws = draw_margins(rng, m, mu_e, rounds=6)
    rows = []
    with jax.enable_x64(True):
        for z in [np.zeros(m)] + [draw["z"] for draw in draws]:
            q, rado_value = _games.rado_game(z, generator, mu=mu_r, domain=domain)
            p, example_value = example_side(z)
            marginals = [q.reshape(-1, 2, 2**i)[:, 1].sum() for i in range(m)]
            mass, reach = np.abs(q).sum(), np.abs(z).sum()
            size = abs(example_value) + abs(rado_value) + mass * reach + m * mu_e
            weight_size = mass * (1 + reach / min(mu_e, mu_r))
            rows.append(
                (example_value - rado_value, size, np.abs(p - marginals).max(), weight_size)
            )
        differences, sizes, weight_gaps, weight_sizes = np.transpose(rows[1:])
        b, size_at_zero = rows[0][:2]
        tolerances = _RELATIVE * (sizes + size_at_zero)
        claims = [
            # A minimiser is known only to about the square root of the value's precision.
            worst("p* = G q*", weight_gaps, _RELATIVE**0.75 * weight_sizes, draws),
            worst("L_e - L_r is constant", np.abs(differences - b), tolerances, draws),
        ]
        if not isinstance(generator, LossPair):
            phi_e = example_generator or _games.Symmetrised(generator)
            claims.append(_lemma_4(generator, phi_e, domain))
    name = getattr(generator, "name", getattr(generator, "__name__", "generator"))
    title = f"games of {name}, m = {m}, mu_e = {mu_e:g}, mu_r = {mu_r:g}"
    return Report(title, tuple(claims), (f"At z = 0, b = L_e - L_r = {b:.12g}.",))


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
    given = np.asarray(jax.vmap(phi_e)(p))
    centred = implied - implied.mean()
    gaps = np.abs(given - given.mean() - centred * (centred @ given) / (centred @ centred))
    tolerance = _RELATIVE**0.75 * np.abs(given).max()
    return worst("example generator is symmetrised", gaps, tolerance, [{"p": x} for x in p])
