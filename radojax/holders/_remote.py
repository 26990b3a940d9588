"""A data fit whose every sum over the rows is an exchange with the holders."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from radojax._ground import STATIC, replace
from radojax._problems import DataFit, Derivatives, HingeBounds, Point, falls
from radojax.holders._messages import Message
from radojax.holders._sites import Sites
from radojax.pairs import LossPair
from radojax.rados import sampled_covariance

# With the loss at one length of a step come those at the lengths that a line search may try next.
_LENGTHS = np.array([1, 2, 1 / 2, 1 / 4, 1 / 8, 1 / 16])


@dataclasses.dataclass(eq=False)
class Channel:
    """The holders, what every request of one fit says, and the losses along this round's steps."""

    sites: Sites
    pair: LossPair
    common: dict[str, Any]
    sizes: np.ndarray
    total_weight: float
    n: int | None
    key: Array | None
    losses: dict[tuple[bytes, float], tuple[float, float]] = dataclasses.field(default_factory=dict)


class _Sums(NamedTuple):
    """What the holders said about a point, and about the step that led to it."""

    loss: Any
    hard_loss: Any
    follows: Any = np.False_
    rate: Any = 0.0
    gainers: Any = 0.0
    tangent: Any = 0.0
    predicted: Any = 0.0


class RemoteFit(DataFit):
    """The sum of the holders' `ExampleFit`s. It runs on the host, never under `jit`."""

    channel: Channel = dataclasses.field(metadata=STATIC)
    margin: Any
    factors: Any = None
    temperature: Any = None

    @property
    def hessian_is_sampled(self) -> bool:
        return self.channel.n is not None

    def ask(self, kind: str, keys: Any = None, **fields: Any) -> Message:
        """The sums of the holders' replies, in this fit's dtype."""
        loss = {"pair": self.channel.pair.name, "mu": self.mu, "margin": self.margin}
        model = {"temperature": self.temperature, "inverse_units": self.factors}
        sums = self.channel.sites.total(
            kind, {**self.channel.common, **loss, **model, **fields}, keys
        )
        return {k: v if v.dtype == bool else np.asarray(v, self.mu.dtype) for k, v in sums.items()}

    def softened(self, temperature: Array) -> Self:
        return replace(self, pair=self.pair.facts.softened, temperature=temperature)

    def sizes(self) -> Any:
        return self.channel.sizes.astype(self.mu.dtype)

    def scaled(self, factors: Array) -> Self:
        return replace(self, factors=factors)

    def _point(self, theta: Any, **sums: Any) -> Point:
        return Point(theta, jax.tree.map(self._cast, _Sums(**sums)))

    def _cast(self, value: Any) -> np.ndarray:
        return np.asarray(value, bool if np.asarray(value).dtype.kind == "b" else self.mu.dtype)

    def at(self, theta: Array) -> Point:
        if np.any(np.asarray(theta)):
            return self.toward(Point(theta, None), theta)
        hard = replace(self, pair=self.channel.pair, temperature=None)
        return self._point(theta, loss=self.loss_at_zero(), hard_loss=hard.loss_at_zero())

    def toward(self, point: Point, theta: Array) -> Point:
        return self._point(theta, **self._step(point.theta, theta))

    def _step(self, start: Any, end: Any, length: float = 1, overweight: Any = 1.0) -> Message:
        """The sums about a step, with its losses at one length. Those at the others are kept."""
        lengths, line = length * _LENGTHS, _line(start, end)
        reply = self.ask("step", start=start, end=end, overweight=overweight, lengths=lengths)
        losses = zip(reply["loss"], reply["hard_loss"], strict=True)
        self.channel.losses.update(zip(((line, t) for t in lengths), losses, strict=True))
        return reply | {name: reply[name][0] for name in ("loss", "hard_loss")}

    def between(self, start: Point, end: Point, length: Any) -> Point:
        length, a, b = float(length), np.asarray(start.theta), np.asarray(end.theta)
        if length == 1:
            return end
        if (_line(a, b), length) not in self.channel.losses:
            self._step(a, b, length)
        loss, hard_loss = self.channel.losses[_line(a, b), length]
        return self._point((1 - length) * a + length * b, loss=loss, hard_loss=hard_loss)

    def loss(self, point: Point) -> Array:
        return point.cache.hard_loss if self.temperature is None else point.cache.loss

    def loss_at_zero(self) -> Array:
        t = 1 if self.temperature is None else self.temperature
        shortfall = np.zeros(1, self.mu.dtype) - (0 if self.margin is None else self.margin)
        return t * self.channel.total_weight * self.pair.example_loss(shortfall / t, self.mu)

    def sample(self, theta: Any, count: int) -> Message:
        """Rados tilted at θ. Without a key, each holder draws with a secret one of its own."""
        keys = None
        if self.channel.key is not None:
            round_key = jax.random.fold_in(self.channel.key, count)
            keys = np.asarray(jax.random.bits(round_key, (len(self.channel.sites), 2), np.uint32))
        return self.ask("rados", keys, theta=theta, n=self.channel.n)

    def derivatives(self, point: Point, effort: Array, count: Array) -> Derivatives:
        self.channel.losses.clear()
        overweight: Any = self._cast(1.0)
        if self.channel.n is None:
            reply: Any = self.ask("moments", theta=point.theta)
            hessian = reply["covariance"]
        else:
            reply = self.sample(point.theta, int(count))
            hessian, variances = sampled_covariance(reply["offsets"]), reply["variances"]
            # One lucky draw of a rare example overstates its curvature, and the diagonal shows it.
            excess = np.diagonal(hessian)[variances > 0] / variances[variances > 0]
            overweight = self._cast(excess.max(initial=1))
        return Derivatives(reply["loss"], -reply["center"], hessian, overweight, np.True_)  # type: ignore[arg-type]

    def follows_model(self, start: Point, end: Point, overweight: Array) -> Any:
        if overweight == 1 or not end.cache.follows:
            return end.cache.follows
        return self._step(start.theta, end.theta, overweight=overweight)["follows"]

    def settled_products(self, start: Point, end: Point, directions: Array) -> tuple[Any, Any]:
        reply = self.ask("products", start=start.theta, end=end.theta, directions=directions)
        return reply["products"], reply["energies"]

    def falls_along(self, point: Point, growth: Array) -> Array:
        return falls(self.pair.facts.never_flat, point.cache.rate, point.cache.gainers, growth)

    def falls_along_each(self, directions: Array, growths: Array) -> Array:
        reply: Any = self.ask("rays", directions=directions)
        return falls(self.pair.facts.never_flat, reply["rate"], reply["gainers"], growths)

    def hinge_bounds(self, start: Point, end: Point) -> HingeBounds:
        return HingeBounds(end.cache.tangent, end.cache.predicted)


def _line(start: Any, end: Any) -> bytes:
    return np.asarray(start).tobytes() + np.asarray(end).tobytes()
