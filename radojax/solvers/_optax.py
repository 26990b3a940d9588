"""Any optax optimizer as a method, L-BFGS among them."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from radojax._linalg import dot
from radojax.solvers._first_order import Iterate, Method
from radojax.solvers._problem import Problem


def optimizer_method(problem: Problem, theta: Array, optimizer: Any) -> Method:
    """Runs a user's optimizer on θ and on the objective just as they are."""
    return _method(problem, theta, optax.with_extra_args_support(optimizer), whiten=False)


def lbfgs(problem: Problem, theta: Array) -> Method:
    """optax's L-BFGS with its zoom line search, on features rescaled to unit curvature."""
    return _method(problem, theta, optax.lbfgs(), whiten=True)


def _method(problem: Problem, theta: Array, optimizer: Any, whiten: bool) -> Method:
    curvature = problem.curvature(problem.origin)
    unit = jax.lax.rsqrt(curvature) if whiten else jnp.ones_like(theta)

    def objective(x: Array) -> Array:
        return problem.objective(unit * x, problem.loss.margins(unit * x))

    def update(iterate: Iterate) -> Iterate:
        x, gradient, state = iterate.memory
        with jax.default_matmul_precision("highest"):
            change, new_state = optimizer.update(
                gradient, state, x, value=iterate.objective, grad=gradient, value_fn=objective
            )
        x = optax.apply_updates(x, change)
        # The line search has already evaluated the point that it chose.
        value, gradient = (
            optax.value_and_grad_from_state(objective)(x, state=new_state)
            if whiten
            else jax.value_and_grad(objective)(x)
        )
        # While x64 is on, optax widens some of its state, which a loop's carry may not do.
        state = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), new_state, state)
        gain = dot(gradient / unit, gradient / (unit * curvature))
        return Iterate(unit * x, value.astype(x.dtype), gain, (x, gradient, state))

    x = theta / unit
    value, gradient = jax.value_and_grad(objective)(x)
    state = jax.tree.map(jnp.asarray, optimizer.init(x))
    return Iterate(theta, value, jnp.ones_like(value), (x, gradient, state)), update
