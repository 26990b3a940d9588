"""The one loop that runs every method. It owns the status, stalling and the history."""

import abc
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import jax
import numpy as np
from jax import Array

from radojax._backend import FALSE, TRUE, Index, Shaped, compiled, ops, replace, xp
from radojax._utils import checks
from radojax.solvers._solution import Solution, Status
from radojax.solvers.core._tangents import Optimum, refused
from radojax.solvers.stopping import Optimality

S = TypeVar("S", bound=Solution)


class State(Protocol):
    """A method's own pytree. The driver reads only these two from it."""

    @property
    def theta(self) -> Array: ...

    @property
    def objective(self) -> Array: ...


ProblemT = TypeVar("ProblemT")
StateT = TypeVar("StateT", bound=State)

_RUNNING = -1
# A residual counts as progress if it falls by a tenth, which rounding alone seldom keeps up.
_PROGRESS = 0.9


class Method(abc.ABC, Generic[ProblemT, StateT]):
    """A way to move towards a solution."""

    name: ClassVar[str] = ""
    """What `Solution.method` calls it."""

    patience: ClassVar[int] = 8
    """How many checks in a row may show no progress before the method counts as stalled."""

    note: ClassVar[str] = ""
    """What `Solution.message` should add."""

    no_solution_status: ClassVar[Status] = Status.UNBOUNDED

    @abc.abstractmethod
    def init(self, problem: ProblemT, theta: Array) -> StateT:
        """The state at a starting point."""

    @abc.abstractmethod
    def check(self, problem: ProblemT, state: StateT, tol: Array) -> tuple[Optimality, StateT]:
        """Tests the iterate for optimality, and keeps in the state what later steps can reuse."""

    @abc.abstractmethod
    def step(self, problem: ProblemT, state: StateT) -> StateT:
        """The next state."""

    def continues(self, state: StateT, taken: Array, before: Array) -> Array:
        """Whether to skip the next check, `taken` steps after a check at step `before`."""
        return FALSE

    def resume(self, problem: ProblemT, state: StateT) -> StateT:
        """The state for a problem that differs from the last only in its penalty."""
        return self.init(problem, state.theta)

    def run(self, problem: ProblemT, state: StateT, tol: Array, log: "Log") -> "Outcome[StateT]":
        """Steps until there is a verdict."""
        return drive(self, problem, state, tol, log)

    def optimum(self, problem: Any, state: StateT, valid: Array) -> Optimum:
        """Where a run ended, as a function of the problem, with NaN derivatives unless `valid`."""
        return refused(problem, state.theta, state.objective)


class LogSize(NamedTuple):
    """The static size of the history's buffers, which serve any `max_steps` up to `capacity`."""

    capacity: int
    keep_path: bool

    @classmethod
    def for_steps(cls, max_steps: int, keep_path: bool) -> "LogSize":
        """Outside a trace the capacity is rounded up, so that calls share a compilation."""
        padded = ops.padded_size(max_steps, unit=256 if keep_path else 2**14, steps=1)
        return cls(max_steps if checks.is_tracing() else padded, bool(keep_path))

    def require_room(self, like: Shaped, num_fits: int = 1) -> None:
        """Refuses records past the size limit. `like` has θ's width and dtype."""
        steps, d = self.capacity, like.shape[-1]
        what = f"The weights and the record of {num_fits * steps:,} steps"
        advice = "Lower max_steps" + (", or use fewer omegas." if num_fits > 1 else ".")
        shape = num_fits, steps * d if self.keep_path else max(steps, d)
        checks.require_room(what, shape, like.dtype, advice)


class Log(NamedTuple):
    """The steps taken so far, in buffers of fixed size."""

    steps: Array
    max_steps: Array
    history: Array
    iterates: Array | None

    @classmethod
    def empty(cls, theta: Array, max_steps: Array, room: LogSize) -> "Log":
        size, dtype = room.capacity, theta.dtype
        iterates = xp.zeros((size, len(theta)), dtype) if room.keep_path else None
        return cls(xp.int32(0), max_steps, xp.zeros(size, dtype), iterates)

    @property
    def full(self) -> Array:
        return self.steps >= self.max_steps

    def append(self, theta: Array, objective: Array, is_taken: Array = TRUE) -> "Log":
        """`is_taken` is False for the runs under `vmap` that only wait for the others."""
        row, steps = ops.in_own_run(
            is_taken, (self.steps, self.steps + 1), (xp.int32(len(self.history)), self.steps)
        )
        iterates = None if self.iterates is None else ops.overwrite(self.iterates, row, theta)
        return Log(steps, self.max_steps, ops.overwrite(self.history, row, objective), iterates)

    def amended(self, theta: Array, objective: Array) -> "Log":
        """The log with these in the place of its last step."""
        earlier = self._replace(steps=xp.maximum(self.steps - 1, 0))
        return earlier.append(theta, objective)._replace(steps=self.steps)


class Outcome(NamedTuple, Generic[StateT]):
    """Where a run stands. `residual` and `ray` are those of the last check.

    `rests_on_gap` says that a smooth fit's verdict came from a duality gap. That bounds only the
    objective: θ may be far off in a flat direction, or lack its exact ties.
    """

    state: StateT
    log: Log
    status: Array
    residual: Array
    ray: Array
    rests_on_gap: Array = FALSE

    def solution(self, theta: Array, objective: Array, cls: type[S], **fields: Any) -> S:
        """The result. A run that met NaN or inf returns NaN, never a plausible θ."""
        spoil = xp.where(self.status == int(Status.NON_FINITE), xp.nan, 0)
        values = (theta + spoil, objective + spoil, self.residual + spoil)
        log = self.log
        return cls(*values, log.steps, self.status, log.history, log.iterates, **fields)


class _Progress(NamedTuple):
    """The objective and the estimate at the last real improvement, and the checks since."""

    objective: Array
    estimate: Array
    idle: Array


def drive(
    method: Method[ProblemT, StateT], problem: ProblemT, state: StateT, tol: Array, log: Log
) -> Outcome[StateT]:
    """Alternates checks with stretches of steps until there is a verdict.

    Nested loops keep a costly check out of each step under `vmap` too. There, each loop goes on
    while any run needs it, and holds the other runs' states still. JAX's own rule for that would
    also copy the whole log in every turn.
    """

    def stretch(carry: tuple[Outcome, _Progress]) -> tuple[Outcome, _Progress]:
        last, progress = carry
        check, state = method.check(problem, last.state, tol)
        progress = _progress(progress, check, state.objective)
        ended = last.log.full | (progress.idle >= method.patience)
        status = _verdict(check, state.objective, ended, int(method.no_solution_status))
        state, status, residual, ray = ops.in_own_run(
            last.status == _RUNNING,
            (state, status, check.residual, last.ray if check.ray is None else check.ray),
            (last.state, last.status, last.residual, last.ray),
        )
        state, log = _steps(method, problem, state, last.log, status == _RUNNING)
        return Outcome(state, log, status, residual, ray), progress

    unknown = xp.full_like(tol, xp.inf)
    start = Outcome(state, log, xp.int32(_RUNNING), unknown, xp.zeros_like(state.theta))
    carry = start, _Progress(unknown, unknown, xp.int32(0))
    return ops.while_loop(lambda at: ops.in_any_run(at[0].status == _RUNNING), stretch, carry)[0]


def _steps(
    method: Method[ProblemT, StateT], problem: ProblemT, state: StateT, log: Log, is_due: Array
) -> tuple[StateT, Log]:
    """The steps between two checks: none unless one `is_due`, and more as the method asks."""
    before = log.steps

    def take_step(carry: tuple[StateT, Log, Array]) -> tuple[StateT, Log, Array]:
        state, log, is_due = carry
        state = ops.in_own_run(is_due, method.step(problem, state), state)
        log = log.append(state.theta, state.objective, is_due)
        is_due = is_due & method.continues(state, log.steps - before, before)
        return state, log, is_due & ~log.full & ~xp.isnan(state.objective)

    return ops.while_loop(lambda at: ops.in_any_run(at[2]), take_step, (state, log, is_due))[:2]


@compiled()
def _progress(last: _Progress, check: Optimality, objective: Array) -> _Progress:
    fell = objective < last.objective - check.noise
    better = fell | check.progressing | (check.estimate < _PROGRESS * last.estimate)
    return _Progress(
        xp.where(fell, objective, last.objective),
        xp.where(better, check.estimate, last.estimate),
        xp.where(better, 0, last.idle + 1),
    )


@compiled()
def _verdict(check: Optimality, objective: Array, ended: Array, no_solution_status: int) -> Array:
    ended = ended | check.stalled
    status = xp.where(ended, int(Status.MAX_STEPS), _RUNNING)
    status = xp.where(check.converged, int(Status.CONVERGED), status)
    status = xp.where(check.no_solution, no_solution_status, status)
    status = xp.where(check.improvable & ~ended, _RUNNING, status)
    broken = xp.isnan(objective) | ~xp.isfinite(check.estimate)
    return xp.asarray(xp.where(broken, int(Status.NON_FINITE), status), np.int32)


def trimmed(solution: S, max_steps: Array | int | None, leading_columns: int = 0) -> S:
    """A solution without the spare room of its log, and without the columns that padded X."""
    stored, columns = vars(solution), np.s_[..., leading_columns:]
    cuts: dict[str, Index] = {"theta": columns, "ray": columns} if leading_columns else {}
    max_steps = stored["history"].shape[-1] if max_steps is None else int(max_steps)
    if leading_columns or stored["history"].shape[-1] != max_steps:
        cuts |= {
            "history": np.s_[..., :max_steps],
            "iterates": np.s_[..., :max_steps, leading_columns:],
        }

    def cut(array: Array, index: Index) -> Array:
        if isinstance(array, np.ndarray):
            return array[index]
        # Cut on the host, since JAX would compile a program for each length.
        return jax.device_put(np.asarray(array)[index], array.sharding if array.committed else None)

    present = (name for name in cuts if stored[name] is not None)
    return replace(solution, **{name: cut(stored[name], cuts[name]) for name in present})
