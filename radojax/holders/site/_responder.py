"""Holding a request to the rules on rows, and choosing the rows and weights of its sums."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from radojax._backend import JAX, NUMPY, host_array, ops, replace
from radojax._data import (
    NUM_FOLDS,
    Fold,
    design_of,
    fold_numbers,
    held_out_together,
    padded_length,
    summarize_columns,
    weights_together,
)
from radojax._problems import ExampleFit, MultinomialFit, Point, Scaling
from radojax._utils import checks
from radojax.holders.protocol import MULTINOMIAL, Message, Reply, Request
from radojax.holders.site._exact_sums import Sampling, margins_of, round_sums, summary
from radojax.holders.site._ledger import Ledger
from radojax.holders.site._policy import Policy
from radojax.holders.site._private_sums import PrivateRows
from radojax.holders.site._rows import Rows
from radojax.holders.site._rules import (
    require_count,
    require_enough_rows,
    require_few_parameters,
    require_large_cells,
    require_no_row_alone,
)
from radojax.holders.site._score_sums import characteristics, score_sums
from radojax.pairs import LOG_EXP, PAIRS, LossPair
from radojax.privacy import share_of_noise

T = TypeVar("T")

_PAIRS = {pair.name: pair for pair in PAIRS} | {MULTINOMIAL: LOG_EXP}

_MOST_POINTS = 64  # Lengths or directions in one request. Each costs a pass over the rows.


class Responder:
    """One choice of a site's columns. It keeps what the rounds of a fit have in common."""

    def __init__(self, rows: Rows, backend: str, policy: Policy | None) -> None:
        self.rows, self._backend, self._policy = rows, backend, policy
        self._kept: dict[str, dict[tuple[bytes | None, ...], Any]] = {}

    def _remembered(
        self, what: str, keys: Sequence[object], compute: Callable[[], T], most: int = 1
    ) -> T:
        """`compute()`, or what it gave for these arrays in one of the last few requests."""
        key = tuple(None if part is None else np.asarray(part).tobytes() for part in keys)
        kept = dict(self._kept.get(what, {}))
        value = kept.pop(key) if key in kept else compute()
        self._kept[what] = dict([*kept.items(), (key, value)][-most:])
        return value

    def private(self, request: Request, ledger: Ledger) -> Reply:
        """Noisy sums, whose cost is charged before the noise is drawn."""
        rows, scaling = self.rows, [request["center"], request["factors"]]
        scaled = self._remembered(
            "private", scaling, lambda: PrivateRows(rows.X, rows.signs(), rows.bounds(), *scaling)
        )
        if request.name == "private_spreads":
            sums = scaled.spreads()
        elif request.name == "private_moments":
            sums = scaled.moments(bool(request["with_labels"]))
        else:
            sums = scaled.tilted_center(request["theta"], request["whitening"])
        rho, honest_sites = float(request["rho"]), int(request.get("honest_sites", 1))
        share = share_of_noise(sums.sensitivity, rho, honest_sites)
        ledger.charge(rho, float(request["delta"]), honest_sites=honest_sites)
        return sums.noisy(share)

    def admit(self, request: Request, min_examples: int) -> np.ndarray:
        """Each row's weight in an exact answer, unless a rule on rows refuses it.

        Every exact answer gets its weights here, whatever its kind.
        """
        keys = [request.get("class_weights"), request.get("fold")]
        by_class = request.kind.splits_classes
        weights, size = self._remembered(
            "weights", [*keys, by_class], lambda: self._weights(request, by_class), 2
        )
        advice = " They are one of five folds; give omega a number." * ("fold" in request)
        require_count(weights, min_examples, advice)
        self._remembered("bounds", [], self.rows.require_within_bounds)
        if (policy := self._policy) is not None:
            if request.kind.fits_a_model:
                require_few_parameters(policy, self._num_parameters(request), size)
            self._remembered("alone", keys[1:], lambda: self._check_rows_alone(policy, request), 10)
        return weights

    def exact(self, request: Request, min_examples: int, sampling: Sampling | None = None) -> Reply:
        """Exact sums. A "describe" or a "summary" comes about the rows' own mean."""
        rows, weights = self.rows, self.admit(request, min_examples)
        keys = [request.get("class_weights"), request.get("fold")]
        own_cell = self._policy.min_cell if self._policy else 1
        cell = max(int(request.get("smallest_cell", 1)), own_cell)
        with NUMPY.activated():
            if request.kind.greets:
                columns = self._remembered(
                    "columns", keys, lambda: summarize_columns(rows.X, weights)
                )
                return summary(rows, columns, weights, whole=request.name == "summary")
            if request.name == "characteristics":
                return characteristics(rows, weights > 0, request, cell)
            if request.name == "scores":
                return score_sums(rows, weights, request, self._pair(request), self._policy, cell)
        draws_rados = request.name == "rados" and not (sampling and sampling.hides_rows)
        if draws_rados and self._backend == "numpy":
            raise ValueError("backend='numpy' cannot run the sampler. Pass backend='auto'.")
        backend = JAX if draws_rados or self._backend == "jax" else NUMPY
        with jax.enable_x64(rows.X.dtype == np.float64), backend.activated():
            return self._round(request.name, request, weights, sampling)

    def _weights(self, request: Message, by_class: bool) -> tuple[np.ndarray, float]:
        """Each row's weight in this request, and how many rows the policy counts those as."""
        rows = self.rows
        factors = request.get("class_weights", np.ones(rows.num_classes))
        if (factors < 0).any():
            raise ValueError("class_weights must not be negative.")
        parts, size = self._parts(request), 0.0
        if self._policy is not None:
            for part in reversed(parts):
                size = require_enough_rows(self._policy, part * factors[rows.labels])
                require_large_cells(self._policy, rows, part * factors[rows.labels], False)
                # The learner can subtract unweighted sums from these and isolate one class, so each
                # class is checked alone.
                if by_class or np.ptp(factors):
                    require_large_cells(self._policy, rows, part, True)
        return parts[0] * factors[rows.labels], size

    def _parts(self, request: Message) -> list[np.ndarray]:
        """The weights of the rows that a request sums, and then of any that its fold leaves out.

        Both must pass the policy, since the learner can subtract.
        """
        weights = self.rows.row_weights()
        if "fold" not in request:
            return [weights]
        number, held_out = request["fold"].tolist()
        fold = Fold(checks.count("fold", number, least=0, most=NUM_FOLDS - 1), bool(held_out))
        mask = fold.mask(fold_numbers(self.rows.labels, self._together()))
        return [weights * mask, weights * ~mask]

    def _together(self) -> np.ndarray | None:
        return self._remembered(
            "copies", [], lambda: held_out_together(self.rows.X, self.rows.labels)
        )

    def _check_rows_alone(self, policy: Policy, request: Message) -> None:
        for part in self._parts(request):
            require_no_row_alone(policy, self.rows, part > 0)

    def _num_parameters(self, request: Message) -> int:
        if "factors" not in request:
            return self.rows.X.shape[1] + 1
        width = int(np.count_nonzero(request["factors"])) + bool(request["intercept"])
        return width * (self.rows.num_classes - 1 if request["pair"] == MULTINOMIAL else 1)

    def _pair(self, request: Message) -> LossPair:
        checks.positive("mu", request["mu"])
        checks.count(
            "positive", request.get("positive", 1), least=0, most=self.rows.num_classes - 1
        )
        return _PAIRS[checks.choice("pair", str(request["pair"]), _PAIRS)]

    def _round(
        self, kind: str, request: Message, weights: np.ndarray, sampling: Sampling | None
    ) -> Reply:
        rows, dtype = self.rows, self.rows.X.dtype

        def numbers(name: str) -> Any:
            return request[name].astype(dtype) if name in request else None

        if max(len(request.get(name, ())) for name in ("lengths", "directions")) > _MOST_POINTS:
            raise ValueError(f"a request may hold {_MOST_POINTS} lengths or directions at most.")
        m = padded_length(len(weights))
        scaling = (request["center"], request["factors"], bool(request["intercept"]))
        keys = [*scaling, ops.name]
        design = self._remembered(
            "design", keys, lambda: design_of(Scaling.of(*scaling).apply(rows.X, m))
        )

        def padded(values: np.ndarray, fill: float = 0) -> Array:
            return host_array(np.concatenate([values, np.full(m - len(values), fill)], dtype=dtype))

        pair, factors = self._pair(request), None
        if "class_weights" in request:
            factors = padded(request["class_weights"][rows.labels], 1)
        fit: ExampleFit | MultinomialFit
        if request["pair"] == MULTINOMIAL:
            if kind in ("rados", "leave_one_out"):
                raise ValueError(f"the multinomial loss takes no request of kind {kind!r}.")
            labels = padded(rows.labels)
            fit = MultinomialFit.of(
                design, labels, rows.num_classes, padded(weights), class_weights=factors
            )
        else:
            signs = padded(rows.signs(int(request.get("positive", 1))), 1)
            fit = ExampleFit(
                pair,
                numbers("mu"),
                design,
                padded(weights),
                signs,
                numbers("margin"),
                class_weights=factors,
            )
        if kind == "leave_one_out":
            fit = replace(fit, copies_weights=padded(weights_together(weights, self._together())))
        fit = fit.scaled(numbers("inverse_units"))
        if "temperature" in request and pair.facts.smoothed is None:
            raise ValueError(f"pair {pair.name!r} takes no temperature.")

        def point(name: str) -> Point:
            # A step starts where the last one ended, so its margins are usually cached.
            theta = numbers(name)
            own = [*keys, request["inverse_units"], theta]
            return Point(theta, self._remembered("margins", own, lambda: margins_of(fit, theta), 2))

        return round_sums(kind, request, fit, numbers, point, sampling)
