"""Learning from Rademacher observations, in JAX.

A rado is the sum of the label-signed examples y·x over a random subset. Four familiar losses on
examples each equal a loss on rados, so a linear classifier can be trained from aggregates alone.

`radojax.estimators`, `plot`, `site` and `flower` load the libraries that they need on first use.
"""

import importlib
from types import ModuleType

from radojax import _released, datasets, margins, privacy, secure, verify
from radojax._backend import enable_compilation_cache
from radojax.boosting import BoostL1Result, BoostResult, boost, boost_l1
from radojax.holders import (
    Description,
    Holder,
    HolderError,
    HolderSolution,
    Policy,
    Proposal,
    Schema,
    Scores,
    describe_holders,
    fit_holders,
    sample_tilted_rados,
    score_holders,
    tilted_accept,
    tilted_proposal,
    trial_losses,
)
from radojax.losses import binary_loss
from radojax.objectives import example_objective, rado_objective, regularize_rados
from radojax.pairs import HINGE_MAX, LINEAR_MEAN, LOG_EXP, PAIRS, SQUARE_MEAN_VARIANCE, LossPair
from radojax.rados import (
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
    Solution,
    Status,
    fit_examples,
    fit_multinomial,
    fit_path,
    fit_rados,
    fit_tilted,
)
from radojax.training import batch_loss

__version__ = "0.5.0"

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
    "privacy",
    "rado_moments",
    "rado_objective",
    "rados_from_signs",
    "regularize_rados",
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


def __getattr__(name: str) -> ModuleType:
    if name in ("estimators", "flower", "plot", "site"):
        return importlib.import_module(f"radojax.{name}")
    raise AttributeError(f"module 'radojax' has no attribute {name!r}")
