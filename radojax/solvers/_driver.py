"""The one loop that runs every method. It owns the status, stalling and the history."""

import abc
from typing import Any, ClassVar, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._ground import bucket, checks, compiled, replace, while_loop
from radojax.solvers._solution import Solution, Status

S = TypeVar("S", bound=Solution)

_RUNNING = -1

# A residual counts as progress if it falls by a tenth, which rounding alone seldom keeps up.
_PROGRESS = 0.9


class Finding(NamedTuple):
    """What a method has established about its current iterate.

    Attributes:
        residual: what is reported, and compared with the tolerance.
        converged: whether it is proved to be within the tolerance.
        hopeless: whether it is proved that there is no solution.
        estimate: a number that falls for as long as the method makes progress.
        noise: how far rounding can move the objective.
        ray: the direction that makes it hopeless, if the method finds such.
        busy: whether it is making progress that neither the objective nor the estimate shows.
        futile: whether further steps are known to be of no use.
        improvable: whether to go on for now, although there is a verdict.
    """

    residual: Array
    converged: Array
    hopeless: Array
    estimate: Array
    noise: Array
    ray: Array | None = None
    busy: Any = np.False_
    futile: Any = np.False_
    improvable: Any = np.False_


class Method(abc.ABC):
    """A way to move towards a solution. A state is a pytree with a `theta` and an `objective`."""

    patience: ClassVar[int] = 8
    """How many findings in a row may show no progress before the method counts as stalled."""

    hopeless_status: ClassVar[Status] = Status.UNBOUNDED

    @abc.abstractmethod
    def init(self, problem: Any, theta: Array) -> Any:
        """The state at a starting point."""

    @abc.abstractmethod
    def residual(self, problem: Any, state: Any, tol: Array) -> tuple[Finding, Any]:
        """Judges the iterate. What that work yields for the next steps goes into the state."""

    @abc.abstractmethod
    def step(self, problem: Any, state: Any) -> Any:
        """The next state."""

    def continues(self, state: Any, taken: Array, before: Array) -> Any:
        """Whether to step again unjudged, `taken` steps after a finding at step `before`."""
        return np.False_

    def resume(self, problem: Any, state: Any) -> Any:
        """The state for a problem that differs from the last only in its penalty."""
        return self.init(problem, state.theta)


class Budget(NamedTuple):
    """The room to record steps in. It is static, and serves any `max_steps` up to `capacity`."""

    capacity: int
    keep_path: bool

    @classmethod
    def for_steps(cls, max_steps: int, keep_path: bool, like: Any, shared: bool) -> "Budget":
        """`like` has θ's width and dtype. `shared` rounds up, so that calls share a compilation."""
        shape = (max_steps, like.shape[-1] if keep_path else 1)
        checks.require_room(
            f"A record of {max_steps:,} steps", shape, like.dtype, "Lower max_steps."
        )
        unit = 256 if keep_path else 2**14
        return cls(bucket(max_steps, unit=unit, steps=1) if shared else max_steps, bool(keep_path))


class Log(NamedTuple):
    """The steps taken so far, in buffers of fixed size."""

    steps: Array
    max_steps: Array
    history: Array
    iterates: Array | None

    @classmethod
    def empty(cls, theta: Array, max_steps: Array, budget: Budget) -> "Log":
        size, dtype = budget.capacity, theta.dtype
        iterates = jnp.zeros((size, len(theta)), dtype) if budget.keep_path else None
        return cls(jnp.int32(0), max_steps, jnp.zeros(size, dtype), iterates)

    @property
    def full(self) -> Array:
        return self.steps >= self.max_steps

    def append(self, theta: Array, objective: Array) -> "Log":
        def put(buffer: Array, row: Array) -> Array:
            return buffer.at[self.steps].set(row, mode="clip", wrap_negative_indices=False)

        iterates = None if self.iterates is None else put(self.iterates, theta)
        return Log(self.steps + 1, self.max_steps, put(self.history, objective), iterates)


class Outcome(NamedTuple):
    """Where a run stands. `residual` and `ray` are those of the last finding."""

    state: Any
    log: Log
    status: Array
    residual: Array
    ray: Array

    def solution(self, theta: Array, objective: Array, cls: Any = Solution, **fields: Any) -> Any:
        """The result. A run that met NaN or inf returns NaN, never a plausible θ."""
        spoil = jnp.where(self.status == int(Status.NON_FINITE), jnp.nan, 1)
        values = (spoil * theta, spoil * objective, spoil * self.residual)
        log = self.log
        return cls(*values, log.steps, self.status, log.history, log.iterates, **fields)


class _Progress(NamedTuple):
    """The objective and the estimate at the last real improvement, and the findings since."""

    objective: Array
    estimate: Array
    idle: Array


def drive(method: Method, problem: Any, state: Any, tol: Array, log: Log) -> Outcome:
    """Alternates findings with stretches of steps until there is a verdict.

    Nested loops, unlike a `cond`, keep a costly finding out of each step under `vmap` too.
    """

    def stretch(carry: tuple[Outcome, _Progress]) -> tuple[Outcome, _Progress]:
        (state, log, _, _, ray), progress = carry
        finding, state = method.residual(problem, state, tol)
        progress = _progress(progress, finding, state.objective)
        ended = log.full | (progress.idle >= method.patience)
        status = _verdict(finding, state.objective, ended, int(method.hopeless_status))
        before = log.steps

        def continues(carry: tuple[Any, Log]) -> Array:
            state, log = carry
            wanted = (log.steps == before) | method.continues(state, log.steps - before, before)
            return wanted & (status == _RUNNING) & ~log.full & ~jnp.isnan(state.objective)

        def take_step(carry: tuple[Any, Log]) -> tuple[Any, Log]:
            state = method.step(problem, carry[0])
            return state, carry[1].append(state.theta, state.objective)

        state, log = while_loop(continues, take_step, (state, log))
        ray = ray if finding.ray is None else finding.ray
        return Outcome(state, log, status, finding.residual, ray), progress

    unknown = jnp.full_like(tol, jnp.inf)
    start = Outcome(state, log, jnp.int32(_RUNNING), unknown, jnp.zeros_like(state.theta))
    carry = start, _Progress(unknown, unknown, jnp.int32(0))
    return while_loop(lambda carry: carry[0].status == _RUNNING, stretch, carry)[0]


@compiled()
def _progress(last: _Progress, finding: Finding, objective: Array) -> _Progress:
    fell = objective < last.objective - finding.noise
    better = fell | finding.busy | (finding.estimate < _PROGRESS * last.estimate)
    return _Progress(
        jnp.where(fell, objective, last.objective),
        jnp.where(better, finding.estimate, last.estimate),
        jnp.where(better, 0, last.idle + 1),
    )


@compiled()
def _verdict(finding: Finding, objective: Array, ended: Array, hopeless_status: int) -> Array:
    ended |= finding.futile
    status = jnp.where(ended, int(Status.MAX_STEPS), _RUNNING)
    status = jnp.where(finding.converged, int(Status.CONVERGED), status)
    status = jnp.where(finding.hopeless, hopeless_status, status)
    status = jnp.where(finding.improvable & ~ended, _RUNNING, status)
    broken = jnp.isnan(objective) | ~jnp.isfinite(finding.estimate)
    return jnp.where(broken, int(Status.NON_FINITE), status).astype(jnp.int32)


def trimmed(solution: S, max_steps: int, leading_columns: int = 0) -> S:
    """A solution without the spare room of its budget, and without the columns that padded X."""
    stored, columns = vars(solution), np.s_[..., leading_columns:]
    cuts: dict[str, Any] = {"theta": columns, "ray": columns} if leading_columns else {}
    if leading_columns or stored["history"].shape[-1] != max_steps:
        cuts |= {
            "history": np.s_[..., :max_steps],
            "iterates": np.s_[..., :max_steps, leading_columns:],
        }

    def cut(array: Array, index: Any) -> Array:
        # Cut on the host, since JAX would compile a program for each length.
        return jax.device_put(np.asarray(array)[index], array.sharding if array.committed else None)

    present = (name for name in cuts if stored[name] is not None)
    return replace(solution, **{name: cut(stored[name], cuts[name]) for name in present})
