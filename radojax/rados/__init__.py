"""Making, combining and storing rados."""

from radojax.rados._exact import all_rados, edges, rados_from_signs
from radojax.rados._files import load_rados, save_rados
from radojax.rados._sample import sample_rados, shard_examples
from radojax.rados._stream import merge_rados, stream_rados
from radojax.rados._types import Rados, TiltedRados

__all__ = [
    "Rados",
    "TiltedRados",
    "all_rados",
    "edges",
    "load_rados",
    "merge_rados",
    "rados_from_signs",
    "sample_rados",
    "save_rados",
    "shard_examples",
    "stream_rados",
]
