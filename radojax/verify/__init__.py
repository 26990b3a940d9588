"""Numerical checks of the loss equivalences and of the boosting guarantees.

Everything here runs on the host, in float64 whatever JAX's setting, and leaves that setting alone.
Start with `_equivalence.py`; each check returns the `Report` of `_report.py`.
"""

from radojax.verify._boosting import boosting_bound, largest_omega
from radojax.verify._enumerated import moments, multinomial
from radojax.verify._equivalence import equivalence
from radojax.verify._games import Game, example_game, game_constant, rado_game, rado_mu
from radojax.verify._proportionate import proportionate
from radojax.verify._report import Check, Report

__all__ = [
    "Check",
    "Game",
    "Report",
    "boosting_bound",
    "equivalence",
    "example_game",
    "game_constant",
    "largest_omega",
    "moments",
    "multinomial",
    "proportionate",
    "rado_game",
    "rado_mu",
]
