"""The learner's side, which sees only replies. It imports nothing of the site's.

Start with `_sites.py`, which sends a request to every holder and adds up the replies. `_remote.py`
turns those totals into a data fit for the shared solvers, and `_private_fit.py` is the
differentially private fit.
"""

from radojax.holders.learner._connection import HolderError
from radojax.holders.learner._description import Description, describe_holders
from radojax.holders.learner._fit import HolderSolution, fit_holders
from radojax.holders.learner._learner import RemoteRows, greet_for_scaled_fit
from radojax.holders.learner._pooled import Pooled
from radojax.holders.learner._private_fit import PRIVATE_ROUNDS, PrivateLearner, contrasts
from radojax.holders.learner._releases import Noise, pooled_releases, private_moments
from radojax.holders.learner._scores import Scores, score_holders, score_sites
from radojax.holders.learner._sites import Sites, pooled
