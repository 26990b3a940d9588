"""The learner's side. Nothing here sees a row."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax import Array

from radojax import privacy
from radojax._data import ColumnSummary, Scaling
from radojax._ground import STATIC, Data, Scalar, checks, compiled, pytree
from radojax._problems import LARGE_OFFSET, Centring, MomentFit, RadoFit
from radojax.holders._messages import Message, check_known
from radojax.holders._remote import Channel, RemoteFit
from radojax.holders._sites import HolderError, Sites, class_totals, column_summary
from radojax.pairs import LOG_EXP, LossPair
from radojax.rados import Moments, Rados, build
from radojax.regularizers import Regularizer
from radojax.solvers import Solution, minimise, read_margin, read_options, trimmed


@pytree
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class HolderSolution(Solution):
    """A `Solution` of NumPy arrays, whose `num_steps` counts the rounds.

    Attributes:
        num_exchanges: how many times all the holders were asked.
        num_bytes: the size of all the arrays that went either way.
        feature_names: the order of `theta`, if any holder has named columns. Static.

    Example:
        >>> holder = rj.Holder([[1.0], [3.0]], [1, 1], min_examples=1)
        >>> print(rj.fit_holders([holder], rj.SQUARE_MEAN_VARIANCE).num_exchanges)
        1
    """

    num_exchanges: int
    num_bytes: int
    feature_names: tuple[str, ...] | None = dataclasses.field(metadata=STATIC)


def fit_holders(
    holders: Iterable[Any],
    pair: LossPair,
    *,
    regularizer: Regularizer | None = None,
    mu: Scalar = 1.0,
    margin: Scalar = 0.0,
    n: int | None = None,
    key: Array | None = None,
    init: Data | None = None,
    tol: Scalar | None = None,
    max_steps: int | None = None,
    keep_path: bool = False,
) -> HolderSolution:
    """The fit that `fit_examples` would give on the holders' pooled rows, without pooling them.

    The square loss takes one message. The logistic loss and the support vector machine take rounds,
    each a Newton step from the moments of tilted rados. All the holders are asked at the same time,
    from threads. It runs on the host, in float64 unless a holder has float32.

    The arguments not listed here are those of `fit_examples`.

    Args:
        holders: `Holder`s, or anything with their `answer`. For the square loss, also what they
            have released, or the paths of what they have published.
        pair: one of the four pairs.
        n: if given, a round uses this many sampled rados in place of the exact covariance.
        key: makes those samples repeatable, but lets the learner work out who is in each rado. By
            default each holder uses a secret key of its own.

    Raises:
        HolderError: a holder failed or refused, its reply was malformed, or its columns differ.

    Example:
        >>> X, y, _ = rj.datasets.correlated_logistic(jax.random.key(0), 300, 3)
        >>> holders = [rj.Holder(X[:100], y[:100]), rj.Holder(X[100:], y[100:])]
        >>> fit, pooled = rj.fit_holders(holders, rj.LOG_EXP), rj.fit_examples(X, y, rj.LOG_EXP)
        >>> print(fit.converged, np.allclose(fit.theta, pooled.theta, atol=1e-3))
        True True
    """
    learner = Learner(Sites(holders), pair, margin=margin, n=n, key=key)
    if learner.public_scaling is not None:
        raise ValueError(
            "Private releases come with a scaling and an intercept of their own. Learn from them "
            "with RadoClassifier(loss='square').fit_holders."
        )
    options: dict[str, Any] = {"init": init, "tol": tol, "max_steps": max_steps}
    return learner.fit(None, regularizer=regularizer, mu=mu, keep_path=keep_path, **options)


class Learner:
    """Meets the holders, and then fits on any scaling of their columns.

    Attributes:
        columns: the summary of all the rows; None for private releases.
        public_scaling: the scaling of private releases; None for anything else.
        sparse: whether some holder cannot centre its rows.
    """

    def __init__(
        self, sites: Sites, pair: LossPair, *, margin: Scalar, n: int | None, key: Array | None
    ) -> None:
        check_known(pair)
        self.sites, self._pair, self._margin = sites, pair, checks.finite("margin", margin)
        self._n = None if n is None else checks.count("n", n)
        self._key = None if key is None else checks.key(key)
        self._one_message = pair.facts.from_moments is not None and not self._margin
        if n is not None and pair.facts.quadratic and self._margin:
            raise ValueError(f"With sampled rados, pair {pair.name!r} takes no margin.")
        self._replies = sites.meet("summary" if self._one_message and n is None else "describe")
        precisions = {str(reply.get("precision")) for reply in self._replies}
        self._dtype = np.dtype(np.float32 if "float32" in precisions else np.float64)
        self.sparse = any(reply.get("sparse", False) for reply in self._replies)
        self.public_scaling = _public_scaling(self._replies, sites.owners)
        self.columns: Any = None
        if self.public_scaling is None:
            self.columns = ColumnSummary.merged(list(map(column_summary, self._replies)))

    @property
    def class_totals(self) -> np.ndarray:
        """The weights of all the negative rows and of all the positive ones."""
        return class_totals(self._replies)

    @property
    def classes(self) -> np.ndarray:
        """The labels as the holders write them; −1 and 1 if they differ or do not say."""
        said = [reply["classes"] for reply in self._replies if "classes" in reply]
        if {int(classes[0]) for classes in said} - {1} != {0}:
            return np.array([-1, 1])
        return np.array([0, 1], bool if all(classes.dtype == bool for classes in said) else int)

    def fit(self, scaling: Scaling | None, *, mu: Scalar = 1.0, **options: Any) -> HolderSolution:
        """The solution on the scaled rows. With no scaling, on the rows as they are."""
        d = len(self.columns.mean) if scaling is None else scaling.width
        checks.require_room(f"The covariance of {d:,} features", (d, d), self._dtype, "Use fewer.")
        with jax.enable_x64(self._dtype == np.float64):
            mu, shape = checks.cast(checks.positive("mu", mu), self._dtype), (d, d)
            request, plan = read_options(
                jax.ShapeDtypeStruct(shape, self._dtype),
                self._pair,
                solver="newton" if self._pair.smooth or self._margin else "auto",
                has_margin=bool(self._margin),
                **options,
            )
            centring = None
            if scaling is None:
                scaling, centring = self._centred(request.regularizer)
            if self._one_message:
                solution = _minimise(self._aggregate_fit(scaling, mu), request, centring, plan)
            else:
                solution = minimise(self._remote(scaling, self._pair, mu), request, plan, centring)
            fields = vars(jax.device_get(trimmed(solution, int(request.max_steps))))
        counts: dict[str, Any] = {
            "num_exchanges": self.sites.num_exchanges,
            "num_bytes": self.sites.num_bytes,
        }
        return HolderSolution(**fields, **counts, feature_names=self.sites.names)

    def tilted_moments(self, scaling: Scaling, theta: np.ndarray) -> Moments:
        """The exact moments of the scaled rows, tilted at θ. It takes one exchange."""
        fit = self._remote(scaling, LOG_EXP, np.ones((), self._dtype))
        sums = fit.scaled(np.ones_like(theta)).ask("moments", theta=theta)  # type: ignore[arg-type]
        del sums["loss"]
        return build(Moments, **sums, total_weight=self.columns.total_weight, theta=theta)

    def _centred(self, regularizer: Regularizer | None) -> tuple[Scaling, Centring | None]:
        """Takes large offsets off the columns, if a constant one is free to absorb them."""
        mean, spread, d = self.columns.mean, self.columns.spread, len(self.columns.mean)
        free = np.arange(d) if regularizer is None else regularizer.unpenalized_indices(d)
        anchors = free[(spread[free] == 0) & (mean[free] != 0)]
        center = np.where(np.abs(mean) > LARGE_OFFSET * spread, mean, 0)
        center[anchors[:1]] = 0
        if self.sparse or not len(anchors) or not center.any():
            return Scaling.identity(d, False), None
        multiples = (center / mean[anchors[0]]).astype(self._dtype)
        centring = Centring(*jax.device_put((np.int32(anchors[0]), multiples)))
        return Scaling(multiples * mean[anchors[0]], np.ones(d), False), centring

    def _remote(self, scaling: Scaling, pair: LossPair, mu: Any) -> RemoteFit:
        spread, mean = self.columns.spread, self.columns.mean
        sizes = np.hypot(spread, mean - scaling.center) * scaling.factors
        sizes = np.append(sizes, np.ones(int(scaling.intercept)))
        total = float(self.columns.total_weight)
        channel = Channel(self.sites, pair, scaling._asdict(), sizes, total, self._n, self._key)
        return RemoteFit(pair, mu, channel, read_margin(self._margin, self._dtype))

    def _aggregate_fit(self, scaling: Scaling, mu: Any) -> MomentFit | RadoFit:
        """The fit to one message from each holder."""
        if self._n is not None:
            # Rados tilted at θ = 0 are uniform.
            ones = np.ones(scaling.width, self._dtype)
            sums = self._remote(scaling, LOG_EXP, ones[0]).scaled(ones).sample(0 * ones, 0)  # type: ignore[arg-type]
            total = np.asarray(self.columns.total_weight, self._dtype)
            rados = build(Rados, center=sums["center"], offsets=sums["offsets"], num_examples=total)
            return RadoFit.of(rados, self._pair, mu)
        if self.public_scaling is not None:
            first, second = privacy.pooled(self._replies)
            # The number of rows is not released. It only sets the objective's constant.
            total = np.trace(second) / len(second)
        else:
            sums_of_each = [_sums(reply, scaling) for reply in self._replies]
            first, second = (np.sum(part, 0) for part in zip(*sums_of_each, strict=True))
            total = np.asarray(self.columns.total_weight)
        moments = build(Moments, center=first / 2, covariance=second / 4, total_weight=total)
        return MomentFit.of(moments, self._pair, mu)


@compiled(3)
def _minimise(fit: Any, request: Any, centring: Centring | None, plan: Any) -> Solution:
    return minimise(fit, request, plan, centring)


def _sums(summary: Message, scaling: Scaling) -> tuple[np.ndarray, np.ndarray]:
    """Σ w·y·x and Σ w·x·xᵀ over one holder's scaled rows."""
    extra, factors = (0, int(scaling.intercept)), scaling.factors
    mean = np.pad((summary["mean"] - scaling.center) * factors, extra, constant_values=1)
    products = np.pad(summary["label_products"] * factors, extra)
    scatter = np.pad(summary["scatter"] * np.outer(factors, factors), extra)
    first = products + summary["label_sum"] * mean
    return first, scatter + summary["total_weight"] * np.outer(mean, mean)


def _public_scaling(replies: list[Message], owners: list[str]) -> Scaling | None:
    if "sigma" not in replies[0]:
        return None
    for reply, owner in zip(replies, owners, strict=True):
        if not all(np.array_equal(reply[name], replies[0][name]) for name in ("center", "scale")):
            raise HolderError(
                f"{owner} was released with another center or scale than {owners[0]}, so their "
                "sums do not add. Every site must use the same public ones."
            )
    return Scaling(replies[0]["center"], 1 / replies[0]["scale"], True)
