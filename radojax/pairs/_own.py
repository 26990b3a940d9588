"""Making a pair that a user wrote ready for a fit."""

import functools

import jax
from jax import Array
from numpy.typing import DTypeLike

from radojax._backend import Closure, assign, xp
from radojax._utils import checks
from radojax.pairs._four import PAIRS
from radojax.pairs._pair import LossPair


def require_sum_of_terms(pair: LossPair, dtype: DTypeLike) -> None:
    """Refuses a loss that is no plain sum over examples, unless tracing hides its values."""
    if pair in PAIRS:
        return
    with jax.ensure_compile_time_eval():
        z, one = xp.array([-0.75, 0.5, 0.25], dtype), xp.ones((), dtype)
        whole, terms = pair._example_loss(z, one), pair.example_terms(z, one)
        if not checks.is_traced(whole) and abs(whole - terms.sum()) > 1e-3 * abs(terms).sum():
            raise ValueError(
                f"The example loss of pair {pair.name!r} must be a sum of one term for each "
                "example. Do not average; to weigh it against the regularizer, change omega."
            )


class _ClosedPair(LossPair):
    """A user's pair whose functions close over traced arrays, as a pytree of those."""

    def __init__(self, pair: LossPair, closure: Closure) -> None:
        roles = ("_example_loss", "_rado_loss", "_to_example_scale")
        calls = {role: functools.partial(closure.call, getattr(pair, role)) for role in roles}
        assign(self, **{**vars(pair), **calls}, _parts=(pair, closure))


jax.tree_util.register_pytree_node(
    _ClosedPair, lambda pair: (vars(pair)["_parts"], None), lambda _, parts: _ClosedPair(*parts)
)


def with_closure_as_leaves(pair: LossPair, dtype: DTypeLike, *, on_rados: bool = False) -> LossPair:
    """A pair that a fit can be differentiated through, in whatever its loss closes over."""

    def trial() -> Array:
        z, one = xp.zeros(2, dtype), xp.ones((), dtype)
        return pair.rado_value(z, one, one) if on_rados else pair.terms_at(z, one)

    if not on_rados:
        require_sum_of_terms(pair, dtype)
    closure = None if pair in PAIRS else Closure.of(trial)
    return pair if closure is None else _ClosedPair(pair, closure)
