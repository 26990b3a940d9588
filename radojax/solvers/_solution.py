"""What every solver returns."""

import dataclasses
import enum
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import JAX, STATIC, pytree
from radojax._utils import checks


class Status(enum.IntEnum):
    """How a solver ended.

    Example:
        >>> print(rj.Status(rj.fit_examples([[1.0]], [1], rj.LOG_EXP).status).name)
        UNBOUNDED
    """

    CONVERGED = 0
    MAX_STEPS = 1
    UNBOUNDED = 2
    INFEASIBLE = 3
    NON_FINITE = 4

    @classmethod
    def _missing_(cls, value: object) -> "Status | None":
        # A solution's status is an array, which Python 3.13 does not compare with the members.
        return cls(value.item()) if isinstance(value, Array | np.ndarray) else None


_ADVICE = {
    Status.CONVERGED: "The residual is within the tolerance.",
    Status.MAX_STEPS: (
        "The residual is above the tolerance. Raise max_steps, or standardise the features."
    ),
    Status.UNBOUNDED: (
        "The objective has no minimiser: it keeps falling along a ray. Add Ridge, or raise omega. "
        "On sampled rados, use over='all', with more rados than features."
    ),
    Status.INFEASIBLE: (
        "No separator has a margin that this precision can tell from 0. Use soft_margin."
    ),
    Status.NON_FINITE: (
        "A value was NaN or inf. Check the data, labels and parameters (outside jit, a bad one "
        "raises an error that names it), rescale the features, or lower the learning rate."
    ),
}
_STALLED = (
    "Progress stopped with the residual above the tolerance, so more steps will not help. "
    "The problem may need more digits than {} has: {}centre and scale the features, or raise tol."
)


def _eagerly(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """`function(xp, *arrays)`, computed on the host where possible, to avoid a compilation."""
    arrays = (first, *others)
    if isinstance(first, Array) and (any(map(checks.is_traced, arrays)) or first.committed):
        return function(jnp, *arrays)
    result = function(np, *map(np.asarray, arrays))
    return JAX.place(result) if isinstance(first, Array) else result


class _PerStep:
    """A field with a row for each step, which reads as NaN past `num_steps`.

    It is stored without NaN, which would trip `jax_debug_nans` in every fit.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def __set__(self, solution: "Solution", value: Array | None) -> None:
        vars(solution)[self.name] = value

    def __get__(self, solution: "Solution | None", owner: type) -> object:
        if solution is None:
            return self
        values, steps = vars(solution)[self.name], solution.num_steps
        if not (isinstance(values, Array | np.ndarray) and values.dtype.kind == "f"):
            return values  # None, or one of the placeholders that JAX puts in trees.
        axis = np.ndim(steps)
        if values.ndim <= axis:
            return values
        numbers = np.arange(values.shape[axis], dtype=np.int32)
        numbers = numbers.reshape((1,) * axis + (-1,) + (1,) * (values.ndim - axis - 1))
        shape = np.shape(steps) + (1,) * (values.ndim - axis)

        def hidden(xp: ModuleType, values: Array, steps: Array) -> Array:
            return xp.where(numbers < steps.reshape(shape), values, np.nan)

        with jax.debug_nans(False):
            if checks.is_traced(solution.theta):
                values = _without_derivative(values, solution.theta)
            return _eagerly(hidden, values, steps)


@jax.custom_jvp
def _without_derivative(values: Array, theta: Array) -> Array:
    """The recorded steps, with a NaN derivative: only the optimum is differentiated."""
    return values


@_without_derivative.defjvp
def _nan_derivative(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return primals[0], jnp.broadcast_to(jnp.nan * tangents[1].sum(), primals[0].shape)


@pytree
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """The outcome of a solver. Check `converged` or `status` before trusting `theta`.

    Attributes:
        theta: (d,), the last iterate.
        objective: its objective.
        residual: its optimality residual, which was compared with `tol`.
        num_steps: the steps taken.
        status: an int32 array holding a `Status`.
        history: (max_steps,), the objective after each step, and NaN past `num_steps`.
        iterates: what `path` returns, or None.
        ray: (d,); for `UNBOUNDED`, a direction along which the objective keeps falling.
        note: anything else that `message` should say. Static.
        method: the name of the route that was taken, as the manual's table gives it. Static.
        is_estimate: whether `fit_rados` minimised an estimate of the loss. Static.

    Example:
        >>> fit = rj.fit_examples([[1.0], [2.0]], [1, 0], rj.LOG_EXP)
        >>> print(fit.converged, f"{fit.theta[0]:.2f}")
        True -0.42
    """

    theta: Array
    objective: Array
    residual: Array
    num_steps: Array
    status: Array
    history: Array
    iterates: Array | None
    ray: Array | None = dataclasses.field(default=None, kw_only=True)
    note: str = dataclasses.field(default="", kw_only=True, metadata=STATIC)
    method: str = dataclasses.field(default="", kw_only=True, metadata=STATIC)
    is_estimate: bool = dataclasses.field(default=False, kw_only=True, metadata=STATIC)

    @property
    def converged(self) -> Array:
        """Whether `status` is `Status.CONVERGED`."""
        return _eagerly(lambda xp, status: status == int(Status.CONVERGED), self.status)

    def path(self) -> Array:
        """(..., max_steps, d): θ after each step, and NaN past `num_steps`."""
        if self.iterates is None:
            raise ValueError("The path was not kept; solve again with keep_path=True.")
        return self.iterates

    @property
    def message(self) -> str:
        """What happened and what to do; one line per run for a batch. Not available under `jit`."""
        lines, dtype = [], self.theta.dtype
        stalled_advice = _STALLED.format(dtype, "use float64, " * (dtype != np.float64))
        runs = (np.ravel(np.asarray(x)) for x in (self.status, self.num_steps, self.residual))
        for code, steps, residual in zip(*runs, strict=True):
            status = Status(code)
            stalled = status == Status.MAX_STEPS and steps < vars(self)["history"].shape[-1]
            advice = f"{stalled_advice if stalled else _ADVICE[status]} {self.note}".strip()
            advice += " The objective is an estimate." * self.is_estimate
            lines.append(f"{status.name} after {steps} steps, residual {residual:.2g}. {advice}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        names = ("status", "num_steps", "objective", "residual", "theta")
        shown = {name: getattr(self, name) for name in names}
        try:
            shown["status"] = Status(int(self.status)).name
        except (TypeError, ValueError):  # A batch, a tracer or a placeholder.
            shown["status"] = self.status
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in shown.items())})"


for _name in ("history", "iterates"):
    setattr(Solution, _name, _PerStep(_name))
