"""Fitting one model across sites that cannot pool their rows.

`site` is all that touches a site's rows, and starts at `Holder`. `learner` sees only replies, and
starts at `Sites`. They share `protocol`, and never import each other.
"""

from radojax.holders.learner import (
    PRIVATE_ROUNDS,
    Description,
    HolderError,
    HolderSolution,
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
    pooled,
    pooled_releases,
    private_moments,
    score_holders,
    score_sites,
)
from radojax.holders.protocol import HolderLike, Message
from radojax.holders.site import BudgetError, Holder, Ledger, Masks, Policy, Rows
from radojax.holders.site._policy import PolicyError

__all__ = [
    "Description",
    "Holder",
    "HolderError",
    "HolderSolution",
    "Policy",
    "Scores",
    "describe_holders",
    "fit_holders",
    "score_holders",
]
