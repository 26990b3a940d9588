"""What every layer shares: back ends, checks, linear algebra, pytrees and compilation."""

from radojax._ground import checks, extended, frames
from radojax._ground._backend import FALSE, TRUE, Backend, ops, xp
from radojax._ground._choice import BACKENDS, as_jax_arrays, choose_backend
from radojax._ground._closures import Closure
from radojax._ground._compilation import aligned_empty, bucket, compiled, enable_compilation_cache
from radojax._ground._jax import JAX
from radojax._ground._linalg import (
    HESSIAN_ROUNDING,
    Factor,
    cholesky,
    conjugate,
    conjugate_gradients,
    dot,
    eps,
    logsumexp,
    magnitude,
    norm,
    power,
    ratio,
    softmax,
    typical,
)
from radojax._ground._numpy import NUMPY
from radojax._ground._pytree import STATIC, Node, assign, pytree, replace
from radojax._ground._sharding import Layout, layout_of, over_rows
from radojax._ground._transforms import a_few_at_a_time, by_platform, in_one_piece
from radojax._ground.checks import Data, Scalar
