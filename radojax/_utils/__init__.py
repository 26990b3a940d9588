"""What every layer shares: checks on arguments, data frames, and the choice of back end.

Start with `checks.py`, which states when a bad value raises and when it becomes NaN. `frames.py`
matches arguments to columns by name, and `_choice.py` decides between NumPy and JAX.
"""

from radojax._utils import checks, extended, frames
from radojax._utils._choice import as_jax_arrays, choose_backend
from radojax._utils._printing import as_html, as_text
from radojax._utils._types import Data, Label, Scalar
from radojax._utils.frames import Names
