"""What rados or their moments say of the two classes."""

import math
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from radojax._backend import NUMPY, TRUE, cholesky, dot, eps, norm, ops, power, ratio, replace, xp
from radojax._utils import checks
from radojax.rados._moments import Moments
from radojax.rados._notes import ClassNotes
from radojax.rados._types import Rados
from radojax.regularizers import FreeIntercept, Regularizer

# A column's estimated mean square counts as 1 if it is within this many standard errors of that.
_STANDARD_ERRORS = 6

# A variance that is under this many rounding units of the mean square has lost its digits.
_LEAST_VARIANCE = 64

# Without notes, the noise in the classes' means must be harmless, or under a share of their
# distance. Noise of this size raises the log loss by 2% at most.
_HARMLESS_NOISE, _NOISE_SHARE = 0.1, 0.2
_LEAST_RADOS = 16  # Fewer say too little even of one column's spread.


def with_named_intercept(
    rados: Rados | Moments, regularizer: Regularizer | None
) -> Rados | Moments:
    """Marks the last column as constant if `FreeIntercept` names it and the rados do not say."""
    if rados.constants is not None or not isinstance(regularizer, FreeIntercept):
        return rados
    if isinstance(rados, Moments):
        square, error = 4 * rados.covariance[-1, -1] / rados.total_weight, 0.0
    else:
        square = (
            4 * xp.square(rados.offsets[:, -1]).mean() / rados.weight.astype(rados.center.dtype)
        )
        error = _STANDARD_ERRORS * (2 / len(rados.offsets)) ** 0.5
    # Its sign does not matter: the other one only swaps the names of the classes.
    value = ops.stop_gradient(xp.where(xp.abs(square - 1) <= error, 1, xp.sqrt(square)))
    return replace(rados, constants=ops.set_at(xp.zeros_like(rados.center), -1, value))


def may_have_intercept(rados: Rados | Moments) -> bool:
    """False if they are known to have no constant column."""
    constants = rados.constants
    return constants is not None and (
        checks.is_traced(constants) or bool(np.asarray(constants).any())
    )


class Classes(NamedTuple):
    """The negative and the positive class, from the holder's notes or else from a constant column.

    With neither, the edges count as one class: the rows x and −x stand for the same edge.

    Attributes:
        intercept: (d,), the weights that give every row the score 1; 0 if there are none, or if
            one class has no rows.
        shares: (2,), of the total weight.
        means: (2, d).
        spreads: (2, d), each column's standard deviation within each class.
        root: (r, d), whose Gram matrix is the covariance within the classes, or an estimate of it.
        is_sound: False if rounding or the sample's noise would swamp a fit.
        sizes: (2,), the numbers of rows; None without notes.
    """

    intercept: Array
    shares: Array
    means: Array
    spreads: Array
    root: Array
    is_sound: Array
    sizes: Array | None

    @classmethod
    def of(cls, rados: Rados | Moments) -> "Classes":
        intercept, notes, weight = _intercept(rados), ClassNotes.of(rados), total_weight(rados)
        if notes is None:
            shares, means = _inferred(rados, intercept)
        else:
            shares, means = notes.class_weights / weight, notes.class_means
        if isinstance(rados, Moments):
            root, is_sound = _root_of_moments(rados, shares, means)
        elif rados.class_offsets is None:
            root, is_sound = _root_without_notes(rados, intercept, shares, means)
        else:
            centred = rados.offsets - dot(rados.class_offsets, means)
            root, is_sound = centred * xp.sqrt(4 / (len(centred) * weight)), TRUE
        spreads = xp.stack([norm(root, 2, 0)] * 2) if notes is None else notes.class_spreads
        return cls(intercept, shares, means, spreads, root, is_sound, rados.class_sizes)

    @property
    def difference(self) -> Array:
        """(d,): the positive class's mean row less the negative's."""
        return self.means[1] - self.means[0]

    @property
    def imbalance(self) -> Array:
        """From 0 for classes of equal weight to 1 for a single class."""
        return xp.abs(self.shares[1] - self.shares[0])

    @property
    def pooled_spreads(self) -> Array:
        """(d,): the columns' standard deviations within the classes."""
        return norm(power(self.shares, 0.5)[:, None] * self.spreads, 2, 0)


def require_sound(rados: Rados | Moments, result: Array) -> None:
    """Raises if a concrete result is not finite because the `Classes` behind it are not sound."""
    if checks.is_clean(result) or any(map(checks.is_traced, jax.tree.leaves(rados))):
        return
    with NUMPY.activated():
        if Classes.of(jax.tree.map(np.asarray, rados)).is_sound:
            return
    if isinstance(rados, Moments):
        raise ValueError(
            f"In {rados.center.dtype}, these moments have no digits left for the spread of some "
            "column. Subtract the columns' means before taking moments, or use float64."
        )
    n, d = rados.offsets.shape
    raise ValueError(
        f"These rados have no notes on the classes, and {n:,} rados of {d:,} columns are too few "
        "to estimate them: their noise would swamp the result. Sample again with sample_rados, "
        "which notes the classes, or use many more rados."
    )


def _intercept(rados: Rados | Moments) -> Array:
    center = rados.center
    constants = xp.zeros_like(center) if rados.constants is None else rados.constants
    constants = ops.stop_gradient(constants)
    is_last = (constants != 0) & (xp.cumsum((constants != 0)[::-1])[::-1] == 1)
    intercept = ratio(is_last.astype(center.dtype), constants)
    if rados.class_weights is not None:
        return xp.where((rados.class_weights > 0).all(), intercept, 0)
    mean_label = 2 * dot(intercept, center) / total_weight(rados)
    return xp.where(xp.abs(mean_label) < 1 - 4 * eps(center), intercept, 0)


def _inferred(rados: Rados | Moments, intercept: Array) -> tuple[Array, Array]:
    """The shares and the means. A constant column's center gives Σ y, and its covariance Σ x."""
    edge = 2 * rados.center / total_weight(rados)
    if isinstance(rados, Moments):
        products = dot(rados.covariance, intercept)
    else:
        products = dot(dot(rados.offsets, intercept), rados.offsets)
    mean, signs = ratio(products, dot(intercept, products)), xp.array([-1, 1], edge.dtype)
    shares = (1 + signs * dot(intercept, edge)) / 2
    return shares, (mean[None] + signs[:, None] * edge[None]) / (2 * shares[:, None])


def _root_without_notes(
    rados: Rados, intercept: Array, shares: Array, means: Array
) -> tuple[Array, Array]:
    """The sample's covariance, less the part between the classes; and whether it is sound."""
    (n, d), product = rados.offsets.shape, shares.prod()
    centred = rados.offsets - dot(rados.offsets, intercept)[:, None] * dot(shares, means)[None]
    root = centred * xp.sqrt(4 / (n * total_weight(rados)))
    # The sample's error in the difference of the class means, as a squared Mahalanobis length.
    noise = d * xp.square((shares[1] - shares[0]) / product) / (4 * n)
    if n <= d + 1:  # Too few rados to estimate the part between the classes.
        return root, (noise <= _HARMLESS_NOISE) & (n >= _LEAST_RADOS)
    gram, between = dot(root.T, root), xp.sqrt(product) * (means[1] - means[0])
    lower, sizes = _cholesky(gram, ops.diagonal(gram))
    coefficients = dot(root, ops.cho_solve(lower, between / sizes) / sizes)
    explained = dot(coefficients, coefficients)
    # The center is exact and the sample's covariance is not, so the difference could be indefinite.
    # This is the largest share of any direction's variance that the classes may explain.
    most = 1 - min(0.5, math.sqrt(2 / n) + d / n)
    shrink = ratio(1 - xp.sqrt(1 - xp.minimum(explained, most)), explained)
    signal = xp.minimum(explained, 1) * (1 - d / n) / product
    is_sound = (noise <= xp.maximum(_HARMLESS_NOISE, _NOISE_SHARE * signal)) & (n >= _LEAST_RADOS)
    return root - shrink * coefficients[:, None] * dot(coefficients, root)[None], is_sound


def _root_of_moments(moments: Moments, shares: Array, means: Array) -> tuple[Array, Array]:
    """A root of the covariance within the classes, and whether every column still has digits."""
    second, mean = 4 * moments.covariance / moments.total_weight, dot(shares, means)
    squares = ops.diagonal(second)
    is_flat = squares == 0
    if moments.constants is not None:
        is_flat |= (moments.constants != 0) & (means[0] * means[1] >= 0)
    has_digits = (is_flat | (squares - mean * mean > _LEAST_VARIANCE * eps(second) * squares)).all()
    kept = (~is_flat).astype(second.dtype)
    within = (second - dot(means.T * shares[None], means)) * kept[:, None] * kept[None]
    lower, sizes = _cholesky(within, squares * kept)
    return lower.T * (sizes * kept)[None], has_digits


def _cholesky(matrix: Array, squares: Array) -> tuple[Array, Array]:
    """The factor of a matrix over sizes·sizesᵀ, damped against its rounding, and those sizes."""
    sizes = xp.sqrt(xp.where(squares > 0, ops.stop_gradient(squares), 1))
    scaled = matrix / sizes[:, None] / sizes[None]
    scaled = (scaled + scaled.T) / 2
    # The least damping that factors is doubled, so that other rounding cannot undo the success.
    damping = 2 * cholesky(ops.stop_gradient(scaled), xp.full_like(sizes, eps(sizes)))[1]
    return ops.cholesky(ops.plus_diagonal(scaled, damping)), sizes


def total_weight(rados: Rados | Moments) -> Array:
    """The examples' total weight, in the dtype of the center."""
    weight = rados.total_weight if isinstance(rados, Moments) else rados.weight
    return xp.asarray(weight, rados.center.dtype)
