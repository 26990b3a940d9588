"""Fitting one model across sites that cannot pool their rows."""

from radojax.holders._holder import Holder
from radojax.holders._learner import HolderSolution, fit_holders
from radojax.holders._learner import Learner as Learner
from radojax.holders._scores import Scores, score_holders
from radojax.holders._sites import HolderError
from radojax.holders._sites import Sites as Sites

__all__ = ["Holder", "HolderError", "HolderSolution", "Scores", "fit_holders", "score_holders"]
