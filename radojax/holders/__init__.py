"""Fitting one model across sites that cannot pool their rows."""

from radojax.holders._connection import HolderError
from radojax.holders._encoding import SchemaError
from radojax.holders._fit import HolderSolution, fit_holders
from radojax.holders._holder import Holder
from radojax.holders._learner import Learner
from radojax.holders._learner import pooled
from radojax.holders._learner import private_moments
from radojax.holders._policy import Policy
from radojax.holders._rounds import (
    Proposal,
    sample_tilted_rados,
    tilted_accept,
    tilted_proposal,
    trial_losses,
)
from radojax.holders._schema import Schema
from radojax.holders._scores import Scores, score_holders
from radojax.holders._scores import score_sites
from radojax.holders._sites import Sites

__all__ = [
    "Holder",
    "HolderError",
    "HolderSolution",
    "Policy",
    "Proposal",
    "Schema",
    "Scores",
    "fit_holders",
    "sample_tilted_rados",
    "score_holders",
    "tilted_accept",
    "tilted_proposal",
    "trial_losses",
]
