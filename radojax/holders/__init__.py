"""Fitting one model across sites that cannot pool their rows."""

from radojax.holders._audit import SENSITIVITY, exact_sums
from radojax.holders._rounds import (
    Proposal,
    sample_tilted_rados,
    tilted_accept,
    tilted_proposal,
    trial_losses,
)
from radojax.holders.learner import (
    PRIVATE_ROUNDS,
    Description,
    HolderError,
    HolderSolution,
    LossPlan,
    Noise,
    Pooled,
    PrivateLearner,
    RemoteRows,
    Scores,
    Sites,
    contrasts,
    describe_holders,
    fit_holders,
    greet_for_scaled_fit,
    parse_formula,
    pooled,
    pooled_releases,
    private_moments,
    score_holders,
    score_sites,
)
from radojax.holders.protocol import (
    CellRule,
    Schema,
    SchemaError,
    Terms,
    Variable,
    decoded,
    read_columns,
    supports,
)
from radojax.holders.site import BudgetError, Holder, Ledger, Masks, Policy, PrivateRows, Rows

__all__ = [
    "Description",
    "Holder",
    "HolderError",
    "HolderSolution",
    "Policy",
    "Proposal",
    "Schema",
    "Scores",
    "describe_holders",
    "fit_holders",
    "sample_tilted_rados",
    "score_holders",
    "tilted_accept",
    "tilted_proposal",
    "trial_losses",
]
