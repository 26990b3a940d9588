"""What the classifiers share: classes, scaling, the intercept and linear predictions."""

import abc
import warnings
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from radojax import _checks
from radojax._checks import Data
from radojax.solvers import Solution


class Task(NamedTuple):
    """One class against the rest, on scaled features, with padding that `mask` leaves out."""

    X: Array
    y: np.ndarray
    mask: np.ndarray


class LinearClassifier(ClassifierMixin, BaseEstimator, abc.ABC):
    """Fits one linear separator for two classes, and one per class for more."""

    fit_intercept: bool
    standardize: bool

    @abc.abstractmethod
    def _fit_tasks(self, tasks: list[Task]) -> list[Array]:
        """The weights for each task. May set fitted attributes of its own."""

    def fit(self, X: Data, y: Data) -> Self:
        """Fits to X (m, d) and labels y (m,) of any kind. float32 X is fitted in float32."""
        for name in ("fit_intercept", "standardize"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise TypeError(f"{name} must be True or False, got {getattr(self, name)!r}.")
        X, y = self._validate(X, y=y)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(
                f"y must hold at least two classes, got one class: {classes.tolist()}."
            )
        m, d = X.shape
        # Without an intercept to absorb it, the mean has to stay.
        scaler = StandardScaler(with_mean=self.fit_intercept)
        self._mean, self._scale = np.zeros(d), np.ones(d)
        if self.standardize:
            self._scale = scaler.fit(X).scale_
            self._mean = scaler.mean_ * self.fit_intercept
        # Padding to one of a few sizes lets folds of unequal length share a compilation.
        unit = max(64, 2 ** (m.bit_length() - 3))
        design = np.zeros((-(-m // unit) * unit, d + self.fit_intercept), X.dtype)
        design[:m, :d], design[:m, d:] = (X - self._mean) / self._scale, 1
        mask = np.arange(len(design)) < m
        labels = np.pad(labels, (0, len(design) - m))
        positives = [1] if len(classes) == 2 else range(len(classes))
        with jax.enable_x64(X.dtype == np.float64):
            rows = jax.device_put(design)
            thetas = np.array(self._fit_tasks([Task(rows, labels == k, mask) for k in positives]))
        self.coef_, self.intercept_ = self._in_user_units(thetas)
        self.classes_ = classes
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def _validate(self, X: Data, **options: Any) -> Any:
        """scikit-learn's validation, with an error that names the column to blame."""
        try:
            return validate_data(self, X, dtype=[np.float64, np.float32], **options)
        except ValueError as error:
            if "Input X contains" in str(error) or "could not convert" in str(error):
                try:
                    _checks.require_finite("X", _checks.numeric("X", X), source=X)
                except ValueError as cause:
                    raise cause from error
            raise

    def _in_user_units(self, thetas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        coef = thetas[..., : len(self._scale)] / self._scale
        return coef, thetas[..., len(self._scale) :].sum(-1) - coef @ self._mean

    def _read(self, X: Data) -> np.ndarray:
        check_is_fitted(self)
        return self._validate(X, reset=False)

    def _scores(self, X: np.ndarray, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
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

    def _weights_of(self, solutions: list[Solution]) -> list[Array]:
        """Records the step counts, and warns of any run that did not converge."""
        self.n_iter_ = np.array([int(solution.num_steps) for solution in solutions])
        for solution in solutions:
            if not np.isfinite(solution.theta).all():
                raise ValueError(solution.message)
            if not solution.converged:
                warnings.warn(solution.message, ConvergenceWarning, stacklevel=4)
        return [solution.theta for solution in solutions]
