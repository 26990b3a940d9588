"""Uniform rados, from data on one device or on many."""

import functools

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from radojax import _checks, _examples
from radojax._checks import Data
from radojax._examples import Examples
from radojax._sharding import Layout, layout_of, over_rows
from radojax.rados import _bits, _hadamard, _independent
from radojax.rados._types import Rados, build

METHODS = ("iid", "hadamard")


def sample_rados(
    key: Array, X: Data, y: Data, n: int, *, method: str = "iid", mask: Data | None = None
) -> Rados:
    """Draws n rados, each the sum of the edges y·x over a uniformly random subset.

    The result is differentiable in X. If X is sharded by rows, each device sums its own, and only
    rado-sized arrays cross between devices.

    Rados carry no formal privacy guarantee. Keep the key secret: with it and n ≥ m, X can be solved
    for. Hadamard rados disclose sums of about m/n edges even without it.

    Args:
        key: a JAX key.
        X: (m, d) features.
        y: (m,) labels: ±1, 0/1 or booleans.
        n: the number of rados; static under `jit`.
        method: "iid" draws independent subsets, in O(nmd). "hadamard" makes one pass over the data,
            in O(md + nd log n); its subsets are uniform but not independent.
        mask: (m,) booleans; rows where it is False are left out.

    Example:
        >>> rados = rj.sample_rados(jax.random.key(0), [[1.0], [10.0]], [1, -1], 100)
        >>> print(np.unique(rados.values))
        [-10.  -9.   0.   1.]
    """
    key, n = _checks.key(key), _checks.count("n", n)
    method = _checks.choice("method", method, METHODS)
    examples = _examples.read(X, y, mask)
    rados = _sample(key, examples, n, method, layout_of(examples.X))
    examples.explain(rados.center, X)
    return rados


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _sample(key: Array, examples: Examples, n: int, method: str, layout: Layout) -> Rados:
    gaps = examples.mask is not None and method == "hadamard"

    def local(key: Array, X: Array, labels: Array) -> tuple[Array, Array]:
        first = layout.before((labels != 0).sum() if gaps else len(X))
        center, sums = layout.total(partial_sums(key, X, labels, n, method, first, gaps))
        return center, offsets_from(key, sums, n, method)

    center, offsets = over_rows(local, layout, key, examples.rows(), examples.signs())
    return build(Rados, center=center, offsets=offsets, num_examples=examples.size())


def partial_sums(
    key: Array, X: Array, labels: Array, n: int, method: str, first: Array | int, gaps: bool
) -> tuple[Array, Array]:
    """What the examples numbered from `first` add to the center and to the sums behind the offsets.

    Parts from disjoint rows add up, whichever device or batch they come from.
    """
    key = _bits.threefry(key)
    if method == "hadamard":
        total, sums = _hadamard.slot_sums(key, X, labels, n, first=first, gaps=gaps)
    else:
        edges = X * labels[:, None]
        total, sums = edges.sum(0), _independent.signed_sums(key, edges, n, first=first)
    return total / 2, sums / 2


def offsets_from(key: Array, sums: Array, n: int, method: str) -> Array:
    """The (n, d) offsets, from the sums over all the rows."""
    return _hadamard.transform(key, sums, n) if method == "hadamard" else sums


def shard_examples(X: Data, y: Data, mesh: Mesh) -> tuple[Array, Array, Array]:
    """Spreads any number of rows over all the devices of a mesh.

    JAX shards only what divides evenly, so this pads the rows and returns a mask for the padding.
    With several processes, each passes its own rows, and their counts may differ.

    Args:
        X: (m, d) features on the host.
        y: (m,) labels.
        mesh: a `jax.sharding.Mesh`.

    Returns:
        X, y and mask, sharded by rows, for `sample_rados` or `fit_tilted`.

    Example:
        >>> mesh = jax.make_mesh((jax.device_count(),), ("rows",))
        >>> X, y, mask = rj.shard_examples([[1.0], [2.0], [3.0]], [1, 0, 1], mesh)
        >>> print(rj.sample_rados(jax.random.key(0), X, y, 4, mask=mask).num_examples)
        3
    """
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        examples = _examples.read(X, y)
    examples.explain(np.nan, X)
    m, here = len(examples.X), len(mesh.local_devices)
    per_device = -(-m // here)
    if mesh.is_multi_process:
        from jax.experimental import multihost_utils

        per_device = int(multihost_utils.process_allgather(np.int32(per_device)).max())
    sharding = NamedSharding(mesh, PartitionSpec(mesh.axis_names))

    def spread(array: Data) -> Array:
        padding = [(0, per_device * here - m)] + [(0, 0)] * (array.ndim - 1)
        return jax.make_array_from_process_local_data(sharding, np.pad(array, padding))

    return spread(examples.X), spread(examples.y), spread(np.ones(m, bool))
