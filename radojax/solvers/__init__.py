"""Solvers for objectives on examples and on rados, and the rounds of tilted rados."""

from radojax.solvers._fit import fit_examples, fit_rados
from radojax.solvers._holder import sample_tilted_rados, trial_losses
from radojax.solvers._learner import Proposal, tilted_accept, tilted_proposal
from radojax.solvers._solution import Solution, Status
from radojax.solvers._tilted import fit_tilted

__all__ = [
    "Proposal",
    "Solution",
    "Status",
    "fit_examples",
    "fit_rados",
    "fit_tilted",
    "sample_tilted_rados",
    "tilted_accept",
    "tilted_proposal",
    "trial_losses",
]
