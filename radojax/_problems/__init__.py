"""What the solvers minimise: a loss plus a penalty, in well-scaled coordinates.

Start with `_problem.py`. A `Problem` joins a data fit (`losses/`), a `Penalty` and a `Scaling`. The
other files hold the linear algebra of its Newton systems: exact factors (`_hessian.py`),
preconditioners, the support vector machine's system (`_support.py`, `_active_set.py`), and the
reduction of a wide problem to the span of its rows (`_span.py`).
"""

from radojax._problems._active_set import SupportGuess, exact_support
from radojax._problems._aggregates import AggregateLoss, as_table, stand_in_rows
from radojax._problems._hessian import (
    FactoredHessian,
    LinearSolve,
    factored_covariances,
    factored_hessian,
)
from radojax._problems._penalty import Penalty
from radojax._problems._preconditioner import (
    Diagonal,
    Preconditioner,
    kronecker_rows,
    preconditioner,
)
from radojax._problems._problem import Problem
from radojax._problems._sampler import Sampler, warn_of_rare_classes
from radojax._problems._scaling import FULL_COLUMN, Scaling
from radojax._problems._span import Span
from radojax._problems._support import (
    HingeFit,
    MarginSystem,
    Support,
    Ties,
    Units,
    clear_of_margin,
    hinge_fit,
    hinge_slopes,
    lagrangian_gradient,
    margin_size,
    own_effect,
    typical_slack,
)
from radojax._problems._table import Table
from radojax._problems.losses import (
    ClassFit,
    DataFit,
    Derivatives,
    EstimateFit,
    ExampleFit,
    HingeBounds,
    MarginFit,
    MomentFit,
    MultinomialFit,
    Point,
    QuadraticClassFit,
    RadoFit,
    RowFit,
    TiltedFit,
    TiltedSample,
    is_unbounded,
)
