"""Branches and batching rules for code that runs on JAX alone."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from radojax._backend._meshes import varying
from radojax._backend._operations import ops
from radojax._backend._types import Tree

T = TypeVar("T")


def by_platform(compute: Callable[[bool], T]) -> T:
    """`compute(on_cpu)`, for the platform that the program is compiled for, which is the data's."""
    return jax.lax.platform_dependent(cpu=lambda: compute(True), default=lambda: compute(False))


def a_few_at_a_time(compute: Callable[..., T], most: int, *arguments: Tree) -> T:
    """`compute(*arguments)`; under `vmap`, for `most` runs at a time, which bounds their scratch.

    It cannot be differentiated in reverse, and `compute` must not close over traced values.
    Pass keys as their data, since `jax_debug_key_reuse` cannot see through a batching rule.
    """
    leaves, structure = jax.tree.flatten(arguments)
    call = jax.custom_batching.custom_vmap(lambda *ls: compute(*jax.tree.unflatten(structure, ls)))

    @call.def_vmap
    def _(size: int, mapped: list[bool], *leaves: jax.Array) -> tuple[T, T]:
        def one(own: dict[int, jax.Array]) -> T:
            merged = (own.get(i, leaf) for i, leaf in enumerate(leaves))
            return compute(*jax.tree.unflatten(structure, merged))

        own = {i: leaf for i, leaf in enumerate(leaves) if mapped[i]}
        result = jax.lax.map(one, own, batch_size=min(most, size) if most > 1 else None)
        return result, jax.tree.map(lambda _: True, result)

    return call(*leaves)


def differentiated_by(
    rule: Callable[..., Tree], symbolic_zeros: bool = False
) -> Callable[..., Any]:
    """Makes `f(value, *inputs)`, which returns a value that was computed without derivatives.

    Its derivative is `rule(value, inputs, their tangents)`. The rule gets the value from `f` again,
    so it can itself be differentiated. `symbolic_zeros` is as in `jax.custom_jvp`.
    """
    identity = jax.custom_jvp(lambda value, *inputs: value)

    def attached(value: T, *inputs: Tree) -> T:
        def attach(value: T) -> T:
            return in_one_piece(lambda: identity(value, *inputs), value, value)

        return ops.with_derivative_rule(attach, value)

    @functools.partial(identity.defjvp, symbolic_zeros=symbolic_zeros)
    def _(primals: tuple, tangents: tuple) -> tuple[Tree, Tree]:
        value = attached(*primals)
        return value, rule(value, primals[1:], tangents[1:])

    return attached


def in_one_piece(compute: Callable[[], T], like: T, *inputs: object) -> T:
    """`compute()`, which has a custom derivative, the type of `like`, and varies with `inputs`.

    When JAX differentiates a scan, it splits the body to hoist the constants, and drops the custom
    rules that it meets, which spoils any further derivative. It cannot split a branch whose
    condition varies.
    """
    return jax.lax.cond(
        _true_given(jax.lax.stop_gradient(inputs)),
        lambda: varying((compute(), inputs))[0],
        lambda: varying((like, inputs))[0],
    )


@jax.custom_batching.custom_vmap
def _true_given(inputs: Tree) -> jax.Array:
    """The constant True, which JAX treats as dependent on the inputs, except under `vmap`.

    XLA still folds it, so the branch that it guards costs nothing at run time.
    """
    return jnp.array(True)


_true_given.def_vmap(lambda size, mapped, inputs: (_true_given(inputs), False))


def fused_nan_unless(valid: Array, dtype: DTypeLike) -> Array:
    """`nan_unless` as 0·∞, which is cheap enough for XLA to repeat it and so spare an array."""
    return 0 * jnp.where(valid, np.zeros((), dtype), jnp.inf)


def nan_derivative_unless(valid: Array, tangent: Array) -> Array:
    """0 if valid, and else NaN; but in reverse mode, 0 for a result that was not used.

    A linear solve is the one public way to give a linear map a transpose of one's own.
    """

    def answer(is_fine: Array, like: Array) -> Array:
        return jnp.zeros_like(like) + fused_nan_unless(is_fine, like.dtype)

    return jax.lax.custom_linear_solve(
        lambda v: v,
        tangent,
        solve=lambda _, v: answer(valid, v),
        transpose_solve=lambda _, v: answer(valid | (v == 0), v),
    )
