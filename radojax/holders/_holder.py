"""A site's side: the only code in this package that sees rows."""

import os
import secrets
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from radojax import privacy as private
from radojax._data import (
    Scaling,
    canonical,
    is_sparse,
    padded_length,
    read_examples,
    summarize_columns,
)
from radojax._ground import Data, checks
from radojax._problems import ExampleFit, Point
from radojax.holders import _answers
from radojax.holders._messages import (
    EXCHANGES,
    PRIVATE_FILE,
    SUMMARY_FILE,
    Message,
    checked,
    stamped,
)
from radojax.pairs import PAIRS
from radojax.rados import TiltedPlan, rado_moments

_PAIRS = {pair.name: pair for pair in PAIRS}


class Holder:
    """One site's rows. It answers a learner's requests with sums over them, and never with a row.

    Requests and replies are dicts of NumPy arrays, so any transport can carry them. They have no
    formal privacy guarantee, and a hostile learner can choose requests that single out an example.
    float32 rows are computed in float32 and all others in float64, whatever JAX's setting.

    Args:
        X: (m, d) features, dense or sparse. A DataFrame's column names go with the replies.
        y: (m,) labels: ±1, 0/1 or booleans. One class alone is fine.
        sample_weight: (m,); a weight of k is k copies of the row.
        min_examples: with fewer rows than this, it gives no exact answer.
        name: what the learner's errors call it, beside its number.

    Attributes:
        spent: the (ε, δ) that this object's private releases have used up.

    Example:
        >>> holder = rj.Holder([[1.0], [3.0]], [1, 0], min_examples=2)
        >>> print(holder.answer({"version": np.array(1), "kind": np.array("describe")})["mean"])
        [2.]
    """

    def __init__(
        self,
        X: Data,
        y: Data,
        *,
        sample_weight: Data | None = None,
        min_examples: int = 10,
        name: str | None = None,
    ) -> None:
        self.min_examples = checks.count("min_examples", min_examples)
        self.name, self.spent = name, private.Spent()
        self._names = checks.column_names(X)
        rows = X if is_sparse(X) else np.asarray(checks.numeric("X", X))
        self._dtype = np.dtype(np.float32 if rows.dtype == np.float32 else np.float64)
        with jax.enable_x64(True):
            examples = read_examples(
                rows.astype(self._dtype, copy=False), y, None, sample_weight, sparse=True
            )
            examples.explain(np.nan, X)
        # Its own copy, so that the answers cannot change under a learner's feet.
        self._X = canonical(rows.astype(self._dtype)) if is_sparse(X) else rows.astype(self._dtype)
        labels = np.asarray(examples.labels)
        self._signs = np.where(labels > 0, 1.0, -1.0)
        self._weights = None if sample_weight is None else np.array(examples.sample_weight, float)
        # A holder that has seen no negative label cannot tell how one is written, and repeats 1.
        is_boolean = np.asarray(y).dtype == bool
        self._classes = np.array([False, True] if is_boolean else [int(labels.min()), 1])
        self._kept: dict[str, dict[bytes, Any]] = {}

    def answer(self, request: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The reply to one request. The manual lists the kinds of request and their fields."""
        kind = checks.choice("kind", str(checked(request, {"kind": ""}, {})["kind"]), EXCHANGES)
        d = self._X.shape[1]
        width = d + bool(np.any(request.get("intercept", False)))
        fields = checked(request, EXCHANGES[kind].request, {"d": d, "w": width})
        weights = np.ones(len(self._signs)) if self._weights is None else self._weights
        if "class_weights" in fields:
            weights = weights * fields["class_weights"][(self._signs > 0).astype(int)]
        if np.count_nonzero(weights > 0) < self.min_examples or (weights < 0).any():
            raise ValueError(
                f"it has fewer than min_examples = {self.min_examples} rows of positive weight, so "
                "its sums would all but disclose them."
            )
        if kind in ("describe", "summary"):
            return stamped(self._describe(weights, fields, whole=kind == "summary"))
        with jax.enable_x64(self._dtype == np.float64):
            return stamped(self._compute(kind, fields, weights))

    def release(self, *, privacy: private.Budget | None = None) -> dict[str, np.ndarray]:
        """The one message that the square loss needs, which `fit_holders` takes as a holder.

        Args:
            privacy: makes it differentially private, and adds to `spent`. It needs the `privacy`
                extra, takes no sample weights, and ignores `min_examples`, since a refusal would
                depend on the rows.
        """
        if privacy is None:
            return self.answer(stamped({"kind": "summary"}))
        if self._weights is not None:
            raise ValueError(
                "A private release takes no sample_weight, since a weight would multiply what one "
                "example can change. Make a Holder without it."
            )
        noisy = private.release(self._X, self._signs, privacy)
        epsilon, delta = self.spent
        self.spent = private.Spent(epsilon + privacy.epsilon, delta + privacy.delta)
        return stamped({**noisy, "feature_names": self._names})

    def publish(
        self, path: str | os.PathLike[str], *, privacy: private.Budget | None = None
    ) -> None:
        """Writes `release` to exactly `path`, atomically, in float64 and with no pickle."""
        file = SUMMARY_FILE if privacy is None else PRIVATE_FILE
        file.require_folder(path)  # Before any of the budget is spent.
        file.save(path, self.release(privacy=privacy))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_kept": {}}

    def _remembered(
        self, what: str, keys: list[Any], compute: Callable[[], Any], most: int = 1
    ) -> Any:
        """`compute()`, or what it gave for these arrays in one of the last few requests."""
        key = b"|".join(np.asarray(part).tobytes() for part in keys if part is not None)
        kept = dict(self._kept.get(what, {}))
        value = kept.pop(key) if key in kept else compute()
        self._kept[what] = dict([*kept.items(), (key, value)][-most:])
        return value

    def _describe(self, weights: np.ndarray, request: Message, whole: bool) -> dict[str, Any]:
        X, keys = self._X, [request.get("class_weights")]
        columns = self._remembered("columns", keys, lambda: summarize_columns(X, weights))
        total, label_sum = columns.total_weight, weights @ self._signs
        reply = {"total_weight": total, "label_sum": label_sum, "mean": columns.mean}
        reply |= {"classes": self._classes, "feature_names": self._names}
        if not whole:
            return reply | {
                "squares": columns.scatter,
                "precision": self._dtype.name,
                "sparse": is_sparse(X),
            }
        # Raw moments would cancel. A sparse X cannot be centred, but its means are seldom large.
        rest = columns.mean * is_sparse(X)
        centred = Scaling(columns.mean - rest, np.ones_like(rest), False)
        with jax.enable_x64(True):
            rows = centred.apply(X.astype(np.float64, copy=False))
            moments = jax.device_get(rado_moments(rows, self._signs, sample_weight=weights))
        scatter = 4 * moments.covariance - total * np.outer(rest, rest)
        np.fill_diagonal(scatter, columns.scatter)
        return reply | {"scatter": scatter, "label_products": 2 * moments.center - label_sum * rest}

    def _compute(self, kind: str, request: Message, weights: np.ndarray) -> dict[str, Any]:
        def numbers(name: str) -> Any:
            return request[name].astype(self._dtype) if name in request else None

        d = self._X.shape[1]
        unscaled = {"center": np.zeros(d), "factors": np.ones(d), "intercept": np.array(False)}
        scaling = [request.get(name, default) for name, default in unscaled.items()]
        design = self._remembered("design", scaling, lambda: self._design(*scaling))
        if "inverse_units" in request:
            design = design.scaled(numbers("inverse_units"))
        extra = design.shape[0] - len(weights)
        signs: Any = np.pad(self._signs.astype(self._dtype), (0, extra), constant_values=1)
        pair = _PAIRS[checks.choice("pair", str(request["pair"]), _PAIRS)]
        padded_weights: Any = np.pad(weights.astype(self._dtype), (0, extra))
        fit = ExampleFit(pair, numbers("mu"), design, signs, padded_weights, numbers("margin"))
        temperature = numbers("temperature")

        def point(name: str) -> Point:
            # A step starts where the moments were taken, and the next are taken where it ends.
            theta = numbers(name)
            keys = [*scaling, design.factors, theta]
            return Point(
                theta, self._remembered("margins", keys, lambda: _answers.margins(fit, theta), 2)
            )

        if kind == "scores":
            return _answers.scores(fit, numbers("models"), numbers("intercepts"))
        if kind == "rays":
            return _answers.rays(fit, numbers("directions"))
        if kind == "moments":
            advice = "Use fewer features."
            checks.require_room(f"The covariance of {d:,} features", (d, d), self._dtype, advice)
            return _answers.moments(fit, temperature, point("theta"))
        if kind == "rados":
            words = request.get("key", [secrets.randbits(32), secrets.randbits(32)])
            key = jax.random.wrap_key_data(
                jax.device_put(np.array(words, np.uint32)), impl="threefry2x32"
            )
            plan = TiltedPlan.choose(int(request["n"]), design)
            return _answers.rados(fit, temperature, point("theta"), key, plan)
        ends = point("start"), point("end")
        if kind == "step":
            return _answers.step(fit, temperature, *ends, numbers("overweight"), numbers("lengths"))
        return _answers.products(fit, temperature, *ends, numbers("directions"))

    def _design(self, center: np.ndarray, factors: np.ndarray, intercept: np.ndarray) -> Any:
        if is_sparse(self._X) and center.any():
            raise ValueError("its X is sparse, so it cannot be centred.")
        m = padded_length(self._X.shape[0])
        rows = Scaling(center, factors, bool(intercept)).apply(self._X, m)
        return read_examples(rows, np.ones(m), sparse=True).design
