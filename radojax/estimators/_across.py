"""`RadoClassifier`'s methods for rows that stay with their holders."""

import warnings
from collections.abc import Iterable
from typing import Any, Self

import jax
import narwhals as nw
import numpy as np
from sklearn.utils.validation import check_is_fitted

from radojax._backend import Backend
from radojax._data import is_sparse
from radojax._inference import RemoteRows
from radojax._problems import Scaling
from radojax._utils import Data, checks, frames
from radojax.estimators._model import RegularizedModel, in_declared_order
from radojax.holders import (
    HolderError,
    Learner,
    PrivateLearner,
    Scores,
    Sites,
    pooled,
    pooled_releases,
    private_moments,
    score_sites,
)
from radojax.pairs import SQUARE_MEAN_VARIANCE
from radojax.privacy import Budget, concentrated_budget, inverse
from radojax.regularizers import bind
from radojax.solvers import fit_rados

# Below this ratio of the rows' mean curvature to the noise's, most directions are left unlearnt.
_DROWNED = 1.0


class HolderMethods(RegularizedModel):
    """Fitting and scoring across holders, and reading the frames that such a model is given."""

    def fit_holders(
        self,
        holders: Iterable[Any],
        *,
        classes: Data | None = None,
        columns: Iterable[Any] | None = None,
        privacy: Budget | None = None,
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
        """
        with self._refitting() as earlier, jax.enable_x64(True):
            pair, margin, n = self._settings()
            sites, backend = Sites(holders, columns=columns), self._backend_for(None)
            if privacy is None:
                key = None if n is None or self.random_state is None else self._key()
                learner = Learner(
                    sites, pair, backend, margin=margin, n=n, key=key, starts_ahead=True
                )
                declared = self._adopt(sites, learner.classes if classes is None else classes)
                if sites.releases:
                    scaling, thetas = self._fit_releases(sites, declared, backend)
                else:
                    scaling, thetas = self._fit_exactly(learner, declared, backend, earlier)
            else:
                self._require_private_settings()
                if not isinstance(privacy, Budget):
                    raise TypeError(f"privacy must be a radojax.privacy.Budget, got {privacy!r}.")
                rho = concentrated_budget(privacy.epsilon, privacy.delta)
                sites.total("announce", {"rho": rho})
                default = (-1, 1) if sites.schema is None else sites.schema.classes
                declared = self._adopt(sites, default if classes is None else classes)
                scaling, thetas = self._fit_privately(sites, privacy, declared, backend)
            self.classes_ = np.sort(declared)
            thetas = in_declared_order(thetas, declared, self.classes_)
            self.coef_, self.intercept_ = scaling.to_user(thetas)
        return self

    def _adopt(self, sites: Sites, classes: Data) -> np.ndarray:
        """Takes on the holders' columns. Returns the classes in their declared order."""
        declared = np.asarray(classes)
        if declared.shape != (sites.num_classes,) or len(np.unique(declared)) < len(declared):
            raise ValueError(
                f"classes must be {sites.num_classes} different labels, the negative one first; "
                f"got {classes!r}."
            )
        self.classes_ = self._declared_ = declared
        self.n_features_in_, self.schema_, self._columns_ = sites.width, sites.schema, sites.columns
        self._names_ = None if sites.names == frames.numbered(sites.width) else sites.names
        if not all(name.isdigit() for name in self._names_ or ()):
            self.feature_names_in_ = np.array(sites.names, object)
        self._is_multinomial_ = False
        return declared

    def _fit_exactly(
        self, learner: Learner, declared: np.ndarray, backend: Backend, earlier: dict[str, Any]
    ) -> tuple[Scaling, np.ndarray]:
        totals = learner.pooled.class_totals
        if not totals.all() and np.count_nonzero(totals) > 1:
            raise ValueError(
                f"No holder has the classes {declared[totals == 0].tolist()}; take them out of the "
                "schema."
            )
        factors = self._class_weights(totals)
        if self.class_weight is not None:
            learner.sites.class_weights = factors
            learner.meet()
        columns, sparse = learner.pooled.columns, learner.has_sparse_rows
        scaling = self._scaling(columns, sparse)
        if sparse and learner.sites.version == 1:  # Such a holder centres nothing.
            d = self.n_features_in_
            scaling = Scaling.of(np.zeros(d), scaling.factors[:d], scaling.intercept)
        source = RemoteRows(learner, scaling, backend, is_sampled=self.n_rados is not None)
        return scaling, self._fit_source(source, columns, declared, earlier)

    def _require_private_settings(self) -> None:
        if not self.fit_intercept or self.class_weight is not None:
            raise ValueError("Private fits need fit_intercept=True and class_weight=None.")
        if self.loss == "hinge" or self.n_rados is not None or self._chooses_omega:
            raise ValueError(
                "Private fits need the logistic or the square loss, n_rados=None, and a number "
                "for omega."
            )

    def _fit_releases(
        self, sites: Sites, declared: np.ndarray, backend: Backend
    ) -> tuple[Scaling, np.ndarray]:
        self._require_private_settings()
        releases = sites.releases
        if sites.version == 1:
            warnings.warn(
                "These private releases are of version 1, which shrank long rows without their "
                "labels. That biases the coefficients however little noise there is, and can turn "
                "a rare risk factor into a protective one. Publish again if the budget allows.",
                UserWarning,
                stacklevel=3,
            )
        scaling = Scaling.of(releases[0]["center"], inverse(releases[0]["scale"]), True)
        epsilon = max(float(release["epsilon"]) for release in releases)
        delta = max(float(release["delta"]) for release in releases)
        thetas, signal = self._least_squares(releases, backend)
        self._record_private(scaling, declared, thetas, signal, epsilon, delta)
        return scaling, thetas

    def _least_squares(self, releases: list[Any], backend: Backend) -> tuple[np.ndarray, float]:
        """The weights that private sums give, and their ratio of signal to noise."""
        options = {
            "tol": self.tol,
            "max_steps": self.max_steps,
            "backend": backend.name,
            "solver": "newton",
        }
        moments, regularizer = private_moments(releases), self._regularizer(1, self.omega)
        run = fit_rados(moments, SQUARE_MEAN_VARIANCE, regularizer=regularizer, **options)  # type: ignore[arg-type]
        return self._weights_of([jax.device_get(run)]), pooled_releases(releases)[2]

    def _fit_privately(
        self, sites: Sites, budget: Budget, declared: np.ndarray, backend: Backend
    ) -> tuple[Scaling, np.ndarray]:
        if not sites.use_every_column:
            raise ValueError(
                "A private fit of some columns needs holders whose columns have names."
            )
        bounds = np.outer([-np.inf, np.inf], np.ones(sites.width))
        bounds = bounds if sites.schema is None else sites.schema.bounds_of(sites.names or ())
        # Everything that can be wrong with the options is found before any budget is spent.
        regularizer = bind(self._regularizer(1, self.omega), sites.width + 1, np.float64)
        checks.non_negative("tol", self.tol)
        learner = PrivateLearner(sites.total, len(sites), budget, sites.names, bounds)
        if self.loss == "square":
            thetas, signal = self._least_squares([learner.release()], backend)
        else:
            with backend.activated():
                theta, rounds = learner.fit_logistic(regularizer)
            thetas, signal, self.n_iter_ = theta[None], learner.signal_to_noise, np.array([rounds])
        self._record_private(
            learner.scaling, declared, thetas, signal, budget.epsilon, budget.delta
        )
        return learner.scaling, thetas

    def _record_private(
        self,
        scaling: Scaling,
        declared: np.ndarray,
        thetas: np.ndarray,
        signal: float,
        epsilon: float,
        delta: float,
    ) -> None:
        notes = [
            "The coefficients hold added noise. Intervals and p-values that ignored it would be "
            "wrong, so there are none."
        ]
        if signal < _DROWNED:
            notes.append(
                "The privacy noise drowns the data, so this model may be no better than chance. "
                "Use more rows, fewer columns, tighter bounds, fewer and larger sites, or a larger "
                "epsilon."
            )
            warnings.warn(notes[-1], UserWarning, stacklevel=4)
        self.omega_ = 0.0 if self.regularizer is None else self.omega
        self._summarize(scaling, declared, thetas, notes, epsilon=epsilon, delta=delta)

    def score_holders(self, holders: Iterable[Any]) -> Scores:
        """`radojax.score_holders` for this model, with its own loss and any number of classes."""
        check_is_fitted(self)
        pair, margin, _ = self._settings()
        names = getattr(self, "_names_", getattr(self, "feature_names_in_", None))
        sites = Sites(holders, names, getattr(self, "_columns_", None))
        summary, schema = pooled(sites.total("describe", {})), getattr(self, "schema_", None)
        if schema and sites.schema and (difference := schema.difference(sites.schema)):
            raise HolderError(f"The holders' schema differs from the model's: {difference}.")
        declared = getattr(self, "_declared_", self.classes_)
        if sites.schema is not None and set(sites.schema.classes) == set(self.classes_.tolist()):
            declared = np.array(sites.schema.classes)
        if (sites.num_classes, sites.width) != (len(declared), self.n_features_in_):
            raise ValueError(
                f"The holders have {sites.num_classes} classes and {sites.width} columns, and this "
                f"model has {len(declared)} and {self.n_features_in_}."
            )
        weights = np.column_stack([self.coef_, self.intercept_])
        weights = in_declared_order(weights, self.classes_, declared)
        loss: dict[str, Any] = {"pair": pair.name, "mu": 1.0, "margin": margin}
        if len(declared) > 2:
            loss["joint"] = "multinomial" if getattr(self, "_is_multinomial_", False) else "ovr"
        return score_sites(sites, summary, weights[:, :-1], weights[:, -1], loss, ())

    def _read(self, X: Data) -> Any:
        """A raw frame is encoded by the holders' schema, and cut down to a sub-model's columns."""
        check_is_fitted(self)
        schema, columns = getattr(self, "schema_", None), getattr(self, "_columns_", None)
        if schema is not None and frames.column_labels(X) is not None:
            order = [schema.names.index(name) for name in self._names_ or schema.names]
            return schema.encode(X)[:, order]
        return super()._read(X if columns is None else _cut_down(X, columns))


def _cut_down(X: Data, columns: tuple[str, ...]) -> Data:
    """These columns of X, by name or else by number; X itself if it is no wider table with them."""
    if (labels := frames.column_labels(X)) is not None:
        names = [str(label) for label in labels]
        if set(columns) <= set(names):
            return nw.from_native(X)[:, [names.index(column) for column in columns]].to_native()
    elif all(map(str.isdigit, columns)) and np.shape(X)[-1] > len(columns):
        return (X.tocsr() if is_sparse(X) else np.asarray(X))[:, list(map(int, columns))]
    return X
