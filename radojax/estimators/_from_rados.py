"""`RadoClassifier.fit_rados`: the estimator's model, from rados of raw columns."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from radojax._backend import JAX, replace
from radojax._data import ColumnSummary
from radojax._inference import PATH_TOLERANCE, Path, Range, Specification, walk_path
from radojax._problems import Scaling
from radojax._utils import Data
from radojax.estimators._model import RadoModel
from radojax.objectives import rado_objective
from radojax.rados import (
    GroupRados,
    Rados,
    align_columns,
    as_uniform,
    check_groups,
    check_rados,
    class_summaries,
    merge_groups,
    merge_rados,
    reordered,
    rescaled,
    reweighted,
)
from radojax.regularizers import for_classes
from radojax.solvers import Solution, fit_rados

RadoSet = Rados | GroupRados


def fit(model: RadoModel, given: RadoSet | Sequence[RadoSet], classes: Data | None) -> None:
    """Sets the model's fitted attributes."""
    with JAX.activated():
        sets = _read(given)
        whole = _merged(sets)
    summaries, count = class_summaries(whole), getattr(whole, "num_classes", 2)
    present = np.array(list(summaries))
    known = (
        np.arange(count) if count > 2 or np.asarray(whole.least_label) == 0 else np.array([-1, 1])
    )
    known = known if classes is None else np.asarray(classes)
    if known.shape != (count,) or len(np.unique(known)) < count:
        raise ValueError(f"classes must be {count} different labels, in order; got {classes!r}.")
    model._declare(known[present], whole.feature_names, whole.offsets.shape[1])
    totals = np.array([own.total_weight for own in summaries.values()])
    factors = np.zeros(count)
    factors[present] = model._class_weights(totals, known)
    weighted = [own.times(factors[label]) for label, own in summaries.items()]
    scaling = model._scaling(ColumnSummary.merged(weighted), sparse=False)
    problem = _Problem(model, model._model(model.classes_, None), scaling, factors)
    omega, pooled = problem.specification.omega, problem.scaled(whole)
    starts: Sequence[Array | None] = [None] * len(problem.positives)
    if isinstance(omega, str) and problem.specification.is_penalised:
        path = problem.path([problem.scaled(own) for own in sets], pooled, _size(whole))
        omega, model.omegas_, model.omega_losses_ = path.best, path.omegas, path.losses
        starts = path.start
    model.omega_ = omega if problem.specification.is_penalised else 0.0
    runs = [
        problem.solve(pooled, positive, model.omega_, start, problem.specification.tol)
        for positive, start in zip(problem.positives, starts, strict=True)
    ]
    thetas = model._weights_of(runs).reshape(-1, scaling.width)
    model._adopt_rados(*scaling.to_user(thetas), known)


def _read(given: RadoSet | Sequence[RadoSet]) -> list[RadoSet]:
    """The sets, all of one kind, and with their columns in one order."""
    sets: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    if not sets:
        raise ValueError("rados is an empty list; pass at least one set.")
    sets = [check_groups(own) if isinstance(own, GroupRados) else check_rados(own) for own in sets]
    if any(isinstance(own, Rados) for own in sets):
        sets = [as_uniform(own) if isinstance(own, GroupRados) else own for own in sets]
    for own in sets:
        own.explain(np.nan)
        if isinstance(own, Rados) and own.class_means is None:
            raise ValueError(
                "These rados have no notes on the classes, so they cannot be standardised. "
                "Sample again, or use radojax.fit_rados if they have a column of ones."
            )
    owners = [f"set {number}" for number in range(len(sets))]
    names, orders = align_columns([own.feature_names for own in sets], owners)
    return [reordered(own, order, names) for own, order in zip(sets, orders, strict=True)]


def _merged(sets: Sequence[Any]) -> RadoSet:
    """Uniform rados add row by row, so as many are kept as the smallest set has."""
    if isinstance(sets[0], GroupRados):
        return functools.reduce(merge_groups, sets)
    n, cut = min(len(own.offsets) for own in sets), {"is_complete": None}
    sets = [
        replace(own, offsets=own.offsets[:n], class_offsets=own.class_offsets[:n], **cut)
        for own in sets
    ]
    with JAX.activated():
        return functools.reduce(lambda a, b: merge_rados(jax.random.key(0), a, b), sets)


def _size(rados: RadoSet) -> int:
    return int(rados.num_examples if isinstance(rados, Rados) else np.asarray(rados.sizes).sum())


class _Problem:
    """The model's loss and penalty, for sets of rados on the scaled columns."""

    def __init__(
        self,
        model: RadoModel,
        specification: Specification,
        scaling: Scaling,
        factors: np.ndarray,
    ) -> None:
        self.specification, self._scaling, self._factors = specification, scaling, factors
        self._pair, self._backend = model._loss().pair, model._backend_for(None)
        self._count = count = len(specification.classes)
        self.positives: Sequence[int | None] = (
            (None,) if specification.is_multinomial or count == 2 else range(count)
        )

    def scaled(self, rados: RadoSet) -> RadoSet:
        """With the model's columns and class weights, and only the classes that have rows."""
        scaling, d = self._scaling, rados.offsets.shape[1]
        center = np.zeros(d) if scaling.center is None else scaling.center[:d]
        rados = rescaled(rados, center, scaling.factors[:d], scaling.intercept)
        rados = reweighted(rados, self._factors)
        if isinstance(rados, Rados):
            return rados
        numbers = np.maximum(np.cumsum(self._factors > 0) - 1, 0).astype(np.int32)
        return replace(rados, labels=numbers[rados.labels], num_classes=self._count)

    def solve(
        self, rados: RadoSet, positive: int | None, omega: Any, init: Array | None, tol: float
    ) -> Solution:
        own = self.specification
        run = fit_rados(
            _against_the_rest(rados, positive),
            self._pair,
            regularizer=own.regularizer(omega),
            init=init,
            tol=tol,
            max_steps=own.max_steps,
            backend=self._backend.name,
        )
        return jax.tree.map(np.asarray, run)

    def path(self, sets: list[RadoSet], whole: RadoSet, num_rows: int) -> Path:
        """Holds out each set in turn, unless it has a class that the others lack."""
        folds = []
        for number, held in enumerate(sets if len(sets) > 1 else ()):
            rest = _merged(sets[:number] + sets[number + 1 :])
            if len(class_summaries(rest)) == self._count:
                folds.append((rest, held))
        if not folds:
            raise ValueError(
                "omega='auto' holds out one set of rados at a time, so it needs a list in which "
                "the other sets have every class. Pass such a list, or a number for omega."
            )

        def held_out_loss(part: tuple, omega: float, theta: Array) -> Array:
            with self._backend.activated():
                held = _against_the_rest(part[1][1], part[0])
                return rado_objective(theta, held, self._pair, over="all")

        def solve(part: tuple, omega: float, init: Array | None) -> Solution:
            tol = max(self.specification.tol, PATH_TOLERANCE)
            return self.solve(part[1][0], part[0], omega, init, tol)

        parts = [(positive, fold) for positive in self.positives for fold in folds]
        total = sum(own.total_weight for _, held in folds for own in class_summaries(held).values())
        path = walk_path(parts, solve, held_out_loss, self._range(whole, num_rows), total)
        return path._replace(start=path.start[:: len(folds)])

    def _range(self, whole: RadoSet, num_rows: int) -> Range:
        classes = list(class_summaries(whole).values())
        columns, own, width = ColumnSummary.merged(classes), self.specification, self._scaling.width
        # The logistic loss's gradient at the model that has only an intercept.
        gradients = np.array([part.total_weight * (columns.mean - part.mean) for part in classes])
        gradients *= own.gradient_factor
        count = self._count if own.is_multinomial else 1

        def regularizer(omega: float) -> Any:
            return for_classes(own.regularizer(omega), count, width)

        sizes = np.hypot(columns.spread, columns.mean * (not self._scaling.intercept))
        return Range.of(
            regularizer,
            width * count,
            lambda: [gradients.T.ravel()] if own.is_multinomial else list(gradients),
            sizes[: own.features.size],
            columns.total_weight,
            num_rows,
        )


def _against_the_rest(rados: Any, positive: int | None) -> RadoSet:
    if positive is None:
        return rados
    return replace(rados, labels=(rados.labels == positive).astype(np.int32), num_classes=2)
