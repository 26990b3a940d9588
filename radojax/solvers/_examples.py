"""The path that every fit to examples takes: padding, centring, the solve, and back."""

import abc
import dataclasses
import math

import jax
import numpy as np
from jax import Array

from radojax._backend import Layout, Node, compiled, host_array, ops, over_rows, xp
from radojax._data import DenseDesign, Design, Examples, check_labels, design_of
from radojax._problems import DataFit, Scaling
from radojax._utils import Data, checks
from radojax.regularizers import Regularizer, unpenalized_columns, widened
from radojax.solvers._minimise import minimise
from radojax.solvers._options import Options, Plan
from radojax.solvers._solution import Solution
from radojax.solvers.core import trimmed

# Up to this many entries a whole fit takes far less time than a compilation, so columns are padded.
SMALL_TABLE = 2**20


class Task(Node, abc.ABC):
    """What is to be fitted to the examples, with the values that are particular to it."""

    omegas: Array | None = dataclasses.field(default=None, kw_only=True)

    def repeats(self) -> int:
        """Roughly how many plain fits' work it is."""
        return 1 if self.omegas is None else len(self.omegas)

    def num_scores(self) -> int:
        """How many coordinates of θ each column of X has."""
        return 1

    def targets(self, examples: Examples) -> Array:
        """What `data_fit` needs of the labels, with a row for each example; NaN if any is bad."""
        return examples.signs()

    def check_labels(self, labels: np.ndarray) -> None:
        """Raises on the labels that `targets` turns into NaN."""
        check_labels(labels)

    @abc.abstractmethod
    def data_fit(self, design: Design, targets: Array, weights: Array, layout: Layout) -> DataFit:
        """The fit to the rows on this device."""


def solve_examples(
    task: Task, examples: Examples, options: Options, plan: Plan, source: Data
) -> Solution:
    """Runs a task. `source` is X as the user gave it."""
    layout, padded, extra = examples.layout, examples, 0
    if not checks.is_tracing() and examples.on_host:
        extra, options = _spare_columns(task, examples.design, options)
        padded = examples.padded(extra)
    centring, free = None, _unpenalized(task, padded.design, options.regularizer)
    if free and not plan.hints.standardized:
        centring = _find_centring(padded, free, layout)
        if not checks.is_traced(centring.center) and not checks.on_host(centring.center).any():
            centring = None  # This spares each product some work.
    solution = _solve(task, padded, options, centring, plan, layout)
    examples.explain(solution.objective, source, task.check_labels)
    return trimmed(solution, options.max_steps, extra * task.num_scores())


def _spare_columns(task: Task, design: Design, options: Options) -> tuple[int, Options]:
    """How many zero columns bring X to one of a few widths, and the options for that width."""
    d, regularizer = design.shape[1], options.regularizer
    extra = ops.padded_size(d, unit=8, steps=4) - d
    if not extra or not isinstance(design, DenseDesign) or math.prod(design.shape) > SMALL_TABLE:
        return 0, options
    coordinates = extra * task.num_scores()
    if regularizer is not None:
        regularizer = widened(regularizer, coordinates, options.init.shape[-1])
        if regularizer is None:
            return 0, options
    init = np.asarray(options.init)
    init = np.pad(init, [(0, 0)] * (init.ndim - 1) + [(coordinates, 0)])
    if options.entry_rounding is not None:
        options = options._replace(
            entry_rounding=host_array(np.pad(options.entry_rounding, (coordinates, 0)))
        )
    return extra, options._replace(regularizer=regularizer, init=host_array(init))


def _unpenalized(task: Task, design: Design, regularizer: Regularizer | None) -> tuple[int, ...]:
    """The unpenalised columns, one of which could absorb a centring; none for a sparse X."""
    if not isinstance(design, DenseDesign):
        return ()
    count = task.num_scores()
    is_free = unpenalized_columns(regularizer, design.shape[1] * count, count)
    return tuple(np.flatnonzero(is_free).tolist())


@compiled(1, 2, work=lambda *_: 0)
def _find_centring(examples: Examples, unpenalized: tuple[int, ...], layout: Layout) -> Scaling:
    def local(_: None, design: DenseDesign, kept: Array) -> Scaling:
        sample = xp.where(design_of(kept[:, None]).sample(), design.sample(), 0)
        return Scaling.centring(sample, np.array(unpenalized, np.int32), layout)

    # Weights play no part, so that a batch of them shares one centred X.
    kept = (
        xp.ones(len(examples.labels), bool) if examples.mask is None else examples.mask.astype(bool)
    )
    return over_rows(local, layout, None, examples.design, kept)


def _work(task: Task, examples: Examples, *_: object) -> int:
    return sum(map(np.size, jax.tree.leaves(examples.design))) * task.repeats()


@compiled(4, 5, work=_work)
def _solve(
    task: Task,
    examples: Examples,
    options: Options,
    centring: Scaling | None,
    plan: Plan,
    layout: Layout,
) -> Solution:
    def local(
        shared: tuple[Task, Options, Scaling | None], design: Design, targets: Array, weights: Array
    ) -> Solution:
        task, options, centring = shared
        if centring is not None:
            assert isinstance(design, DenseDesign)
            design = design.less_multiples(centring.anchor, centring.center)
        fit = task.data_fit(design, targets, weights, layout)
        return minimise(fit, options, plan, centring, task.omegas)

    rows = examples.rows(), task.targets(examples), examples.weights()
    return over_rows(local, layout, (task, options, centring), *rows)
