"""The main classifier."""

import dataclasses
from typing import Any

import numpy as np
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from radojax._inference import LocalRows, StandardErrors, Summary
from radojax._problems import Table
from radojax._utils import Data, checks
from radojax.estimators._across import HolderMethods


class RadoClassifier(HolderMethods):
    """Logistic regression, least squares or a support vector machine, from rados.

    By default it uses all 2^m rados in closed form. Their loss equals the loss on the examples, so
    this is the same model as one fitted to the examples, and `fit` takes the fastest route to it.
    It minimises the sum of the losses plus ω·Ω, so the default matches `LogisticRegression(C=1)` on
    standardised features. `fit_holders` gives that model across sites that cannot pool their rows.

    Args:
        loss: "logistic", "square" or "hinge". Only the first has `predict_proba`.
        regularizer: "ridge", "lasso", "linf", "slope", "elastic_net", "lq" or None.
        omega: the regularizer's strength ω, or "auto" to choose it by approximate leave-one-out
            where that applies, and else by five folds.
        l1_ratio: for "elastic_net".
        q: for "slope" (0.1 by default) and for "lq" (1.5 by default).
        n_rados: None for all the rados. A number samples: so many in all for "square", and so many
            a round for the others. Take at least 8 for each feature.
        method: the uniform sampler for "square": "iid" or "hadamard".
        multi_class: "ovr" fits each class against the rest. "multinomial" fits the logistic loss
            over all the classes at once, from all the rados.
        class_weight: None, "balanced", or a dict from classes to factors on their rows' weights.
        fit_intercept: whether to fit an unpenalised intercept.
        standardize: whether to scale features inside, by their weighted standard deviations. Ω then
            applies to the scaled weights. A sparse X is scaled but never centred.
        tol: the residual at which to stop.
        max_steps: the most solver steps; by default the solver's own.
        warm_start: whether to start from the last fit's coefficients.
        random_state: seeds sampled rados. `fit_holders` sends the key to the holders.
        cov_type: "nonrobust" for the model's own standard errors, or "HC0" for the sandwich. With
            `class_weight` they are always the sandwich.
        backend: "auto", "numpy" or "jax", as in `radojax.fit_examples`.

    Attributes:
        classes_: the sorted labels.
        coef_: (1, d) for two classes, else (classes, d), in the units of X.
        intercept_: (1,) or (classes,).
        n_iter_: the steps that each run of the solver took.
        omega_: the ω that was used.
        omegas_: with `omega="auto"`, those that were tried.
        omega_losses_: the mean held-out loss at each.
        schema_: after `fit_holders`, the holders' schema for the columns in use, or None.

    Example:
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
        >>> print(RadoClassifier().fit(X, y).predict([[-1.0], [4.0]]))
        ['low' 'high']
    """

    def __init__(
        self,
        *,
        loss: str = "logistic",
        regularizer: str | None = "ridge",
        omega: float | str = 0.5,
        l1_ratio: float = 0.5,
        q: float | None = None,
        n_rados: int | None = None,
        method: str = "iid",
        multi_class: str = "ovr",
        class_weight: Any = None,
        fit_intercept: bool = True,
        standardize: bool = True,
        tol: float = 1e-4,
        max_steps: int | None = None,
        warm_start: bool = False,
        random_state: Any = None,
        cov_type: str = "nonrobust",
        backend: str = "auto",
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

    def _fit_table(self, table: Table, earlier: dict[str, Any]) -> np.ndarray:
        pair, margin, n = self._settings()
        source = LocalRows(table, pair, margin, n, None if n is None else self._key(), self.method)
        return self._fit_source(source, table.columns, self.classes_, earlier)

    def summary(self, *, level: float = 0.95) -> Summary:
        """The coefficients with their standard errors, p-values, intervals and odds ratios.

        It is for the declared positive class, which it names. `level` is that of the intervals.
        """
        check_is_fitted(self)
        if not hasattr(self, "_summary_"):
            raise ValueError("This model was fitted by an earlier radojax. Fit it again.")
        return dataclasses.replace(self._summary_, level=checks.fraction("level", level))

    def _standard_errors(self) -> StandardErrors:
        errors = vars(self).get("_errors_")
        if errors is None or errors.why_not:
            default = "Standard errors need a fit with regularizer=None."
            raise AttributeError(default if errors is None else errors.why_not)
        return errors

    @property
    def coef_stderr_(self) -> np.ndarray:
        """The standard errors of an unregularized fit's `coef_`; NaN for constant columns."""
        return self._standard_errors().coef

    @property
    def intercept_stderr_(self) -> np.ndarray:
        """Those of `intercept_`, likewise."""
        return self._standard_errors().intercept

    @available_if(lambda self: self.loss == "logistic")
    def predict_log_proba(self, X: Data) -> np.ndarray:
        """(m, classes): the logarithms of `predict_proba`, without underflow."""
        logs = self.decision_function(X)
        if not getattr(self, "_is_multinomial_", False):
            logs = -np.logaddexp(0, np.stack([logs, -logs], axis=1) if logs.ndim == 1 else -logs)
        return logs - np.logaddexp.reduce(logs, axis=1, keepdims=True)

    @available_if(lambda self: self.loss == "logistic")
    def predict_proba(self, X: Data) -> np.ndarray:
        """(m, classes): the softmax, or each class's probability against the rest, normalised."""
        return np.exp(self.predict_log_proba(X))
