"""Solvers for objectives on examples and on rados.

Start with `_api.py` for the entry points, and follow a fit through `_examples.py` (padding and
centring), `_minimise.py` (the route, scaling and the run) and `_outward.py` (the way back
to the user's coordinates). The names outside `__all__` are the core that boosting, holders, margins
and estimators build on.
"""

from radojax.solvers._api import fit_examples, fit_path, fit_tilted
from radojax.solvers._examples import SMALL_TABLE, Task, solve_examples
from radojax.solvers._minimise import minimise
from radojax.solvers._multinomial import by_class, fit_multinomial
from radojax.solvers._options import (
    FitOptions,
    Options,
    SolveOptions,
    backend_for,
    default_tol,
    read_options,
)
from radojax.solvers._rados import fit_rados, solve_aggregates
from radojax.solvers._rounds import (
    Proposal,
    sample_tilted_rados,
    tilted_accept,
    tilted_proposal,
    trial_losses,
)
from radojax.solvers._solution import Solution, Status
from radojax.solvers._tasks import LossPlan, Multinomial, SampledRounds, TwoClasses
from radojax.solvers.core import Log, LogSize, Method, drive, trimmed, without_derivatives
from radojax.solvers.methods import (
    Iterate,
    Newton,
    NewtonState,
    Norm,
    advanced,
    dual_gradient,
    first_iterate,
    require_room_for_hessian,
)
from radojax.solvers.stopping import Optimality, RaySearch, dense_model

__all__ = [
    "Solution",
    "Status",
    "fit_examples",
    "fit_multinomial",
    "fit_path",
    "fit_rados",
    "fit_tilted",
]
