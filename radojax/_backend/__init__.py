"""The NumPy and JAX back ends, and the linear algebra, compilation and sharding on them.

The solvers are written once, against `xp` (an array namespace) and `ops` (loops, scatters and
factorisations). Start with `_operations.py`, which defines both; `_numpy.py` and `_jax.py`
implement them. `_compilation.py` has `compiled`, the package's own `jit`.
"""

from radojax._backend._closures import Closure
from radojax._backend._compilation import aligned_empty, compiled, enable_compilation_cache
from radojax._backend._jax import JAX
from radojax._backend._linalg import (
    HESSIAN_ROUNDING,
    Factor,
    after,
    cholesky,
    conjugate,
    conjugate_gradients,
    dot,
    eps,
    largest,
    logsumexp,
    magnitude,
    nan_unless,
    norm,
    power,
    ratio,
    softmax,
    typical,
)
from radojax._backend._meshes import fori_loop, scan, symmetric_solve, varying, while_loop
from radojax._backend._numpy import NUMPY
from radojax._backend._operations import FALSE, TRUE, Backend, ops, xp
from radojax._backend._pytree import STATIC, Node, assign, pytree, replace
from radojax._backend._remembered import remembered
from radojax._backend._sharding import Layout, layout_of, over_rows
from radojax._backend._threads import allowed_threads, blas, in_threads
from radojax._backend._tracing import is_concrete, is_traced, is_tracing
from radojax._backend._transforms import (
    a_few_at_a_time,
    by_platform,
    differentiated_by,
    fused_nan_unless,
    in_one_piece,
    nan_derivative_unless,
)
from radojax._backend._types import (
    AnyArray,
    Attributes,
    Flag,
    HostMatrix,
    Index,
    Shaped,
    SparseMatrix,
    Tree,
    host_array,
)
