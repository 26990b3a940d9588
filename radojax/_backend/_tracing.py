"""Whether values are concrete, or are being traced by JAX."""

import jax
from jax.extend.core import get_opaque_trace_state

from radojax._backend._types import Tree

with jax.core.eval_context():
    _TOP_LEVEL = get_opaque_trace_state()


def is_traced(x: object) -> bool:
    """Whether `x` is a JAX tracer, whose value cannot be read."""
    return isinstance(x, jax.core.Tracer)


def is_tracing() -> bool:
    """Whether this call is inside `jit`, `vmap`, `grad` or another JAX transformation."""
    return get_opaque_trace_state() != _TOP_LEVEL


def is_concrete(tree: Tree) -> bool:
    """Whether a computation on these values would run at once, rather than be traced."""
    return not is_tracing() and not any(map(is_traced, jax.tree.leaves(tree)))
