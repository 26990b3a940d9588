"""A data fit whose every sum over the rows is an exchange with the holders."""

import dataclasses
from collections.abc import Hashable
from typing import NamedTuple, Self, cast

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from radojax._backend import STATIC, TRUE, host_array, replace
from radojax._problems import DataFit, Derivatives, HingeBounds, Point, TiltedSample, is_unbounded
from radojax.holders.learner._sites import Sites
from radojax.holders.protocol import Message, Reply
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
    common: dict[str, ArrayLike | None]
    sizes: np.ndarray
    total_weight: float
    num_scores: int
    n: int | None
    key: Array | None
    losses: dict[tuple[bytes, float], tuple[float, float]] = dataclasses.field(default_factory=dict)
    moments: dict[Hashable, tuple[np.ndarray, np.ndarray, np.ndarray]] = dataclasses.field(
        default_factory=dict
    )


class _Sums(NamedTuple):
    """What the holders said about a point, and about the step that led to it."""

    loss: Array
    hard_loss: Array
    infeasible: Array | float = 1.0
    rate: Array | float = 0.0
    gainers: Array | float = 0.0
    tangent: Array | float = 0.0
    predicted: Array | float = 0.0


class RemoteFit(DataFit):
    """The sum of the holders' fits. It runs in a Python loop, never under `jit`."""

    channel: Channel = dataclasses.field(metadata=STATIC)
    margin: Array | None
    factors: Array
    temperature: Array | None = None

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

    def ask(
        self, kind: str, keys: np.ndarray | None = None, **fields: ArrayLike | None
    ) -> dict[str, Array]:
        """The totals of the holders' replies, in this fit's dtype."""
        totals = self._totals(kind, fields, keys)
        return {name: host_array(value, self.mu.dtype) for name, value in totals.items()}

    def _totals(
        self,
        kind: str,
        fields: dict[str, ArrayLike | None],
        keys: np.ndarray | None = None,
    ) -> Message:
        model = {"mu": self.mu, "margin": self.margin, "temperature": self.temperature}
        request = {**self.channel.common, **model, "inverse_units": self.factors, **fields}
        return self.channel.sites.total(kind, request, keys)

    def precise_loss(self, point: Point) -> Array:
        return host_array(self._totals("moments", {"theta": point.theta})["loss"])

    def smoothed(self, temperature: Array) -> Self:
        return replace(self, pair=self.pair.facts.smoothed, temperature=temperature)

    def sizes(self) -> Array:
        return host_array(np.repeat(self.channel.sizes, self.num_scores), self.mu.dtype)

    def scaled(self, factors: Array) -> Self:
        return replace(self, factors=np.asarray(factors))

    def _point(self, theta: Array, **sums: Array | float) -> Point:
        known = {name: sums[name] for name in _Sums._fields if name in sums}
        return Point(
            theta,
            _Sums(*(host_array(v, self.mu.dtype) for v in _Sums(**cast(dict[str, Array], known)))),
        )

    def at(self, theta: Array) -> Point:
        if self.temperature is None and (known := self.channel.moments.get(self._place(theta))):
            return self._point(theta, loss=float(known[0]), hard_loss=float(known[0]))
        if np.any(np.asarray(theta)):
            return self.toward(Point(theta, None), theta)
        hard = replace(self, pair=self.channel.pair, temperature=None)
        return self._point(theta, loss=self.loss_at_zero(), hard_loss=hard.loss_at_zero())

    def loss_only(self, theta: Array) -> Array:
        return self._step(theta, theta)["hard_loss"]

    def toward(self, point: Point, theta: Array, likely_length: Array | float = 1) -> Point:
        ahead = float(likely_length) * self._looks_ahead
        return self._point(theta, **self._step(point.theta, theta, ahead=ahead))

    def trusted_length(self, start: Point, end: Point, slope: Array, length: Array) -> Array:
        # A double step is tried only if its moments are cached. Otherwise it would cost the
        # exchange that it is meant to save.
        is_known = self._place(2 * end.theta - start.theta) in self.channel.moments
        return host_array(np.minimum(length, 1)) if self._looks_ahead and not is_known else length

    def _step(
        self,
        start: Array,
        end: Array,
        length: float = 1,
        overestimate: Array | float = 1.0,
        ahead: float = 0,
    ) -> dict[str, Array]:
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
            self._keep_moments((1 - ahead) * start + ahead * end, {**reply, **loss})
        return reply

    def _place(self, theta: Array) -> Hashable:
        # Adding 0 turns −0 into 0.
        point = (np.asarray(theta) * self.factors + 0).tobytes()
        return None if self.temperature is None else float(self.temperature), point

    def _keep_moments(self, theta: Array, reply: Reply) -> None:
        kept, factors = self.channel.moments, self.factors.astype(np.float64)
        unscaled = reply["center"] / factors, reply["covariance"] / factors / factors[:, None]
        kept[self._place(theta)] = (reply["loss"], *unscaled)
        if len(kept) > _MOMENTS_KEPT:
            del kept[next(iter(kept))]

    def between(self, start: Point, end: Point, length: Array) -> Point:
        share, a, b = float(length), host_array(start.theta), host_array(end.theta)
        if share == 1:
            return end
        if (_line(a, b), share) not in self.channel.losses:
            self._step(a, b, share)
        loss, hard_loss = self.channel.losses[_line(a, b), share]
        return self._point((1 - share) * a + share * b, loss=loss, hard_loss=hard_loss)

    def loss(self, point: Point) -> Array:
        return point.margins.hard_loss if self.temperature is None else point.margins.loss

    def loss_at_zero(self) -> Array:
        if self.num_scores > 1:
            return host_array(self.channel.total_weight * np.log(self.num_scores), self.mu.dtype)
        t = 1 if self.temperature is None else self.temperature
        shortfall = host_array([0], self.mu.dtype) - (0 if self.margin is None else self.margin)
        each = self.pair.terms_at(shortfall / (t * self.mu), self.mu)[0]
        return t * self.channel.total_weight * each

    def sample(self, theta: Array, count: int) -> TiltedSample:
        """Rados tilted at θ. Without a key, each holder draws with a secret one of its own."""
        keys = None
        if self.channel.key is not None:
            round_key = jax.random.fold_in(self.channel.key, count)
            keys = np.asarray(jax.random.bits(round_key, (len(self.channel.sites), 2), np.uint32))
        return TiltedSample(**self.ask("rados", keys, theta=theta, n=self.channel.n))

    def derivatives(self, point: Point, sample_share: Array, count: Array) -> Derivatives:
        self.channel.losses.clear()
        if self.hessian_is_sampled:
            return self.sample(point.theta, int(count)).derivatives()
        if self._place(point.theta) not in self.channel.moments:
            self._keep_moments(point.theta, self.ask("moments", theta=point.theta))
        loss, center, covariance = self.channel.moments[self._place(point.theta)]
        sums = (loss, -center * self.factors, covariance * self.factors * self.factors[:, None], 1)
        return Derivatives(*(np.asarray(value, self.mu.dtype) for value in sums), TRUE)  # type: ignore[arg-type, call-arg]

    def is_dual_feasible(self, start: Point, end: Point, overestimate: Array) -> Array:
        if overestimate == 1 or end.margins.infeasible:
            return end.margins.infeasible == 0
        return self._step(start.theta, end.theta, overestimate=overestimate)["infeasible"] == 0

    def dual_feasible_products(
        self, start: Point, end: Point, directions: Array
    ) -> tuple[Array, Array]:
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


def _line(start: Array, end: Array) -> bytes:
    return np.asarray(start).tobytes() + np.asarray(end).tobytes()
