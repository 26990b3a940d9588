"""The source of a classifier's rows: a local table, or sites. The rest of a fit is the same."""

import copy
import functools
from typing import Protocol, Unpack, cast

import jax
import numpy as np
from jax import Array

from radojax._backend import NUMPY, Backend, Layout, host_array, replace
from radojax._data import (
    Design,
    Examples,
    Fold,
    design_of,
    fold_numbers,
    held_out_together,
    require_room_for_classes,
    weights_together,
)
from radojax._problems import DataFit, MarginFit, Sampler, Scaling, Table, warn_of_rare_classes
from radojax.pairs import LOG_EXP, read_margin
from radojax.rados import Rados, TiltedPlan
from radojax.solvers import (
    SMALL_TABLE,
    LossPlan,
    Multinomial,
    SampledRounds,
    Solution,
    SolveOptions,
    Task,
    TwoClasses,
    read_options,
    solve_aggregates,
    solve_examples,
    trimmed,
)


class Source(Protocol):
    """Scaled rows. A `positive` is a class to fit against the rest, or None for all at once.

    Attributes:
        class_totals: the weight of each class's rows, class weights included.
        has_exact_moments: whether `data_fit` gives an exact Hessian.
        has_sandwich: whether it gives the sums that robust errors need.
        has_groups: whether the user named rows that must be held out together.
    """

    scaling: Scaling
    backend: Backend
    dtype: np.dtype
    class_totals: np.ndarray
    num_rows: float
    num_dropped: float
    has_exact_moments: bool
    has_sandwich: bool
    has_groups: bool

    def solve(
        self,
        positive: int | None,
        fold: Fold | None,
        has_minimiser: bool,
        **given: Unpack[SolveOptions],
    ) -> Solution:
        """A solution of NumPy arrays, given the options of `fit_examples`."""

    def data_fit(
        self, positive: int | None, fold: Fold | None = None, needs_rows: bool = True
    ) -> DataFit:
        """The loss, for use on the host."""

    def leave_one_out_fit(self, positive: int | None) -> DataFit:
        """`data_fit`, which leaves a row's copies out with it."""

    def logistic_gradient(self, positive: int | None, theta: Array) -> np.ndarray:
        """The gradient of the logistic loss, whichever loss is being fitted."""

    def smoothed(self) -> "Source":
        """The same rows under the logistic loss."""

    def most_precise(self) -> "Source":
        """The same rows in float64 and with no sampling, if they can be had so."""


class LocalRows:
    """A table, fitted from all its rados or from a sample of n."""

    num_dropped: float = 0
    has_exact_moments = has_sandwich = True

    def __init__(self, table: Table, loss: LossPlan, method: str) -> None:
        pair, margin, n, key = loss
        self.scaling, self.backend, self.dtype = table.scaling, table.backend, table.X.dtype
        self.class_totals = np.bincount(table.labels, table.weights)
        self.num_rows: float = len(table.labels)
        self._pair, self._margin, self._n, self._key = pair, read_margin(margin, self.dtype), n, key
        self._whole, self.has_groups = table, table.groups is not None
        self._table, self._sampler = table if n is None else table.merged(), None
        if n is not None and pair.facts.quadratic:
            warn_of_rare_classes(table, n)
            self._sampler = sampler = Sampler(self._table, key, n, method)  # type: ignore[arg-type]
            X, self._labels, self._weights = sampler.X, sampler.labels, sampler.weights
        else:
            X, self._labels, self._weights = self._table.padded()
        self._host_design = design_of(X)
        with self.backend.activated():
            # A large table crosses to the device once, for all the classes and values of ω.
            is_large = isinstance(X, np.ndarray) and X.size > SMALL_TABLE
            self._design = design_of(self.backend.place(X) if is_large else X)
        self._offsets: dict[Fold | None, np.ndarray] = {}

    @functools.cached_property
    def _together(self) -> np.ndarray | None:
        return held_out_together(self._table.X, self._table.labels, self._table.groups)

    @functools.cached_property
    def _folds(self) -> np.ndarray:
        folds = fold_numbers(self._table.labels, self._together)
        if self.has_groups and len(np.unique(folds[folds >= 0])) < 2:
            raise ValueError(
                "omega='auto' holds out whole groups, so it needs two or more that do not hold all "
                "of some class. Pass finer groups, or a number for omega."
            )
        return folds

    def leave_one_out_fit(self, positive: int | None) -> DataFit:
        weights = weights_together(self._table.weights, self._together).astype(self.dtype)
        weights = np.pad(weights, (0, len(self._weights) - len(weights)))
        return replace(self.data_fit(positive), copies_weights=weights)

    def _fold_weights(self, fold: Fold | None) -> np.ndarray:
        if fold is None:
            return self._weights
        mask = fold.mask(self._folds)
        return self._weights * np.pad(mask, (0, len(self._weights) - len(mask)))

    def _examples(self, design: Design, positive: int | None, fold: Fold | None) -> Examples:
        labels = self._labels if positive is None else self._labels == positive
        return Examples(
            design, host_array(labels, self.dtype), host_array(self._fold_weights(fold), self.dtype)
        )

    def _task(self, positive: int | None, is_sampled: bool) -> Task:
        if positive is None:
            return Multinomial(len(self.class_totals), self._pair, self._margin)
        loss = (self._pair, host_array(1, self.dtype), self._margin)
        if not is_sampled:
            return TwoClasses(*loss)
        return SampledRounds(*loss, self._key, TiltedPlan.choose(self._n, self._design))  # type: ignore[arg-type]

    def solve(
        self,
        positive: int | None,
        fold: Fold | None,
        has_minimiser: bool,
        **given: Unpack[SolveOptions],
    ) -> Solution:
        with self.backend.activated():
            task = self._task(positive, self._n is not None and self._sampler is None)
            m, d = self._design.shape
            if positive is None:
                require_room_for_classes(task.num_scores(), m, self.dtype)
            options, plan = read_options(
                jax.ShapeDtypeStruct((m, d * task.num_scores()), self.dtype),
                self._pair,
                solver="newton" if isinstance(task, SampledRounds) else "auto",
                has_margin=self._margin is not None,
                standardized=True,
                **given,
            )
            plan = plan.with_minimiser(has_minimiser)
            if self._sampler is None:
                examples = self._examples(self._design, positive, fold)
                solution = solve_examples(task, examples, options, plan, None)
            else:
                assert positive is not None
                rados, one = self._rados(self._sampler, positive, fold), host_array(1, self.dtype)
                solution = solve_aggregates(rados, self._pair, one, options, None, plan)
            return jax.tree.map(np.asarray, trimmed(solution, options.max_steps))

    def _rados(self, sampler: Sampler, positive: int, fold: Fold | None) -> Rados:
        weights = self._fold_weights(fold)
        if fold not in self._offsets:  # Only the center depends on the class.
            self._offsets[fold] = sampler.offsets(weights)
        center = sampler.sums(sampler.signs(positive) * weights) / 2
        return sampler.rados(center, self._offsets[fold], weights.sum())

    def data_fit(
        self, positive: int | None, fold: Fold | None = None, needs_rows: bool = True
    ) -> DataFit:
        examples = self._examples(self._host_design, positive, fold)
        task = self._task(positive, False)
        targets = task.targets(examples)
        fit = task.data_fit(examples.design, targets, cast(Array, examples.sample_weight), Layout())
        class_weights = self._table.class_weights[self._labels].astype(self.dtype)
        return replace(fit, class_weights=class_weights)

    def logistic_gradient(self, positive: int | None, theta: Array) -> np.ndarray:
        logistic = copy.copy(self)
        logistic._pair, logistic._margin = LOG_EXP, None
        fit = cast(MarginFit, logistic.data_fit(positive))
        return np.asarray(fit.gradient(fit.at(host_array(theta, self.dtype))))

    def smoothed(self) -> "LocalRows":
        return LocalRows(self._whole, LossPlan(LOG_EXP, 0.0, self._n, self._key), "iid")

    def most_precise(self) -> "LocalRows":
        table = self._whole._replace(X=self._whole.X.astype(float, copy=False), backend=NUMPY)
        return LocalRows(table, LossPlan(self._pair, 0.0, None, None), "iid")
