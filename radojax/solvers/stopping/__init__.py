"""The stopping rule: a quadratic model of the objective, and whether to trust it.

Start with `_model.py`, which defines the model and its gain. `_dense.py` and `_matrix_free.py`
minimise it. `_certificate.py` turns a small gain into a verdict. `_duality.py` has the lower
bound of the methods that stop on a duality gap instead.
"""

from radojax.solvers.stopping._certificate import NewtonStep, RaySearch, check_optimality
from radojax.solvers.stopping._dense import dense_model, factored_model
from radojax.solvers.stopping._duality import dual_bound, duality_gap
from radojax.solvers.stopping._matrix_free import (
    assumes_curvature,
    matrix_free_model,
)
from radojax.solvers.stopping._model import (
    boldest_curvature,
    positive_curvature,
    residual_of,
)
from radojax.solvers.stopping._optimality import Optimality
