"""The loop that runs every method, and the derivative of its result."""

from radojax.solvers.core._driver import Log, LogSize, Method, Outcome, drive, trimmed
from radojax.solvers.core._implicit import optimum, without_derivatives
