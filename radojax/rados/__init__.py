"""Making, combining and storing rados and their moments.

Start with `_types.py` for the containers and `_sample.py` for the samplers' entry point. The two
uniform samplers are `_independent.py` and `_hadamard.py`. `_moments.py` has the exact mean and
covariance, and `_stream.py` does the same in one pass over batches. Rados of groups
start in `_groups.py`.
"""

from radojax.rados._affine import class_summaries, rescaled, reweighted
from radojax.rados._classes import (
    Classes,
    may_have_intercept,
    require_sound,
    total_weight,
    with_named_intercept,
)
from radojax.rados._errors import spectrum, standard_errors
from radojax.rados._exact import all_rados, edges, rados_from_signs
from radojax.rados._files import load_rados, save_rados
from radojax.rados._group_sample import sample_group_rados
from radojax.rados._groups import GroupRados, check_groups, merge_groups
from radojax.rados._moments import (
    Moments,
    check_moments,
    merge_moments,
    rado_moments,
    stream_moments,
    tilted_moments,
)
from radojax.rados._names import align_columns, read_names, reordered
from radojax.rados._notes import ClassNotes
from radojax.rados._sample import (
    METHODS,
    require_room_for_rados,
    sample_offsets,
    sample_rados,
    shard_examples,
)
from radojax.rados._stream import merge_rados, stream_rados
from radojax.rados._tilted import TiltedPlan, tilted_offsets
from radojax.rados._types import Rados, TiltedRados, build, center_and_offsets, check_rados
from radojax.rados._virtual import VirtualTable, as_uniform, with_enough_rados

__all__ = [
    "GroupRados",
    "Moments",
    "Rados",
    "TiltedRados",
    "all_rados",
    "edges",
    "load_rados",
    "merge_moments",
    "merge_rados",
    "rado_moments",
    "rados_from_signs",
    "sample_group_rados",
    "sample_rados",
    "save_rados",
    "shard_examples",
    "standard_errors",
    "stream_moments",
    "stream_rados",
]
