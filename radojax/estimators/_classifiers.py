"""The three classifiers."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from radojax import _checks, regularizers
from radojax._checks import Data
from radojax._linalg import dot
from radojax.boosting import boost
from radojax.estimators._base import LinearClassifier, Task
from radojax.margins import soft_margin
from radojax.pairs import SQUARE_MEAN_VARIANCE
from radojax.rados import sample_rados
from radojax.rados._sample import METHODS
from radojax.solvers import Solution, fit_rados, fit_tilted


class _RadoEstimator(LinearClassifier):
    """Turns plain parameters into a regularizer and a key."""

    regularizer: str | None
    omega: float
    l1_ratio: float
    q: float | None
    random_state: Any

    def _regularizer(self) -> regularizers.Regularizer | None:
        if self.regularizer is None:
            return None
        omega, q = self.omega, self.q
        makers = {
            "ridge": lambda: regularizers.Ridge(omega),
            "lasso": lambda: regularizers.Lasso(omega),
            "linf": lambda: regularizers.LInf(omega),
            "slope": lambda: regularizers.Slope(omega, 0.1 if q is None else q),
            "elastic_net": lambda: regularizers.ElasticNet(omega, self.l1_ratio),
            "lq": lambda: regularizers.Lq(omega, 1.5 if q is None else q),
        }
        made = makers[_checks.choice("regularizer", self.regularizer, makers)]()
        return regularizers.FreeIntercept(made) if self.fit_intercept else made

    def _key(self) -> Array:
        words = check_random_state(self.random_state).randint(2**32, size=2, dtype=np.uint32)
        return jax.random.wrap_key_data(words, impl="threefry2x32")


class RadoClassifier(_RadoEstimator):
    """Logistic regression from tilted rados, or least squares from one batch of uniform rados.

    It minimises the sum of the losses plus ω·Ω, so the default matches `LogisticRegression(C=1)` on
    standardised features. Several classes are fitted one against the rest.

    Args:
        loss: "logistic" or "square". Only the first has `predict_proba`.
        regularizer: "ridge", "lasso", "linf", "slope", "elastic_net", "lq" or None.
        omega: the regularizer's strength ω.
        l1_ratio: for "elastic_net".
        q: for "slope" (0.1 by default) and for "lq" (1.5 by default).
        n_rados: by default max(256, 8d) a round for "logistic", and max(2048, 16d) for "square".
        method: the uniform sampler for "square": "iid" or "hadamard".
        fit_intercept: whether to fit an unpenalised intercept.
        standardize: whether to scale features inside. Ω then applies to the scaled weights.
        tol: the residual at which to stop.
        max_steps: the most solver steps; by default the solver's own.
        random_state: seeds the rados.

    Attributes:
        classes_: the sorted labels.
        coef_: (1, d) for two classes, else (classes, d), in the units of X.
        intercept_: (1,) or (classes,).
        n_iter_: the steps taken for each separator.

    Example:
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
        >>> print(RadoClassifier(random_state=0).fit(X, y).predict([[-1.0], [4.0]]))
        ['low' 'high']
    """

    def __init__(
        self,
        *,
        loss: str = "logistic",
        regularizer: str | None = "ridge",
        omega: float = 0.5,
        l1_ratio: float = 0.5,
        q: float | None = None,
        n_rados: int | None = None,
        method: str = "iid",
        fit_intercept: bool = True,
        standardize: bool = True,
        tol: float = 1e-4,
        max_steps: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.loss = loss
        self.regularizer = regularizer
        self.omega = omega
        self.l1_ratio = l1_ratio
        self.q = q
        self.n_rados = n_rados
        self.method = method
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.tol = tol
        self.max_steps = max_steps
        self.random_state = random_state

    def _fit_tasks(self, tasks: list[Task]) -> list[Array]:
        loss = _checks.choice("loss", self.loss, ("logistic", "square"))
        method = _checks.choice("method", self.method, METHODS)
        n = None if self.n_rados is None else _checks.count("n_rados", self.n_rados)
        key = self._key()
        options: dict[str, Any] = {"regularizer": self._regularizer(), "tol": self.tol}
        if self.max_steps is not None:
            options["max_steps"] = self.max_steps

        def fit(X: Array, y: np.ndarray, mask: np.ndarray) -> Solution:
            if loss == "logistic":
                return fit_tilted(key, X, y, n=n, mask=mask, **options)
            size = n or max(2048, 16 * X.shape[1])
            rados = sample_rados(key, X, y, size, method=method, mask=mask)
            return fit_rados(rados, SQUARE_MEAN_VARIANCE, **options)

        return self._weights_of([fit(*task) for task in tasks])

    @available_if(lambda self: self.loss == "logistic")
    def predict_log_proba(self, X: Data) -> np.ndarray:
        """(m, classes): the logarithms of `predict_proba`, without underflow."""
        scores = self.decision_function(X)
        scores = np.stack([-scores, scores], axis=1) if scores.ndim == 1 else scores
        logs = -np.logaddexp(0, -scores)
        return logs - np.logaddexp.reduce(logs, axis=1, keepdims=True)

    @available_if(lambda self: self.loss == "logistic")
    def predict_proba(self, X: Data) -> np.ndarray:
        """(m, classes): each class's probability against the rest, normalised to sum to 1."""
        return np.exp(self.predict_log_proba(X))


class RadoBoostClassifier(_RadoEstimator):
    """Ω-R.AdaBoost on uniform rados. Its models are sparse, and less accurate than the others'.

    The parameters not listed here, and the attributes, are those of `RadoClassifier`.

    Args:
        num_rounds: the rounds of boosting.
        max_edge: the cap γ on the edges.
        rank_capped: whether to rank features by their capped edges.
        keep_best: keep the last iterate with the lowest training error, not the final one. This
            choice looks at the examples.
        n_rados: the number of rados.

    Attributes:
        best_round_: for each separator, the number of rounds behind `coef_`.

    Example:
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1]
        >>> model = RadoBoostClassifier(num_rounds=5, random_state=0).fit(X, y)
        >>> print(len(list(model.staged_predict(X))), model.predict(X))
        5 [0 0 1 1]
    """

    def __init__(
        self,
        *,
        regularizer: str | None = "ridge",
        omega: float = 0.01,
        l1_ratio: float = 0.5,
        q: float | None = None,
        num_rounds: int = 1000,
        max_edge: float = 0.98,
        rank_capped: bool = False,
        keep_best: bool = False,
        n_rados: int = 1024,
        method: str = "iid",
        fit_intercept: bool = True,
        standardize: bool = True,
        random_state: Any = None,
    ) -> None:
        self.regularizer = regularizer
        self.omega = omega
        self.l1_ratio = l1_ratio
        self.q = q
        self.num_rounds = num_rounds
        self.max_edge = max_edge
        self.rank_capped = rank_capped
        self.keep_best = keep_best
        self.n_rados = n_rados
        self.method = method
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.random_state = random_state

    def _fit_tasks(self, tasks: list[Task]) -> list[Array]:
        key, n = self._key(), _checks.count("n_rados", self.n_rados)
        thetas, features, steps, rounds = [], [], [], []
        for task in tasks:
            result = boost(
                sample_rados(key, task.X, task.y, n, method=self.method, mask=task.mask),
                regularizer=self._regularizer(),
                num_rounds=self.num_rounds,
                max_edge=self.max_edge,
                rank_capped=self.rank_capped,
            )
            theta, kept = result.theta, self.num_rounds
            if self.keep_best:
                path = result.path()
                kept -= int(_training_errors(path, task)[::-1].argmin())
                theta = path[kept - 1]
            thetas.append(theta)
            features.append(result.features)
            steps.append(result.steps)
            rounds.append(kept)
        self._features, self._steps = np.array(features), np.array(steps)
        self._width, self.best_round_ = tasks[0].X.shape[1], np.array(rounds)
        return thetas

    def staged_decision_function(self, X: Data) -> Iterator[np.ndarray]:
        """Yields `decision_function` as it stands after each of the `num_rounds` rounds."""
        X = self._read(X)
        thetas = np.zeros((len(self._steps), self._width), self._steps.dtype)
        for features, steps in zip(self._features.T, self._steps.T, strict=True):
            thetas[np.arange(len(thetas)), features] += steps
            yield self._scores(X, *self._in_user_units(thetas))

    def staged_predict(self, X: Data) -> Iterator[np.ndarray]:
        """Yields `predict` as it stands after each round."""
        return map(self._labels, self.staged_decision_function(X))


@jax.jit
def _training_errors(path: Array, task: Task) -> Array:
    def errors(theta: Array) -> Array:
        return jnp.sum(((dot(task.X, theta) > 0) != task.y) & task.mask)

    return jax.lax.map(errors, path, batch_size=50)


class LqMarginClassifier(LinearClassifier):
    """The soft-margin program: ‖w‖_q + C·Σ max(0, 1 − y·w·x/‖x‖_p), with 1/p + 1/q = 1.

    p = ∞ gives sparse weights, p = 2 is close to a support vector machine, and p = 1 suits dense
    weights on sparse features. ‖x‖_p includes the intercept's constant 1. The parameters not
    listed here, and the attributes, are those of `RadoClassifier`.

    Args:
        p: the examples' norm, in [1, ∞].
        C: the price of a unit of slack.
        tol: the relative duality gap that counts as converged; by default `soft_margin`'s.
        random_state: accepted so that the classifiers can be swapped; the fit draws nothing.

    Example:
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1]
        >>> print(LqMarginClassifier(p=1).fit(X, y).predict(X))
        [0 0 1 1]
    """

    def __init__(
        self,
        *,
        p: float = 2.0,
        C: float = 1.0,
        fit_intercept: bool = True,
        standardize: bool = True,
        tol: float | None = None,
        max_steps: int = 500,
        random_state: Any = None,
    ) -> None:
        self.p = p
        self.C = C
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.tol = tol
        self.max_steps = max_steps
        self.random_state = random_state

    def _fit_tasks(self, tasks: list[Task]) -> list[Array]:
        options: dict[str, Any] = {"C": self.C, "tol": self.tol, "max_steps": self.max_steps}
        return self._weights_of(
            [
                soft_margin(X, y, self.p, free_intercept=self.fit_intercept, mask=mask, **options)
                for X, y, mask in tasks
            ]
        )
