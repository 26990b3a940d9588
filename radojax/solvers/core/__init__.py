"""The loop that runs every method, and the derivative of its result.

Start with `_driver.py`, which defines a `Method` and runs it. `_implicit.py` differentiates a
smooth fit by the implicit function theorem, and `_svm.py` a support vector machine.
"""

from radojax.solvers.core._driver import Log, LogSize, Method, Outcome, State, drive, trimmed
from radojax.solvers.core._implicit import smooth_optimum
from radojax.solvers.core._svm import svm_optimum
from radojax.solvers.core._tangents import Optimum, without_derivatives
