"""The loop that runs every method, and the derivative of its result."""

from radojax.solvers.core._driver import Log, LogSize, Method, Outcome, State, drive, trimmed
from radojax.solvers.core._implicit import optimum
from radojax.solvers.core._machine import machine_optimum
from radojax.solvers.core._tangents import without_derivatives
