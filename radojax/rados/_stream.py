"""Rados of data that arrives in parts."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import compiled, replace
from radojax._data import Dense, common_constants
from radojax._utils import Data, checks
from radojax.rados._batches import Batches
from radojax.rados._bits import threefry
from radojax.rados._names import align_columns
from radojax.rados._sample import METHODS, offsets_from, partial_sums, require_room_for_rados
from radojax.rados._types import Rados, build, check_rados


def merge_rados(key: Array, a: Rados, b: Rados) -> Rados:
    """Rados of the union of two disjoint sets of examples.

    Rados add row by row if their signs are independent. The rows of `b` are shuffled first, in case
    both holders sampled with one key. The shuffle depends on the numbers of examples too, so one
    key may serve a chain of merges. Named columns are aligned by name, in the order of `a`.

    Example:
        >>> key = jax.random.key(0)
        >>> a, b = (rj.sample_rados(key, [[x]], [1], 64) for x in (1.0, 10.0))
        >>> print(np.unique(rj.merge_rados(key, a, b).values))
        [ 0.  1. 10. 11.]
    """
    key, a, b = checks.key(key), check_rados(a, name="a"), check_rados(b, name="b")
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
    b = replace(b, center=b.center[order], offsets=b.offsets[:, order], feature_names=None)
    b = b if b.constants is None else replace(b, constants=b.constants[order])
    return replace(_merge(key, replace(a, feature_names=None), b), feature_names=names)


@compiled()
def _merge(key: Array, a: Rados, b: Rados) -> Rados:
    fits = a.num_examples <= checks.MAX_EXAMPLES - b.num_examples
    key = jax.random.fold_in(jax.random.fold_in(threefry(key), a.num_examples), b.num_examples)
    dtype = np.promote_types(a.center.dtype, b.center.dtype)
    has_weights = a.total_weight is not None or b.total_weight is not None
    shuffled = b.offsets[jax.random.permutation(key, len(b.offsets))]
    return build(
        Rados,
        center=jnp.where(fits, a.center.astype(dtype) + b.center.astype(dtype), jnp.nan),
        offsets=a.offsets.astype(dtype) + shuffled.astype(dtype),
        num_examples=a.num_examples + b.num_examples,
        constants=common_constants(a.constants, b.constants),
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

    def sums(
        X: np.ndarray, signs: np.ndarray, weights: np.ndarray, first: int
    ) -> tuple[Array, ...]:
        require_room_for_rados(n, X.shape[1], X.dtype)
        _check_count(first + int(np.count_nonzero(weights)))
        # Offsets scaled by √w have the covariance of w copies of the example.
        factors = signs * np.sqrt(weights) if stream.has_weights else signs * weights
        center, total = _chunk_sums(jax.random.clone(key), X, factors, np.int32(first), n, method)
        if stream.has_weights:
            center = (signs * weights) @ X / 2
        return center, total, weights.sum(dtype=np.float64)

    stream = Batches(batches)
    center, total, weight = stream.total(sums, progress)
    return Rados(
        center,
        _offsets_from(key, total, n, method),
        stream.num_rows,
        feature_names=stream.names,
        constants=stream.constants,
        total_weight=weight if stream.has_weights else None,
    )


@compiled(4, 5)
def _chunk_sums(
    key: Array, X: Array, labels: Array, first: Array, n: int, method: str
) -> tuple[Array, ...]:
    return partial_sums(key, Dense(X), labels, n, method, first, gaps=False)


_offsets_from = compiled(2, 3)(offsets_from)
