"""What a stopping rule reports."""

from typing import NamedTuple

from jax import Array

from radojax._backend import FALSE


class Optimality(NamedTuple):
    """What a method has established about its current iterate.

    Attributes:
        residual: what is reported, and compared with the tolerance.
        converged: whether it is proved to be within the tolerance.
        no_solution: whether it is proved that there is no solution.
        estimate: a number that falls for as long as the method makes progress.
        noise: how far rounding can move the objective.
        ray: a direction that proves that there is no solution, if the method finds such.
        progressing: whether it makes progress that neither the objective nor the estimate shows.
        stalled: whether further steps are known to be of no use.
        improvable: whether to go on for now, although there is a verdict.
    """

    residual: Array
    converged: Array
    no_solution: Array
    estimate: Array
    noise: Array
    ray: Array | None = None
    progressing: Array = FALSE
    stalled: Array = FALSE
    improvable: Array = FALSE
