"""The path that every fit to examples takes: padding, centring, one compiled call, and back."""

import abc
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._data import Dense, Design, Examples
from radojax._ground import Data, Layout, Node, bucket, checks, compiled, over_rows
from radojax._problems import Centring, find_centring
from radojax.regularizers import Regularizer, widened
from radojax.solvers._driver import trimmed
from radojax.solvers._minimise import lean_first
from radojax.solvers._plan import Plan, Request
from radojax.solvers._solution import Solution

# Up to this many entries a whole fit takes far less time than a compilation, so columns are padded.
_SMALL_TABLE = 2**20


class Task(Node, abc.ABC):
    """What is to be fitted to the examples, with the values that are particular to it."""

    is_sharded: ClassVar[bool] = False
    """Whether it runs where the rows are, when they are spread over devices."""

    @abc.abstractmethod
    def repeats(self) -> int:
        """Roughly how many plain fits' work it is."""

    def columns_per_feature(self) -> int:
        """How many coordinates of θ each column of X has."""
        return 1

    def signs(self, examples: Examples) -> Array:
        """What `solve` needs of the labels, with a row for each example."""
        return examples.signs()

    @abc.abstractmethod
    def solve(
        self,
        rows: tuple[Design, Array, Array],
        layout: Layout,
        request: Request,
        plan: Plan,
        centring: Centring | None,
    ) -> Solution:
        """Fits the design, signs and weights on this device."""


def solve_examples(
    task: Task, examples: Examples, request: Request, plan: Plan, source: Data, centre: bool = True
) -> Solution:
    """Runs a task. `source` is X as the user gave it; `centre=False` says that it needs none."""
    layout, padded, extra = examples.layout if task.is_sharded else Layout(), examples, 0
    concrete = checks.is_concrete((task, examples, request))
    if concrete and examples.on_host:
        extra, wider = _spare_columns(task, examples.design, request)
        padded, request = examples.padded(extra), wider
    unpenalized = _unpenalized(padded.design, request.regularizer) if centre else ()
    centring = None
    if unpenalized:
        centring = _find_centring(padded, unpenalized, layout)
        if (
            not checks.is_traced(centring.multiples)
            and not checks.on_host(centring.multiples).any()
        ):
            centring = None  # This spares the copy of X.

    def solve(plan: Plan) -> Solution:
        return _solve(task, padded, request, centring, plan, layout)

    is_local = concrete and not layout.axes
    solution = lean_first(solve, plan, _work(task, padded)) if is_local else solve(plan)
    examples.explain(solution.objective, source)
    return trimmed(solution, int(request.max_steps), extra * task.columns_per_feature())


def _spare_columns(task: Task, design: Design, request: Request) -> tuple[int, Request]:
    """How many zero columns bring X to one of a few widths, and the request for that width."""
    d, regularizer = design.shape[1], request.regularizer
    extra = bucket(d, unit=8, steps=4) - d
    if not extra or not isinstance(design, Dense) or math.prod(design.shape) > _SMALL_TABLE:
        return 0, request
    coordinates = extra * task.columns_per_feature()
    if regularizer is not None:
        regularizer = widened(regularizer, coordinates, request.init.shape[-1])
        if regularizer is None:
            return 0, request
    init = np.asarray(request.init)
    init = np.pad(init, [(0, 0)] * (init.ndim - 1) + [(coordinates, 0)])
    return extra, request._replace(regularizer=regularizer, init=init)


def _unpenalized(design: Design, regularizer: Regularizer | None) -> tuple[int, ...]:
    """The columns that could anchor a centring. A sparse X is never centred."""
    d = design.shape[1]
    if not isinstance(design, Dense):
        return ()
    return tuple(range(d) if regularizer is None else regularizer.unpenalized_indices(d).tolist())


@compiled(1, 2, work=lambda *_: 0)
def _find_centring(examples: Examples, unpenalized: tuple[int, ...], layout: Layout) -> Centring:
    def local(_: None, design: Dense, kept: Array) -> Centring:
        sample = jnp.where(Dense(kept[:, None]).sample(), design.sample(), 0)
        return find_centring(sample, np.array(unpenalized, np.int32), layout)

    # Weights play no part, so that a batch of them shares one centred X.
    kept = (
        jnp.ones(len(examples.labels), bool)
        if examples.mask is None
        else examples.mask.astype(bool)
    )
    return over_rows(local, layout, None, examples.design, kept)


def _work(task: Task, examples: Examples, *_: Any) -> int:
    return sum(map(np.size, jax.tree.leaves(examples.design))) * task.repeats()


@compiled(4, 5, work=_work)
def _solve(
    task: Task,
    examples: Examples,
    request: Request,
    centring: Centring | None,
    plan: Plan,
    layout: Layout,
) -> Solution:
    def local(shared: Any, design: Any, signs: Array, weights: Array) -> Solution:
        task, request, centring = shared
        design = design if centring is None else design.less_multiples(*centring)
        return task.solve((design, signs, weights), layout, request, plan, centring)

    rows = examples.rows(), task.signs(examples), examples.weights()
    return over_rows(local, layout, (task, request, centring), *rows)
