"""`RadoClassifier`'s options and fitted state, whichever way its data arrives."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jax import Array

from radojax._backend import Attributes, Backend
from radojax._inference import (
    Features,
    Fit,
    LocalRows,
    Specification,
    fit_model,
)
from radojax._problems import Table
from radojax._tables import Levels, Terms
from radojax._utils import Data, checks, choose_backend, frames
from radojax.estimators._base import (
    ClassWeight,
    RandomState,
    RegularizedClassifier,
)
from radojax.pairs import HINGE_MAX, LOG_EXP, SQUARE_MEAN_VARIANCE
from radojax.rados import METHODS
from radojax.regularizers import ElasticNet, Lasso, Regularizer, Ridge
from radojax.solvers import LossPlan, backend_for

LOSSES = {"logistic": LOG_EXP, "square": SQUARE_MEAN_VARIANCE, "hinge": HINGE_MAX}


class RadoModel(RegularizedClassifier):
    """What the fits to rows, to holders and to rados share."""

    # Estimators that earlier versions pickled lack these, and take them from here.
    multi_class, warm_start, cov_type = "ovr", False, "nonrobust"
    unpenalized: Sequence[str | int] | None = None
    _terms_: Terms | None = None
    _declared_: np.ndarray

    def __init__(
        self,
        *,
        loss: str = "logistic",
        regularizer: str | Regularizer | None = "ridge",
        omega: float | str = 0.5,
        l1_ratio: float = 0.5,
        q: float | None = None,
        n_rados: int | None = None,
        method: str = "iid",
        multi_class: str = "auto",
        class_weight: ClassWeight = None,
        fit_intercept: bool = True,
        standardize: bool = True,
        tol: float = 1e-4,
        max_steps: int | None = None,
        warm_start: bool = False,
        random_state: RandomState = None,
        cov_type: str = "nonrobust",
        backend: str = "auto",
        unpenalized: Sequence[str | int] | None = None,
    ) -> None:
        self.loss = loss
        self.regularizer = regularizer
        self.omega = omega
        self.l1_ratio = l1_ratio
        self.q = q
        self.n_rados = n_rados
        self.method = method
        self.multi_class = multi_class
        self.class_weight = class_weight
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.tol = tol
        self.max_steps = max_steps
        self.warm_start = warm_start
        self.random_state = random_state
        self.cov_type = cov_type
        self.backend = backend
        self.unpenalized = unpenalized

    def _loss(self, key: Array | None = None) -> LossPlan:
        """The loss, with the other options checked."""
        pair = LOSSES[checks.choice("loss", self.loss, LOSSES)]
        checks.choice("method", self.method, METHODS)
        checks.choice("cov_type", self.cov_type, ("nonrobust", "HC0", "sampling"))
        checks.flag("warm_start", self.warm_start)
        if isinstance(self.omega, str) and self.omega != "auto":
            raise ValueError(f"omega must be a number or 'auto', got {self.omega!r}.")
        n = None if self.n_rados is None else checks.count("n_rados", self.n_rados)
        checks.choice("multi_class", self.multi_class, ("auto", "ovr", "multinomial"))
        if self.multi_class == "multinomial" and n is not None:
            raise ValueError("multi_class='multinomial' needs n_rados=None.")
        return LossPlan(pair, pair.facts.margin, n, key)

    def _backend_for(self, X: Data, *others: object) -> Backend:
        loss = self._loss()
        if X is not None and loss.n is not None:
            return choose_backend(self.backend, None, needs_jax="the sampler that n_rados asks for")
        regularizer = self._regularizer(1.0)
        return backend_for(self.backend, X, *others, pair=loss.pair, regularizer=regularizer)

    def _model(self, classes: np.ndarray, mean_weight: float | None) -> Specification:
        is_default = self.multi_class == "auto" and self.loss == "logistic" and self.n_rados is None
        is_joint = is_default or self.multi_class == "multinomial"
        self._is_multinomial_ = is_joint and len(classes) > 2
        exempt = self._features().positions("unpenalized", self.unpenalized)
        free = exempt + [-1] * self.fit_intercept
        # A class weight is no count of copies, so the model's own covariance would be too small.
        needs_sandwich = self.class_weight is not None and self.cov_type == "nonrobust"
        return Specification(
            loss=self.loss,
            features=self._features(),
            classes=classes,
            regularizer=lambda omega: None if self._is_null else self._regularizer(omega, free),
            omega=self._omega,
            is_separable=type(self._regularizer(1.0)) in (Ridge, Lasso, ElasticNet),
            is_multinomial=self._is_multinomial_,
            is_sampled=self.n_rados is not None,
            has_class_weights=self.class_weight is not None,
            mean_weight=mean_weight,
            exempts_columns=bool(exempt),
            cov_type="HC0" if needs_sandwich else self.cov_type,
            tol=self.tol,
            max_steps=self.max_steps,
        )

    def _warm_start(self, earlier: Attributes, classes: np.ndarray) -> np.ndarray | None:
        same_shape = "coef_" in earlier and earlier["coef_"].shape[1] == self.n_features_in_
        has_weight = earlier.get("_has_weight_", np.True_)
        if (
            self.warm_start
            and same_shape
            and has_weight.all()
            and np.array_equal(earlier["classes_"], np.sort(classes))
        ):
            weights = np.column_stack([earlier["coef_"], earlier["intercept_"]])
            return in_order(weights, earlier["classes_"], classes)
        return None

    def _keep(self, fit: Fit) -> np.ndarray:
        """Sets the fitted attributes but the coefficients, and returns the scaled weights."""
        self._weights_of(fit.runs)
        self._summary_, self.omega_ = fit.summary, 0.0 if self.regularizer is None else self._omega
        if fit.path is not None:
            self.omega_, self.omegas_, self.omega_losses_ = fit.path.best, *fit.path[:2]
        return fit.thetas

    def _fit_table(self, table: Table, earlier: Attributes) -> np.ndarray:
        loss = self._loss(None if self.n_rados is None else self._key())
        rows, start = LocalRows(table, loss, self.method), self._warm_start(earlier, self.classes_)
        weights = table.weights / table.class_weights[table.labels]
        model = self._model(self.classes_, weights.mean() if (weights != 1).any() else None)
        return self._keep(fit_model(model, rows, table.columns, start))

    def _adopt_rados(self, coef: np.ndarray, intercept: np.ndarray, known: np.ndarray) -> None:
        """Keeps separators for the declared classes, among all the known ones in sorted order."""
        fitted, self.classes_ = np.sort(self._declared_), np.sort(known)
        self._has_weight_, self._is_from_rados_ = np.isin(self.classes_, fitted), True
        ordered = (in_order(values, self._declared_, fitted) for values in (coef, intercept))
        self.coef_, self.intercept_ = self._for_every_class(*ordered)
        self._declared_ = known

    def _declare(self, classes: np.ndarray, names: frames.Names, width: int) -> None:
        """Records a table's encoded columns, and its classes in their declared order."""
        self.classes_ = self._declared_ = classes
        self.n_features_in_ = width
        self._names_ = None if names == frames.numbered(width) else names
        if not all(name.isdigit() for name in self._names_ or ()):
            self.feature_names_in_ = np.array(names, object)

    def _adopt_declared(self, coef: np.ndarray, intercept: np.ndarray, levels: Levels) -> None:
        """Keeps separators for the declared classes, in scikit-learn's sorted order."""
        self.classes_ = np.sort(self._declared_)
        self.coef_, self.intercept_ = (
            in_order(v, self._declared_, self.classes_) for v in (coef, intercept)
        )
        self._summary_ = dataclasses.replace(self._summary_, terms=self._terms_, levels=levels)
        if self._is_null:
            self.coef_, self.intercept_ = self.coef_[:, :0], self.coef_[:, 0]
            self.n_features_in_, self.feature_names_in_ = 0, np.array([], object)

    @property
    def _is_null(self) -> bool:
        """The null model is fitted as one column of ones, with no other intercept."""
        return self._terms_ is not None and not self._terms_.columns

    def _features(self) -> Features:
        return super()._features()._replace(has_intercept=self.fit_intercept and not self._is_null)


def in_order(weights: np.ndarray, have: np.ndarray, want: np.ndarray) -> np.ndarray:
    """The separators' weights for the same classes in another order."""
    if len(have) == 2:
        return weights if have[1] == want[1] else -weights
    return weights[[have.tolist().index(label) for label in want.tolist()]]
