"""The learner's side, which sees only replies. It imports nothing of the site's."""

from radojax.holders.learner._connection import HolderError
from radojax.holders.learner._description import Description, describe_holders
from radojax.holders.learner._fit import HolderSolution, fit_holders
from radojax.holders.learner._learner import RemoteRows, greet_for_scaled_fit
from radojax.holders.learner._pooled import Pooled
from radojax.holders.learner._private_fit import PRIVATE_ROUNDS, PrivateLearner, contrasts
from radojax.holders.learner._releases import Noise, pooled_releases, private_moments
from radojax.holders.learner._scores import Scores, score_holders, score_sites
from radojax.holders.learner._sites import Sites, pooled
