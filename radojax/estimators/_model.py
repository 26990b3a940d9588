"""Fitting `RadoClassifier`'s model to a source of rows, and recording what is known of it."""

import warnings
from typing import Any

import numpy as np

from radojax._backend import Backend
from radojax._data import ColumnSummary, Fold
from radojax._inference import (
    MOST_PARAMETERS,
    Collinear,
    Inference,
    Source,
    StandardErrors,
    Summary,
    choose_omega,
    infer,
    log_likelihood,
)
from radojax._problems import Scaling
from radojax._utils import Data, checks, choose_backend
from radojax.estimators._regularized import RegularizedClassifier
from radojax.pairs import HINGE_MAX, LOG_EXP, SQUARE_MEAN_VARIANCE, LossPair
from radojax.rados import METHODS
from radojax.regularizers import for_classes
from radojax.solvers import Solution, backend_for

_LOSSES = {
    "logistic": (LOG_EXP, 0.0),
    "square": (SQUARE_MEAN_VARIANCE, 0.0),
    "hinge": (HINGE_MAX, 1.0),
}

_PATH_TOLERANCE = 3e-3  # It leaves an objective within 5e-6, far finer than the choice of ω needs.

_PENALISED = (
    "A penalty biases the coefficients towards 0, so Wald's intervals and p-values would be wrong. "
    "Standard errors need regularizer=None."
)


class RegularizedModel(RegularizedClassifier):
    """While it fits, classes are in their declared order, which `classes_` may not keep."""

    loss: str
    n_rados: int | None
    method: str
    tol: float
    max_steps: int | None
    # Estimators that earlier versions pickled lack these, and take them from here.
    multi_class, warm_start, cov_type = "ovr", False, "nonrobust"

    def _settings(self) -> tuple[LossPair, float, int | None]:
        """The pair, its margin and the number of rados, with the other options checked."""
        pair, margin = _LOSSES[checks.choice("loss", self.loss, _LOSSES)]
        checks.choice("method", self.method, METHODS)
        checks.choice("cov_type", self.cov_type, ("nonrobust", "HC0"))
        checks.flag("warm_start", self.warm_start)
        if isinstance(self.omega, str) and self.omega != "auto":
            raise ValueError(f"omega must be a number or 'auto', got {self.omega!r}.")
        n = None if self.n_rados is None else checks.count("n_rados", self.n_rados)
        multi_class = checks.choice("multi_class", self.multi_class, ("ovr", "multinomial"))
        if multi_class == "multinomial" and (self.loss != "logistic" or n is not None):
            raise ValueError("multi_class='multinomial' needs loss='logistic' and n_rados=None.")
        return pair, margin, n

    @property
    def _chooses_omega(self) -> bool:
        return isinstance(self.omega, str) and self.regularizer is not None

    def _backend_for(self, X: Data, *others: Any) -> Backend:
        pair, _, n = self._settings()
        if X is not None and n is not None:
            return choose_backend(self.backend, None, needs_jax="the sampler that n_rados asks for")
        return backend_for(
            self.backend, X, *others, pair=pair, regularizer=self._regularizer(0, 1.0)
        )

    def _fit_source(
        self, source: Source, columns: ColumnSummary, classes: np.ndarray, earlier: dict[str, Any]
    ) -> np.ndarray:
        """The scaled weights of each separator, for `classes` in that order."""
        count, width = len(classes), source.scaling.width
        self._is_multinomial_ = self.multi_class == "multinomial" and count > 2
        positives: Any = (None,) if self._is_multinomial_ else (1,) if count == 2 else range(count)
        starts = self._starts(source, classes, earlier)
        entry_rounding = source.scaling.entry_rounding(columns).repeat(len(starts[0]) // width)

        def regularizer(omega: float) -> Any:
            own = self._regularizer(int(self.fit_intercept), omega)
            return for_classes(own, count, width) if self._is_multinomial_ else own

        def solve(
            positive: Any, fold: Fold | None, omega: float, init: Any, tol: float
        ) -> Solution:
            # Every class has rows, so the intercept alone cannot separate them.
            has_minimiser = self.regularizer is not None and omega > 0
            options = {"init": init, "tol": tol, "max_steps": self.max_steps, "keep_path": False}
            options |= {"regularizer": regularizer(omega), "entry_rounding": entry_rounding}
            return source.solve(positive, fold, has_minimiser, **options)

        self.omega_ = 0.0 if self.regularizer is None else self.omega
        if self._chooses_omega:
            spreads = columns.spread * source.scaling.factors[: len(columns.mean)]
            variance = float(np.square(spreads).mean()) or 1.0
            tol, first = max(self.tol, _PATH_TOLERANCE), dict(zip(positives, starts, strict=True))
            path = choose_omega(
                source,
                lambda k, fold, omega, init: solve(
                    k, fold, omega, first[k] if init is None else init, tol
                ),
                positives,
                regularizer,
                variance,
                self._can_leave_one_out(width),
            )
            self.omega_, self.omegas_, self.omega_losses_, starts = path.best, *path
        runs, inferences = [], []
        for positive, start in zip(positives, starts, strict=True):
            runs.append(solve(positive, None, self.omega_, start, self.tol))
            inferences.append(self._infer(source, positive, runs[-1]))
        thetas = self._weights_of(runs)
        with source.backend.activated():
            penalty = regularizer(self.omega_)
            losses = [float(run.objective - (penalty(run.theta) if penalty else 0)) for run in runs]
        known = [inference for inference in inferences if isinstance(inference, Inference)]
        if len(known) == len(runs):
            thetas = np.array([inference.theta for inference in known])
        if self._is_multinomial_:
            thetas = thetas.reshape(-1, count).T
            # Adding one vector to every class changes nothing. Where Ω leaves it free, it is 0.
            free = slice(None) if self.regularizer is None else slice(self.n_features_in_, None)
            thetas[:, free] -= thetas[:, free].mean(0)
        self._record(source, classes, thetas, inferences, losses)
        return thetas

    def _can_leave_one_out(self, width: int) -> bool:
        is_exact = self.n_rados is None and self.loss != "hinge" and not self._is_multinomial_
        is_separable = self.regularizer in ("ridge", "lasso", "elastic_net")
        return is_exact and is_separable and width <= MOST_PARAMETERS

    def _starts(self, source: Source, classes: np.ndarray, earlier: dict[str, Any]) -> list[Any]:
        """Where each run starts: at the last fit if that is wanted, else at the classes' odds."""
        scaling, totals = source.scaling, source.class_totals
        thetas: Any = np.zeros((len(classes), scaling.width))
        same_shape = "coef_" in earlier and earlier["coef_"].shape[1] == self.n_features_in_
        if self.warm_start and same_shape and np.array_equal(earlier["classes_"], np.sort(classes)):
            weights = np.column_stack([earlier["coef_"], earlier["intercept_"]])[:, : scaling.width]
            weights = in_declared_order(weights, earlier["classes_"], classes)
            thetas = scaling.inward(weights.T).T  # type: ignore[arg-type]
        else:
            if self.fit_intercept and self.loss == "logistic":
                rest = 1 if self._is_multinomial_ else totals.sum() - totals
                thetas[:, -1] = np.log(totals / rest)
            thetas = thetas[len(classes) == 2 :]
        return [thetas.T.ravel()] if self._is_multinomial_ else list(thetas)

    def _infer(self, source: Source, positive: int | None, run: Solution) -> Inference | str:
        """The standard errors, or why there are none. A fit never fails for want of them."""
        if self.regularizer is not None:
            return _PENALISED
        if self.loss == "hinge":
            return "A support vector machine has no likelihood, and so no standard errors."
        if not source.has_exact_moments or (self.n_rados is not None and self.loss == "square"):
            return "Standard errors for this fit need n_rados=None."
        if not run.converged:
            return f"There are no standard errors: the fit did not converge. {self._advice(run)}"
        if len(run.theta) > MOST_PARAMETERS:
            return f"Past {MOST_PARAMETERS} parameters, call radojax.standard_errors."
        if self._is_robust and not source.has_sandwich:
            return "Robust errors, which class weights need too, take live holders of version 2."
        try:
            return infer(
                source, positive, run.theta, self.loss == "square", self._is_robust, self._column
            )
        except Collinear as error:
            warnings.warn(str(error), UserWarning, stacklevel=5)
            return str(error)

    @property
    def _is_robust(self) -> bool:
        # A class weight is no count of copies, so the model's own covariance would be too small.
        return self.cov_type == "HC0" or self.class_weight is not None

    def _record(
        self,
        source: Source,
        classes: np.ndarray,
        thetas: np.ndarray,
        inferences: list[Any],
        losses: list[float],
    ) -> None:
        reasons = [inference for inference in inferences if isinstance(inference, str)]
        total, is_square = float(source.class_totals.sum()), self.loss == "square"
        facts: dict[str, Any] = {
            "num_rows": round(source.num_rows),
            "num_dropped": round(source.num_dropped),
        }
        if len(losses) == 1 and self.loss != "hinge" and self.class_weight is None:
            facts["log_likelihood"] = log_likelihood(losses[0], total, is_square)
        if not reasons:
            facts["stderr"] = np.vstack([inference.errors for inference in inferences])
            facts["num_parameters"] = inferences[0].rank if len(losses) == 1 else None
            facts["residual_df"] = (
                total - inferences[0].rank if is_square and not self._is_robust else None
            )
        notes = list(dict.fromkeys(reasons))
        if len(idle := np.flatnonzero(source.scaling.factors == 0)):
            listed = ", ".join(self._column(int(k)) for k in idle[:20]) + ", …" * (len(idle) > 20)
            notes.append(
                f"No estimate for {listed}: it has one value in every row, as an unused level has."
            )
        if self.class_weight is not None and not reasons:
            notes.append(
                "Class weights are no counts of rows, so the errors are robust, and there is no "
                "likelihood."
            )
        self._summarize(source.scaling, classes, thetas, notes, **facts)

    def _summarize(
        self,
        scaling: Scaling,
        classes: np.ndarray,
        thetas: np.ndarray,
        notes: list[str],
        stderr: Any = None,
        **facts: Any,
    ) -> None:
        coef = np.column_stack(scaling.to_user(thetas))[:, : scaling.width]
        d, labels = self.n_features_in_, classes.tolist()
        has_reference = self._is_multinomial_ or len(labels) == 2
        if self._is_multinomial_:
            coef = coef[1:] - coef[0]
        self._errors_ = StandardErrors(why_not=notes[0] if stderr is None else "")
        if stderr is None:
            stderr = np.full_like(coef, np.nan)
        elif self._is_multinomial_:
            self._errors_ = StandardErrors(
                why_not="A multinomial fit has errors against its reference class: see summary()."
            )
        else:
            rows = stderr[np.argsort(classes)] if len(labels) > 2 else stderr
            self._errors_ = StandardErrors(rows[:, :d], rows[:, d:].ravel())
        names = self._names_ or tuple(f"x{k}" for k in range(d))
        self._summary_ = Summary(
            loss=self.loss,
            names=(*names, *["intercept"] * scaling.intercept),
            outcomes=tuple(labels[has_reference:]),
            reference=labels[0] if has_reference else None,
            coef=coef[0] if len(labels) == 2 else coef,
            stderr=stderr[0] if len(labels) == 2 else stderr,
            cov_type="HC0" if self._is_robust else "nonrobust",
            notes=tuple(notes),
            **facts,
        )


def in_declared_order(weights: np.ndarray, have: np.ndarray, want: np.ndarray) -> np.ndarray:
    """The separators' weights for the same classes in another order."""
    if len(have) == 2:
        return weights if have[1] == want[1] else -weights
    return weights[[have.tolist().index(label) for label in want.tolist()]]
