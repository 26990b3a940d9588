"""The soft-margin classifier."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from sklearn.metrics import roc_auc_score

from radojax._backend import Attributes, Backend, replace
from radojax._data import ColumnSummary
from radojax._problems import Scaling, Table
from radojax._utils import Data, choose_backend
from radojax.boosting import calibration
from radojax.estimators._base import ClassWeight, LinearClassifier
from radojax.margins import soft_margin
from radojax.solvers import Solution

# A fit that recalls less than this share of the rare class may be nearly constant.
_LEAST_RECALL = 0.5
_CLEARLY_BETTER = 0.01  # In the area under the ROC curve.


class LqMarginClassifier(LinearClassifier):
    """The soft-margin program: ‖w‖_q + C·Σ max(0, 1 − y·w·x/‖x‖_p), with 1/p + 1/q = 1.

    p = ∞ gives sparse weights, p = 2 is close to a support vector machine, and p = 1 suits dense
    weights on sparse features. ‖x‖_p includes the intercept's constant 1. X must be dense.

    Where classes overlap and one is rare, the optimum is close to "always the common class", and
    its scores can rank below chance. The program is then solved with the classes weighted alike. If
    that ranks the training rows better, it is kept, with the scale and the intercept of a logistic
    regression on its score.

    The parameters not listed here, and the attributes, are those of `RadoClassifier`.

    Args:
        p: the examples' norm, in [1, ∞].
        C: the price of a unit of slack.
        tol: the relative duality gap that counts as converged; by default `soft_margin`'s.

    Attributes:
        class_weight_: the factor that each class's rows had in the program that was kept. With more
            than two classes, it has a row for each separator.
    Example:
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1]
        >>> print(LqMarginClassifier(p=1).fit(X, y).predict(X))
        [0 0 1 1]
    """

    _takes_sparse = False

    def __init__(
        self,
        *,
        p: float = 2.0,
        C: float = 1.0,
        class_weight: ClassWeight = None,
        fit_intercept: bool = True,
        standardize: bool = True,
        tol: float | None = None,
        max_steps: int = 500,
        backend: str = "auto",
    ) -> None:
        self.p = p
        self.C = C
        self.class_weight = class_weight
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.tol = tol
        self.max_steps = max_steps
        self.backend = backend

    def _scaling(self, columns: ColumnSummary, sparse: bool) -> Scaling:
        # Centring changes the rows' norms, and so this model: it is part of standardising.
        d, intercept = len(columns.mean), bool(self.fit_intercept)
        if not self.standardize:
            return Scaling.of(np.zeros(d), np.ones(d), intercept)
        factors = super()._scaling(columns, sparse).factors[:d]
        return Scaling.of(columns.mean * intercept, factors, intercept)

    def _backend_for(self, X: Data, *others: object) -> Backend:
        return choose_backend(self.backend, X, *others)

    def _fit_table(self, table: Table, earlier: Attributes) -> np.ndarray:
        X, labels, weights = table.merged().padded()
        options: dict[str, Any] = {"C": self.C, "tol": self.tol, "max_steps": self.max_steps}
        options |= {"free_intercept": self.fit_intercept}
        options["backend"] = table.backend.name

        def solve(members: np.ndarray, weights: np.ndarray) -> Solution:
            return jax.device_get(soft_margin(X, members, self.p, sample_weight=weights, **options))

        runs, used = [], []
        for k in table.positives:
            members = labels == k
            run, factors = solve(members, weights), np.ones(2)
            is_rare = members == (weights[members].sum() < weights[~members].sum())
            is_found = (X @ run.theta > 0) == members
            if (
                self.fit_intercept
                and np.average(is_found, weights=weights * is_rare) < _LEAST_RECALL
            ):
                run, factors = _better_ranking(X, members, weights, run, solve)
            runs.append(run)
            used.append(table.class_weights * factors[(np.arange(len(self.classes_)) == k) * 1])
        assert self._has_weight_ is not None
        by_class = np.ones((len(used), len(self._has_weight_)))
        by_class[:, self._has_weight_] = used
        self.class_weight_ = by_class[0] if len(used) == 1 else by_class
        return self._weights_of(runs)


def _better_ranking(
    X: np.ndarray,
    members: np.ndarray,
    weights: np.ndarray,
    plain: Solution,
    solve: Callable[[np.ndarray, np.ndarray], Solution],
) -> tuple[Solution, np.ndarray]:
    """The plain run, or the calibrated one with balanced classes if that ranks clearly better.

    Also returns the factors on the weights of the other rows and of the members.
    """
    totals = np.bincount(members, weights)
    balanced = solve(members, weights * (totals.mean() / totals)[members.astype(int)])
    areas = [
        roc_auc_score(members, X @ run.theta, sample_weight=weights) for run in (plain, balanced)
    ]
    if areas[1] <= areas[0] + _CLEARLY_BETTER:
        return plain, np.ones(2)
    scale, bias = calibration(X @ balanced.theta, members, weights)
    theta = scale * np.array(balanced.theta)
    theta[-1] += bias
    return replace(balanced, theta=theta), totals.mean() / totals
