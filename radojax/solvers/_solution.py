"""What every solver returns."""

import dataclasses
import enum
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._pytree import pytree


class Status(enum.IntEnum):
    """How a solver ended."""

    CONVERGED = 0
    MAX_STEPS = 1
    UNBOUNDED = 2
    INFEASIBLE = 3
    NON_FINITE = 4


RUNNING = -1

_ADVICE = {
    Status.CONVERGED: "The residual is within the tolerance.",
    Status.MAX_STEPS: (
        "The residual is above the tolerance. Raise max_steps, or standardise the features."
    ),
    Status.UNBOUNDED: (
        "The objective has no minimiser: it keeps falling along a ray. Add Ridge, or raise omega. "
        "On sampled rados, use mean-variance with n of at least 8d, tilted rados, or boosting."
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
    "Standardise the features, use float64, or raise tol."
)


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
    """

    theta: Array
    objective: Array
    residual: Array
    num_steps: Array
    status: Array
    history: Array
    iterates: Array | None

    @property
    def converged(self) -> Array:
        """Whether `status` is `Status.CONVERGED`."""
        return self.status == int(Status.CONVERGED)

    def path(self) -> Array:
        """(..., max_steps, d): θ after each step, and NaN past `num_steps`."""
        if self.iterates is None:
            raise ValueError("The path was not kept; solve again with keep_path=True.")
        return self.iterates

    @property
    def message(self) -> str:
        """What happened and what to do; one line per run for a batch. Not available under `jit`."""
        lines = []
        runs = (np.ravel(np.asarray(x)) for x in (self.status, self.num_steps, self.residual))
        for code, steps, residual in zip(*runs, strict=True):
            status = Status(code)
            stalled = status == Status.MAX_STEPS and steps < self.history.shape[-1]
            advice = _STALLED if stalled else _ADVICE[status]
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


class Log(NamedTuple):
    """The steps taken so far, in buffers of fixed size."""

    steps: Array
    history: Array
    iterates: Array | None

    @classmethod
    def empty(cls, theta: Array, max_steps: int, keep_path: bool) -> "Log":
        iterates = jnp.full((max_steps, len(theta)), jnp.nan, theta.dtype) if keep_path else None
        return cls(jnp.int32(0), jnp.full(max_steps, jnp.nan, theta.dtype), iterates)

    @property
    def full(self) -> Array:
        return self.steps >= len(self.history)

    def append(self, theta: Array, objective: Array, *, when: Array | bool = True) -> "Log":
        """Records a step, if `when` holds."""
        slot = jnp.where(when, self.steps, len(self.history))
        history = self.history.at[slot].set(objective, mode="drop")
        iterates = None if self.iterates is None else self.iterates.at[slot].set(theta, mode="drop")
        return Log(self.steps + jnp.int32(when), history, iterates)

    def solution(
        self, theta: Array, objective: Array, residual: Array, status: Array, cls: Any = Solution
    ) -> Any:
        """The result. A run that met NaN or inf returns NaN, never a plausible θ."""
        spoil = jnp.where(status == int(Status.NON_FINITE), jnp.nan, 1)
        values = (spoil * theta, spoil * objective, spoil * residual)
        return cls(*values, self.steps, status, self.history, self.iterates)


def verdict(
    *,
    finite: Array,
    converged: Array,
    exhausted: Array,
    hopeless: Array,
    reason: Status = Status.UNBOUNDED,
) -> Array:
    """The status that some findings amount to, or RUNNING. `hopeless` ends with `reason`."""
    status = jnp.where(exhausted, int(Status.MAX_STEPS), RUNNING)
    status = jnp.where(converged, int(Status.CONVERGED), status)
    status = jnp.where(hopeless, int(reason), status)
    return jnp.where(finite, status, int(Status.NON_FINITE)).astype(jnp.int32)
