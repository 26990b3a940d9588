"""The types of what users pass."""

from typing import Any, TypeAlias

import numpy as np
from jax import Array

Data: TypeAlias = Any
"""An array in any form: a list, a NumPy or JAX array, a sparse matrix, a frame or a series."""

Scalar: TypeAlias = float | int | np.number | np.ndarray | Array
"""One number, which may be traced."""

Label: TypeAlias = str | float
"""A class, or a level of a category: text, a number or a boolean."""
