"""The three classifiers."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import jax
import numpy as np
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from radojax._data import Scaling
from radojax._ground import Data, checks
from radojax.estimators._base import LinearClassifier
from radojax.estimators._boosting import Rounds, boost_class, training_errors
from radojax.estimators._errors import StandardErrors
from radojax.estimators._regularized import RegularizedClassifier
from radojax.estimators._sampled import Sampler, fit_sampled
from radojax.estimators._table import Table
from radojax.holders import Learner, Scores, Sites, score_holders
from radojax.margins import soft_margin
from radojax.pairs import HINGE_MAX, LOG_EXP, SQUARE_MEAN_VARIANCE, LossPair
from radojax.rados import METHODS, rado_moments
from radojax.solvers import fit_classes

_LOSSES = {
    "logistic": (LOG_EXP, 0.0),
    "square": (SQUARE_MEAN_VARIANCE, 0.0),
    "hinge": (HINGE_MAX, 1.0),
}


class RadoClassifier(RegularizedClassifier):
    """Logistic regression, least squares or a support vector machine, from rados.

    By default it uses all 2^m rados in closed form. Their loss equals the loss on the examples, so
    this is the same model as one fitted to the examples, and `fit` takes the fastest route to it.
    It minimises the sum of the losses plus ω·Ω, so the default matches `LogisticRegression(C=1)` on
    standardised features. `fit_holders` gives that model across sites that cannot pool their rows.

    Args:
        loss: "logistic", "square" or "hinge". Only the first has `predict_proba`.
        regularizer: "ridge", "lasso", "linf", "slope", "elastic_net", "lq" or None.
        omega: the regularizer's strength ω.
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
        random_state: seeds sampled rados.

    Attributes:
        classes_: the sorted labels.
        coef_: (1, d) for two classes, else (classes, d), in the units of X.
        intercept_: (1,) or (classes,).
        n_iter_: the steps that each run of the solver took.

    Example:
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
        >>> print(RadoClassifier().fit(X, y).predict([[-1.0], [4.0]]))
        ['low' 'high']
    """

    multi_class = "ovr"
    warm_start = False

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
        multi_class: str = "ovr",
        class_weight: Any = None,
        fit_intercept: bool = True,
        standardize: bool = True,
        tol: float = 1e-4,
        max_steps: int | None = None,
        warm_start: bool = False,
        random_state: Any = None,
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

    def _settings(self) -> tuple[LossPair, float, int | None]:
        """The pair, its margin and the number of rados, with the other options checked."""
        pair, margin = _LOSSES[checks.choice("loss", self.loss, _LOSSES)]
        checks.choice("method", self.method, METHODS)
        checks.flag("warm_start", self.warm_start)
        n = None if self.n_rados is None else checks.count("n_rados", self.n_rados)
        multi_class = checks.choice("multi_class", self.multi_class, ("ovr", "multinomial"))
        if multi_class == "multinomial" and (self.loss != "logistic" or n is not None):
            raise ValueError("multi_class='multinomial' needs loss='logistic' and n_rados=None.")
        return pair, margin, n

    def _starts(self, earlier: dict[str, Any], scaling: Scaling) -> np.ndarray | None:
        """The last fit's weights in this one's units, if they are wanted and can serve."""
        if not (self.warm_start and "coef_" in earlier):
            return None
        same_width = earlier["coef_"].shape[1] == self.n_features_in_
        if not (same_width and np.array_equal(earlier["classes_"], self.classes_)):
            return None
        return scaling.from_user(earlier["coef_"], earlier["intercept_"])

    def _fit_table(self, table: Table, earlier: dict[str, Any]) -> np.ndarray:
        (pair, margin, n), starts = self._settings(), self._starts(earlier, table.scaling)
        count = len(table.positives)
        self._is_multinomial_ = multinomial = self.multi_class == "multinomial" and count > 1
        intercepts = self.fit_intercept * (count if multinomial else 1)
        options: dict[str, Any] = {"regularizer": self._regularizer(intercepts), "tol": self.tol}
        options["max_steps"] = self.max_steps
        if n is not None:
            runs = fit_sampled(
                table.merged(), self.loss, self._key(), n, self.method, starts, **options
            )
        else:
            solution = fit_classes(
                table.examples(),
                table.positives,
                pair,
                multinomial=multinomial,
                # Every class has rows, so the intercept alone cannot separate them.
                has_minimiser=self.regularizer is not None and self.omega > 0,
                margin=margin,
                init=starts.T.reshape(1, -1) if multinomial and starts is not None else starts,
                **options,
            )
            solution = jax.device_get(solution)
            runs = [jax.tree.map(lambda x, i=i: x[i], solution) for i in range(len(solution.theta))]
        thetas = self._weights_of(runs)
        if multinomial:
            thetas = thetas.reshape(-1, count).T
            # Adding one vector to every class changes nothing. Where Ω leaves it free, it is 0.
            free = slice(None) if self.regularizer is None else slice(self.n_features_in_, None)
            thetas[:, free] -= thetas[:, free].mean(0)

        def moments() -> Any:
            X, labels, weights = table.padded()
            return rado_moments(X, labels, theta=thetas[0], sample_weight=weights)

        self._keep_errors(moments, table.scaling, runs)
        return thetas

    def fit_holders(self, holders: Iterable[Any], *, classes: Data | None = None) -> Self:
        """Fits the model that `fit` would give on the holders' pooled rows, without pooling them.

        The holders agree on one scaling from their columns' sums, and named columns are aligned by
        name. If this raises, an earlier fit stays whole.

        Args:
            holders: as for `radojax.fit_holders`. With `loss="square"` they may also be private
                releases, whose own public scaling is then used.
            classes: what to call the negative class and the positive one. By default, the holders'
                labels; −1 and 1 for private releases, which do not tell.
        """
        with self._refitting() as earlier:
            pair, margin, n = self._settings()
            sites = Sites(holders)
            key = None if n is None or self.random_state is None else self._key()
            learner = Learner(sites, pair, margin=margin, n=n, key=key)
            self.classes_ = learner.classes if classes is None else _two_classes(classes)
            scaling = learner.public_scaling
            if scaling is None:
                factors = self._class_weights(learner.class_totals)
                if self.class_weight is not None:
                    sites.class_weights = factors
                    learner = Learner(sites, pair, margin=margin, n=n, key=key)
                scaling = self._scaling(learner.columns, learner.sparse)
            elif not self.fit_intercept or self.class_weight is not None:
                raise ValueError("Private releases need fit_intercept=True and class_weight=None.")
            self.n_features_in_ = len(scaling.factors)
            if sites.names is not None:
                self.feature_names_in_ = np.array(sites.names, object)
            starts = self._starts(earlier, scaling)
            run = learner.fit(
                scaling,
                regularizer=self._regularizer(int(self.fit_intercept)),
                init=None if starts is None else starts[0],
                tol=self.tol,
                max_steps=self.max_steps,
                keep_path=False,
            )
            thetas = self._weights_of([run])
            exact = None if n is not None else lambda: learner.tilted_moments(scaling, thetas[0])
            self._keep_errors(exact, scaling, [run])
            self.coef_, self.intercept_ = scaling.to_user(thetas)
        return self

    def score_holders(self, holders: Iterable[Any]) -> Scores:
        """`radojax.score_holders` for this model of two classes, with its own loss."""
        check_is_fitted(self)
        if len(self.coef_) > 1:
            raise ValueError(f"Holders have two classes, and this model has {len(self.coef_)}.")
        pair, margin, _ = self._settings()
        names = getattr(self, "feature_names_in_", None)
        options = {"intercept": self.intercept_[0], "margin": margin, "feature_names": names}
        return score_holders(holders, self.coef_[0], pair, **options)

    def _keep_errors(self, moments: Any, scaling: Scaling, runs: list[Any]) -> None:
        if self.loss == "logistic" and self.regularizer is None and len(self.classes_) == 2:
            names = getattr(self, "feature_names_in_", None)
            self._errors_ = StandardErrors.of(moments, scaling, runs[0], names)

    def _standard_errors(self) -> StandardErrors:
        errors = vars(self).get("_errors_")
        if errors is None or errors.why_not:
            default = (
                "Standard errors need a fit with loss='logistic', two classes and regularizer=None."
            )
            raise AttributeError(default if errors is None else errors.why_not)
        return errors

    @property
    def coef_stderr_(self) -> np.ndarray:
        """(1, d): standard errors of an unregularized logistic fit; NaN for constant columns."""
        return self._standard_errors().coef

    @property
    def intercept_stderr_(self) -> np.ndarray:
        """(1,): the intercept's standard error, likewise."""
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


def _two_classes(classes: Data) -> np.ndarray:
    named = np.asarray(classes)
    if named.shape != (2,) or not named[0] < named[1]:
        raise ValueError(f"classes must be two labels in sorted order, got {classes!r}.")
    return named


class RadoBoostClassifier(RegularizedClassifier):
    """Ω-R.AdaBoost on uniform rados. Its models use one feature a round at most.

    With an intercept, the classes get equal and small weights, and the rows are centred midway
    between their means. A logistic regression on the one boosted score then sets the scale and the
    intercept, from the examples. Neither the rows' order nor their repetition matters.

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
        class_weight: Any = None,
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
        self.class_weight = class_weight
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.random_state = random_state

    def _fit_table(self, table: Table, earlier: dict[str, Any]) -> np.ndarray:
        n, method = (
            checks.count("n_rados", self.n_rados),
            checks.choice("method", self.method, METHODS),
        )
        sampler, classes = Sampler(table.merged(), self._key(), n, method), table.positives
        options = {name: getattr(self, name) for name in ("num_rounds", "max_edge", "rank_capped")}
        options["regularizer"] = self._regularizer(0)
        runs = [boost_class(sampler, k, self.fit_intercept, **options) for k in classes]
        features, moves, starts = map(np.array, zip(*runs, strict=True))
        self._rounds_ = Rounds(features, moves, starts, table.scaling)
        self.best_round_ = np.full(len(classes), self.num_rounds)
        if self.keep_best:
            errors = np.array(
                [training_errors(sampler, k, *run) for k, run in zip(classes, runs, strict=True)]
            )
            self.best_round_ -= errors[:, ::-1].argmin(1)
        return self._rounds_.after(self.best_round_)

    def staged_decision_function(self, X: Data) -> Iterator[np.ndarray]:
        """Yields `decision_function` as it stands after each of the `num_rounds` rounds.

        Every stage has the scale and the intercept that were fitted to the last.
        """
        X = self._read(X)
        for thetas in self._rounds_.stages():
            yield self._scores(X, *self._rounds_.scaling.to_user(thetas))

    def staged_predict(self, X: Data) -> Iterator[np.ndarray]:
        """Yields `predict` as it stands after each round."""
        return map(self._labels, self.staged_decision_function(X))


class LqMarginClassifier(LinearClassifier):
    """The soft-margin program: ‖w‖_q + C·Σ max(0, 1 − y·w·x/‖x‖_p), with 1/p + 1/q = 1.

    p = ∞ gives sparse weights, p = 2 is close to a support vector machine, and p = 1 suits dense
    weights on sparse features. ‖x‖_p includes the intercept's constant 1. X must be dense.

    Where classes overlap and one is rare, the optimum is close to "always the common class", and
    its scores can rank below chance. Pass `class_weight="balanced"` then.

    The parameters not listed here, and the attributes, are those of `RadoClassifier`.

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

    _takes_sparse = False

    def __init__(
        self,
        *,
        p: float = 2.0,
        C: float = 1.0,
        class_weight: Any = None,
        fit_intercept: bool = True,
        standardize: bool = True,
        tol: float | None = None,
        max_steps: int = 500,
        random_state: Any = None,
    ) -> None:
        self.p = p
        self.C = C
        self.class_weight = class_weight
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.tol = tol
        self.max_steps = max_steps
        self.random_state = random_state

    def _scaling(self, columns: Any, sparse: bool) -> Scaling:
        # Centring changes the rows' norms, and so this model: it is part of standardising.
        if not self.standardize:
            return Scaling.identity(len(columns.mean), bool(self.fit_intercept))
        return super()._scaling(columns, sparse)

    def _fit_table(self, table: Table, earlier: dict[str, Any]) -> np.ndarray:
        X, labels, weights = table.merged().padded()
        options: dict[str, Any] = {"C": self.C, "tol": self.tol, "max_steps": self.max_steps}
        options |= {"free_intercept": self.fit_intercept, "sample_weight": weights}
        return self._weights_of(
            [soft_margin(X, labels == k, self.p, **options) for k in table.positives]
        )
