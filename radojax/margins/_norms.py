"""The LqLp margin and the ‖X‖_{2,p} norm."""

from jax import Array

from radojax._backend import compiled, conjugate, dot, largest, norm, ops, ratio, xp
from radojax._data import Examples, read_examples
from radojax._utils import Data, checks, frames


def margin(w: Data, X: Data, y: Data, p: float) -> Array:
    """min_i y_i·w·x_i / (‖w‖_q·‖x_i‖_p). A zero w, or an all-zero row, has margin 0.

    Example:
        >>> print(rj.margins.margin([1.0, -1.0], [[3.0, 1.0], [0.0, 2.0]], [1, -1], 1))
        0.5
    """
    return -largest(-example_margins(w, X, y, p))


def example_margins(w: Data, X: Data, y: Data, p: float) -> Array:
    """(m,): each example's margin."""
    examples = read_examples(X, y)
    w = checks.vector("w", w, size=examples.X.shape[1], names=frames.column_names(X)).astype(
        examples.X.dtype
    )
    margins = _margins(w, examples, checks.exponent("p", p))
    examples.explain(margins, X)
    return margins


@compiled(2)
def _margins(w: Array, examples: Examples, p: float) -> Array:
    return dot(unit_rows(examples.edges(), p), unit_rows(w, conjugate(p)))


def unit_rows(rows: Array, p: float) -> Array:
    """Each row over its p-norm; an all-zero row stays zero."""
    # In two stages, since the norm itself may be beyond the largest float.
    rows = ratio(rows, ops.stop_gradient(largest(xp.abs(rows), -1, keepdims=True)))
    return ratio(rows, norm(rows, p)[..., None])


def l2p_norm(X: Data, p: float) -> Array:
    """‖X‖_{2,p}: the p-norm of the columns' 2-norms, for X of shape (m, d).

    Example:
        >>> print(rj.margins.l2p_norm([[3.0, 0.0], [4.0, 2.0]], 1))
        7.0
    """
    rows = checks.matrix("X", X)
    value = _l2p_norm(rows, checks.exponent("p", p))
    if not checks.is_clean(value):
        checks.require_finite("X", rows, source=X)
    return value


@compiled(1)
def _l2p_norm(X: Array, p: float) -> Array:
    return norm(norm(X, 2, axis=0), p)
