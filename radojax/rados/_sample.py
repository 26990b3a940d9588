"""Uniform rados, from data on one device or on many."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import DTypeLike

from radojax._backend import Layout, compiled, over_rows, power, replace
from radojax._data import Design, Examples, read_examples
from radojax._utils import Data, checks, frames
from radojax.rados import _bits, _hadamard, _independent
from radojax.rados._notes import ClassNotes, Pivot, center_and_notes, class_shares, deviation_sums
from radojax.rados._types import Rados, build, offset_fields

METHODS = ("iid", "hadamard")


def sample_rados(
    key: Array,
    X: Data,
    y: Data,
    n: int,
    *,
    method: str = "iid",
    mask: Data | None = None,
    sample_weight: Data | None = None,
) -> Rados:
    """Draws n rados, each the sum of the edges y·x over a uniformly random subset.

    The result also notes each class's weight, and its mean and spread in each column. It is
    differentiable in X and the weights. If X is sharded by rows, each device sums its own, and only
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
        sample_weight: (m,); a weight of k gives the rados the mean and covariance of k copies of
            the row.

    Example:
        >>> rados = rj.sample_rados(jax.random.key(0), [[1.0], [10.0]], [1, -1], 100)
        >>> print(np.unique(rados.values))
        [-10.  -9.   0.   1.]
    """
    key, n = checks.key(key), checks.count("n", n)
    method = checks.choice("method", method, METHODS)
    examples = read_examples(X, y, mask, sample_weight, sparse=True)
    require_room_for_rados(n, examples.design.shape[1], examples.design.dtype)
    rados = _sample(key, examples.padded(), n, method, examples.layout, sample_weight is not None)
    examples.explain(rados.center, X)
    return replace(rados, feature_names=frames.column_names(X))


def require_room_for_rados(n: int, d: int, dtype: DTypeLike) -> None:
    """Refuses too many rados. The samplers' scratch counts as 16 features at least."""
    advice = "Use a smaller n, or rado_moments, which stands for all the rados."
    checks.require_room(f"{n:,} rados of {d:,} features", (n, max(d, 16)), dtype, advice)


def _work(key: Array, examples: Examples, n: int, *_: object) -> int:
    # A look-up or a product in the sampler costs far less than a step of a solver.
    return n * math.prod(examples.design.shape) // 1024


@compiled(2, 3, 4, 5, work=_work)
def _sample(
    key: Array, examples: Examples, n: int, method: str, layout: Layout, has_weights: bool
) -> Rados:
    gaps = (examples.mask is not None or has_weights) and method == "hadamard"

    def local(key: Array, design: Design, signs: Array, weights: Array) -> Rados:
        first = layout.before((weights != 0).sum() if gaps else len(signs))
        center, sums, notes = partial_sums(
            key, design, signs, weights, n, method, first, gaps, layout
        )
        return build(
            Rados,
            center=center,
            **offset_fields(offsets_from(key, sums, n, method)),
            num_examples=notes.class_sizes.sum(dtype=np.int32),
            total_weight=notes.class_weights.sum() if has_weights else None,
            **notes.fields(),
        )

    rados = over_rows(local, layout, key, examples.rows(), examples.signs(), examples.weights())
    return replace(rados, least_label=examples.least_label())


@compiled(3, 4, work=lambda key, design, weights, n, _: n * math.prod(design.shape) // 1024)
def sample_offsets(key: Array, design: Design, weights: Array, n: int, method: str) -> Array:
    """(n, d): ½ Σ σ_i·√weights_i·x_i, which has the covariance of that many copies of each row."""
    sums = partial_sums(key, design, jnp.ones_like(weights), weights, n, method, 0, False, Layout())
    return offsets_from(key, sums[1], n, method)[:, :-2]


def partial_sums(
    key: Array,
    design: Design,
    signs: Array,
    weights: Array,
    n: int,
    method: str,
    first: Array | int,
    gaps: bool,
    layout: Layout,
) -> tuple[Array, Array, ClassNotes]:
    """The center, the sums behind the offsets, and the notes, of the rows numbered from `first`.

    The sums have two more columns, for the classes' indicators. Parts from disjoint rows add up,
    whichever device or batch they come from.
    """
    key, factors = _bits.threefry(key), signs * power(weights, 0.5)
    shares, pivot = class_shares(signs, weights), Pivot.of(design, weights != 0)
    if method == "hadamard":
        sums, deviations = _hadamard.slot_sums(
            key, design, factors, shares, pivot, n, first=first, gaps=gaps
        )
    else:
        sums = _independent.edge_sums(key, design, factors, n, first)
        deviations = deviation_sums(design, shares, pivot)
    center, notes = center_and_notes(shares, pivot, deviations, layout)
    return center, layout.total(sums / 2), notes


def offsets_from(key: Array, sums: Array, n: int, method: str) -> Array:
    """The (n, d + 2) offsets, from the sums over all the rows."""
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
