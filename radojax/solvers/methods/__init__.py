"""The optimisation methods, one file each.

Start with `_routes.py`, which says which method suits which problem. Each is a `Method` for the
driver in `core/`: it supplies a first state, an optimality check and a step.
"""

from radojax.solvers.methods._barrier import advanced, dual_gradient, first_iterate
from radojax.solvers.methods._mehrotra import Iterate
from radojax.solvers.methods._newton import Newton, NewtonState
from radojax.solvers.methods._norm_block import Norm
from radojax.solvers.methods._routes import (
    Hints,
    Solver,
    choose_route,
    require_room_for_hessian,
)
