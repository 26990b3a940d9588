"""Learning from Rademacher observations, in JAX.

A rado is the sum of the label-signed examples y·x over a random subset. Four familiar losses on
examples each equal a loss on rados, so a linear classifier can be trained from aggregates alone.

Every name is loaded on first use. So a fit loads nothing of the studies, and the relay that Flower
starts for each message loads no JAX.
"""

import importlib
from typing import TYPE_CHECKING

from radojax import _stored

if TYPE_CHECKING:
    from radojax import datasets, estimators, flower, margins, plot, privacy, secure, site, verify
    from radojax._backend import enable_compilation_cache
    from radojax._tables import Schema
    from radojax.boosting import BoostL1Result, BoostResult, boost, boost_l1
    from radojax.holders import (
        Description,
        Holder,
        HolderError,
        HolderSolution,
        Policy,
        Scores,
        describe_holders,
        fit_holders,
        score_holders,
    )
    from radojax.losses import binary_loss, multiclass_loss
    from radojax.objectives import example_objective, rado_objective, regularize_rados
    from radojax.pairs import HINGE_MAX, LINEAR_MEAN, LOG_EXP, PAIRS, SQUARE_MEAN_VARIANCE, LossPair
    from radojax.rados import (
        GroupRados,
        Moments,
        Rados,
        TiltedRados,
        all_rados,
        edges,
        load_rados,
        merge_moments,
        merge_rados,
        rado_moments,
        rados_from_signs,
        sample_group_rados,
        sample_rados,
        save_rados,
        shard_examples,
        standard_errors,
        stream_moments,
        stream_rados,
    )
    from radojax.regularizers import (
        ElasticNet,
        FreeIntercept,
        Lasso,
        LInf,
        Lq,
        Regularizer,
        Ridge,
        Slope,
        Unpenalized,
    )
    from radojax.solvers import (
        Proposal,
        Solution,
        Status,
        fit_examples,
        fit_multinomial,
        fit_path,
        fit_rados,
        fit_tilted,
        sample_tilted_rados,
        tilted_accept,
        tilted_proposal,
        trial_losses,
    )
    from radojax.training import batch_loss

__version__ = "0.6.0"

__all__ = [
    "HINGE_MAX",
    "LINEAR_MEAN",
    "LOG_EXP",
    "PAIRS",
    "SQUARE_MEAN_VARIANCE",
    "BoostL1Result",
    "BoostResult",
    "Description",
    "ElasticNet",
    "FreeIntercept",
    "GroupRados",
    "Holder",
    "HolderError",
    "HolderSolution",
    "LInf",
    "Lasso",
    "LossPair",
    "Lq",
    "Moments",
    "Policy",
    "Proposal",
    "Rados",
    "Regularizer",
    "Ridge",
    "Schema",
    "Scores",
    "Slope",
    "Solution",
    "Status",
    "TiltedRados",
    "Unpenalized",
    "all_rados",
    "batch_loss",
    "binary_loss",
    "boost",
    "boost_l1",
    "datasets",
    "describe_holders",
    "edges",
    "enable_compilation_cache",
    "example_objective",
    "fit_examples",
    "fit_holders",
    "fit_multinomial",
    "fit_path",
    "fit_rados",
    "fit_tilted",
    "load_rados",
    "margins",
    "merge_moments",
    "merge_rados",
    "multiclass_loss",
    "privacy",
    "rado_moments",
    "rado_objective",
    "rados_from_signs",
    "regularize_rados",
    "sample_group_rados",
    "sample_rados",
    "sample_tilted_rados",
    "save_rados",
    "score_holders",
    "secure",
    "shard_examples",
    "standard_errors",
    "stream_moments",
    "stream_rados",
    "tilted_accept",
    "tilted_proposal",
    "trial_losses",
    "verify",
]


_NAMESPACES = (
    "datasets",
    "estimators",
    "flower",
    "margins",
    "plot",
    "privacy",
    "secure",
    "site",
    "verify",
)
_NAMES = {
    "_backend": ["enable_compilation_cache"],
    "_tables": ["Schema"],
    "boosting": ["BoostL1Result", "BoostResult", "boost", "boost_l1"],
    "holders": [
        "Description",
        "Holder",
        "HolderError",
        "HolderSolution",
        "Policy",
        "Scores",
        "describe_holders",
        "fit_holders",
        "score_holders",
    ],
    "losses": ["binary_loss", "multiclass_loss"],
    "objectives": ["example_objective", "rado_objective", "regularize_rados"],
    "pairs": ["HINGE_MAX", "LINEAR_MEAN", "LOG_EXP", "PAIRS", "SQUARE_MEAN_VARIANCE", "LossPair"],
    "rados": [
        "GroupRados",
        "Moments",
        "Rados",
        "TiltedRados",
        "all_rados",
        "edges",
        "load_rados",
        "merge_moments",
        "merge_rados",
        "rado_moments",
        "rados_from_signs",
        "sample_group_rados",
        "sample_rados",
        "save_rados",
        "shard_examples",
        "standard_errors",
        "stream_moments",
        "stream_rados",
    ],
    "regularizers": [
        "ElasticNet",
        "FreeIntercept",
        "Lasso",
        "LInf",
        "Lq",
        "Regularizer",
        "Ridge",
        "Slope",
        "Unpenalized",
    ],
    "solvers": [
        "Proposal",
        "Solution",
        "Status",
        "fit_examples",
        "fit_multinomial",
        "fit_path",
        "fit_rados",
        "fit_tilted",
        "sample_tilted_rados",
        "tilted_accept",
        "tilted_proposal",
        "trial_losses",
    ],
    "training": ["batch_loss"],
}

if not TYPE_CHECKING:  # A type checker should still catch a misspelt name.

    def __getattr__(name: str) -> object:
        if name in _NAMESPACES or name in _NAMES:
            return importlib.import_module(f"radojax.{name}")
        for home, names in _NAMES.items():
            if name in names:
                globals()[name] = value = getattr(importlib.import_module(f"radojax.{home}"), name)
                return value
        raise AttributeError(f"module 'radojax' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*__all__, *_NAMESPACES, "__version__"})
