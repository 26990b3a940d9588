"""What the classifiers share: classes, weights, scaling, the intercept and linear predictions."""

import abc
import contextlib
import numbers
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jax import Array
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from radojax._backend import NUMPY, Attributes, Backend, HostMatrix
from radojax._data import (
    ColumnSummary,
    canonical,
    is_sparse,
    read_weights,
    require_room_for_classes,
    summarize_columns,
)
from radojax._inference import Features, advice
from radojax._problems import Scaling, Table
from radojax._utils import Data, Label, checks, frames
from radojax.regularizers import ElasticNet, Lasso, LInf, Lq, Regularizer, Ridge, Slope, Unpenalized
from radojax.solvers import Solution

ClassWeight = Mapping[Label, float] | str | None
RandomState = int | np.random.RandomState | Array | None

_NEVER = -100.0  # The score of a class that has no weight.


def row_weights(sample_weight: Data | None, num_rows: int) -> np.ndarray:
    """As in scikit-learn, one number weighs every row."""
    if sample_weight is None:
        return np.ones(num_rows)
    if isinstance(sample_weight, numbers.Number):
        sample_weight = np.full(num_rows, sample_weight)
    return read_weights(sample_weight, num_rows)


def group_numbers(groups: Data | None, counted: np.ndarray) -> np.ndarray | None:
    """The counted rows' groups, numbered from 0."""
    if groups is None:
        return None
    values = np.asarray(groups)
    if values.shape != counted.shape:
        raise ValueError(
            f"groups must have shape {counted.shape}, one entry per row of X, got {values.shape}."
        )
    values = values[counted]
    if any(value is None or (value == value) is not True for value in values.tolist()):
        raise ValueError("groups has gaps. Give each such row a group of its own.")
    return np.unique(values.astype(str) if values.dtype == object else values, return_inverse=True)[
        1
    ]


# scikit-learn's validation takes longer than a small fit, and would leave these as they are.
def _is_plain_table(X: Data) -> bool:
    if type(X) is not np.ndarray or X.ndim != 2 or X.dtype not in (np.float32, np.float64):
        return False
    with np.errstate(all="ignore"):
        return X.size > 0 and bool(np.isfinite(X.sum()))


def _are_plain_labels(y: Data, num_rows: int) -> bool:
    if type(y) is not np.ndarray or y.shape != (num_rows,):
        return False
    with np.errstate(all="ignore"):
        return y.dtype.kind in "biu" or (y.dtype.kind == "f" and bool((y == y.astype(int)).all()))


def log_probabilities(scores: np.ndarray, *, is_joint: bool) -> np.ndarray:
    """The log softmax if `is_joint`, and else each class against the rest, normalised."""
    if not is_joint:
        scores = -np.logaddexp(0, np.stack([scores, -scores], 1) if scores.ndim == 1 else -scores)
    return scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)


class LinearClassifier(ClassifierMixin, BaseEstimator, abc.ABC):
    """Fits one linear separator for two classes, and one per class for more."""

    fit_intercept: bool
    standardize: bool
    # Estimators that earlier versions pickled lack these, and take them from here.
    class_weight: ClassWeight = None
    backend = "auto"

    _has_weight_: np.ndarray | None = None
    _takes_sparse: ClassVar[bool] = True

    @abc.abstractmethod
    def _fit_table(self, table: Table, earlier: Attributes) -> np.ndarray:
        """The weights on the scaled rows, for each separator. May set fitted attributes of its own.

        `earlier` holds the attributes from before this fit.
        """

    @abc.abstractmethod
    def _backend_for(self, X: Data, *others: object) -> Backend:
        """The back end for this data and these parameters."""

    def fit(self, X: Data, y: Data, sample_weight: Data | None = None) -> Self:
        """Fits to X (m, d) and labels y (m,) of any kind. float32 X is fitted in float32.

        A `sample_weight` of k is k copies of the row. A class whose rows all have weight 0 stays in
        `classes_`, and is never predicted. If this raises, an earlier fit stays whole.
        """
        return self._fit(X, y, sample_weight, None)

    def _fit(self, X: Data, y: Data, sample_weight: Data | None, groups: Data | None) -> Self:
        with self._refitting() as earlier:
            frames.require_one_row_order(X=X, y=y, sample_weight=sample_weight, groups=groups)
            self._names_ = frames.column_names(X)
            backend = self._backend_for(X, y, sample_weight)
            if _is_plain_table(X) and _are_plain_labels(y, len(X)):
                self.n_features_in_ = X.shape[1]
            else:
                X, y = self._validate(X, y=y)
            classes, labels = np.unique(y, return_inverse=True)
            require_room_for_classes(len(classes), X.shape[1], np.float64)
            if not _are_plain_labels(classes, len(classes)) or 2 * len(classes) > len(y):
                check_classification_targets(y)
            weights = row_weights(sample_weight, len(y))
            groups = group_numbers(groups, weights > 0)
            self._has_weight_ = np.bincount(labels, weights) > 0
            if len(classes) > 1 and self._has_weight_.sum() == 1:
                self.n_iter_ = np.zeros(1, int)
                separators = (np.zeros((0, X.shape[1])), np.zeros(0))
            else:
                self.classes_ = classes[self._has_weight_]
                if not weights.all():
                    labels = (np.cumsum(self._has_weight_) - 1)[labels]
                    X, labels, weights = X[weights > 0], labels[weights > 0], weights[weights > 0]
                separators = self._fit_weighted(
                    X, labels, weights, groups, classes, backend, earlier
                )
            self.classes_ = classes
            self.coef_, self.intercept_ = self._for_every_class(*separators)
        return self

    def _fit_weighted(
        self,
        X: Data,
        labels: np.ndarray,
        weights: np.ndarray,
        groups: np.ndarray | None,
        classes: np.ndarray,
        backend: Backend,
        earlier: Attributes,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients and intercepts. The labels are positions in `classes_`."""
        factors = self._class_weights(np.bincount(labels, weights, len(self.classes_)), classes)
        weights = weights * factors[labels]
        columns = summarize_columns(X, weights)
        scaling = self._scaling(columns, is_sparse(X))
        table = Table(X, labels, weights, factors, columns, scaling, backend, groups)
        with jax.enable_x64(X.dtype == np.float64):
            return scaling.to_user(self._fit_table(table, earlier))

    def _for_every_class(
        self, coef: np.ndarray, intercept: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Adds a separator that is never predicted for each class whose rows all had weight 0."""
        has_weight = self._has_weight_
        if has_weight is None or has_weight.all():
            return coef, intercept
        fitted = np.column_stack([coef, intercept])
        weights = np.zeros((len(has_weight), fitted.shape[1]))
        weights[:, -1] = np.where(has_weight, 0, _NEVER)
        if len(fitted):
            weights[has_weight] = np.vstack([-fitted, fitted]) if len(fitted) == 1 else fitted
        if len(weights) == 2:
            weights = weights[1:] - weights[:1]
        return weights[:, :-1], weights[:, -1]

    @contextlib.contextmanager
    def _refitting(self) -> Iterator[Attributes]:
        """Clears the fitted attributes and yields them. They are restored if the new fit raises."""
        for name in ("fit_intercept", "standardize"):
            checks.flag(name, getattr(self, name))
        earlier = dict(vars(self))
        for name in earlier:
            if name.endswith("_") and not name.startswith("__"):
                delattr(self, name)
        try:
            with NUMPY.activated():  # A solver that runs on JAX activates that itself.
                yield earlier
        except BaseException:
            self.__dict__ = earlier
            raise

    def _class_weights(self, totals: np.ndarray, known: np.ndarray) -> np.ndarray:
        """A factor for each of `classes_`, given its total weight. `known` may list more."""
        if np.count_nonzero(totals) < 2:
            present = self.classes_[totals > 0].tolist()
            raise ValueError(f"y must hold at least two classes, got one class: {present}.")
        if not totals.all():
            absent = self.classes_[totals == 0].tolist()
            raise ValueError(f"No row has the classes {absent}; take them out of the schema.")
        if self.class_weight is None:  # scikit-learn's function would import for longer than a fit.
            return np.ones(len(totals))
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            return totals.mean() / totals
        factors = compute_class_weight(self.class_weight, classes=known, y=known)
        factors = factors[np.isin(known, self.classes_)]
        if not ((factors > 0) & (factors < np.inf)).all():
            raise ValueError(
                f"class_weight must be positive and finite, got {self.class_weight}. To leave a "
                "class out, drop its rows."
            )
        return factors

    def _scaling(self, columns: ColumnSummary, sparse: bool) -> Scaling:
        intercept = self._features().has_intercept
        options = {"standardize": bool(self.standardize), "intercept": bool(intercept)}
        return Scaling.standardizing(columns, sparse=sparse, **options)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse
        return tags

    def _validate(self, X: Data, **options: object) -> Any:
        """scikit-learn's validation, with an error that names the column to blame."""
        formats = "csr" if self._takes_sparse else False
        if is_sparse(X) and X.ndim == 2 and X.dtype == bool:
            X = canonical(X)  # Repeated entries are joined while they are still booleans.
        elif frames.has_dates(X):
            checks.numeric("X", X)  # scikit-learn would take them for numbers.
        try:
            return validate_data(
                self, X, dtype=[np.float64, np.float32], accept_sparse=formats, **options
            )
        except ValueError as error:
            if not is_sparse(X) and (
                "Input X contains" in str(error) or "could not convert" in str(error)
            ):
                try:
                    checks.require_finite("X", checks.numeric("X", X), source=X)
                except ValueError as cause:
                    raise cause from error
            raise

    def _read(self, X: Data) -> HostMatrix:
        check_is_fitted(self)
        is_unnamed = not hasattr(self, "feature_names_in_")
        if is_unnamed and _is_plain_table(X) and X.shape[1] == self.n_features_in_:
            return X
        return self._validate(self._own_columns(X), reset=False)

    def _own_columns(self, X: Data) -> Data:
        """Checks X's column labels that are not strings, which scikit-learn would ignore."""
        names, labels = getattr(self, "_names_", None), frames.column_labels(X)
        has_text_names = hasattr(self, "feature_names_in_")
        if labels is None or (has_text_names and all(isinstance(label, str) for label in labels)):
            return X
        given = tuple(map(str, labels))
        if names is None:
            is_shuffled = sorted(given) == sorted(frames.numbered(self.n_features_in_))
            names = frames.numbered(self.n_features_in_) if is_shuffled else None
        if names is None or (has_text_names and given == frames.numbered(len(given))):
            return X
        if given != names:
            raise ValueError(
                "The feature names should match those that were passed during fit, in the same "
                f"order: {list(names)}; got {list(given)}."
            )
        return X.set_axis(names, axis=1) if has_text_names else checks.numeric("X", X)

    def _scores(self, X: HostMatrix, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        scores = X @ coef.T + intercept
        return scores[:, 0] if len(coef) == 1 else scores

    def _labels(self, scores: np.ndarray) -> np.ndarray:
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]

    def decision_function(self, X: Data) -> np.ndarray:
        """Scores: (m,) in favour of `classes_[1]` for two classes, else (m, classes)."""
        return self._scores(self._read(X), self.coef_, self.intercept_)

    def predict(self, X: Data) -> np.ndarray:
        """(m,): the class with the highest score."""
        return self._labels(self.decision_function(X))

    def score(self, X: Data, y: Data, sample_weight: Data | None = None) -> float:
        """The accuracy of `predict`, by weight."""
        frames.require_one_row_order(X=X, y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight)

    def _features(self) -> Features:
        return Features(self.n_features_in_, self._names_, self.fit_intercept, self.standardize)

    def _weights_of(self, runs: list[Solution]) -> np.ndarray:
        """Records the step counts, and warns of any run that did not converge."""
        self.n_iter_ = np.array([int(run.num_steps) for run in runs])
        for run in runs:
            if not np.isfinite(run.theta).all():
                raise ValueError(run.message)
            if not run.converged:
                warnings.warn(advice(run, self._features()), ConvergenceWarning, stacklevel=5)
        return np.array([run.theta for run in runs], np.float64)


class RegularizedClassifier(LinearClassifier):
    """A classifier with the parameters of `RadoClassifier`'s regularizer."""

    regularizer: str | Regularizer | None
    omega: float | str
    l1_ratio: float
    q: float | None
    random_state: RandomState

    @property
    def penalty(self) -> str | None:
        """Is "l1" if the regularizer makes exact zeros, which `SelectFromModel` looks for."""
        if isinstance(self.regularizer, Regularizer):
            return (
                "l1"
                if isinstance(self.regularizer._innermost(), Lasso | Slope | ElasticNet)
                else None
            )
        has_zeros = {"lasso": True, "slope": True, "elastic_net": self.l1_ratio, "lq": self.q == 1}
        return "l1" if has_zeros.get(str(self.regularizer)) else None

    @property
    def _omega(self) -> float | str:
        """A `Regularizer` brings its own ω, unless that is to be chosen."""
        if isinstance(self.regularizer, Regularizer) and self.omega != "auto":
            return float(self.regularizer.omega)
        return self.omega

    def _regularizer(self, omega: float, free: Sequence[int] = ()) -> Regularizer | None:
        """ω·Ω on all the weights but some."""
        if self.regularizer is None:
            return None
        q = self.q
        makers = {
            "ridge": lambda: Ridge(omega),
            "lasso": lambda: Lasso(omega),
            "linf": lambda: LInf(omega),
            "slope": lambda: Slope(omega, 0.1 if q is None else q),
            "elastic_net": lambda: ElasticNet(omega, self.l1_ratio),
            "lq": lambda: Lq(omega, 1.5 if q is None else q),
        }
        if isinstance(self.regularizer, Regularizer):
            made = self._own_regularizer(self.regularizer, free).with_omega(
                checks.non_negative("omega", omega)
            )
        else:
            made = makers[checks.choice("regularizer", self.regularizer, makers)]()
        return Unpenalized(made, free) if free else made

    def _own_regularizer(self, given: Regularizer, free: Sequence[int]) -> Regularizer:
        """The user's `Regularizer`, with per-feature parameters in the order of the columns."""
        if isinstance(given, Unpenalized):
            raise ValueError(
                f"The estimator leaves its own intercept free, so pass what {type(given).__name__} "
                "wraps. To exempt columns, name them in unpenalized."
            )
        if not hasattr(self, "n_features_in_"):
            return given
        names = getattr(self, "feature_names_in_", None)
        kept = [k for k in range(self.n_features_in_) if k not in free]
        return given._in_order(None if names is None else tuple(names[kept]), len(kept))

    def _key(self) -> Array:
        words = check_random_state(self.random_state).randint(2**32, size=2, dtype=np.uint32)
        return jax.random.wrap_key_data(words, impl="threefry2x32")
