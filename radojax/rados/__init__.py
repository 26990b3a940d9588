"""Making, combining and storing rados and their moments."""

from radojax.rados._archive import Archive
from radojax.rados._archive import Field
from radojax.rados._archive import read_arrays
from radojax.rados._errors import flat_columns
from radojax.rados._errors import inverse_root
from radojax.rados._errors import standard_errors
from radojax.rados._exact import all_rados, edges, rados_from_signs
from radojax.rados._files import load_rados, save_rados
from radojax.rados._moments import (
    Moments,
    merge_moments,
    rado_moments,
    stream_moments,
)
from radojax.rados._moments import check_moments
from radojax.rados._moments import tilted_moments
from radojax.rados._names import align_columns
from radojax.rados._names import read_names
from radojax.rados._sample import METHODS
from radojax.rados._sample import require_room_for_rados
from radojax.rados._sample import sample_offsets
from radojax.rados._sample import sample_rados, shard_examples
from radojax.rados._stream import merge_rados, stream_rados
from radojax.rados._tilted import TiltedPlan
from radojax.rados._tilted import tilted_offsets
from radojax.rados._types import Rados, TiltedRados
from radojax.rados._types import build
from radojax.rados._types import center_and_offsets
from radojax.rados._types import check_rados

__all__ = [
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
    "sample_rados",
    "save_rados",
    "shard_examples",
    "standard_errors",
    "stream_moments",
    "stream_rados",
]
