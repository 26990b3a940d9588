"""What the derivative rules share: skipping the zero tangents, and refusing a derivative."""

from collections.abc import Callable
from typing import NamedTuple, NoReturn, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from radojax._backend import nan_derivative_unless, ops
from radojax._problems import Problem, Support

T = TypeVar("T")
U = TypeVar("U")


class Optimum(NamedTuple):
    """θ and the objective, with their derivatives; and for an SVM, its dual solution."""

    theta: Array
    objective: Array
    support: Support | None = None


def refused(problem: Problem, theta: Array, objective: Array) -> Optimum:
    """An optimum whose derivative is an error."""
    what = f"This fit of pair {problem.fit.pair.name!r}"
    return Optimum(*without_derivatives(what, (problem, theta, objective))[1:])


def if_valid(
    valid: Array, changes_along: Callable[[T], tuple[Array, ...]], tangent: T
) -> tuple[Array, ...]:
    """`changes_along(tangent)` if valid, and else NaN."""

    def kept(leaf: Array | SymbolicZero) -> Array | SymbolicZero:
        return leaf if isinstance(leaf, SymbolicZero) else jnp.where(valid, leaf, 0)

    # Masking both the inputs and the outputs keeps a failed fit's NaN from leaking into other
    # results, in forward and reverse mode.
    changes = changes_along(jax.tree.map(kept, tangent))
    total = sum(
        (leaf.sum() for leaf in perturbed(tangent).values()), jnp.zeros((), changes[0].dtype)
    )
    return tuple(
        jnp.where(valid, own, 0) + nan_derivative_unless(valid, jnp.broadcast_to(total, own.shape))
        for own in changes
    )


def derivative_along(function: Callable[[U], T], tree: U, tangents: U) -> T:
    """The derivative along the perturbed leaves, without arrays of zeros for the others."""
    leaves, structure = jax.tree.flatten(tree)
    moving = perturbed(tangents)

    def of_moving(values: dict[int, Array]) -> T:
        return function(
            jax.tree.unflatten(structure, (values.get(i, leaf) for i, leaf in enumerate(leaves)))
        )

    return jax.jvp(of_moving, ({i: leaves[i] for i in moving},), (moving,))[1]


def perturbed(tangents: object) -> dict[int, Array]:
    """The leaves that are not known to be zero, by their position."""
    leaves = enumerate(jax.tree.leaves(tangents))
    return {i: leaf for i, leaf in leaves if not isinstance(leaf, SymbolicZero)}


def without_derivatives(what: str, inputs: T) -> T:
    """`inputs`, but asking for a derivative through them is an error that names `what`."""
    identity = jax.custom_jvp(lambda inputs: inputs)

    @identity.defjvp
    def refuse(primals: object, tangents: object) -> NoReturn:
        raise NotImplementedError(
            f"{what} is not smooth, so radojax gives it no derivative. Differentiate a fit of a "
            "smooth pair such as LOG_EXP, or a support vector machine with Ridge; or pass its "
            "inputs through jax.lax.stop_gradient. The SVM needs its rows "
            "on one device: on a mesh, give each device its own tasks with jax.shard_map."
        )

    return ops.with_derivative_rule(identity, inputs)
