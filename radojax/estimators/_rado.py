"""The main classifier."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Self

import jax
import numpy as np
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from radojax._backend import HostMatrix
from radojax._inference import (
    Summary,
)
from radojax._tables import Schema, parse_formula
from radojax._utils import Data, checks, frames
from radojax.estimators import _from_rados
from radojax.estimators._base import (
    log_probabilities,
)
from radojax.estimators._model import LOSSES, RadoModel
from radojax.estimators._table import cut_down, encoded, model_table, without_gaps
from radojax.rados import GroupRados, Rados

if TYPE_CHECKING:
    from radojax.holders import HolderLike, Scores
    from radojax.privacy import Budget


class RadoClassifier(RadoModel):
    """Logistic regression, least squares or a support vector machine, from rados.

    By default it uses all 2^m rados in closed form. Their loss equals the loss on the examples, so
    this is the same model as one fitted to the examples, and `fit` takes the fastest route to it.
    It minimises the sum of the losses plus ω·Ω, so the default matches `LogisticRegression(C=1)` on
    standardised features. `fit_holders` gives that model across sites that cannot pool their rows.

    Args:
        loss: "logistic", "square" or "hinge". Only the first has `predict_proba`.
        regularizer: "ridge", "lasso", "linf", "slope", "elastic_net", "lq" or None; or a
            `Regularizer`, which brings its own ω unless `omega` is "auto".
        omega: the regularizer's strength ω, or "auto" to choose it by approximate leave-one-out
            where that applies, and else by five folds.
        l1_ratio: for "elastic_net".
        q: for "slope" (0.1 by default) and for "lq" (1.5 by default).
        n_rados: None for all the rados. A number samples: so many in all for "square", and so many
            a round for the others. Take many more than there are features.
        method: the uniform sampler for "square": "iid" or "hadamard".
        multi_class: "ovr" fits each class against the rest. "multinomial" fits all the classes at
            once, from all the rados; across holders, only with the logistic loss. "auto" is
            "multinomial" for the logistic loss on all the rados, and else "ovr".
        class_weight: None, "balanced", or a dict from classes to factors on their rows' weights.
        fit_intercept: whether to fit an unpenalised intercept.
        standardize: whether to scale features inside, by their weighted standard deviations. Ω then
            applies to the scaled weights. Of a sparse X, only columns that are nearly full
            are centred.
        tol: the residual at which to stop.
        max_steps: the most solver steps; by default the solver's own.
        warm_start: whether to start from the last fit's coefficients.
        random_state: seeds sampled rados. `fit_holders` sends the key to the holders.
        cov_type: "nonrobust" for the model's own standard errors, or "HC0" for the sandwich. With
            `class_weight` they are always the sandwich. Both take a sample weight as a count of
            rows; "sampling" is the sandwich for inverse probabilities of sampling.
        backend: "auto", "numpy" or "jax", as in `radojax.fit_examples`.
        unpenalized: the columns or terms that the regularizer leaves free, by name or position.

    Attributes:
        classes_: the sorted labels.
        coef_: (1, d) for two classes, else (classes, d), in the units of X.
        intercept_: (1,) or (classes,).
        n_iter_: the steps that each run of the solver took.
        omega_: the ω that was used.
        omegas_: with `omega="auto"`, those that were tried.
        omega_losses_: the mean held-out loss at each.
        schema_: the schema of the columns in use, if the fit had one.

    Example:
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
        >>> print(RadoClassifier().fit(X, y).predict([[-1.0], [4.0]]))
        ['low' 'high']
    """

    def fit(
        self,
        X: Data,
        y: Data,
        sample_weight: Data | None = None,
        *,
        groups: Data | None = None,
        schema: Schema | None = None,
        formula: str | None = None,
    ) -> Self:
        """Fits to X (m, d) and labels y (m,) of any kind. float32 X is fitted in float32.

        A `sample_weight` of k is k copies of the row. A class whose rows all have weight 0 stays in
        `classes_`, and is never predicted. If this raises, an earlier fit stays whole.

        Args:
            X: numeric features, dense or sparse. With a schema or a formula, a frame as it is.
            y: the labels. With a schema or a formula, it may be the name of their column.
            sample_weight: (m,), or likewise a column's name.
            groups: (m,), or likewise a column's name. `omega="auto"` holds the rows of one group
                out together, as it does copies of a row.
            schema: the columns, levels and classes, as a `Holder` takes them. The model and its
                summary are then those that `fit_holders` would give.
            formula: the model's terms, as in `fit_holders`.
        """
        if schema is None and formula is None:
            return self._fit(X, y, sample_weight, groups)
        with self._refitting() as earlier:
            self._terms_ = None if formula is None else parse_formula(formula)
            table = model_table(X, y, sample_weight, groups, schema, self._terms_)
            declared, self.schema_ = np.array(table.classes), table.schema
            self._declare(declared, table.names, len(table.names))
            rows = table.X, table.labels, table.weights, table.groups
            separators = self._fit_weighted(*rows, declared, self._backend_for(table.X), earlier)
            self._summary_ = dataclasses.replace(self._summary_, num_dropped=table.num_dropped)
            self._adopt_declared(*separators, table.schema.categories if table.schema else {})
        return self

    def fit_holders(
        self,
        holders: Iterable["HolderLike"],
        *,
        classes: Data | None = None,
        columns: Iterable[str | int] | None = None,
        privacy: "Budget | None" = None,
        formula: str | None = None,
    ) -> Self:
        """Fits the model that `fit` would give on the holders' pooled rows, without pooling them.

        The holders agree on one scaling from their columns' sums, and named columns are aligned by
        name. If they have a schema, the model takes raw frames. If this raises, an earlier fit
        stays whole.

        Args:
            holders: as for `radojax.fit_holders`. With `loss="square"` they may also be private
                releases, whose own public scaling is then used.
            classes: what to call the negative class and then the positive one. By default, the
                schema's classes or the holders' labels; −1 and 1 if a private answer does not tell.
            columns: the table's columns for a sub-model, which is fitted to the same rows.
            privacy: makes the fit differentially private, at this cost to each holder. It takes
                two classes, and the logistic or the square loss.
            formula: the model's terms, such as "rcs(age, [40, 55, 70]) + sex * log(rate)", in place
                of `columns`. It takes `+`, `:`, `*`, log, rcs, cut, and "1" for the null model.
        """
        from radojax.estimators import _across_sites  # Studies are loaded on first use.

        with self._refitting() as earlier, jax.enable_x64(True):
            self._terms_ = None if formula is None else parse_formula(formula)
            _across_sites.fit(self, holders, classes, columns, privacy, earlier)
        return self

    def fit_rados(
        self,
        rados: Rados | GroupRados | Sequence[Rados | GroupRados],
        *,
        classes: Data | None = None,
    ) -> Self:
        """Fits the model to rados alone, sampled from raw columns with no column of ones.

        It standardises by the rados' exact notes and adds the intercept, and then predicts on raw
        rows. The loss is `radojax.fit_rados`'s estimate, so there is no `summary()`. A class with
        no rows is never predicted. If this raises, an earlier fit stays whole.

        Args:
            rados: one set, or a list of sets of disjoint rows: of groups, or uniform. Named columns
                are aligned by name. With a list, `omega="auto"` holds out each set in turn.
            classes: what to call each class, in the order of their numbers. By default, the labels
                that the sampler was given.
        """
        with self._refitting():
            _from_rados.fit(self, rados, classes)
        return self

    def score(self, X: Data, y: Data, sample_weight: Data | None = None) -> float:
        """The accuracy of `predict`, by weight. It drops rows with gaps if `fit` did."""
        schema = getattr(self, "schema_", None)
        if schema is None or schema.missing != "drop" or frames.column_labels(X) is None:
            return super().score(X, y, sample_weight)
        frames.require_one_row_order(X=X, y=y, sample_weight=sample_weight)
        X, labels, weights = without_gaps(X, y, sample_weight, schema)
        return super().score(X, self._declared_[labels], weights)

    def score_holders(self, holders: Iterable["HolderLike"]) -> "Scores":
        """`radojax.score_holders` for this model, with its own loss and any number of classes."""
        from radojax.estimators import _across_sites

        check_is_fitted(self)
        return _across_sites.score(self, holders, LOSSES[self.loss])

    def _read(self, X: Data) -> HostMatrix:
        """A raw frame is encoded by the holders' schema, and cut down to a sub-model's columns."""
        check_is_fitted(self)
        schema, columns = getattr(self, "schema_", None), getattr(self, "_columns_", None)
        if self._is_null:
            return np.zeros((np.shape(X)[0], 0))
        if (schema is not None or self._terms_ is not None) and frames.column_labels(X) is not None:
            return encoded(X, schema, self._terms_, self._names_)
        return super()._read(X if columns is None else cut_down(X, columns))

    def summary(self, *, level: float = 0.95) -> Summary:
        """The coefficients with their standard errors, p-values, intervals and odds ratios.

        It is for the declared positive class, which it names. `level` is that of the intervals.
        """
        check_is_fitted(self)
        if self._has_weight_ is not None and self._has_weight_.sum() == 1:
            raise ValueError("Only one class had any weight, so there are no coefficients to list.")
        if hasattr(self, "_is_from_rados_"):
            raise ValueError("A fit to rados estimates its loss, so it has no summary. See coef_.")
        if not hasattr(self, "_summary_"):
            raise ValueError("This model was fitted by an earlier radojax. Fit it again.")
        return dataclasses.replace(self._summary_, level=checks.fraction("level", level))

    def _standard_errors(self) -> tuple[np.ndarray, np.ndarray]:
        table, older = vars(self).get("_summary_"), vars(self).get("_errors_")
        if table is None and older is not None and not older.why_not:
            return older.coef, older.intercept
        if table is None or np.isnan(table.stderr).all():
            default = "Standard errors need a fit with regularizer=None."
            raise AttributeError(table.notes[0] if table and table.notes else default)
        if self._is_multinomial_:
            raise AttributeError(
                "A multinomial fit has errors against its reference class: see summary()."
            )
        rows = np.atleast_2d(table.stderr)[np.argsort(table.outcomes)]
        if self._has_weight_ is not None and not self._has_weight_.all():
            raise AttributeError("Some classes had no weight; summary() has the others' errors.")
        return rows[:, : self.n_features_in_], rows[:, self.n_features_in_ :].ravel()

    @property
    def coef_stderr_(self) -> np.ndarray:
        """The standard errors of an unregularized fit's `coef_`; NaN where there is no estimate."""
        return self._standard_errors()[0]

    @property
    def intercept_stderr_(self) -> np.ndarray:
        """The standard errors of an unregularized fit's `intercept_`."""
        return self._standard_errors()[1]

    @available_if(lambda self: self.loss == "logistic")
    def predict_log_proba(self, X: Data) -> np.ndarray:
        """(m, classes): the logarithms of `predict_proba`, without underflow."""
        is_joint = getattr(self, "_is_multinomial_", False)
        return log_probabilities(self.decision_function(X), is_joint=is_joint)

    @available_if(lambda self: self.loss == "logistic")
    def predict_proba(self, X: Data) -> np.ndarray:
        """(m, classes): the softmax, or each class's probability against the rest, normalised."""
        return np.exp(self.predict_log_proba(X))
