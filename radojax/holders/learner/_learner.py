"""The learner's side of an exact fit. Nothing here sees a row."""

from collections.abc import Hashable
from typing import Any, Self, Unpack, cast

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from radojax._backend import NUMPY, Backend, host_array, replace
from radojax._data import Fold
from radojax._problems import DataFit, MomentFit, Scaling
from radojax._utils import Scalar, checks
from radojax.holders.learner._head_start import head_start
from radojax.holders.learner._pooled import Pooled
from radojax.holders.learner._remote import Channel, RemoteFit
from radojax.holders.learner._sites import Sites, pooled
from radojax.holders.protocol import MULTINOMIAL
from radojax.pairs import LOG_EXP, PAIRS, LossPair, check_pair, margin_of, read_margin
from radojax.rados import Moments, Rados, build
from radojax.regularizers import Regularizer
from radojax.solvers import (
    LossPlan,
    Solution,
    SolveOptions,
    minimise,
    read_options,
    solve_aggregates,
    trimmed,
)


def read_loss(pair: LossPair, margin: Scalar | None, n: int | None, key: Array | None) -> LossPlan:
    """Checks the arguments of a fit across holders that choose its loss."""
    check_known(pair)
    kappa = margin_of(pair, margin)
    if n is not None and pair.facts.quadratic and kappa:
        raise ValueError(f"With sampled rados, pair {pair.name!r} takes no margin.")
    n = None if n is None else checks.count("n", n)
    return LossPlan(pair, cast(float, kappa), n, None if key is None else checks.key(key))


def greeting_for(loss: LossPlan) -> str:
    """The cheapest opening request that gives a fit what it needs."""
    return "summary" if loss.is_quadratic and loss.n is None else "describe"


def greet_for_scaled_fit(sites: Sites, loss: LossPlan) -> Pooled | None:
    """The summary of all the rows, or None for private releases.

    A logistic fit asks for the second moments too, which saves it one Newton round.
    """
    starts_ahead = loss.pair is LOG_EXP and loss.n is None and sites.are_live
    totals = sites.greet("summary" if starts_ahead else greeting_for(loss), {})
    return None if sites.releases else pooled(totals)


class RemoteRows:
    """The rows of holders that have been greeted, in a scaling; with None, as they are.

    A `positive` is the number of the class that is fitted against the rest, or None for the
    multinomial loss. Given a whole summary, a logistic fit starts from it.
    """

    has_groups = False

    def __init__(
        self,
        sites: Sites,
        summary: Pooled,
        scaling: Any,
        loss: LossPlan,
        backend: Backend,
    ) -> None:
        self.sites, self.pooled, self.scaling, self.backend = sites, summary, scaling, backend
        self.class_totals, self.num_rows, self.num_dropped = summary[1:4]
        self.has_exact_moments, self.has_sandwich = loss.n is None, sites.are_live
        self._pair, self._margin, self._n, self._key = loss
        self._is_quadratic = loss.is_quadratic and sites.num_classes == 2
        self._is_one_message = self._is_quadratic and loss.n is None
        is_single = "float32" in sites.announced("precision") and not self._is_one_message
        self.dtype = np.dtype(np.float32 if is_single else np.float64)
        self._channel: tuple[Hashable, Channel | None] = (None, None)

    def solve(
        self,
        positive: int | None,
        fold: Fold | None,
        has_minimiser: bool,
        mu: Scalar = 1.0,
        **given: Unpack[SolveOptions],
    ) -> Solution:
        """A solution of NumPy arrays, given the options of `fit_examples`."""
        scaling = self.scaling
        d = self.sites.width if scaling is None else scaling.width
        d *= self.sites.num_classes if positive is None else 1
        checks.require_room(f"The covariance of {d:,} features", (d, d), self.dtype, "Use fewer.")
        with jax.enable_x64(self.dtype == np.float64), self.backend.activated():
            mu = checks.cast(checks.positive("mu", mu), self.dtype)
            options, plan = read_options(
                jax.ShapeDtypeStruct((d, d), self.dtype),
                self._pair,
                solver="newton" if self._pair.smooth or self._margin else "auto",
                has_margin=bool(self._margin),
                **given,
            )
            plan, centring = plan.with_minimiser(plan.hints.has_minimiser or has_minimiser), None
            if scaling is None:
                scaling, centring = self._centred(options.regularizer)
            starts_ahead = self._pair is LOG_EXP and self.pooled.scatter is not None
            if starts_ahead and fold is None and self.sites.num_classes == 2:
                options = options._replace(init=head_start(self.pooled, scaling, options))
            if self._is_quadratic and fold is None:
                sums = self._aggregates(scaling)
                solution = solve_aggregates(sums, self._pair, mu, options, centring, plan)
            else:
                solution = minimise(
                    self._remote(scaling, positive, fold, mu), options, plan, centring
                )
            return jax.tree.map(np.asarray, trimmed(solution, options.max_steps))

    def data_fit(
        self, positive: int | None, fold: Fold | None = None, needs_rows: bool = True
    ) -> DataFit:
        """The loss on the scaled rows, for the host. With `needs_rows`, one message will not do."""
        one = host_array(1, self.dtype)
        if needs_rows or not self._is_one_message:
            return self._remote(self.scaling, positive, fold, one)
        return MomentFit.of(cast(Moments, self._aggregates(self.scaling)), self._pair, one)

    def logistic_gradient(self, positive: int | None, theta: Array) -> np.ndarray:
        """The gradient of the logistic loss, whichever loss is being fitted."""
        fit = self._remote(self.scaling, positive, None, host_array(1, self.dtype), LOG_EXP)
        return -np.asarray(replace(fit, margin=None).ask("moments", theta=theta)["center"])

    def leave_one_out_fit(self, positive: int | None) -> DataFit:
        return self.data_fit(positive)  # Each site knows its own copies.

    def smoothed(self) -> "RemoteRows":
        """The same rows under the logistic loss."""
        loss = LossPlan(LOG_EXP, 0.0, self._n, self._key)
        return RemoteRows(self.sites, self.pooled, self.scaling, loss, self.backend)

    def most_precise(self) -> Self:
        """The same rows: the learner cannot change the precision that the holders use."""
        return self

    def _centred(self, regularizer: Regularizer | None) -> tuple[Scaling, Scaling | None]:
        """What the holders do to their columns, and the same as a centring for the solver."""
        mean, spread, d = self.pooled.columns.mean, self.pooled.columns.spread, self.sites.width
        free = np.arange(d) if regularizer is None else regularizer.unpenalized_indices(d)
        # The holders centre in float64, so any constant column can absorb the offsets, once it is
        # scaled to 1.
        units = np.where((spread == 0) & (mean != 0), mean, 1)
        sample = host_array((mean + np.outer([-0.5, 0.5], spread)) / units)
        if len(free) and not any(self.sites.announced("sparse")):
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
        mu: Array,
        pair: LossPair | None = None,
    ) -> RemoteFit:
        pair, columns, d = pair or self._pair, self.pooled.columns, self.sites.width
        count = self.sites.num_classes if positive is None else 1
        # A fit and its standard errors share a channel, so the moments at the optimum are not
        # requested twice.
        purpose, channel = self._channel
        if channel is None or purpose != (scaling, positive, fold, pair):
            center = np.zeros(d) if scaling.center is None else scaling.center[:d]
            common: dict[str, ArrayLike | None] = {"center": center, "factors": scaling.factors[:d]}
            common |= {"pair": MULTINOMIAL if positive is None else pair.name, "positive": positive}
            common |= {"intercept": scaling.intercept, "fold": fold and np.array(fold, int)}
            sizes = np.hypot(columns.spread, columns.mean - center) * scaling.factors[:d]
            sizes = np.append(sizes, np.ones(int(scaling.intercept)))
            total = float(columns.total_weight) * (fold.share if fold else 1)
            n = None if pair.facts.quadratic else self._n
            channel = Channel(self.sites, pair, common, sizes, total, count, n, self._key)
            self._channel = ((scaling, positive, fold, pair), channel)
        factors = np.ones(scaling.width * count, self.dtype)
        return RemoteFit(
            pair, mu, channel, read_margin(self._margin, self.dtype), host_array(factors)
        )

    def _aggregates(self, scaling: Scaling) -> Moments | Rados:
        """The pooled moments, or sampled rados, that one exchange gives."""
        total = np.asarray(self.pooled.columns.total_weight, self.dtype)
        if self._n is None:
            first, second = self.pooled.scaled_sums(scaling)
            return build(Moments, center=first / 2, covariance=second / 4, total_weight=total)
        # Rados tilted at θ = 0 are uniform.
        fit = self._remote(scaling, 1, None, host_array(1, self.dtype), LOG_EXP)
        sample = fit.sample(host_array(np.zeros(scaling.width), self.dtype), 0)
        return build(Rados, center=sample.center, offsets=sample.offsets, num_examples=total)


def check_known(pair: LossPair) -> None:
    """Refuses a user's own pair: a message carries a pair's name, never its code."""
    if check_pair(pair) not in PAIRS:
        raise ValueError(f"pair must be one of the four that holders know, got {pair!r}.")
