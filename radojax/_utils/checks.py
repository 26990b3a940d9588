"""Checks on options, keys and arrays.

Shapes and options are always checked. A bad value raises when it is concrete, and becomes NaN
when it is traced.
"""

import itertools
import math
import numbers
import operator
import os
import typing
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, DTypeLike

from radojax._backend import AnyArray, Flag, host_array, is_traced, ops, xp
from radojax._backend import is_concrete as is_concrete
from radojax._backend import is_tracing as is_tracing
from radojax._utils._types import Data, Scalar
from radojax._utils.frames import as_array, by_name, column_name

ScalarT = TypeVar("ScalarT", bound=Scalar)
ShapedT = TypeVar("ShapedT", bound=AnyArray)

MAX_EXAMPLES = 2**31 - 1
"""Examples are counted and numbered in int32, the widest integer that JAX always has."""

MAX_STEPS = 10**8
"""Each step of a solver is recorded, and this many take hours on the smallest problem."""

MAX_ROUNDS = 10**7
"""Each round of boosting is recorded, and this many take minutes on the smallest problem."""


_PER_FEATURE = (
    " For a strength for each feature, pass Ridge(1.0, gamma=values) or Lasso(1.0, weights=values)."
)


def on_host(x: ArrayLike) -> np.ndarray:
    """A concrete array as NumPy; of one spread over several processes, the part held here."""
    if isinstance(x, Array) and not (x.is_fully_addressable or x.is_fully_replicated):
        return np.concatenate([np.asarray(shard.data) for shard in x.addressable_shards])
    return np.asarray(x)


def is_clean(x: AnyArray | float) -> bool:
    """Whether `x` is known to be finite: False for a tracer."""
    if is_traced(x):
        return False
    if isinstance(x, Array) and x.size > 2**16 and x.is_fully_addressable:
        # A large array is checked where it is, so that one boolean crosses to the host.
        with jax.ensure_compile_time_eval():
            return bool(jnp.isfinite(x).all())
    return bool(np.isfinite(on_host(x)).all())


class RoomError(ValueError):
    """A request past the size limit.

    A site reports `without_size` instead, since an array's size would reveal its number of rows.
    """

    without_size = ""


def require_room(what: str, shape: tuple[int, ...], dtype: DTypeLike, advice: str) -> None:
    """Refuses at once a request for an array past the size limit."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    limit = float(os.environ.get("RADOJAX_MAX_GIB", 4))
    if size > limit * 2**30:
        error = RoomError(
            f"{what} would take {size / 2**30:,.1f} GiB, past the limit of {limit:g} GiB for one "
            f"array (the environment variable RADOJAX_MAX_GIB sets it). {advice}"
        )
        error.without_size = f"{what} would take more memory than it allows. {advice}"
        raise error


def count(name: str, value: Any, *, least: int = 1, most: float = math.inf) -> int:
    """A static integer from `least` to `most`."""
    if is_traced(value):
        raise TypeError(f"{name} sets a shape, so it cannot be traced; mark it static under jit.")
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, got {value!r}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, got {value}.")
    if value > most:
        raise ValueError(f"{name} is {value:,}, past the limit of {most:,}. Use fewer.")
    return operator.index(value)


def flag(name: str, value: object) -> bool:
    """True or False, and nothing that merely converts to one."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def choice(name: str, value: object, options: Collection[str]) -> str:
    """One of some named options."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}.")
    return value


def exponent(name: str, value: Scalar) -> float:
    """A static norm exponent in [1, ∞]."""
    if is_traced(value):
        raise TypeError(f"{name} selects the norm, so it cannot be traced; mark it static.")
    return float(scalar(name, value, "in [1, inf]", lambda p: p >= 1))


def require_scalar(name: str, value: Scalar) -> None:
    """Refuses a vector where one number belongs."""
    if not isinstance(value, int | float) and np.ndim(value) != 0:
        advice = _PER_FEATURE if name == "omega" else ""
        raise ValueError(
            f"{name} must be a scalar, got shape {np.shape(value)}. To try several values, map "
            f"over them: jax.vmap(lambda {name}: ...)(jnp.asarray(values)).{advice}"
        )


def scalar(name: str, value: ScalarT, meaning: str, valid: Callable[[Any], Flag]) -> ScalarT:
    """A number that satisfies `valid`: a Python float, or a tracer that is NaN if it does not."""
    require_scalar(name, value)
    if is_traced(value):
        return typing.cast(ScalarT, jnp.where(valid(value), value, jnp.nan))
    if not isinstance(value, numbers.Real | np.ndarray | np.bool_ | Array):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    if not valid(float(value)):
        raise ValueError(f"{name} must be {meaning}, got {value}.")
    return typing.cast(ScalarT, float(value))


def finite(name: str, value: ScalarT) -> ScalarT:
    """Any finite number."""
    return scalar(name, value, "finite", lambda x: abs(x) < math.inf)


def positive(name: str, value: ScalarT) -> ScalarT:
    """A finite number above 0."""
    return scalar(name, value, "positive and finite", lambda x: (x > 0) & (x < math.inf))


def non_negative(name: str, value: ScalarT) -> ScalarT:
    """A finite number of at least 0."""
    return scalar(name, value, "non-negative and finite", lambda x: (x >= 0) & (x < math.inf))


def fraction(name: str, value: ScalarT) -> ScalarT:
    """A number strictly between 0 and 1."""
    return scalar(name, value, "strictly between 0 and 1", lambda x: (x > 0) & (x < 1))


def cast(value: ArrayLike, dtype: DTypeLike) -> Array:
    """`value` with a strong dtype, so that `1`, `1.0` and a NumPy float share one compilation."""
    return xp.asarray(value, dtype) if isinstance(value, Array) else host_array(value, dtype)


def key(value: Any) -> Array:
    """One typed key, from either kind of JAX key."""
    dtype = getattr(value, "dtype", None)
    if dtype is not None and np.ndim(value) == 1 and dtype == np.uint32:
        return jax.random.wrap_key_data(value)
    if dtype is None or not jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        seed = value if isinstance(value, numbers.Integral) else "seed"
        raise TypeError(f"key must be a JAX key, got {value!r}. Pass jax.random.key({seed}).")
    if value.shape != ():
        raise ValueError(f"key must be one key, got shape {value.shape}. Use jax.vmap for several.")
    return value


def numeric(name: str, value: Data) -> Array:
    """Converts to an array of real numbers, without moving host data to a device."""
    if isinstance(value, Array):
        array: Any = value if ops.compiles else np.asarray(value)
    elif hasattr(value, "toarray") or hasattr(value, "todense"):
        method = "toarray" if hasattr(value, "toarray") else "todense"
        raise TypeError(f"{name} is a sparse matrix, but must be dense here: {name}.{method}().")
    elif isinstance(value, np.ma.MaskedArray) and value.mask.any():
        raise ValueError(f"{name} has masked entries; fill them, or drop their rows.")
    else:
        try:
            array = as_array(value)
        except jax.errors.TracerArrayConversionError:
            array = jnp.asarray(value)
        except ValueError as error:
            raise ValueError(f"{name} must be a rectangular array: {error}") from None
    if array.dtype.kind in "OUSTMm":
        return host_array(_unbox(name, array, value))
    if array.dtype.kind == "c":
        raise TypeError(f"{name} must be real, got dtype {array.dtype}.")
    return array


def _unbox(name: str, array: np.ndarray, source: Data) -> np.ndarray:
    """Numbers out of an object array, which is what a mixed DataFrame converts to."""
    # Text makes NumPy turn a whole list into text, so look at the original objects.
    boxed = np.asarray(source, dtype=object) if array.dtype.kind in "US" else array
    offending = ((at, item) for at, item in np.ndenumerate(boxed) if not _is_number(item))
    if first := next(offending, None):
        # One cell such as "?" makes a reader take its whole column for text, so blame that cell.
        others = itertools.chain([first], offending)
        position, item = next((s for s in others if not _spells_a_number(s[1])), first)
        where = ""
        if array.ndim == 2:
            where = f" in {column_name(source, int(position[1]))}, row {position[0]}"
        raise ValueError(
            f"{name} must hold numbers, got {item!r}{where}. Encode text and dates as numbers, "
            "and fill or drop missing values."
        )
    return boxed.astype(np.float64)


def _is_number(item: object) -> bool:
    return isinstance(item, numbers.Real | np.bool_) and not isinstance(item, np.timedelta64)


def _spells_a_number(item: object) -> bool:
    try:
        float(str(item))
    except (TypeError, ValueError):
        return False
    return isinstance(item, str)


def float_dtype(array: AnyArray) -> np.dtype:
    """The dtype that an array is computed in. JAX has float64 only while x64 is on."""
    wide = array.dtype.kind == "f" and array.dtype.itemsize >= 8
    dtype = np.dtype(np.float64 if wide else np.float32)
    return jax.dtypes.canonicalize_dtype(dtype) if ops.compiles else dtype


def floats_in_place(name: str, value: Data) -> Array:
    """Like `floats`, but without moving host data to a device."""
    array = numeric(name, value)
    if isinstance(array, Array):
        dtype = float_dtype(array)
        return array if array.dtype == dtype and not array.weak_type else array.astype(dtype)
    # What overflows here is reported as infinite by `require_finite`.
    with np.errstate(over="ignore"):
        return array.astype(float_dtype(array), copy=False)


def floats(name: str, value: Data) -> Array:
    """An array of the active back end, in `float_dtype`."""
    array = floats_in_place(name, value)
    return array if isinstance(array, Array) else ops.place(array)


def matrix(name: str, value: Data) -> Array:
    """A float matrix with at least one row and one column."""
    return check_matrix(name, floats(name, value))


def check_matrix(name: str, array: ShapedT) -> ShapedT:
    """Refuses an array that is not a matrix, or is empty."""
    if array.ndim != 2:
        raise ValueError(
            f"{name} must have shape (rows, features), got {array.shape}. For a single feature, "
            f"pass np.asarray({name}).reshape(-1, 1); for a batch of matrices, use jax.vmap."
        )
    if 0 in array.shape:
        missing = "rows" if array.shape[0] == 0 else "columns"
        raise ValueError(f"{name} has no {missing} (shape {array.shape}); pass at least one.")
    return array


def vector(
    name: str, value: Data, *, size: int | None = None, names: Sequence[str] | None = None
) -> Array:
    """A non-empty float vector, finite if it is concrete. `names` are those of the columns."""
    return check_vector(name, floats(name, by_name(name, value, names)), size=size)


def non_negative_vector(name: str, value: Data) -> Array:
    """Like `vector`, without moving host data.

    A negative entry raises if it is concrete, and becomes NaN if it is traced.
    """
    array = check_vector(name, floats_in_place(name, value))
    if is_traced(array):
        return jnp.where(array >= 0, array, jnp.nan)
    if (on_host(array) < 0).any():
        raise ValueError(f"{name} must be non-negative, got {array}.")
    return host_array(on_host(array))


def flattening_advice(name: str, shape: tuple[int, ...], wanted: tuple[int, ...]) -> str:
    """What to add to an error if an array has one axis too many, as a one-column frame does."""
    if shape != (*wanted, 1):
        return ""
    return f" Pass np.ravel({name})." if len(wanted) == 1 else f" Pass {name}[..., 0]."


def check_vector(name: str, array: ShapedT, *, size: int | None = None) -> ShapedT:
    """Refuses an array that is not a vector, or is concrete and not finite."""
    if array.ndim != 1 or array.size == 0 or size not in (None, array.size):
        wanted = "a non-empty vector" if size is None else f"of shape ({size},), one per feature"
        raise ValueError(
            f"{name} must be {wanted}, got shape {array.shape}. For a batch, use jax.vmap."
        )
    require_finite(name, array)
    return array


def require_finite(
    name: str, array: AnyArray, *, source: Data = None, rows: np.ndarray | bool = True
) -> None:
    """Raises if a concrete array has NaN or inf in the given rows, naming the first one."""
    if is_traced(array) or is_clean(array):
        return
    values = on_host(array)
    bad = ~np.isfinite(values) & np.reshape(rows, (-1,) + (1,) * (values.ndim - 1))
    if bad.any():
        position = np.argwhere(bad)[0]
        where = f"position {position[-1]}"
        if values.ndim == 2:
            where = f"{column_name(source, int(position[1]))}, row {position[0]}"
        raise ValueError(
            f"{name} must be finite in {values.dtype}, got {values[tuple(position)]} in {where}. "
            "Fill or drop missing values (NaN), and rescale infinite ones."
        )
