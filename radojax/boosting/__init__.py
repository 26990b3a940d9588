"""The boosters: Ω-R.AdaBoost and AdaBoost+L1.

Start with `_adaboost.py`, the algorithm of Nock (2016). `_intercept.py` prepares rados that have a
constant column for either booster, and `_on_tables.py` serves `RadoBoostClassifier`.
"""

from radojax.boosting._adaboost import BoostResult, boost
from radojax.boosting._adaboost_l1 import BoostL1Result, boost_l1
from radojax.boosting._intercept import Boosted
from radojax.boosting._on_tables import (
    Rounds,
    boost_class,
    calibrated_scale,
    calibration,
    training_errors,
)
from radojax.rados import center_and_offsets

__all__ = ["BoostL1Result", "BoostResult", "boost", "boost_l1"]
