"""Uniform rados, from data on one device or on many."""

import math

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import DTypeLike

from radojax._backend import Layout, compiled, over_rows, replace
from radojax._data import Design, Examples, constant_columns, read_examples
from radojax._utils import Data, checks, frames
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
        X: (m, d) features, dense or sparse.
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
    key, n = checks.key(key), checks.count("n", n)
    method = checks.choice("method", method, METHODS)
    examples = read_examples(X, y, mask, sparse=True)
    require_room_for_rados(n, examples.design.shape[1], examples.design.dtype)
    rados = _sample(key, examples.padded(), n, method, examples.layout)
    examples.explain(rados.center, X)
    return replace(rados, feature_names=frames.column_names(X))


def require_room_for_rados(n: int, d: int, dtype: DTypeLike) -> None:
    """Refuses too many rados. The samplers' scratch counts as 16 features at least."""
    advice = "Use a smaller n, or rado_moments, which stands for all the rados."
    checks.require_room(f"{n:,} rados of {d:,} features", (n, max(d, 16)), dtype, advice)


def _work(key: Array, examples: Examples, n: int, *_: object) -> int:
    # A look-up or a product in the sampler costs far less than a step of a solver.
    return n * math.prod(examples.design.shape) // 1024


@compiled(2, 3, 4, work=_work)
def _sample(key: Array, examples: Examples, n: int, method: str, layout: Layout) -> Rados:
    gaps = examples.mask is not None and method == "hadamard"

    def local(key: Array, design: Design, labels: Array) -> tuple[Array, Array, Array]:
        first = layout.before((labels != 0).sum() if gaps else len(labels))
        center, sums = layout.total(partial_sums(key, design, labels, n, method, first, gaps))
        return (
            center,
            offsets_from(key, sums, n, method),
            constant_columns(design, labels != 0, layout),
        )

    labels = examples.signs() * examples.weights()
    center, offsets, constants = over_rows(local, layout, key, examples.rows(), labels)
    return build(
        Rados, center=center, offsets=offsets, num_examples=examples.size(), constants=constants
    )


@compiled(3, 4, work=lambda key, design, factors, n, _: n * math.prod(design.shape) // 1024)
def sample_offsets(key: Array, design: Design, factors: Array, n: int, method: str) -> Array:
    """(n, d): ½ Σ σ_i·factors_i·x_i. Factors of √w give the covariance of w copies of each row."""
    return offsets_from(key, partial_sums(key, design, factors, n, method, 0, False)[1], n, method)


def partial_sums(
    key: Array, design: Design, labels: Array, n: int, method: str, first: Array | int, gaps: bool
) -> tuple[Array, Array]:
    """What the examples numbered from `first` add to the center and to the sums behind the offsets.

    `labels` is ±1, or 0 in rows that do not count. Parts from disjoint rows add up, whichever
    device or batch they come from.
    """
    key = _bits.threefry(key)
    if method == "hadamard":
        total, sums = _hadamard.slot_sums(key, design, labels, n, first=first, gaps=gaps)
    else:
        total, sums = _independent.edge_sums(key, design, labels, n, first)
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
        y: (m,) labels of two classes or of K, or (m, K) probabilities.
        mesh: a `jax.sharding.Mesh`.

    Returns:
        X, y and mask, sharded by rows, for the samplers and the fits to examples.

    Example:
        >>> mesh = jax.make_mesh((jax.device_count(),), ("rows",))
        >>> X, y, mask = rj.shard_examples([[1.0], [2.0], [3.0]], [1, 0, 1], mesh)
        >>> print(rj.sample_rados(jax.random.key(0), X, y, 4, mask=mask).num_examples)
        3
    """
    examples = read_examples(X, y, num_classes=np.shape(y)[1] if np.ndim(y) == 2 else 2)
    checks.require_finite("X", examples.X, source=X)  # The labels are for each fit to judge.
    m, here = len(examples.X), len(mesh.local_devices)
    per_device = -(-m // here)
    if mesh.is_multi_process:
        from jax.experimental import multihost_utils

        per_device = int(multihost_utils.process_allgather(np.int32(per_device)).max())
    sharding = NamedSharding(mesh, PartitionSpec(mesh.axis_names))

    def spread(array: Data) -> Array:
        padding = [(0, per_device * here - m)] + [(0, 0)] * (array.ndim - 1)
        return jax.make_array_from_process_local_data(sharding, np.pad(array, padding))

    return spread(examples.X), spread(examples.labels), spread(np.ones(m, bool))
