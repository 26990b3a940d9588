"""Pairs of equivalent losses: one on the examples' margins, and one on the rados'.

Start with `_pair.py`, which defines a pair. `_four.py` has the paper's, and `_classes.py` their
forms in K classes. Their private functions are imported here because older pickles name them here.
"""

from radojax.pairs._classes import class_forms, is_own_class
from radojax.pairs._four import (
    HINGE_MAX,
    LINEAR_MEAN,
    LOG_EXP,
    PAIRS,
    SQUARE_MEAN_VARIANCE,
    _exp,
    _exp_to_log,
    _hinge,
    _linear,
    _log,
    _max,
    _max_to_hinge,
    _mean,
    _mean_to_linear,
    _mean_variance,
    _mean_variance_to_square,
    _square,
)
from radojax.pairs._on_rados import moment_loss, split_loss
from radojax.pairs._own import require_sum_of_terms, with_closure_as_leaves
from radojax.pairs._pair import (
    LossPair,
    RadoRay,
    _no_rado_side,
    _summed,
    check_pair,
    margin_of,
    read_margin,
)
