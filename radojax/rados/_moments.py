"""The exact mean and covariance of all 2^m rados."""

import dataclasses
from collections.abc import Iterable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import STATIC, AnyArray, Layout, assign, compiled, over_rows, pytree, replace
from radojax._data import Design, Examples, read_examples
from radojax._utils import Data, Names, checks, frames
from radojax.pairs import LOG_EXP
from radojax.rados._batches import Batches
from radojax.rados._names import align_columns, read_names, reordered
from radojax.rados._notes import ClassNotes, class_notes, merged_fields
from radojax.rados._types import build, described, read_constants


@pytree
@dataclasses.dataclass(frozen=True, eq=False, init=False, repr=False)
class Moments:
    """The mean and covariance of a rado that holds example i, of weight w_i, with probability p_i.

    Uniform rados have p_i = ½. Rados tilted at θ have p_i = sigmoid(−θ·y_i·x_i); their center is
    minus the gradient of the logistic loss, and their covariance is its Hessian.

    Attributes:
        center: (d,), Σ w_i·p_i·y_i·x_i.
        covariance: (d, d), Σ w_i·p_i·(1 − p_i)·x_i·x_iᵀ.
        total_weight: Σ w_i.
        theta: (d,), the point that they are tilted at, or None if they are uniform.
        feature_names: the columns' names if they came from a DataFrame, else None. Static.
        constants: (d,), as in `Rados`, and so are the four notes on the classes.

    Example:
        >>> print(rj.Moments([1.0], [[0.5]], 2).total_weight)
        2.0
    """

    center: Array
    covariance: Array
    total_weight: Array
    theta: Array | None = None
    feature_names: Names = dataclasses.field(default=None, metadata=STATIC)
    constants: Array | None = None
    class_sizes: Array | None = None
    class_weights: Array | None = None
    class_means: Array | None = None
    class_spreads: Array | None = None

    _omitted_if_none = ("theta", "feature_names", "constants", *ClassNotes._fields)

    def __init__(
        self,
        center: Data,
        covariance: Data,
        total_weight: Data,
        *,
        theta: Data | None = None,
        feature_names: Iterable[str] | None = None,
        constants: Data | None = None,
        class_sizes: Data | None = None,
        class_weights: Data | None = None,
        class_means: Data | None = None,
        class_spreads: Data | None = None,
    ) -> None:
        covariance = checks.floats("covariance", covariance)
        center = checks.vector("center", center).astype(covariance.dtype)
        d, dtype = len(center), center.dtype
        if covariance.shape != (d, d):
            raise ValueError(f"covariance must have shape ({d}, {d}), got {covariance.shape}.")
        assign(
            self,
            center=center,
            covariance=covariance,
            total_weight=jnp.asarray(checks.positive("total_weight", total_weight), dtype),
            theta=None if theta is None else checks.vector("theta", theta, size=d).astype(dtype),
            feature_names=read_names(feature_names, d),
            constants=read_constants(constants, center),
            **ClassNotes.read(center, class_sizes, class_weights, class_means, class_spreads),
        )

    def __repr__(self) -> str:
        return described(
            self, "covariance", weight=self.total_weight, tilted=self.theta is not None
        )

    def explain(self, result: AnyArray | float) -> None:
        """Raises on concrete NaN or inf in these moments, unless `result` is finite."""
        if not checks.is_clean(result):
            checks.require_finite("moments.center", self.center)
            checks.require_finite("moments.covariance", self.covariance)


def rado_moments(
    X: Data,
    y: Data,
    *,
    theta: Data | None = None,
    sample_weight: Data | None = None,
    mask: Data | None = None,
) -> Moments:
    """The exact moments of all 2^m rados, in O(m·d²): less than a sample of 8d rados costs.

    They are differentiable in X, θ and the weights. If X is sharded by rows, only the sums cross
    between devices. Moments carry no formal privacy guarantee.

    Args:
        X: (m, d) features, dense or sparse.
        y: (m,) labels: ±1, 0/1 or booleans.
        theta: (d,), the point to tilt the rados at; by default they are uniform.
        sample_weight: (m,); a weight of k is k copies of the row.
        mask: (m,) booleans; rows where it is False are left out.

    Example:
        >>> moments = rj.rado_moments([[1.0], [3.0]], [1, -1])
        >>> print(moments.center, moments.covariance)
        [-1.] [[2.5]]
    """
    examples = read_examples(X, y, mask, sample_weight, sparse=True)
    d, dtype = examples.design.shape[1], examples.design.dtype
    advice = "Use fewer features, or fit_examples, which needs no such matrix."
    checks.require_room(f"The covariance of {d:,} features", (d, d), dtype, advice)
    if theta is not None:
        theta = checks.vector("theta", theta, size=d, names=frames.column_names(X)).astype(dtype)
    moments = _moments(examples.padded(), theta, examples.layout)
    examples.explain(moments.center, X)
    if not checks.is_traced(moments.covariance) and not checks.is_clean(moments.covariance):
        raise ValueError(f"The squares of X overflow {dtype}. Rescale its columns, or use float64.")
    return replace(moments, feature_names=frames.column_names(X))


def tilted_moments(design: Design, slopes: Array, curvatures: Array) -> tuple[Array, Array]:
    """The center and the covariance, from a loss's derivatives in each row's score."""
    return -design.transpose_times(slopes), design.gram(curvatures)


@compiled(2)
def _moments(examples: Examples, theta: Array | None, layout: Layout) -> Moments:
    def local(theta: Array | None, design: Design, signs: Array, weights: Array) -> tuple:
        z = jnp.zeros_like(signs) if theta is None else signs * design.times(theta)
        one = jnp.ones((), z.dtype)
        slopes = weights * signs * LOG_EXP.slopes_at(z, one)
        sums = tilted_moments(design, slopes, weights * LOG_EXP.curvatures_at(z, one))
        notes = class_notes(design, signs, weights, layout)
        return *layout.total((*sums, weights.sum())), notes

    rows = examples.rows(), examples.signs(), examples.weights()
    center, covariance, total, notes = over_rows(local, layout, theta, *rows)
    covariance = jnp.where(jnp.isfinite(center).all(), (covariance + covariance.T) / 2, jnp.nan)
    return build(
        Moments,
        center=center,
        covariance=covariance,
        total_weight=total,
        theta=theta,
        **notes.fields(),
    )


def merge_moments(*parts: Moments) -> Moments:
    """The moments of the union of disjoint sets of examples. Named columns are aligned by name.

    The parts must all be uniform, or all be tilted at one θ.

    Example:
        >>> parts = rj.rado_moments([[1.0]], [1]), rj.rado_moments([[3.0]], [-1])
        >>> print(rj.merge_moments(*parts).covariance)
        [[2.5]]
    """
    if not parts:
        raise ValueError("merge_moments needs at least one part.")
    owners = [f"part {number}" for number in range(len(parts))]
    for part, owner in zip(parts, owners, strict=True):
        check_moments(part, name=owner).explain(np.nan)
    names, orders = align_columns([part.feature_names for part in parts], owners)
    merged, *others = (reordered(part, order) for part, order in zip(parts, orders, strict=True))
    for part, owner in zip(others, owners[1:], strict=True):
        if part.center.shape != merged.center.shape:
            raise ValueError(
                f"{owner} has {len(part.center)} features, but part 0 has {len(merged.center)}."
            )
        if not _may_be_equal(part.theta, merged.theta):
            raise ValueError(
                f"{owner} and part 0 are not tilted at the same theta, so they do not add. Give "
                "every part one theta, or none."
            )
        merged = _add(merged, part)
    return replace(merged, feature_names=names)


def _may_be_equal(a: Array | None, b: Array | None) -> bool:
    if a is None or b is None:
        return a is b
    return checks.is_traced(a) or checks.is_traced(b) or np.array_equal(a, b)


@compiled()
def _add(a: Moments, b: Moments) -> Moments:
    dtype = np.promote_types(a.center.dtype, b.center.dtype)
    same_tilt = True if a.theta is None else jnp.all(a.theta == b.theta)

    def total(name: str) -> Array:
        both = getattr(a, name).astype(dtype) + getattr(b, name).astype(dtype)
        return jnp.where(same_tilt, both, jnp.nan)

    return build(
        Moments,
        **{name: total(name) for name in ("center", "covariance", "total_weight")},
        theta=None if a.theta is None else a.theta.astype(dtype),
        **merged_fields(dtype, a, b),
    )


def stream_moments(
    batches: Iterable[tuple[Data, ...]], *, theta: Data | None = None, progress: bool = False
) -> Moments:
    """The moments that `rado_moments` gives for all the batches joined, in one pass over them.

    Memory does not grow with m, and the running sums are float64 on the host, so they do not drift.

    Args:
        batches: yields (X, y) or (X, y, sample_weight), dense and of any lengths.
        theta: (d,), the point to tilt the rados at; by default they are uniform.
        progress: whether to show a count of the examples; needs tqdm, from the `plot` extra.

    Example:
        >>> batches = ((np.ones((size, 1)), np.ones(size)) for size in (3, 5))
        >>> print(rj.stream_moments(batches).covariance)
        [[2.]]
    """

    def tilt() -> tuple[Array, Array]:
        return frames.by_name("theta", theta, stream.names)

    def sums(
        X: np.ndarray, labels: np.ndarray, weights: np.ndarray, first: int
    ) -> tuple[Sequence[AnyArray], ClassNotes | None]:
        moments = rado_moments(X, labels, theta=tilt(), sample_weight=weights)
        return (moments.center, moments.covariance, moments.total_weight), ClassNotes.of(moments)

    stream = Batches(batches)
    totals, notes = stream.total(sums, progress)
    return Moments(*totals, theta=tilt(), feature_names=stream.names, **notes)


def check_moments(moments: object, *, name: str = "moments") -> Moments:
    """Refuses anything but one set of moments."""
    if not isinstance(moments, Moments):
        raise TypeError(f"{name} must be Moments from rado_moments, got {type(moments).__name__}.")
    if np.ndim(moments.center) != 1:
        raise ValueError(f"{name} is a batch, of shape {moments.center.shape}; use jax.vmap.")
    return moments
