"""What the holder notes of each class, since a sample of rados would only estimate it."""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import Layout, norm, ops, power, ratio, xp
from radojax._data import Dense, Design, Reader, Sparse, striped_sums
from radojax._utils import Data, checks

_SAMPLED_ROWS = 16
_PARTS = 2  # Adding these parts of a stripe keeps the totals small enough for the cache too.
_STRIPE = 2**17  # The numbers in a stripe of rows that stays in the cache.


class ClassNotes(NamedTuple):
    """The negative class, then the positive. The names are those of the fields of `Rados`."""

    class_sizes: Array
    class_weights: Array
    class_means: Array
    class_spreads: Array

    @classmethod
    def of(cls, rados: object) -> Self | None:
        """The notes on rados or moments, if they have any."""
        fields = [getattr(rados, name) for name in cls._fields]
        return None if fields[0] is None else cls(*fields)

    @classmethod
    def read(cls, center: Array, *given: Data | None) -> dict[str, Array | None]:
        """A constructor's arguments by name, checked against the center."""
        if all(value is None for value in given):
            return dict.fromkeys(cls._fields)
        fields: dict[str, Array | None] = {}
        for name, value in zip(cls._fields, given, strict=True):
            if value is None:
                raise ValueError(f"Give all of {', '.join(cls._fields)}, or none; {name} is None.")
            by_column = center.shape[-1:] if name in ("class_means", "class_spreads") else ()
            values = read_field(name, value, (*center.shape[:-1], 2, *by_column), center.dtype)
            is_known = name != "class_means" and not checks.is_traced(values)
            if is_known and (checks.on_host(values) < 0).any():
                raise ValueError(f"{name} must be non-negative, got {values}.")
            fields[name] = jnp.asarray(value, np.int32) if name == "class_sizes" else values
        return fields

    def fields(self) -> dict[str, Array]:
        """The notes by name, with the `constants` that they show."""
        _, weights, means, spreads = ops.stop_gradient(self)
        value = xp.where(weights[0] > 0, means[0], means[1])
        holds = ((means == value[None]) & (spreads == 0)) | (weights == 0)[:, None]
        return self._asdict() | {"constants": xp.where(holds.all(0), value, 0)}

    @classmethod
    def merged(cls, parts: "ClassNotes") -> Self:
        """The notes on all the rows, from those on disjoint parts along a first axis."""
        sizes, weights, means, spreads = parts
        total = weights.sum(0)
        shares = ratio(weights, total[None])[..., None]
        # Measured from the heaviest part's mean, a constant column keeps a spread of exactly 0.
        heaviest = xp.take_along_axis(means, weights.argmax(0)[None, :, None], 0)
        gaps = xp.where(shares > 0, means - heaviest, 0)
        move = (shares * gaps).sum(0)
        both = xp.concatenate([spreads, gaps - move[None]]) * power(xp.tile(shares, (2, 1, 1)), 0.5)
        return cls(sizes.sum(0, dtype=sizes.dtype), total, heaviest[0] + move, norm(both, 2, 0))


def merged_fields(dtype: np.dtype, a: Any, b: Any) -> dict[str, Array]:
    """The notes and the constants of the union of two sets of rados or moments, by name."""
    first, second = ClassNotes.of(a), ClassNotes.of(b)
    if first is None or second is None:
        if a.constants is None or b.constants is None:
            return {}
        return {"constants": xp.where(a.constants == b.constants, a.constants, 0).astype(dtype)}
    sizes, *others = map(xp.stack, zip(first, second, strict=True))
    return ClassNotes.merged(ClassNotes(sizes, *(own.astype(dtype) for own in others))).fields()


def read_field(name: str, value: Data, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """A finite float array of one shape."""
    values = checks.floats(name, value).astype(dtype)
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got {values.shape}.")
    checks.require_finite(name, values)
    return values


class Pivot(NamedTuple):
    """Rows are summed less `origin`, and squared times `unit`, lest they cancel or overflow."""

    origin: Array
    unit: Array

    @classmethod
    def of(cls, design: Design, counted: Array) -> Self:
        m = design.shape[0]
        counted = jax.lax.optimization_barrier(counted)  # XLA takes minutes to fold a constant.
        spaced = np.linspace(0, m - 1, _SAMPLED_ROWS).astype(np.int32)
        # This is `counted.argmax()`, which XLA does not vectorise.
        earliest = jnp.where(counted, jnp.arange(m, dtype=jnp.int32), m - 1).min()
        rows = jnp.where(counted[spaced], spaced, earliest)
        sample = jax.lax.stop_gradient(design).take_rows(rows)
        # The entry nearest to the mean is no outlier, and keeps sums of integers exact.
        nearest = jnp.abs(sample - sample.mean(0, keepdims=True)).argmin(0)
        sizes = jnp.abs(sample).max(0)
        unit = 1 / ops.round_mantissa(jnp.clip(jnp.where(sizes > 0, sizes, 1), 1e-30, 1e30), 0)
        return cls(jnp.take_along_axis(sample, nearest[None], 0)[0], unit)


def class_shares(signs: Array, weights: Array) -> Array:
    """(m, 2): each row's weight, in the column of its class."""
    return (weights / 2)[:, None] * (1 + signs[:, None] * jnp.array([[-1, 1]], signs.dtype))


def deviation_terms(read: Reader, width: int, pivot: Pivot) -> list[tuple[Array, Array]]:
    """A stripe's terms of the classes' sums and sums of squares. `read` gives rows and shares.

    The stripe's equal parts are added, and the few rows that are left come second.
    """

    def terms(start: int, size: int) -> tuple[Array, Array]:
        rows, shares = read(start, size)
        gaps, u = rows - origin, rows * unit - origin * unit
        return gaps[:, None] * shares[:, :, None], (u * u)[:, None] * shares[:, :, None]

    origin, unit = pivot.origin[None], pivot.unit[None]
    size, left = divmod(width, _PARTS)
    parts = (terms(k * size, size) for k in range(_PARTS))
    return [
        jax.tree.map(lambda *values: functools.reduce(jnp.add, values), *parts),
        terms(width - left, left),
    ]


def summed_terms(terms: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """(2, d) each, from the `striped_sums` of `deviation_terms`."""
    return jax.tree.map(lambda parts, left: parts.sum(0) + left.sum(0), *terms)


def deviation_sums(design: Design, shares: Array, pivot: Pivot) -> tuple[Array, Array]:
    """(2, d) each: the sums of `deviation_terms`."""
    if isinstance(design, Sparse):
        return design.deviations(shares, *pivot)
    assert isinstance(design, Dense)
    m, d = design.shape
    width = min(-(-_STRIPE // d), m)
    return summed_terms(striped_sums(deviation_terms, width, design, shares, pivot))


def center_and_notes(
    shares: Array, pivot: Pivot, deviations: tuple[Array, Array], layout: Layout
) -> tuple[Array, ClassNotes]:
    """Inside `over_rows`: half the sum of the edges, and the notes, from `deviation_sums`."""
    (sums, squares), (origin, unit) = deviations, pivot
    # Sums along a contiguous axis vectorise.
    sizes = jnp.stack([(shares[:, k] != 0).sum(dtype=jnp.int32) for k in (0, 1)])
    weights = jnp.stack([shares[:, k].sum() for k in (0, 1)])
    center = ((weights[1] - weights[0]) * origin + sums[1] - sums[0]) / 2
    move = ratio(sums, weights[:, None])
    variances = jnp.maximum(ratio(squares, weights[:, None]) - jnp.square(move * unit[None]), 0)
    means = jnp.where(weights[:, None] != 0, origin[None] + move, 0)
    notes = ClassNotes(sizes, weights, means, power(variances, 0.5) / unit[None])
    if layout.axes:
        notes = ClassNotes.merged(layout.gathered(notes))
    return layout.total(center), notes


def class_notes(design: Design, signs: Array, weights: Array, layout: Layout) -> ClassNotes:
    """Inside `over_rows`: the notes, in a pass of their own."""
    shares, pivot = class_shares(signs, weights), Pivot.of(design, weights != 0)
    return center_and_notes(shares, pivot, deviation_sums(design, shares, pivot), layout)[1]


def by_class(factors: Array) -> Array:
    """(m, 2): the edges of the classes' indicator columns, from the rows' signed factors."""
    return jnp.stack([jnp.minimum(factors, 0), jnp.maximum(factors, 0)], 1)
