"""The LqLp margin and the ‖X‖_{2,p} norm."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from radojax import _checks, _examples
from radojax._checks import Data
from radojax._examples import Examples
from radojax._linalg import conjugate, dot, norm, ratio


def margin(w: Data, X: Data, y: Data, p: float) -> Array:
    """min_i y_i·w·x_i / (‖w‖_q·‖x_i‖_p). A zero w, or an all-zero row, has margin 0.

    Example:
        >>> print(rj.margins.margin([1.0, -1.0], [[3.0, 1.0], [0.0, 2.0]], [1, -1], 1))
        0.5
    """
    return example_margins(w, X, y, p).min()


def example_margins(w: Data, X: Data, y: Data, p: float) -> Array:
    """(m,): each example's margin."""
    examples = _examples.read(X, y)
    w = _checks.vector("w", w, size=examples.X.shape[1]).astype(examples.X.dtype)
    margins = _margins(w, examples, _checks.exponent("p", p))
    examples.explain(margins, X)
    return margins


@functools.partial(jax.jit, static_argnums=2)
def _margins(w: Array, examples: Examples, p: float) -> Array:
    return dot(unit_rows(examples.edges(), p), unit_rows(w, conjugate(p)))


def unit_rows(rows: Array, p: float) -> Array:
    """Each row over its p-norm; an all-zero row stays zero."""
    # In two stages, since the norm itself may be beyond the largest float.
    rows = ratio(rows, jax.lax.stop_gradient(jnp.abs(rows).max(-1, keepdims=True)))
    return ratio(rows, norm(rows, p)[..., None])


def l2p_norm(X: Data, p: float) -> Array:
    """‖X‖_{2,p}: the p-norm of the columns' 2-norms, for X of shape (m, d).

    Example:
        >>> print(rj.margins.l2p_norm([[3.0, 0.0], [4.0, 2.0]], 1))
        7.0
    """
    rows = _checks.matrix("X", X)
    value = _l2p_norm(rows, _checks.exponent("p", p))
    if not _checks.is_clean(value):
        _checks.require_finite("X", rows, source=X)
    return value


@functools.partial(jax.jit, static_argnums=1)
def _l2p_norm(X: Array, p: float) -> Array:
    return norm(norm(X, 2, axis=0), p)
