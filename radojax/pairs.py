"""Pairs of equivalent losses: one on the examples' margins, one on the rados'."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import jax
from jax import Array

from radojax._backend import Closure, assign, logsumexp, ops, softmax, xp
from radojax._utils import Data, Scalar, checks

Loss = Callable[[Array, Array], Array]


class RadoRay(NamedTuple):
    """The rados' margins along a direction, in units of μ, and how far rounding may move them."""

    mean: Array
    deviations: Array
    mean_rounding: Array
    deviation_rounding: Array


class Facts(NamedTuple):
    """What is particular to a pair, so that no other code asks which pair it has.

    The defaults claim nothing. They are right for any pair, and are what a user's own pair gets.

    Attributes:
        commutes_with_shift: whether adding c to every rado margin takes c/μ off the rado loss.
        margin: the κ that is used for training and scoring unless another is given.
        quadratic: whether both losses are polynomials of degree 2 at most.
        non_negative: whether the example loss is at least 0.
        tails: the slopes of one example's loss in z/μ, far to the left and far to the right.
        never_flat: whether that loss falls everywhere, even where its slope tends to 0.
        falls_on_rados: whether the rado loss, plus a regularizer of a given slope, falls for ever
            along a ray.
        from_moments: the rado loss from the mean and the variance of s/μ, if those settle it.
        softened: for a loss with one kink at 0, a smooth pair that tends to it as μ falls.
        join_blocks: the rado loss of equal blocks of rados, from each block's loss and mean s/μ.
        misleads_when_sampled: whether a sample of rados can give a very different loss from all.
        slope: the derivative of one example's loss in u = z/μ.
        curvature: its second derivative.
        rado_slopes: the gradient of the rado loss, on the examples' scale, in v = s/μ.
        rado_curvature: its Hessian at v, times changes in v along the last axis.
        terms: each example's loss, from u. With these five, a pair needs no autodiff.
    """

    commutes_with_shift: bool = False
    margin: float = 0.0
    quadratic: bool = False
    non_negative: bool = False
    tails: tuple[float, float] | None = None
    never_flat: bool = False
    falls_on_rados: Callable[[RadoRay, Array], Array] | None = None
    from_moments: Loss | None = None
    softened: "LossPair | None" = None
    join_blocks: Loss | None = None
    misleads_when_sampled: bool = False
    slope: Callable[[Array], Array] | None = None
    curvature: Callable[[Array], Array] | None = None
    rado_slopes: Callable[[Array], Array] | None = None
    rado_curvature: Loss | None = None
    terms: Callable[[Array], Array] | None = None


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, init=False, repr=False)
class LossPair:
    """A loss on examples, and the loss on rados that equals it over all 2^m of them.

    A pair is static under `jit`. `radojax.verify.equivalence` tests a pair of your own.

    Args:
        name: how reports and errors refer to the pair.
        example_loss: maps margins z (m,) and μ to a scalar, a sum of one term per example.
        rado_loss: maps rado margins s (n,) and μ to a scalar.
        to_example_scale: maps the rado loss and m to the example loss.
        shift: a_e/μ in Theorem 7 of Nock (2016); only `regularize_rados` needs it.
        smooth: whether both losses are twice differentiable, as Newton and L-BFGS need.

    Example:
        >>> linear = rj.LossPair(
        ...     "linear",
        ...     lambda z, mu: -z.sum() / mu,
        ...     lambda s, mu: -s.mean() / mu,
        ...     lambda value, m: 2 * value,
        ... )
        >>> print(linear.example_loss([1.0, 2.0]))
        -3.0
        >>> print(linear.to_example_scale(linear.rado_loss([0.0, 1.0, 2.0, 3.0]), 2))
        -3.0
    """

    name: str
    shift: float | None
    smooth: bool
    _example_loss: Loss
    _rado_loss: Loss
    _to_example_scale: Loss
    facts: Facts = dataclasses.field(default=Facts())

    def __init__(
        self,
        name: str,
        example_loss: Loss,
        rado_loss: Loss,
        to_example_scale: Loss,
        *,
        shift: float | None = None,
        smooth: bool = False,
    ) -> None:
        functions = {
            "example_loss": example_loss,
            "rado_loss": rado_loss,
            "to_example_scale": to_example_scale,
        }
        for role, function in functions.items():
            if not callable(function):
                raise TypeError(f"{role} must be a function of two arguments, got {function!r}.")
        shift = None if shift is None else checks.positive("shift", shift)
        assign(self, name=name, shift=shift, smooth=bool(smooth))
        assign(self, **{f"_{role}": function for role, function in functions.items()})

    @classmethod
    def from_margins(
        cls, function: Callable[[Array], Array], *, name: str | None = None, smooth: bool = True
    ) -> "LossPair":
        """A pair with no rado side, for fitting a loss of your own.

        Args:
            function: maps (m,) margins, in units of μ, to their (m,) losses, each on its own.
            name: how errors refer to it; by default, the function's.
            smooth: whether the function is twice differentiable.

        Example:
            >>> exponential = rj.LossPair.from_margins(lambda z: jnp.exp(-z))
            >>> print(rj.fit_examples([[1.0]] * 3, [1, 1, 0], exponential).theta.round(2))
            [0.35]
        """
        if not callable(function):
            raise TypeError(f"function must map margins to their losses, got {function!r}.")
        name = name or getattr(function, "__name__", "own")
        refusal = functools.partial(_no_rado_side, name)
        return cls(str(name), functools.partial(_summed, function), refusal, refusal, smooth=smooth)

    def __repr__(self) -> str:
        return f"LossPair({self.name!r})"

    @property
    def has_rado_side(self) -> bool:
        """False for a pair that `from_margins` made."""
        return getattr(self._rado_loss, "func", None) is not _no_rado_side

    def example_loss(self, z: Data, mu: Scalar = 1.0) -> Array:
        """The loss of the margins `z`, of shape (m,)."""
        return _evaluate(self._example_loss, checks.vector("z", z), mu)

    def rado_loss(self, s: Data, mu: Scalar = 1.0) -> Array:
        """The loss of the rado margins `s`, of shape (n,)."""
        return _evaluate(self._rado_loss, checks.vector("s", s), mu)

    def example_terms(self, z: Array, mu: Array) -> Array:
        """(m,): each example's own loss, for arguments that are already checked."""
        return jax.vmap(self._example_loss, (0, None))(z[:, None], mu).astype(z.dtype)

    def terms_at(self, u: Array, mu: Array) -> Array:
        """(m,): `example_terms` at u = z/μ, in closed form where the pair has one."""
        if self.facts.terms is not None:
            return self.facts.terms(u)
        return self.example_terms(mu * u, mu)

    def slopes_at(self, u: Array, mu: Array) -> Array:
        """(m,): the derivatives of `terms_at` in u."""
        if self.facts.slope is not None:
            return self.facts.slope(u)
        return jax.grad(lambda u: self.terms_at(u, mu).sum())(u)

    def curvatures_at(self, u: Array, mu: Array) -> Array:
        """(m,): their second derivatives."""
        if self.facts.curvature is not None:
            return self.facts.curvature(u)
        return jax.grad(lambda u: self.slopes_at(u, mu).sum())(u)

    def rado_value(self, s: Array, m: Array, mu: Array) -> Array:
        """The rado loss on the scale of m examples, for arguments that are already checked."""
        return self.rescaled(_finite_loss(self._rado_loss, s, mu), m)

    def rescaled(self, value: Array, m: Array) -> Array:
        """`to_example_scale`, for arguments that are already checked."""
        return self._to_example_scale(value, xp.asarray(m, value.dtype))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "facts"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # One of the four gets today's facts, whichever version pickled it.
        same = (pair for pair in PAIRS if pair._example_loss is state["_example_loss"])
        known = next((pair for pair in same if pair.name == state["name"]), None)
        assign(self, **(state if known is None else vars(known)))

    def to_example_scale(self, value: Scalar, m: Scalar) -> Array:
        """The loss of `m` examples, given the loss `value` of all their rados."""
        return self.rescaled(checks.floats("value", value), m)  # type: ignore[arg-type]


def _summed(function: Callable[[Array], Array], z: Array, mu: Array) -> Array:
    if xp.shape(losses := function(z / mu)) != z.shape:
        raise ValueError(
            f"The function must return a loss for each margin, of shape {z.shape}; got shape "
            f"{xp.shape(losses)}. Do not sum or average them."
        )
    return losses.sum()


def _no_rado_side(name: str, *_: Any) -> NoReturn:
    raise ValueError(
        f"Pair {name!r} was made by from_margins, so it has no loss on rados. Use fit_examples "
        "or fit_rados with over='all', or give LossPair both losses."
    )


def require_sum_of_terms(pair: LossPair, dtype: Any) -> None:
    """Refuses a loss that averages. One that closes over traced values cannot be judged."""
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


def _evaluate(loss: Loss, margins: Array, mu: Scalar) -> Array:
    return _finite_loss(loss, margins, checks.cast(checks.positive("mu", mu), margins.dtype))


def _finite_loss(loss: Loss, margins: Array, mu: Array) -> Array:
    value = loss(margins, mu)
    if xp.ndim(value) != 0:
        raise ValueError(f"A pair's loss must return a scalar, got shape {xp.shape(value)}.")
    # An infinite margin has a finite loss, which would hide infinite data under jit.
    return (value * xp.where(xp.isfinite(margins).all(), 1, xp.nan)).astype(margins.dtype)


class _ClosedPair(LossPair):
    """A user's pair whose functions close over traced arrays, as a pytree of those."""

    def __init__(self, pair: LossPair, closure: Closure) -> None:
        roles = ("_example_loss", "_rado_loss", "_to_example_scale")
        calls = {role: functools.partial(closure.call, getattr(pair, role)) for role in roles}
        assign(self, **{**vars(pair), **calls}, _parts=(pair, closure))


jax.tree_util.register_pytree_node(
    _ClosedPair, lambda pair: (vars(pair)["_parts"], None), lambda _, parts: _ClosedPair(*parts)
)


def with_closure_as_leaves(pair: LossPair, dtype: Any, *, on_rados: bool = False) -> LossPair:
    """A pair that a fit can be differentiated through, in whatever its loss closes over."""

    def trial() -> Array:
        z, one = xp.zeros(2, dtype), xp.ones((), dtype)
        return pair.rado_value(z, one, one) if on_rados else pair.terms_at(z, one)

    if not on_rados:
        require_sum_of_terms(pair, dtype)
    closure = None if pair in PAIRS else Closure.of(trial)
    return pair if closure is None else _ClosedPair(pair, closure)


def check_pair(pair: Any) -> LossPair:
    """Refuses anything but a `LossPair`."""
    if not isinstance(pair, LossPair):
        raise TypeError(f"pair must be a LossPair such as radojax.LOG_EXP, got {pair!r}.")
    return pair


def margin_of(pair: LossPair, margin: Scalar | None) -> Any:
    """A checked margin κ; for None, the pair's own."""
    return check_pair(pair).facts.margin if margin is None else checks.finite("margin", margin)


def _log(z: Array, mu: Array) -> Array:
    return ops.softplus(-z / mu).sum()


def _log_curvature(u: Array) -> Array:
    rare = ops.sigmoid(-xp.abs(u))  # The smaller probability keeps its digits.
    return rare * (1 - rare)


def _exp(s: Array, mu: Array) -> Array:
    return logsumexp(-s / mu) - math.log(len(s))


def _exp_curvature(v: Array, change: Array) -> Array:
    shares = xp.broadcast_to(softmax(-v), change.shape)
    return shares * (change - (shares * change).sum(-1, keepdims=True))


def _exp_to_log(value: Array, m: Array) -> Array:
    return m * math.log(2) + value


def _exp_falls(ray: RadoRay, growth: Array) -> Array:
    gains = ray.mean + ray.deviations - growth
    # A margin of exactly 0, as the empty rado has, needs the allowance; nothing else may.
    allowed = xp.where(growth == 0, ray.mean_rounding + ray.deviation_rounding, 0)
    return (gains >= -allowed).all() & (gains > allowed).any()


def _join_exp(losses: Array, means: Array) -> Array:
    return jax.nn.logsumexp(losses) - math.log(len(losses))


def _square(z: Array, mu: Array) -> Array:
    return xp.square(1 - z / mu).sum()


def _mean_variance(s: Array, mu: Array) -> Array:
    return xp.var(s / mu) - xp.mean(s / mu)


def _mean_variance_to_square(value: Array, m: Array) -> Array:
    return m + 4 * value


def _mean_variance_falls(ray: RadoRay, growth: Array) -> Array:
    level = xp.abs(ray.deviations).max() <= ray.deviation_rounding
    # A variance that rounding hides could hold back a mean that is barely above its own rounding.
    return level & (4 * (ray.mean - 100 * ray.mean_rounding) > growth)


def _variance_less_mean(mean: Array, variance: Array) -> Array:
    return variance - mean


def _join_mean_variance(losses: Array, means: Array) -> Array:
    return losses.mean() + xp.var(means)


def _hinge(z: Array, mu: Array) -> Array:
    return xp.maximum(0, -z / mu).sum()


def _max(s: Array, mu: Array) -> Array:
    # `where`, not `maximum`: at a tie with 0 the tied rados keep their whole share of the
    # gradient, which then equals the hinge's ½ for each example on the kink.
    top = xp.max(-s / mu)
    return xp.where(top < 0, 0, top)


def _max_to_hinge(value: Array, m: Array) -> Array:
    return value


def _join_max(losses: Array, means: Array) -> Array:
    return losses.max()


def _linear(z: Array, mu: Array) -> Array:
    return -z.sum() / mu


def _mean(s: Array, mu: Array) -> Array:
    return -s.mean() / mu


def _mean_to_linear(value: Array, m: Array) -> Array:
    return 2 * value


def _mean_falls(ray: RadoRay, growth: Array) -> Array:
    return 2 * (ray.mean - ray.mean_rounding) > growth


def _minus_mean(mean: Array, variance: Array) -> Array:
    return -mean


def _join_mean(losses: Array, means: Array) -> Array:
    return losses.mean()


def _with_facts(pair: LossPair, **facts: Any) -> LossPair:
    return assign(pair, facts=Facts(**facts))


LOG_EXP = _with_facts(
    LossPair("log/exp", _log, _exp, _exp_to_log, shift=1.0, smooth=True),
    commutes_with_shift=True,
    non_negative=True,
    tails=(-1.0, 0.0),
    never_flat=True,
    falls_on_rados=_exp_falls,
    join_blocks=_join_exp,
    terms=lambda u: ops.softplus(-u),
    slope=lambda u: -ops.sigmoid(-u),
    curvature=_log_curvature,
    rado_slopes=lambda v: -softmax(-v),
    rado_curvature=_exp_curvature,
    misleads_when_sampled=True,
)
"""Σ log(1 + e^(−z/μ)) = m·log 2 + log mean e^(−s/μ)."""

SQUARE_MEAN_VARIANCE = _with_facts(
    LossPair(
        "square/mean-variance",
        _square,
        _mean_variance,
        _mean_variance_to_square,
        shift=0.25,
        smooth=True,
    ),
    commutes_with_shift=True,
    quadratic=True,
    non_negative=True,
    falls_on_rados=_mean_variance_falls,
    from_moments=_variance_less_mean,
    join_blocks=_join_mean_variance,
    terms=lambda u: xp.square(1 - u),
    slope=lambda u: 2 * (u - 1),
    curvature=lambda u: xp.full_like(u, 2),
    rado_slopes=lambda v: (8 * (v - v.mean()) - 4) / len(v),
    rado_curvature=lambda v, change: 8 * (change - change.mean(-1, keepdims=True)) / len(v),
)
"""Σ (1 − z/μ)² = m + 4·(var(s/μ) − mean(s/μ))."""

HINGE_MAX = _with_facts(
    LossPair("hinge/max", _hinge, _max, _max_to_hinge, shift=1.0),
    non_negative=True,
    margin=1.0,
    softened=LOG_EXP,
    join_blocks=_join_max,
    terms=lambda u: xp.maximum(0, -u),
    slope=lambda u: (xp.sign(u) - 1) / 2,
    curvature=lambda u: xp.zeros_like(u),
    misleads_when_sampled=True,
)
"""Σ max(0, −z/μ) = max(0, max(−s/μ)).

That is the paper's formula, with its kink at 0. The fits and the training losses take a margin of 1
off every z unless given another, which makes it the support vector machine's hinge.
"""

LINEAR_MEAN = _with_facts(
    LossPair("linear/mean", _linear, _mean, _mean_to_linear, shift=0.5, smooth=True),
    commutes_with_shift=True,
    quadratic=True,
    tails=(-1.0, -1.0),
    falls_on_rados=_mean_falls,
    from_moments=_minus_mean,
    join_blocks=_join_mean,
    terms=lambda u: -u,
    slope=lambda u: xp.full_like(u, -1),
    curvature=lambda u: xp.zeros_like(u),
    rado_slopes=lambda v: xp.full_like(v, -2 / len(v)),
    rado_curvature=lambda v, change: xp.zeros_like(change),
)
"""−Σ z/μ = −2·mean(s/μ)."""

PAIRS = (LOG_EXP, SQUARE_MEAN_VARIANCE, HINGE_MAX, LINEAR_MEAN)
"""The four pairs."""
