"""Adding up raw sums, and centring the totals on the pooled mean without cancellation."""

import contextlib
from typing import NamedTuple

import numpy as np

from radojax._data import ColumnSummary
from radojax._problems import Scaling
from radojax._utils import extended
from radojax.holders.protocol import Fields, Message

# A centred sum of squares below this share of the raw one is a rounding error of the double-double
# arithmetic.
_ROUNDING = 2.0**-97

# Room for a site's own rounding, when its sums are tested for being possible.
_SLACK = 1e-6


def added(a: Message, b: Message, fields: Fields) -> Message:
    """The total of two replies."""
    return {
        name: extended.add(a[name], b[name])
        if axes[:1] == "e"
        else np.add(a[name], b[name], dtype=float)
        for name, axes in fields.items()
    }


class Pooled(NamedTuple):
    """What a "describe" or a "summary" says of some rows, about their mean.

    The last three fields come from a summary alone.
    """

    columns: ColumnSummary
    class_totals: np.ndarray
    num_rows: float
    num_dropped: float
    scatter: np.ndarray | None = None
    label_sum: np.ndarray | None = None
    label_products: np.ndarray | None = None

    @classmethod
    def of(cls, totals: Message) -> "Pooled":
        """From raw sums. Those that no rows could give are a `ValueError`."""
        weight, sums = totals["total_weight"], totals["sums"]
        if not weight[0] > 0:
            raise ValueError("its total_weight is not positive.")
        classes = totals["class_totals"]
        if classes.min() < 0 or abs(classes.sum() - weight[0]) > _SLACK * weight[0]:
            raise ValueError(
                "its classes' weights do not add up: |label_sum| is over total_weight."
            )

        def less(raw: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
            return extended.add(raw, -extended.times(a, b))[0]

        mean = sums[0] / weight[0]
        mean += less(sums, weight[:, None], mean) / weight[0]
        rest = less(sums, weight[:, None], mean)  # Σ w·(x − mean), which is rounding.
        counts = (classes, float(totals["num_rows"]), float(totals["num_dropped"]))
        if "squares" in totals:
            squares = less(totals["squares"], sums, mean) - rest * mean - rest**2 / weight[0]
            squares = _beyond_rounding(squares, totals["squares"][0])
            return cls(ColumnSummary(weight[0], mean, squares), *counts)
        scatter = less(totals["products"], sums[:, :, None], mean[None])
        scatter -= np.outer(mean + rest / weight[0], rest)
        squares = _beyond_rounding(np.diagonal(scatter), np.diagonal(totals["products"][0]))
        scatter *= np.outer(squares > 0, squares > 0)
        if (np.abs(scatter - scatter.T) > 1e3 * _SLACK * np.outer(*[np.sqrt(squares)] * 2)).any():
            raise ValueError("its scatter is not symmetric.")
        scatter = (scatter + scatter.T) / 2
        signed = totals["label_sum"]
        products = less(totals["label_sums"], signed[:, None], mean) - signed[0] * rest / weight[0]
        products *= squares > 0
        _require_possible(scatter, products, weight[0], signed[0])
        return cls(ColumnSummary(weight[0], mean, squares), *counts, scatter, signed[0], products)

    def scaled_sums(self, scaling: Scaling) -> tuple[np.ndarray, np.ndarray]:
        """Σ w·y·x and Σ w·x·xᵀ over the scaled rows."""
        extra, factors = (0, int(scaling.intercept)), scaling.factors
        mean = np.pad(self.columns.mean, extra, constant_values=1)
        mean = (mean if scaling.center is None else mean - scaling.center) * factors
        assert self.scatter is not None and self.label_products is not None
        first = np.pad(self.label_products, extra) * factors + self.label_sum * mean
        scatter = np.pad(self.scatter, extra) * np.outer(factors, factors)
        return first, scatter + self.columns.total_weight * np.outer(mean, mean)


def _beyond_rounding(squares: np.ndarray, raw: np.ndarray) -> np.ndarray:
    if (squares < -_ROUNDING * np.abs(raw)).any():
        raise ValueError("a sum of squares is negative.")
    return np.where(squares > _ROUNDING * raw, squares, 0)


def _require_possible(
    scatter: np.ndarray, products: np.ndarray, total: float, signed: float
) -> None:
    """The scatter of the rows with their labels beside them must be positive semidefinite."""
    labels = max(total - signed**2 / total, 0) + _SLACK * total
    matrix = np.block([[scatter, products[:, None]], [products, labels]])
    roots = np.sqrt(np.diagonal(matrix)) + (np.diagonal(matrix) == 0)
    with contextlib.suppress(np.linalg.LinAlgError):
        np.linalg.cholesky(matrix / np.outer(roots, roots) + 1e3 * _SLACK * np.eye(len(roots)))
        return
    raise ValueError(
        "no rows could give its scatter and label_products: they are not semidefinite."
    )
