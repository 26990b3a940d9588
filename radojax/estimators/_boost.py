"""The boosting classifier."""

import itertools
from collections.abc import Iterator
from typing import cast

import numpy as np

from radojax._backend import JAX, Attributes, Backend
from radojax._problems import Sampler, Table
from radojax._stored import booster_state
from radojax._utils import Data, checks
from radojax.boosting import Rounds, boost_class, calibrated_scale, training_errors
from radojax.estimators._base import (
    ClassWeight,
    RandomState,
    RegularizedClassifier,
    log_probabilities,
)
from radojax.rados import METHODS
from radojax.regularizers import Regularizer


class RadoBoostClassifier(RegularizedClassifier):
    """Ω-R.AdaBoost on uniform rados. Its models use one feature a round at most.

    With an intercept, the classes get equal and small weights, and the rows are centred midway
    between their means. A logistic regression on the one boosted score then sets the scale and the
    intercept, from the examples, so the scores are log odds. Neither the rows' order nor their
    repetition matters.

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
        regularizer: str | Regularizer | None = "ridge",
        omega: float = 0.01,
        l1_ratio: float = 0.5,
        q: float | None = None,
        num_rounds: int = 1000,
        max_edge: float = 0.98,
        rank_capped: bool = False,
        keep_best: bool = False,
        n_rados: int = 1024,
        method: str = "iid",
        class_weight: ClassWeight = None,
        fit_intercept: bool = True,
        standardize: bool = True,
        random_state: RandomState = None,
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
        self.class_weight = class_weight
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.random_state = random_state

    def __setstate__(self, state: Attributes) -> None:
        super().__setstate__(booster_state(state))

    def _backend_for(self, X: Data, *others: object) -> Backend:
        return JAX

    def _fit_table(self, table: Table, earlier: Attributes) -> np.ndarray:
        n = checks.count("n_rados", self.n_rados)
        method = checks.choice("method", self.method, METHODS)
        sampler, classes = Sampler(table.merged(), self._key(), n, method), table.positives
        options = {name: getattr(self, name) for name in ("num_rounds", "max_edge", "rank_capped")}
        options["regularizer"] = self._regularizer(cast(float, self._omega))
        runs = [boost_class(sampler, k, self.fit_intercept, **options) for k in classes]
        features, moves, starts = map(np.array, zip(*runs, strict=True))
        self._rounds_ = Rounds(features, moves, starts, table.scaling)
        self.best_round_ = np.full(len(classes), self.num_rounds)
        if self.keep_best:
            errors = np.array(
                [training_errors(sampler, k, *run) for k, run in zip(classes, runs, strict=True)]
            )
            self.best_round_ -= errors[:, ::-1].argmin(1)
        thetas = self._rounds_.after(self.best_round_)
        if self.keep_best or not self.fit_intercept:  # Otherwise `boost_class` has set the scale.
            scales = np.array(
                [calibrated_scale(sampler, *own) for own in zip(classes, thetas, strict=True)]
            )
            moves, starts = moves * scales[:, None, None], starts * scales[:, None]
            self._rounds_ = self._rounds_._replace(moves=moves, starts=starts)
            thetas = self._rounds_.after(self.best_round_)
        self._is_calibrated_ = True
        return thetas

    def predict_log_proba(self, X: Data) -> np.ndarray:
        """(m, classes): the logarithms of `predict_proba`, without underflow."""
        scores = self.decision_function(X)
        if hasattr(self, "_rounds_") and not self._is_calibrated_:
            raise ValueError("An earlier radojax did not calibrate this model. Fit it again.")
        return log_probabilities(scores, is_joint=False)

    def predict_proba(self, X: Data) -> np.ndarray:
        """(m, classes): each class's calibrated probability against the rest, normalised."""
        return np.exp(self.predict_log_proba(X))

    def staged_decision_function(self, X: Data) -> Iterator[np.ndarray]:
        """Yields `decision_function` as it stands after each of the `num_rounds` rounds.

        Every stage has the scale and the intercept that were fitted to the kept one.
        """
        X = self._read(X)
        if not hasattr(self, "_rounds_"):  # Only one class had any weight.
            yield from itertools.repeat(
                self._scores(X, self.coef_, self.intercept_), self.num_rounds
            )
            return
        for thetas in self._rounds_.stages():
            yield self._scores(X, *self._for_every_class(*self._rounds_.scaling.to_user(thetas)))

    def staged_predict(self, X: Data) -> Iterator[np.ndarray]:
        """Yields `predict` as it stands after each round."""
        return map(self._labels, self.staged_decision_function(X))
