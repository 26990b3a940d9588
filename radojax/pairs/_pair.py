"""What a pair of losses is."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import jax
from jax import Array
from numpy.typing import DTypeLike

from radojax._backend import Attributes, assign, xp
from radojax._utils import Data, Scalar, checks

Loss = Callable[[Array, Array], Array]

BUILT_IN: list["LossPair"] = []
"""The pairs that a pickle is matched against. `_four.py` enters them."""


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
        never_flat: whether that loss is strictly decreasing, even where its slope tends to 0.
        is_unbounded_on_rados: whether the rado loss, plus a regularizer of a given slope, has no
            minimiser along a ray.
        from_moments: the rado loss from the mean and the variance of s/μ, if those settle it.
        smoothed: for a loss with one kink at 0, a smooth pair that tends to it as μ falls.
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
    is_unbounded_on_rados: Callable[[RadoRay, Array], Array] | None = None
    from_moments: Loss | None = None
    smoothed: "LossPair | None" = None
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

    def __getstate__(self) -> Attributes:
        return {name: value for name, value in vars(self).items() if name != "facts"}

    def __setstate__(self, state: Attributes) -> None:
        # One of the four gets today's facts, whichever version pickled it.
        same = (pair for pair in BUILT_IN if pair._example_loss is state["_example_loss"])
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


def _no_rado_side(name: str, *_: object) -> NoReturn:
    raise ValueError(
        f"Pair {name!r} was made by from_margins, so it has no loss on rados. Use fit_examples "
        "or fit_rados with over='all', or give LossPair both losses."
    )


def _evaluate(loss: Loss, margins: Array, mu: Scalar) -> Array:
    return _finite_loss(loss, margins, checks.cast(checks.positive("mu", mu), margins.dtype))


def _finite_loss(loss: Loss, margins: Array, mu: Array) -> Array:
    value = loss(margins, mu)
    if xp.ndim(value) != 0:
        raise ValueError(f"A pair's loss must return a scalar, got shape {xp.shape(value)}.")
    # An infinite margin has a finite loss, which would hide infinite data under jit.
    return (value * xp.where(xp.isfinite(margins).all(), 1, xp.nan)).astype(margins.dtype)


def check_pair(pair: object) -> LossPair:
    """Refuses anything but a `LossPair`."""
    if not isinstance(pair, LossPair):
        raise TypeError(f"pair must be a LossPair such as radojax.LOG_EXP, got {pair!r}.")
    return pair


def margin_of(pair: LossPair, margin: Scalar | None) -> Scalar:
    """A checked margin κ; for None, the pair's own."""
    return check_pair(pair).facts.margin if margin is None else checks.finite("margin", margin)


def read_margin(margin: Scalar, dtype: DTypeLike) -> Array | None:
    """A checked margin in the data's dtype, or None if it is known to be 0."""
    return checks.cast(margin, dtype) if checks.is_traced(margin) or margin else None
