"""Solvers for objectives on examples and on rados, and the rounds of tilted rados.

The names outside `__all__` are the core, which the holders, margins and estimators build on.
"""

from radojax.solvers._boost_l1 import BoostL1Result, boost_l1
from radojax.solvers._classes import fit_classes as fit_classes
from radojax.solvers._driver import Budget as Budget
from radojax.solvers._driver import Finding as Finding
from radojax.solvers._driver import Log as Log
from radojax.solvers._driver import Method as Method
from radojax.solvers._driver import drive as drive
from radojax.solvers._driver import trimmed as trimmed
from radojax.solvers._fit import fit_examples, fit_path, fit_rados
from radojax.solvers._fit import read_margin as read_margin
from radojax.solvers._implicit import without_derivatives as without_derivatives
from radojax.solvers._minimise import minimise as minimise
from radojax.solvers._plan import read_options as read_options
from radojax.solvers._rounds import (
    Proposal,
    sample_tilted_rados,
    tilted_accept,
    tilted_proposal,
    trial_losses,
)
from radojax.solvers._solution import Solution, Status
from radojax.solvers._tilted import fit_tilted

__all__ = [
    "BoostL1Result",
    "Proposal",
    "Solution",
    "Status",
    "boost_l1",
    "fit_examples",
    "fit_path",
    "fit_rados",
    "fit_tilted",
    "sample_tilted_rados",
    "tilted_accept",
    "tilted_proposal",
    "trial_losses",
]
