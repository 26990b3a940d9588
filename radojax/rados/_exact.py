"""Edges, and the rados of given signs."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import Layout, compiled, dot, replace
from radojax._data import Examples, read_examples
from radojax._utils import Data, checks, frames
from radojax.rados._notes import by_class, class_notes
from radojax.rados._types import Rados, build, offset_fields

_MAX_BYTES = 2**31

_edges = compiled()(Examples.edges)


def edges(X: Data, y: Data) -> Array:
    """The edges y_i·x_i, of shape (m, d).

    Args:
        X: (m, d) features.
        y: (m,) labels: ±1, 0/1 or booleans.

    Example:
        >>> print(rj.edges([[1.0, 2.0], [3.0, 4.0]], [1, 0]))
        [[ 1.  2.]
         [-3. -4.]]
    """
    examples = read_examples(X, y)
    result = _edges(examples)
    examples.explain(result, X)
    return result


def rados_from_signs(signs: Data, X: Data, y: Data) -> Rados:
    """The rados π_σ = ½ Σ_i (σ_i + y_i)·x_i: example i is included when σ_i = y_i.

    Args:
        signs: (n, m), each −1 or +1.
        X: (m, d) features.
        y: (m,) labels.

    Example:
        >>> print(rj.rados_from_signs([[1, 1], [1, -1]], [[1.0], [10.0]], [1, -1]).values)
        [[ 1.]
         [-9.]]
    """
    examples = read_examples(X, y)
    signs = checks.numeric("signs", signs)
    if signs.ndim != 2 or signs.shape[1] != len(examples.X) or not len(signs):
        raise ValueError(f"signs must have shape (n, {len(examples.X)}), got {signs.shape}.")
    with jax.ensure_compile_time_eval():
        is_wrong = not checks.is_traced(signs) and not (abs(signs) == 1).all()
    if signs.dtype == bool or is_wrong:
        seen = "booleans" if signs.dtype == bool else np.unique(checks.on_host(signs))[:10].tolist()
        raise ValueError(
            f"signs must be -1 or +1, got {seen}. σ = +1 does not mean 'included': example i is "
            "included when σ_i = y_i. From membership, pass where(included, y, -y) with y = ±1."
        )
    rados = _from_signs(signs, examples)
    examples.explain(rados.center, X)
    return replace(rados, feature_names=frames.column_names(X))


@compiled()
def _from_signs(signs: Array, examples: Examples) -> Rados:
    signs = jnp.where(jnp.abs(signs) == 1, signs.astype(examples.X.dtype), jnp.nan)
    halves = _halves(examples)
    return _rados_of(examples, halves.sum(0), dot(signs * examples.signs()[None], halves))


def all_rados(X: Data, y: Data) -> Rados:
    """All 2^m rados. Row j sums the examples i for which bit i of j is set.

    A request for more than 2 GiB is refused.

    Example:
        >>> print(rj.all_rados([[1.0], [10.0]], [1, -1]).values.ravel())
        [  0.   1. -10.  -9.]
    """
    examples = read_examples(X, y)
    m, d = examples.X.shape
    row_bytes = d * examples.X.dtype.itemsize
    if row_bytes << m > _MAX_BYTES:
        size = f"{row_bytes * 2.0 ** (m - 30):,.0f}" if m <= 60 else f"more than 2^{m - 30}"
        raise ValueError(
            f"X has {m} examples, whose 2^{m} rados would take {size} GiB; the limit is 2 GiB. "
            "Use sample_rados, or verify.equivalence, which streams them."
        )
    rados = _enumerate(examples)
    examples.explain(rados.center, X)
    return replace(rados, feature_names=frames.column_names(X))


@compiled(work=lambda examples: examples.X.size << len(examples.X))
def _enumerate(examples: Examples) -> Rados:
    halves = _halves(examples)
    offsets = jnp.zeros_like(halves[:1])
    for half in halves[:, None]:
        offsets = jnp.concatenate([offsets - half, offsets + half])
    # The last offset is the center; taking it from there makes the empty rado exactly zero.
    return replace(_rados_of(examples, offsets[-1], offsets), is_complete=True)


def _halves(examples: Examples) -> Array:
    """(m, d + 2): half of each edge, and of the edges of the classes' indicators."""
    return jnp.concatenate([examples.edges(), by_class(examples.signs())], 1) / 2


def _rados_of(examples: Examples, center: Array, offsets: Array) -> Rados:
    design, weights = examples.design, examples.weights()
    return build(
        Rados,
        center=center[:-2],
        **offset_fields(offsets),
        num_examples=examples.size(),
        least_label=examples.least_label(),
        **class_notes(design, examples.signs(), weights, Layout()).fields(),
    )
