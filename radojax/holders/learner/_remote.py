"""A data fit whose every sum over the rows is an exchange with the holders."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from radojax._backend import STATIC, TRUE, replace
from radojax._problems import DataFit, Derivatives, HingeBounds, Point, TiltedSample, is_unbounded
from radojax.holders.learner._sites import Sites
from radojax.holders.protocol import Message
from radojax.pairs import LossPair

# A request for the loss at one step length also asks for these multiples of it, which a line search
# may try next.
_LENGTHS = np.array([1, 2, 1 / 2, 1 / 4, 1 / 8, 1 / 16])

_MOMENTS_KEPT = 4  # Enough for an iterate, its step's end, and two probes.


@dataclasses.dataclass(eq=False)
class Channel:
    """The state of one fit's conversation: the sites, the fields of every request, and a cache.

    Attributes:
        losses: along this round's steps, by line and length.
        moments: the latest few, by temperature and point, with no factors on the columns.
    """

    sites: Sites
    pair: LossPair
    common: dict[str, Any]
    sizes: np.ndarray
    total_weight: float
    num_scores: int
    n: int | None
    key: Array | None
    losses: dict[tuple[bytes, float], tuple[float, float]] = dataclasses.field(default_factory=dict)
    moments: dict[Any, tuple[Any, np.ndarray, np.ndarray]] = dataclasses.field(default_factory=dict)


class _Sums(NamedTuple):
    """What the holders said about a point, and about the step that led to it."""

    loss: Any
    hard_loss: Any
    infeasible: Any = 1.0
    rate: Any = 0.0
    gainers: Any = 0.0
    tangent: Any = 0.0
    predicted: Any = 0.0


class RemoteFit(DataFit):
    """The sum of the holders' fits. It runs in a Python loop, never under `jit`."""

    channel: Channel = dataclasses.field(metadata=STATIC)
    margin: Any
    factors: Any
    temperature: Any = None

    @property
    def num_scores(self) -> int:
        return self.channel.num_scores

    @property
    def hessian_is_sampled(self) -> bool:
        return self.channel.n is not None

    @property
    def _looks_ahead(self) -> bool:
        """Whether a step's exchange also brings the moments at its end, for the next round."""
        return self.channel.n is None

    def ask(self, kind: str, keys: Any = None, **fields: Any) -> Any:
        """The totals of the holders' replies, in this fit's dtype."""
        totals = self._totals(kind, fields, keys)
        return {name: np.asarray(value, self.mu.dtype) for name, value in totals.items()}

    def _totals(self, kind: str, fields: dict[str, Any], keys: Any = None) -> Message:
        model = {"mu": self.mu, "margin": self.margin, "temperature": self.temperature}
        request = {**self.channel.common, **model, "inverse_units": self.factors, **fields}
        return self.channel.sites.total(kind, request, keys)

    def precise_loss(self, point: Point) -> Any:
        return self._totals("moments", {"theta": point.theta})["loss"]

    def smoothed(self, temperature: Array) -> Self:
        return replace(self, pair=self.pair.facts.smoothed, temperature=temperature)

    def sizes(self) -> Any:
        return np.repeat(self.channel.sizes, self.num_scores).astype(self.mu.dtype)

    def scaled(self, factors: Array) -> Self:
        return replace(self, factors=np.asarray(factors))

    def _point(self, theta: Any, **sums: Any) -> Point:
        known = {name: sums[name] for name in _Sums._fields if name in sums}
        return Point(theta, _Sums(*(np.asarray(v, self.mu.dtype) for v in _Sums(**known))))

    def at(self, theta: Array) -> Point:
        if self.temperature is None and (known := self.channel.moments.get(self._place(theta))):
            return self._point(theta, loss=known[0], hard_loss=known[0])
        if np.any(np.asarray(theta)):
            return self.toward(Point(theta, None), theta)
        hard = replace(self, pair=self.channel.pair, temperature=None)
        return self._point(theta, loss=self.loss_at_zero(), hard_loss=hard.loss_at_zero())

    def loss_only(self, theta: Array) -> Any:
        return self._step(theta, theta)["hard_loss"]

    def toward(self, point: Point, theta: Array, likely_length: Any = 1) -> Point:
        ahead = float(likely_length) * self._looks_ahead
        return self._point(theta, **self._step(point.theta, theta, ahead=ahead))

    def trusted_length(self, start: Point, end: Point, slope: Array, length: Array) -> Any:
        # A double step is tried only if its moments are cached. Otherwise it would cost the
        # exchange that it is meant to save.
        is_known = self._place(2 * end.theta - start.theta) in self.channel.moments
        return np.minimum(length, 1) if self._looks_ahead and not is_known else length

    def _step(
        self, start: Any, end: Any, length: float = 1, overestimate: Any = 1.0, ahead: float = 0
    ) -> Message:
        """Requests the sums for a step, and returns those at one length. The others are cached.

        The moments at the length `ahead` are requested and cached too, unless that is 0.
        """
        lengths, line = length * _LENGTHS, _line(start, end)
        step = {"start": start, "end": end, "overweight": overestimate, "lengths": lengths}
        reply = self.ask("step", **step, moments=ahead or None)
        losses = zip(reply["loss"], reply["hard_loss"], strict=True)
        self.channel.losses.update(zip(((line, t) for t in lengths), losses, strict=True))
        reply |= {name: reply[name][0] for name in ("loss", "hard_loss")}
        if ahead:
            loss = {"loss": self.channel.losses[line, ahead][0]}
            self._keep_moments((1 - ahead) * start + ahead * end, reply | loss)
        return reply

    def _place(self, theta: Any) -> Any:
        # Adding 0 turns −0 into 0.
        point = (np.asarray(theta) * self.factors + 0).tobytes()
        return None if self.temperature is None else float(self.temperature), point

    def _keep_moments(self, theta: Any, reply: Message) -> None:
        kept, factors = self.channel.moments, self.factors.astype(np.float64)
        unscaled = reply["center"] / factors, reply["covariance"] / factors / factors[:, None]
        kept[self._place(theta)] = (reply["loss"], *unscaled)
        if len(kept) > _MOMENTS_KEPT:
            del kept[next(iter(kept))]

    def between(self, start: Point, end: Point, length: Any) -> Point:
        length, a, b = float(length), np.asarray(start.theta), np.asarray(end.theta)
        if length == 1:
            return end
        if (_line(a, b), length) not in self.channel.losses:
            self._step(a, b, length)
        loss, hard_loss = self.channel.losses[_line(a, b), length]
        return self._point((1 - length) * a + length * b, loss=loss, hard_loss=hard_loss)

    def loss(self, point: Point) -> Array:
        return point.margins.hard_loss if self.temperature is None else point.margins.loss

    def loss_at_zero(self) -> Any:
        if self.num_scores > 1:
            return np.asarray(self.channel.total_weight * np.log(self.num_scores), self.mu.dtype)
        t = 1 if self.temperature is None else self.temperature
        shortfall: Any = np.zeros(1, self.mu.dtype) - (0 if self.margin is None else self.margin)
        each = self.pair.terms_at(shortfall / (t * self.mu), self.mu)[0]
        return t * self.channel.total_weight * each

    def sample(self, theta: Any, count: int) -> TiltedSample:
        """Rados tilted at θ. Without a key, each holder draws with a secret one of its own."""
        keys = None
        if self.channel.key is not None:
            round_key = jax.random.fold_in(self.channel.key, count)
            keys = np.asarray(jax.random.bits(round_key, (len(self.channel.sites), 2), np.uint32))
        return TiltedSample(**self.ask("rados", keys, theta=theta, n=self.channel.n))

    def derivatives(self, point: Point, sample_share: Any, count: Any) -> Derivatives:
        self.channel.losses.clear()
        if self.hessian_is_sampled:
            return self.sample(point.theta, int(count)).derivatives()
        if self._place(point.theta) not in self.channel.moments:
            self._keep_moments(point.theta, self.ask("moments", theta=point.theta))
        loss, center, covariance = self.channel.moments[self._place(point.theta)]
        sums = (loss, -center * self.factors, covariance * self.factors * self.factors[:, None], 1)
        return Derivatives(*(np.asarray(value, self.mu.dtype) for value in sums), TRUE)  # type: ignore[arg-type, call-arg]

    def is_dual_feasible(self, start: Point, end: Point, overestimate: Array) -> Any:
        if overestimate == 1 or end.margins.infeasible:
            return end.margins.infeasible == 0
        return self._step(start.theta, end.theta, overestimate=overestimate)["infeasible"] == 0

    def dual_feasible_products(
        self, start: Point, end: Point, directions: Array
    ) -> tuple[Any, Any]:
        reply = self.ask("products", start=start.theta, end=end.theta, directions=directions)
        return reply["products"], reply["energies"]

    def is_unbounded_along(self, point: Point, growth: Array) -> Array:
        return is_unbounded(
            self.pair.facts.never_flat, point.margins.rate, point.margins.gainers, growth
        )

    def is_unbounded_along_each(self, directions: Array, growths: Array) -> Array:
        reply = self.ask("rays", directions=directions)
        return is_unbounded(self.pair.facts.never_flat, reply["rate"], reply["gainers"], growths)

    def hinge_bounds(self, start: Point, end: Point) -> HingeBounds:
        return HingeBounds(end.margins.tangent, end.margins.predicted)

    def score_products(self, point: Point, sampling: bool) -> Array:
        return self.ask("sandwich", theta=point.theta, sampling=sampling or None)["score_products"]

    def leave_one_out_loss(self, point: Point, root: Array, has_kink: Array) -> Array:
        return self.ask("leave_one_out", theta=point.theta, root=root, has_kink=has_kink)["loss"]


def _line(start: Any, end: Any) -> bytes:
    return np.asarray(start).tobytes() + np.asarray(end).tobytes()
