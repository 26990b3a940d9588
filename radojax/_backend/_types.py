"""The names of the types that the package's annotations use.

Code that runs on both back ends writes `Array` for an array of the active one, which at run time
may be NumPy's. Code that handles both kinds knowingly writes `AnyArray`.
"""

from typing import TYPE_CHECKING, Any, ForwardRef, Protocol, TypeAlias, cast

import numpy as np
from jax import Array
from numpy.typing import ArrayLike, DTypeLike

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix

    SparseMatrix: TypeAlias = sparray | spmatrix
else:  # SciPy's sparse package is loaded only for those who use it.
    SparseMatrix = ForwardRef("scipy.sparse.sparray")

AnyArray: TypeAlias = Array | np.ndarray

HostMatrix: TypeAlias = np.ndarray | SparseMatrix

Flag: TypeAlias = bool | np.bool_ | Array

Index: TypeAlias = Any
"""Anything that indexes an array, for which NumPy and JAX export no type."""

Tree: TypeAlias = object
"""A pytree of any structure, whose leaves are arrays."""

Attributes: TypeAlias = dict[str, Any]
"""An object's attributes by name, as `vars` and `pickle` give them."""


class Shaped(Protocol):
    """An array, a design matrix, or a description of one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...


def host_array(values: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    """A NumPy array, typed for the code of either back end, since both accept one."""
    return cast(Array, np.asarray(values, dtype))
