"""The containers for uniform and tilted rados."""

import dataclasses
from collections.abc import Sequence
from typing import TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from radojax._backend import STATIC, AnyArray, assign, ops, pytree
from radojax._utils import Data, Names, Scalar, checks
from radojax.rados._names import read_names
from radojax.rados._notes import ClassNotes, read_field

T = TypeVar("T")


@dataclasses.dataclass(frozen=True, eq=False, init=False, repr=False)
class _RadoSet:
    center: Array
    offsets: Array
    num_examples: Array

    def __init__(self, center: Data, offsets: Data, num_examples: Data) -> None:
        center, offsets = checks.floats("center", center), checks.floats("offsets", offsets)
        matching = offsets.shape[:-2] + offsets.shape[-1:]
        if offsets.ndim < 2 or offsets.size == 0 or center.shape != matching:
            raise ValueError(
                "center and offsets must have shapes (d,) and (n, d), with n and d at least 1; "
                f"got {center.shape} and {offsets.shape}."
            )
        m = checks.numeric("num_examples", num_examples)
        if m.dtype.kind not in "iu" or m.shape not in ((), center.shape[:-1]):
            raise ValueError(f"num_examples must be an integer, got {num_examples!r}.")
        if not checks.is_traced(m):
            known = checks.on_host(m)
            if not 1 <= int(known.min()) <= int(known.max()) <= checks.MAX_EXAMPLES:
                raise ValueError(f"num_examples must be from 1 to {checks.MAX_EXAMPLES}, got {m}.")
        dtype = np.promote_types(center.dtype, offsets.dtype)
        m = jnp.broadcast_to(jnp.asarray(m, jnp.int32), center.shape[:-1])
        assign(self, center=center.astype(dtype), offsets=offsets.astype(dtype), num_examples=m)

    def __repr__(self) -> str:
        return described(self, "offsets", examples=self.num_examples)

    @property
    def values(self) -> Array:
        """The rados themselves, `center + offsets`, of shape (..., n, d)."""
        return self.center[..., None, :] + self.offsets

    def explain(self, result: AnyArray | float) -> None:
        """Raises on concrete NaN or inf in these rados, unless `result` is finite."""
        if not checks.is_clean(result):
            checks.require_finite("rados.center", self.center)
            checks.require_finite("rados.offsets", self.offsets)


@pytree
@dataclasses.dataclass(frozen=True, eq=False, init=False, repr=False)
class Rados(_RadoSet):
    """n rados of m examples: sums of the edges y·x over subsets.

    The center grows like m and the offsets like √m, so they are kept apart: their sum would round
    away the offsets' digits.

    Attributes:
        center: (d,), half the sum of all the edges, which is the mean of a uniform rado.
        offsets: (n, d), each rado less the center.
        num_examples: m, an int32 array.
        feature_names: the columns' names if they came from a DataFrame, else None. Static.
        constants: (d,), the value of each column that was the same in every example, and 0 for the
            others; None if that is not known. The learners take such a column for the intercept.
        total_weight: the sum of the examples' weights, if they had any.
        is_complete: true for the result of `all_rados`, and else None. Static.
        class_sizes: (2,), the numbers of negative and of positive examples. This and the other
            notes on the classes are None if the rados were built without them.
        class_weights: (2,), each class's total weight.
        class_means: (2, d), each class's mean row.
        class_spreads: (2, d), each column's standard deviation within each class.
        class_offsets: (n, 2), the offsets that each class's indicator would have as a column of X.
        least_label: −1 if the labels were ±1, and else 0, so that an estimator can predict them.

    Example:
        >>> print(rj.Rados([1.0, 2.0], [[0.5, -0.5]], 3).values)
        [[1.5 1.5]]
    """

    feature_names: Names = dataclasses.field(default=None, metadata=STATIC)
    constants: Array | None = None
    total_weight: Array | None = None
    is_complete: bool | None = dataclasses.field(default=None, metadata=STATIC)
    class_sizes: Array | None = None
    class_weights: Array | None = None
    class_means: Array | None = None
    class_spreads: Array | None = None
    class_offsets: Array | None = None
    least_label: Array | None = None

    _omitted_if_none = (
        *("feature_names", "constants", "total_weight", "is_complete", "class_offsets"),
        *("least_label", *ClassNotes._fields),
    )

    def __init__(
        self,
        center: Data,
        offsets: Data,
        num_examples: Data,
        *,
        feature_names: Sequence[str] | None = None,
        constants: Data | None = None,
        total_weight: Scalar | None = None,
        is_complete: bool | None = None,
        class_sizes: Data | None = None,
        class_weights: Data | None = None,
        class_means: Data | None = None,
        class_spreads: Data | None = None,
        class_offsets: Data | None = None,
        least_label: Data | None = None,
    ) -> None:
        super().__init__(center, offsets, num_examples)
        notes = ClassNotes.read(self.center, class_sizes, class_weights, class_means, class_spreads)
        if (class_offsets is None) != (class_sizes is None):
            raise ValueError("Give class_offsets and the other notes on the classes, or none.")
        if class_offsets is not None:
            shape = (*self.offsets.shape[:-1], 2)
            class_offsets = read_field("class_offsets", class_offsets, shape, self.center.dtype)
        if total_weight is not None:
            total_weight = jnp.asarray(
                checks.positive("total_weight", total_weight), self.center.dtype
            )
        assign(
            self,
            feature_names=read_names(feature_names, self.center.shape[-1]),
            constants=read_constants(constants, self.center),
            total_weight=total_weight,
            is_complete=bool(is_complete) or None,
            class_offsets=class_offsets,
            least_label=None if least_label is None else jnp.asarray(least_label, np.int32),
            **notes,
        )

    @property
    def weight(self) -> Array:
        """The examples' total weight, which is m if they had no weights."""
        return self.num_examples if self.total_weight is None else self.total_weight


def read_constants(constants: Data | None, center: Array) -> Array | None:
    """The `constants` of rados or moments, checked against their center."""
    if constants is None:
        return None
    return read_field("constants", constants, center.shape, center.dtype)


def offset_fields(sums: Array) -> dict[str, Array]:
    """The offsets of `Rados` by name, from a matrix whose last two columns are the classes'."""
    return {"offsets": sums[:, :-2], "class_offsets": sums[:, -2:]}


def described(rados: object, field: str, **counts: object) -> str:
    """One line for `repr`: the type of the largest field, and some counts."""
    array = getattr(rados, field)
    shown = f"{array.dtype}{list(array.shape)}" if hasattr(array, "dtype") else repr(array)
    others = "".join(f", {name}={value}" for name, value in counts.items())
    return f"{type(rados).__name__}({field}={shown}{others})"


@pytree
@dataclasses.dataclass(frozen=True, eq=False, init=False, repr=False)
class TiltedRados(_RadoSet):
    """Rados in which example i is included with probability sigmoid(−θ·y_i·x_i).

    Their mean is minus the gradient of the logistic loss at θ, and their covariance its Hessian.
    They are not uniform, so the uniform objectives refuse them.

    Attributes:
        center: (d,), their exact mean.
        offsets: (n, d), each rado less the center.
        num_examples: m, an int32 array.
        theta: (d,), the point they were drawn for.
        loss: the logistic loss there.

    Example:
        >>> rados = rj.sample_tilted_rados(jax.random.key(0), [0.0], [[2.0]], [1], n=4)
        >>> print(rj.TiltedRados(**vars(rados)).center)
        [1.]
    """

    theta: Array
    loss: Array

    def __init__(
        self, center: Data, offsets: Data, num_examples: Data, theta: Data, loss: Data
    ) -> None:
        super().__init__(center, offsets, num_examples)
        theta = checks.floats("theta", theta).astype(self.center.dtype)
        loss = checks.floats("loss", loss).astype(self.center.dtype)
        if theta.shape != self.center.shape or loss.shape != theta.shape[:-1]:
            raise ValueError(
                f"theta must have the shape of center, {self.center.shape}, and loss must be a "
                f"scalar; got shapes {theta.shape} and {loss.shape}."
            )
        assign(self, theta=theta, loss=loss)


def build(cls: type[T], **fields: object) -> T:
    """Rados or moments from fields that this package computed, and which need no validation."""
    return assign(object.__new__(cls), **fields)


def check_rados(rados: object, *, name: str = "rados") -> Rados:
    """Refuses anything but one set of uniform rados."""
    if isinstance(rados, TiltedRados):
        raise TypeError(
            f"{name} must be uniform Rados, got TiltedRados, which describe the logistic loss at "
            "one θ only. Pass them to tilted_proposal, or draw uniform ones with sample_rados."
        )
    if not isinstance(rados, Rados):
        raise TypeError(
            f"{name} must be Rados, got {type(rados).__name__}. Use sample_rados, or build "
            "Rados(center, offsets, num_examples)."
        )
    require_one_set(name, rados.offsets)
    return rados


def require_one_set(name: str, offsets: Array) -> None:
    """Refuses the offsets of a batch of sets."""
    if np.ndim(offsets) != 2:
        raise ValueError(f"{name} is a batch, with offsets of shape {offsets.shape}; use jax.vmap.")


def center_and_offsets(rados: "Rados | Data") -> tuple[Array, Array]:
    """The two parts of `Rados`, as the boosters take them; a plain matrix is all offsets."""
    if isinstance(rados, Rados | TiltedRados):
        return check_rados(rados).center, rados.offsets
    values = checks.matrix("rados", rados)
    return ops.place(np.zeros(values.shape[1], values.dtype)), values
