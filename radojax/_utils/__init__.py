"""What every layer shares: checks on arguments, frames, and the choice of back end."""

from radojax._utils import checks, extended, frames
from radojax._utils._choice import as_jax_arrays, choose_backend
from radojax._utils._printing import as_html, as_text
from radojax._utils.checks import Data, Scalar
from radojax._utils.frames import Names
