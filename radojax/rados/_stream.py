"""Rados of data that arrives in parts."""

import functools
from collections.abc import Iterable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import Layout, compiled, replace
from radojax._data import Dense
from radojax._utils import Data, checks
from radojax.rados._batches import Batches
from radojax.rados._bits import threefry
from radojax.rados._groups import GroupRados, check_groups, merge_groups
from radojax.rados._names import align_columns, reordered
from radojax.rados._notes import ClassNotes, merged_fields
from radojax.rados._sample import METHODS, offsets_from, partial_sums, require_room_for_rados
from radojax.rados._types import Rados, build, check_rados, offset_fields

R = TypeVar("R", Rados, GroupRados)


def merge_rados(key: Array, a: R, b: R) -> R:
    """Rados of the union of two disjoint sets of examples.

    Rados add row by row if their signs are independent. The rows of `b` are shuffled first, in case
    both holders sampled with one key. The shuffle depends on the numbers of examples too, so one
    key may serve a chain of merges. Named columns are aligned by name, in the order of `a`.

    Rados of groups are listed together, whatever their classes and their numbers.

    Example:
        >>> key = jax.random.key(0)
        >>> a, b = (rj.sample_rados(key, [[x]], [1], 64) for x in (1.0, 10.0))
        >>> print(np.unique(rj.merge_rados(key, a, b).values))
        [ 0.  1. 10. 11.]
    """
    key = checks.key(key)
    if isinstance(a, GroupRados) or isinstance(b, GroupRados):
        return cast(R, merge_groups(check_groups(a, name="a"), check_groups(b, name="b")))
    return cast(R, _merge_uniform(key, check_rados(a, name="a"), check_rados(b, name="b")))


def _merge_uniform(key: Array, a: Rados, b: Rados) -> Rados:
    names, (_, order) = align_columns([a.feature_names, b.feature_names], ["a", "b"])
    if a.offsets.shape != b.offsets.shape:
        raise ValueError(
            f"a and b must hold as many rados and features as each other, got {a.offsets.shape} "
            f"and {b.offsets.shape}. Sample both with the same n."
        )
    if not any(map(checks.is_traced, (a.num_examples, b.num_examples))):
        _check_count(int(a.num_examples) + int(b.num_examples))
    a.explain(np.nan)
    b.explain(np.nan)
    b = reordered(b, order)
    return replace(_merge(key, replace(a, feature_names=None), b), feature_names=names)


@compiled()
def _merge(key: Array, a: Rados, b: Rados) -> Rados:
    fits = a.num_examples <= checks.MAX_EXAMPLES - b.num_examples
    key = jax.random.fold_in(jax.random.fold_in(threefry(key), a.num_examples), b.num_examples)
    dtype = np.promote_types(a.center.dtype, b.center.dtype)
    has_weights = a.total_weight is not None or b.total_weight is not None
    shuffled = jax.random.permutation(key, len(b.offsets))
    notes = merged_fields(dtype, a, b)
    labels = [own.least_label for own in (a, b) if own.least_label is not None]
    added = {
        name: getattr(a, name).astype(dtype) + getattr(b, name)[shuffled].astype(dtype)
        for name in ("offsets", "class_offsets")[: 1 + ("class_means" in notes)]
    }
    return build(
        Rados,
        center=jnp.where(fits, a.center.astype(dtype) + b.center.astype(dtype), jnp.nan),
        least_label=functools.reduce(jnp.minimum, labels) if labels else None,
        **added,
        **notes,
        num_examples=a.num_examples + b.num_examples,
        total_weight=a.weight.astype(dtype) + b.weight.astype(dtype) if has_weights else None,
    )


def _check_count(num_examples: int) -> None:
    if num_examples > checks.MAX_EXAMPLES:
        raise ValueError(
            f"Rados can count at most {checks.MAX_EXAMPLES:,} examples, got {num_examples:,}. "
            "Use fewer."
        )


def stream_rados(
    key: Array,
    batches: Iterable[tuple[Data, ...]],
    n: int,
    *,
    method: str = "iid",
    progress: bool = False,
) -> Rados:
    """The rados that `sample_rados` gives for all the batches joined, in one pass over them.

    Batches are repacked into chunks of one size, so memory does not grow with m, and their sizes
    cost no compilations. The running sums are float64 on the host, so they do not drift.

    Args:
        key: a JAX key.
        batches: yields (X, y) or (X, y, sample_weight), of any lengths. The first batch sets the
            dtype. A weight of k gives the rados the mean and covariance of k copies of the row.
        n: the number of rados.
        method: "iid" or "hadamard", as in `sample_rados`.
        progress: whether to show a count of the examples; needs tqdm, from the `plot` extra.

    Example:
        >>> batches = ((np.ones((size, 2)), np.ones(size)) for size in (3, 5))
        >>> print(rj.stream_rados(jax.random.key(0), batches, 16).center)
        [4. 4.]
    """
    key, n = checks.key(key), checks.count("n", n)
    method = checks.choice("method", method, METHODS)

    def sums(X: np.ndarray, signs: np.ndarray, weights: np.ndarray, first: int) -> tuple:
        require_room_for_rados(n, X.shape[1], X.dtype)
        _check_count(first + int(np.count_nonzero(weights)))
        rows = X, signs, weights, np.int32(first)
        *totals, notes = _chunk_sums(jax.random.clone(key), *rows, n, method)
        return totals, notes

    stream = Batches(batches)
    (center, total), notes = stream.total(sums, progress)
    fields: dict[str, Any] = _offset_fields(key, total, n, method) | notes
    return Rados(
        center,
        num_examples=stream.num_rows,
        feature_names=stream.names,
        least_label=-(-1 in stream.least_labels),
        total_weight=notes["class_weights"].sum() if stream.has_weights else None,
        **fields,
    )


@compiled(5, 6)
def _chunk_sums(
    key: Array, X: Array, signs: Array, weights: Array, first: Array, n: int, method: str
) -> tuple[Array, Array, ClassNotes]:
    return partial_sums(key, Dense(X), signs, weights, n, method, first, False, Layout())


@compiled(2, 3)
def _offset_fields(key: Array, sums: Array, n: int, method: str) -> dict[str, Array]:
    return offset_fields(offsets_from(key, sums, n, method))
