"""Running inside the caller's own mesh: in a `shard_map`, or on explicit axes.

In both, JAX puts an array's placement in its type, and a loop's carry must keep one type. The
package's code says nothing of placement, so each compiled function settles it on entry.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import TypeVar

import jax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from radojax._backend._types import Flag

T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")

# The axes of a `shard_map` along which the running function's arguments vary.
_varying_axes: contextvars.ContextVar[frozenset[str]] = contextvars.ContextVar(
    "varying axes", default=frozenset()
)


_is_automatic = contextvars.ContextVar("is automatic", default=False)


def is_placed_by_xla() -> bool:
    """Whether `in_callers_mesh` has left the placement of the running function to XLA."""
    return _is_automatic.get()


def _axes_of(leaf: object) -> frozenset[str]:
    return jax.typeof(leaf).mat.varying if isinstance(leaf, jax.core.Tracer) else frozenset()


def varying(tree: T) -> T:
    """The same values, typed as varying along every axis that any of them, or an argument, does."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return tree
    axes = _varying_axes.get().union(*map(_axes_of, jax.tree.leaves(tree)))

    def cast(leaf: jax.Array) -> jax.Array:
        missing = tuple(sorted(axes - _axes_of(leaf)))
        return jax.lax.pcast(leaf, missing, to="varying") if missing else leaf

    result: T = jax.tree.map(cast, tree)
    return result


def while_loop(condition: Callable[[T], Flag], body: Callable[[T], T], state: T) -> T:
    """As in `jax.lax`, with a carry that keeps one type inside a `shard_map`."""
    return jax.lax.while_loop(condition, lambda state: varying(body(state)), varying(state))


def fori_loop(start: int, stop: int | jax.Array, body: Callable[[jax.Array, T], T], state: T) -> T:
    return jax.lax.fori_loop(start, stop, lambda i, state: varying(body(i, state)), varying(state))


def scan(
    body: Callable[[T, U], tuple[T, V]], state: T, items: U | None = None, length: int | None = None
) -> tuple[T, V]:
    def turn(state: T, item: U) -> tuple[T, V]:
        state, result = body(state, item)
        return varying(state), result

    # An item may vary where no argument does, as a tangent can.
    return jax.lax.scan(turn, varying((state, items))[0], items, length)


def symmetric_solve(product: Callable[[T], T], b: T, solve: Callable[[T], T]) -> T:
    """`jax.lax.custom_linear_solve` for a symmetric product, which `solve` inverts.

    Inside a `shard_map`, JAX casts the arrays that these functions close over after it has traced
    them, and then fails to lower a NumPy constant. Under `jit` they keep such constants inside.
    """
    if jax.sharding.get_abstract_mesh().manual_axes:
        product, solve = jax.jit(product), jax.jit(solve)
    return jax.lax.custom_linear_solve(product, b, lambda _, b: solve(b), symmetric=True)


def in_callers_mesh(function: Callable[..., T], arguments: list[object], like: int | None) -> T:
    """`function(*arguments)`, with XLA to choose the placement along any explicit axes.

    The results are then replicated, or split as the leading axes of the argument at `like` are.
    """
    leaves = jax.tree.leaves(arguments)

    def run(*arguments: object) -> T:
        with _set(_varying_axes, frozenset().union(*map(_axes_of, leaves))):
            return function(*varying(arguments))

    mesh = _explicit_mesh(leaves)
    if mesh is None:
        return run(*arguments)

    def automatic(spec: PartitionSpec) -> Callable[..., T]:
        placement = NamedSharding(mesh, spec)
        return jax.sharding.auto_axes(run, axes=mesh.explicit_axes, out_sharding=placement)

    spec = PartitionSpec()
    with jax.sharding.use_abstract_mesh(mesh), _set(_is_automatic, True):
        if like is not None:
            rank = jax.eval_shape(automatic(spec), *arguments).ndim
            spec = PartitionSpec(*tuple(jax.typeof(arguments[like]).sharding.spec)[:rank])
        return automatic(spec)(*arguments)


@contextlib.contextmanager
def _set(variable: contextvars.ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _explicit_mesh(leaves: list[object]) -> AbstractMesh | None:
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in leaves if isinstance(leaf, jax.Array))
    return next((mesh for mesh in meshes if mesh.explicit_axes), None)
