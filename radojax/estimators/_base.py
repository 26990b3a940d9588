"""What the classifiers share: classes, weights, scaling, the intercept and linear predictions."""

import abc
import contextlib
import warnings
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from radojax._data import Scaling, is_sparse, read_weights, summarize_columns
from radojax._ground import Data, checks
from radojax.estimators._table import Table
from radojax.solvers import Solution, Status


class LinearClassifier(ClassifierMixin, BaseEstimator, abc.ABC):
    """Fits one linear separator for two classes, and one per class for more."""

    fit_intercept: bool
    standardize: bool
    class_weight: Any = None

    _takes_sparse: ClassVar[bool] = True

    @abc.abstractmethod
    def _fit_table(self, table: Table, earlier: dict[str, Any]) -> np.ndarray:
        """The weights on the scaled rows, for each separator. May set fitted attributes of its own.

        `earlier` holds the attributes from before this fit.
        """

    def fit(self, X: Data, y: Data, sample_weight: Data | None = None) -> Self:
        """Fits to X (m, d) and labels y (m,) of any kind. float32 X is fitted in float32.

        A `sample_weight` of k is k copies of the row. If this raises, an earlier fit stays whole.
        """
        with self._refitting() as earlier:
            X, y = self._validate(X, y=y)
            check_classification_targets(y)
            weights = (
                np.ones(len(y)) if sample_weight is None else read_weights(sample_weight, len(y))
            )
            if not weights.all():
                X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
            self.classes_, labels = np.unique(y, return_inverse=True)
            weights = weights * self._class_weights(np.bincount(labels, weights))[labels]
            scaling = self._scaling(summarize_columns(X, weights), is_sparse(X))
            with jax.enable_x64(X.dtype == np.float64):
                thetas = self._fit_table(Table(X, labels, weights, scaling), earlier)
            self.coef_, self.intercept_ = scaling.to_user(thetas)
        return self

    @contextlib.contextmanager
    def _refitting(self) -> Iterator[dict[str, Any]]:
        """Clears the earlier fit and yields it. It comes back if the new one raises."""
        for name in ("fit_intercept", "standardize"):
            checks.flag(name, getattr(self, name))
        earlier = dict(vars(self))
        for name in earlier:
            if name.endswith("_") and not name.startswith("__"):
                delattr(self, name)
        try:
            yield earlier
        except BaseException:
            self.__dict__ = earlier
            raise

    def _class_weights(self, totals: np.ndarray) -> np.ndarray:
        """A factor for each class, given the total weight of its rows."""
        if np.count_nonzero(totals) < 2:
            present = self.classes_[totals > 0].tolist()
            raise ValueError(f"y must hold at least two classes, got one class: {present}.")
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            return totals.mean() / totals
        factors = compute_class_weight(self.class_weight, classes=self.classes_, y=self.classes_)
        if not ((factors > 0) & (factors < np.inf)).all():
            raise ValueError(
                f"class_weight must be positive and finite, got {self.class_weight}. To leave a "
                "class out, drop its rows."
            )
        return factors

    def _scaling(self, columns: Any, sparse: bool) -> Scaling:
        options = {"standardize": bool(self.standardize), "intercept": bool(self.fit_intercept)}
        return Scaling.fitted(columns, sparse=sparse, **options)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse
        return tags

    def _validate(self, X: Data, **options: Any) -> Any:
        """scikit-learn's validation, with an error that names the column to blame."""
        formats = "csr" if self._takes_sparse else False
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

    def _read(self, X: Data) -> Any:
        check_is_fitted(self)
        return self._validate(X, reset=False)

    def _scores(self, X: Any, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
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

    def _weights_of(self, runs: list[Solution]) -> np.ndarray:
        """Records the step counts, and warns of any run that did not converge."""
        runs = jax.device_get(runs)
        self.n_iter_ = np.array([int(run.num_steps) for run in runs])
        for run in runs:
            if not np.isfinite(run.theta).all():
                raise ValueError(run.message)
            if not run.converged:
                message = self._no_minimiser(run) if run.status == Status.UNBOUNDED else run.message
                warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return np.array([run.theta for run in runs], np.float64)

    def _no_minimiser(self, run: Solution) -> str:
        """Names the columns that take the largest part in the ray."""
        rows = np.abs(np.asarray(run.ray)).reshape(self.n_features_in_ + self.fit_intercept, -1)
        parts = rows.max(1)[: self.n_features_in_]
        columns = [int(k) for k in np.argsort(-parts) if parts[k] > 0.05 * parts.max()]
        names = getattr(self, "feature_names_in_", None)
        listed = [
            f"column {k}" + ("" if names is None else f" ({names[k]!r})") for k in columns[:5]
        ]
        more = f" and {len(columns) - 5} more" if len(columns) > 5 else ""
        return (
            f"UNBOUNDED after {run.num_steps} steps. The objective has no minimiser, so the "
            f"coefficients mean little: some or all of the examples are separated by "
            f"{', '.join(listed) or 'the intercept'}{more}. Use a regularizer with omega > 0."
        )
