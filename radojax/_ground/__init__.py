"""What every layer shares: checks, linear algebra, pytrees, sharding and compilation."""

from radojax._ground import checks
from radojax._ground._compilation import (
    SMALL_WORK,
    aligned_empty,
    bucket,
    compiled,
    enable_compilation_cache,
)
from radojax._ground._control import (
    a_few_at_a_time,
    by_platform,
    in_one_piece,
    only_if,
    unless_batched,
    while_loop,
)
from radojax._ground._linalg import (
    cholesky,
    conjugate,
    conjugate_gradients,
    diagonal_of,
    dot,
    eps,
    magnitude,
    norm,
    plus_diagonal,
    power,
    ratio,
    solve,
)
from radojax._ground._pytree import STATIC, Node, assign, pytree, replace, select
from radojax._ground._sharding import Layout, layout_of, over_rows
from radojax._ground.checks import Data, Scalar

__all__ = [
    "SMALL_WORK",
    "STATIC",
    "Data",
    "Layout",
    "Node",
    "Scalar",
    "a_few_at_a_time",
    "aligned_empty",
    "assign",
    "bucket",
    "by_platform",
    "checks",
    "cholesky",
    "compiled",
    "conjugate",
    "conjugate_gradients",
    "diagonal_of",
    "dot",
    "enable_compilation_cache",
    "eps",
    "in_one_piece",
    "layout_of",
    "magnitude",
    "norm",
    "only_if",
    "over_rows",
    "plus_diagonal",
    "power",
    "pytree",
    "ratio",
    "replace",
    "select",
    "solve",
    "unless_batched",
    "while_loop",
]
