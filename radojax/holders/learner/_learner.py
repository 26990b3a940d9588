"""The learner's side of an exact fit. Nothing here sees a row."""

import warnings
from typing import Any, cast

import jax
import numpy as np
from jax import Array

from radojax._backend import NUMPY, Backend
from radojax._data import Fold
from radojax._problems import DataFit, MomentFit, Scaling
from radojax._utils import Scalar, checks
from radojax.holders.learner._connection import HolderError
from radojax.holders.learner._head_start import head_start
from radojax.holders.learner._pooled import Pooled
from radojax.holders.learner._releases import pooled_releases
from radojax.holders.learner._remote import Channel, RemoteFit
from radojax.holders.learner._sites import Sites
from radojax.holders.protocol import MULTINOMIAL
from radojax.pairs import LOG_EXP, LossPair
from radojax.rados import Moments, Rados, build
from radojax.regularizers import Regularizer
from radojax.solvers import Solution, minimise, read_margin, read_options, solve_aggregates, trimmed


class Learner:
    """Meets the holders, and then fits on any scaling of their columns.

    A `positive` is the number of the class that is fitted against the rest, or None for the
    multinomial loss.

    Args:
        starts_ahead: whether a logistic fit asks for the whole summary, and starts from it.

    Attributes:
        pooled: the summary of all the rows; None for private releases.
    """

    def __init__(
        self,
        sites: Sites,
        pair: LossPair,
        backend: Backend,
        *,
        margin: Scalar,
        n: int | None,
        key: Array | None,
        starts_ahead: bool = False,
    ) -> None:
        self.sites, self._pair, self._backend = sites, pair, backend
        self._margin = checks.finite("margin", margin)
        self._n = None if n is None else checks.count("n", n)
        self._key = None if key is None else checks.key(key)
        self._is_quadratic = pair.facts.from_moments is not None and not self._margin
        if n is not None and pair.facts.quadratic and self._margin:
            raise ValueError(f"With sampled rados, pair {pair.name!r} takes no margin.")
        self._channel: tuple[Any, Any] = (None, None)
        self._starts_ahead = starts_ahead and pair is LOG_EXP and n is None
        self.meet()
        if self._starts_ahead and not (sites.version > 1 and sites.are_live):
            self._starts_ahead = False  # A summary of version 1 lacks what the rounds need.
            self.meet()
        if n is not None and key is not None and sites.refuse_keys:
            self._key = None
            warnings.warn(
                "A site with a policy or secure sums draws its own secret key, since the learner's "
                "would disclose its rows. Your key was not used, so this fit cannot be repeated "
                "exactly.",
                UserWarning,
                stacklevel=3,
            )
        self.dtype = np.dtype(
            np.float32 if "float32" in sites.announced("precision") else np.float64
        )
        if self._is_quadratic and n is None and sites.num_classes == 2:
            self.dtype = np.dtype(np.float64)  # One message is in float64.

    def meet(self) -> None:
        """Asks for the summary of the rows, under the sites' present class weights."""
        whole = (self._is_quadratic and self._n is None) or self._starts_ahead
        self._totals = self.sites.total("summary" if whole else "describe", {})
        self.pooled: Any = None if self.sites.releases else pooled(self._totals)

    @property
    def classes(self) -> np.ndarray:
        """The labels as the holders write them; −1 and 1 if they differ or do not say."""
        if self.sites.schema is not None:
            return np.array(self.sites.schema.classes)
        if self.sites.releases or self._totals["minus_labels"] or not self._totals["zero_labels"]:
            return np.array([-1, 1])
        return np.array([0, 1], bool if all(self.sites.announced("boolean")) else int)

    @property
    def has_sparse_rows(self) -> bool:
        """Whether some holder would have to centre a sparse matrix."""
        return any(self.sites.announced("sparse"))

    def solve(
        self,
        scaling: Scaling | None,
        *,
        positive: int | None = 1,
        fold: Fold | None = None,
        mu: Scalar = 1.0,
        has_minimiser: bool = False,
        **given: Any,
    ) -> Solution:
        """A solution of NumPy arrays on the scaled rows, or with no scaling on the raw ones."""
        d = self.sites.width if scaling is None else scaling.width
        d *= self.sites.num_classes if positive is None else 1
        checks.require_room(f"The covariance of {d:,} features", (d, d), self.dtype, "Use fewer.")
        with jax.enable_x64(self.dtype == np.float64), self._backend.activated():
            mu = checks.cast(checks.positive("mu", mu), self.dtype)
            options, plan = read_options(
                jax.ShapeDtypeStruct((d, d), self.dtype),
                self._pair,
                solver="newton" if self._pair.smooth or self._margin else "auto",
                has_margin=bool(self._margin),
                **given,
            )
            plan, centring = plan._replace(has_minimiser=plan.has_minimiser or has_minimiser), None
            if scaling is None:
                scaling, centring = self._centred(options.regularizer)
            if self._starts_ahead and fold is None and self.sites.num_classes == 2:
                options = options._replace(init=head_start(self.pooled, scaling, options))
            if self._is_quadratic and fold is None and self.sites.num_classes == 2:
                sums = self._aggregates(scaling)
                solution = solve_aggregates(sums, self._pair, mu, options, centring, plan)
            else:
                solution = minimise(
                    self._remote(scaling, positive, fold, mu), options, plan, centring
                )
            return jax.tree.map(np.asarray, trimmed(solution, int(options.max_steps)))

    def data_fit(
        self, scaling: Scaling, positive: int | None, fold: Fold | None, needs_rows: bool
    ) -> DataFit:
        """The loss on the scaled rows, for the host. With `needs_rows`, one message will not do."""
        one: Any = np.ones((), self.dtype)
        is_one_message = self._is_quadratic and self._n is None and self.sites.num_classes == 2
        if needs_rows or not is_one_message:
            return self._remote(scaling, positive, fold, one)
        return MomentFit.of(cast(Moments, self._aggregates(scaling)), self._pair, one)

    def _centred(self, regularizer: Regularizer | None) -> tuple[Scaling, Scaling | None]:
        """What the holders do to their columns, and the same as a centring for the solver."""
        mean, spread, d = self.pooled.columns.mean, self.pooled.columns.spread, self.sites.width
        free = np.arange(d) if regularizer is None else regularizer.unpenalized_indices(d)
        # The holders subtract in float64, so any constant can anchor, once it is taken as the unit.
        units = np.where((spread == 0) & (mean != 0), mean, 1)
        sample: Any = (mean + np.outer([-0.5, 0.5], spread)) / units
        if len(free) and not self.has_sparse_rows:
            with NUMPY.activated():
                found = Scaling.centring(sample, free)
            if found.center.any():
                multiples = (found.center * units / units[found.anchor]).astype(self.dtype)
                scaling = Scaling.of(multiples * mean[found.anchor], np.ones(d), False)
                return scaling, Scaling(None, multiples, found.anchor)
        return Scaling.of(np.zeros(d), np.ones(d), False), None

    def _remote(
        self,
        scaling: Scaling,
        positive: int | None,
        fold: Fold | None,
        mu: Any,
        pair: LossPair | None = None,
    ) -> RemoteFit:
        pair, columns, d = pair or self._pair, self.pooled.columns, self.sites.width
        count = self.sites.num_classes if positive is None else 1
        # A fit and the questions about its optimum share a channel, and so the last moments.
        purpose, channel = self._channel
        if purpose != (scaling, positive, fold, pair):
            center = np.zeros(d) if scaling.center is None else scaling.center[:d]
            common: dict[str, Any] = {"center": center, "factors": scaling.factors[:d]}
            common |= {"pair": MULTINOMIAL if positive is None else pair.name, "positive": positive}
            common |= {"intercept": scaling.intercept, "fold": fold and np.array(fold, int)}
            sizes = np.hypot(columns.spread, columns.mean - center) * scaling.factors[:d]
            sizes = np.append(sizes, np.ones(int(scaling.intercept)))
            total = float(columns.total_weight) * (fold.share if fold else 1)
            n = None if pair.facts.quadratic else self._n
            channel = Channel(self.sites, pair, common, sizes, total, count, n, self._key)
            self._channel = ((scaling, positive, fold, pair), channel)
        factors = np.ones(scaling.width * count, self.dtype)
        return RemoteFit(pair, mu, channel, read_margin(self._margin, self.dtype), factors)

    def _aggregates(self, scaling: Scaling) -> Moments | Rados:
        """What one message from each holder gives."""
        total = np.asarray(self.pooled.columns.total_weight, self.dtype)
        if self._n is None:
            first, second = self.pooled.scaled_sums(scaling)
            return build(Moments, center=first / 2, covariance=second / 4, total_weight=total)
        # Rados tilted at θ = 0 are uniform.
        fit = self._remote(scaling, 1, None, np.ones((), self.dtype), LOG_EXP)
        sample = fit.sample(np.zeros(scaling.width, self.dtype), 0)
        return build(Rados, center=sample.center, offsets=sample.offsets, num_examples=total)


def pooled(totals: Any) -> Pooled:
    """The summary of all the rows, from the totals of a greeting."""
    try:
        return Pooled.of(totals)
    except ValueError as error:
        raise HolderError(f"The total of the holders' messages is malformed: {error}") from None


def private_moments(releases: Any) -> Moments:
    """The moments that private releases stand for."""
    first, second, _ = pooled_releases(releases)
    # The number of rows is not released. It only sets the objective's constant.
    total = np.asarray(np.trace(second) / len(second))
    return build(Moments, center=first / 2, covariance=second / 4, total_weight=total)
