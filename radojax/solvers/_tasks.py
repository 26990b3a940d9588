"""The kinds of fit to examples."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from radojax._backend import STATIC, Layout, xp
from radojax._data import Design, Examples, Repeated, check_class_labels, class_labels
from radojax._problems import ClassFit, ExampleFit, MultinomialFit, QuadraticClassFit, TiltedFit
from radojax.pairs import LossPair
from radojax.rados import TiltedPlan
from radojax.solvers._examples import Task


class LossPlan(NamedTuple):
    """A pair with its margin, and the number of rados to sample in a round, with their key."""

    pair: LossPair
    margin: float
    n: int | None
    key: Array | None

    @property
    def is_quadratic(self) -> bool:
        """Whether sums that do not depend on θ determine the loss."""
        return self.pair.facts.from_moments is not None and not self.margin


class TwoClasses(Task):
    """A pair's example loss."""

    pair: LossPair
    mu: Array
    margin: Array | None

    def data_fit(
        self, design: Design, targets: Array, weights: Array, layout: Layout
    ) -> ExampleFit:
        return ExampleFit(self.pair, self.mu, design, weights, targets, self.margin, layout=layout)


class SampledRounds(TwoClasses):
    """The same for the logistic loss or the hinge, with Hessians from tilted rados."""

    key: Array
    sampling: TiltedPlan = dataclasses.field(metadata=STATIC)

    def repeats(self) -> int:
        return max(self.sampling.n // 256, 1)

    def data_fit(self, design: Design, targets: Array, weights: Array, layout: Layout) -> TiltedFit:
        rounds: dict[str, Any] = {"layout": layout, "key": self.key, "plan": self.sampling}
        return TiltedFit(self.pair, self.mu, design, weights, targets, self.margin, **rounds)


class Multinomial(Task):
    """A pair's loss in K classes."""

    num_classes: int = dataclasses.field(metadata=STATIC)
    pair: LossPair
    margin: Array | None

    def num_scores(self) -> int:
        return self.num_classes

    def repeats(self) -> int:
        return self.num_classes

    def targets(self, examples: Examples) -> Array:
        counted = xp.ones(len(examples.labels), bool)
        if examples.mask is not None or examples.sample_weight is not None:
            counted = examples.weights() != 0
        labels = examples.labels.astype(examples.design.dtype)
        return class_labels(labels, self.num_classes, counted)

    def check_labels(self, labels: np.ndarray) -> None:
        check_class_labels(labels, self.num_classes)

    def data_fit(self, design: Design, targets: Array, weights: Array, layout: Layout) -> ClassFit:
        count, quadratic = self.num_classes, self.pair.facts.quadratic
        if targets.ndim == 2 and self.margin is not None and not quadratic:
            # The margin depends on the class, so a soft label counts as one row for each class.
            design, weights = Repeated(design, count), (weights[:, None] * targets).ravel()
            targets = xp.tile(xp.arange(count, dtype=targets.dtype), len(targets))
        kind = QuadraticClassFit if quadratic else MultinomialFit
        return kind.of(
            design, targets, count, weights, pair=self.pair, margin=self.margin, layout=layout
        )
