"""Solvers for objectives on examples and on rados.

The names outside `__all__` are the core, which boosting, holders, margins and estimators build on.
"""

import importlib
from typing import Any

from radojax.solvers._api import ROUNDS_TOLERANCE
from radojax.solvers._api import fit_examples, fit_path, fit_rados, fit_tilted
from radojax.solvers._api import solve_aggregates
from radojax.solvers._examples import Task
from radojax.solvers._examples import solve_examples
from radojax.solvers._minimise import minimise
from radojax.solvers._multinomial import by_class
from radojax.solvers._multinomial import fit_multinomial
from radojax.solvers._options import Options
from radojax.solvers._options import backend_for
from radojax.solvers._options import default_tol
from radojax.solvers._options import read_margin
from radojax.solvers._options import read_options
from radojax.solvers._solution import Solution, Status
from radojax.solvers._tasks import Multinomial
from radojax.solvers._tasks import SampledRounds
from radojax.solvers._tasks import TwoClasses
from radojax.solvers.core import Log
from radojax.solvers.core import LogSize
from radojax.solvers.core import Method
from radojax.solvers.core import drive
from radojax.solvers.core import trimmed
from radojax.solvers.core import without_derivatives
from radojax.solvers.methods import Newton
from radojax.solvers.methods import require_room_for_hessian
from radojax.solvers.stopping import Optimality
from radojax.solvers.stopping import dense_model
from radojax.solvers.stopping import residual_of

__all__ = [
    "Solution",
    "Status",
    "fit_examples",
    "fit_multinomial",
    "fit_path",
    "fit_rados",
    "fit_tilted",
]

# These are built on the solvers, and programs may still import them from here.
_ABOVE = (
    "BoostL1Result",
    "Proposal",
    "boost_l1",
    "sample_tilted_rados",
    "tilted_accept",
    "tilted_proposal",
    "trial_losses",
)


def __getattr__(name: str) -> Any:
    if name in _ABOVE:
        return getattr(importlib.import_module("radojax"), name)
    raise AttributeError(f"module 'radojax.solvers' has no attribute {name!r}")
