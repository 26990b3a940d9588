"""`RadoClassifier.fit_holders` and `score_holders`: the estimator's one way into the studies."""

from collections.abc import Iterable

import numpy as np

from radojax._backend import Attributes, Backend
from radojax._inference import fit_model
from radojax._utils import Data
from radojax.estimators._model import RadoModel, in_order
from radojax.estimators._private import fit_privately, fit_releases
from radojax.holders import (
    PRIVATE_ROUNDS,
    HolderError,
    HolderLike,
    Pooled,
    RemoteRows,
    Scores,
    Sites,
    greet_for_scaled_fit,
    pooled,
    score_sites,
)
from radojax.pairs import LossPair
from radojax.privacy import Budget, concentrated_budget
from radojax.solvers import LossPlan


def fit(
    model: RadoModel,
    holders: Iterable[HolderLike],
    classes: Data | None,
    columns: Iterable[str | int] | None,
    privacy: Budget | None,
    earlier: Attributes,
) -> None:
    """Sets the model's fitted attributes. `earlier` holds those from before this fit."""
    backend, sites = model._backend_for(None), Sites(holders, None, columns, model._terms_)
    loss = model._loss(None if None in (model.n_rados, model.random_state) else model._key())
    if privacy is None:
        summary = greet_for_scaled_fit(sites, loss)
    else:
        _require_private(model, privacy)
        sites.greet("announce", {"rho": concentrated_budget(privacy.epsilon, privacy.delta)})
        summary = None
    mean_weight = None if summary is None else summary.class_totals.sum() / summary.num_rows
    if mean_weight == 1 and not any(sites.announced("weighted")):
        mean_weight = None
    declared = np.asarray(sites.classes(summary) if classes is None else classes)
    if declared.shape != (sites.num_classes,) or len(np.unique(declared)) < len(declared):
        raise ValueError(
            f"classes must be {sites.num_classes} different labels, the negative one first; "
            f"got {classes!r}."
        )
    model._declare(declared, sites.names, sites.width)
    model.schema_, model._columns_ = sites.schema, sites.columns
    specification = model._model(declared, mean_weight)
    _require_sums_for(model)
    if summary is not None:
        rows = _remote_rows(model, sites, summary, loss, backend)
        start = model._warm_start(earlier, declared)
        result = fit_model(specification, rows, rows.pooled.columns, start)
    elif privacy is not None:
        result = fit_privately(specification, sites, privacy, backend)
    else:
        _require_private(model, None)
        result = fit_releases(specification, sites, backend)
    model._adopt_declared(*result.scaling.to_user(model._keep(result)), sites.levels)
    if not result.runs:
        model.n_iter_ = np.array([PRIVATE_ROUNDS])


def _require_sums_for(model: RadoModel) -> None:
    if getattr(model, "_is_multinomial_", False) and model.loss != "logistic":
        raise ValueError(
            "Holders compute only the logistic loss over all classes at once, got "
            f"loss={model.loss!r}. Use multi_class='ovr'."
        )


def _remote_rows(
    model: RadoModel, sites: Sites, summary: Pooled, loss: LossPlan, backend: Backend
) -> RemoteRows:
    totals, is_sparse = summary.class_totals, any(sites.announced("sparse"))
    factors = model._class_weights(totals, model.classes_)
    if model.class_weight is not None:
        sites.class_weights = factors
        summary = pooled(sites.total("describe" if summary.scatter is None else "summary", {}))
    scaling = model._scaling(summary.columns, is_sparse)
    return RemoteRows(sites, summary, scaling, loss, backend)


def _require_private(model: RadoModel, budget: Budget | None) -> None:
    if not model.fit_intercept or model.class_weight is not None:
        raise ValueError("Private fits need fit_intercept=True and class_weight=None.")
    chooses_omega = model.omega == "auto" and model.regularizer is not None
    if model.loss == "hinge" or model.n_rados is not None or chooses_omega:
        raise ValueError(
            "Private fits need the logistic or the square loss, n_rados=None, and a number "
            "for omega."
        )
    if not isinstance(budget, Budget | None):
        raise TypeError(f"privacy must be a radojax.privacy.Budget, got {budget!r}.")


def score(model: RadoModel, holders: Iterable[HolderLike], pair: LossPair) -> Scores:
    """The scores of a fitted model, whose loss is the pair's."""
    _require_sums_for(model)
    names = getattr(model, "_names_", getattr(model, "feature_names_in_", None))
    sites = Sites(holders, names, getattr(model, "_columns_", None), model._terms_)
    summary, schema = pooled(sites.greet("describe", {})), getattr(model, "schema_", None)
    if schema and sites.schema and (difference := schema.difference(sites.schema)):
        raise HolderError(f"The holders' schema differs from the model's: {difference}.")
    declared = getattr(model, "_declared_", model.classes_)
    if sites.schema is not None and set(sites.schema.classes) == set(model.classes_.tolist()):
        declared = np.array(sites.schema.classes)
    if (sites.num_classes, sites.width) != (len(declared), model.n_features_in_ or 1):
        raise ValueError(
            f"The holders have {sites.num_classes} classes and {sites.width} columns, and this "
            f"model has {len(declared)} and {model.n_features_in_}."
        )
    weights = np.column_stack([model.coef_, model.intercept_])
    weights = np.pad(weights, ((0, 0), (0, int(model._is_null))))
    weights = in_order(weights, model.classes_, declared)
    loss = {"pair": pair.name, "mu": 1.0, "margin": pair.facts.margin}
    if len(declared) > 2:
        loss["joint"] = "multinomial" if getattr(model, "_is_multinomial_", False) else "ovr"
    return score_sites(sites, summary, weights[:, :-1], weights[:, -1], loss, ())
