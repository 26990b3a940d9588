"""Judging candidate models on rows that stay with their holders."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from radojax._backend import AnyArray
from radojax._utils import Data, Scalar, checks, frames
from radojax.holders.learner._learner import check_known
from radojax.holders.learner._pooled import Pooled
from radojax.holders.learner._sites import Sites, pooled
from radojax.holders.protocol import SIDES, TENTHS, HolderLike, Message, Reply
from radojax.pairs import LOG_EXP, LossPair, margin_of
from radojax.solvers import Solution

# Each bin is 0.6% wider than its neighbour nearer the mean score. That resolves the scores whether
# their spread is 1e-4 of its upper bound or a hundred times it.
_OFFSETS = 1e-4 * np.sinh(np.linspace(-14.5, 14.5, 4800))


class Calibration(NamedTuple):
    """For each tenth of the range of probabilities; the means are NaN where it holds no rows.

    All three are NaN where some site's policy had to move rows in or out, to hide a small cell.

    Attributes:
        predicted: the mean probability, which is the sigmoid of the score.
        observed: the share of positive rows.
        weight: the total weight of the rows.
    """

    predicted: np.ndarray
    observed: np.ndarray
    weight: np.ndarray


class _Means(NamedTuple):
    loss: np.ndarray
    error: np.ndarray
    balanced_error: np.ndarray


class Scores(_Means):
    """Weighted means over all the holders' rows, each with one entry for each model.

    As a tuple, it is the first three.

    Attributes:
        loss: the pair's example loss; for a logistic model of K classes, the log loss.
        error: the share of rows that are given the wrong class.
        balanced_error: the mean of the classes' own error rates, which a rare class cannot hide in.
        auc: the area under the ROC curve; for K classes, the mean of each against the rest. It is
            NaN if there is one class only.
        auc_range: if a policy's bins make the AUC coarse, the least and the most that they allow,
            along a last axis; and else None.
        calibration: `predicted`, `observed` and `weight`, by tenths of the probability; for K
            classes, with a row for each.

    Example:
        >>> holder = rj.Holder([[1.0], [2.0], [3.0]], [0, 1, 1], min_examples=1, policy=None)
        >>> scores = rj.score_holders([holder], [1.0], rj.LOG_EXP)
        >>> print(scores.balanced_error, scores.auc)
        0.5 1.0
    """

    auc: AnyArray | float = np.nan
    auc_range: np.ndarray | None = None
    calibration: Calibration | None = None

    def __repr__(self) -> str:
        shown = f"{super().__repr__()[:-1]}, auc={self.auc!r}"
        if self.auc_range is not None:  # Rounded outwards.
            ends = np.floor(self.auc_range * [1e4, -1e4]) / [1e4, -1e4]
            shown += f", auc_range={ends.tolist()}"
        return f"{shown})"


def score_holders(
    holders: Iterable[HolderLike],
    models: Data,
    pair: LossPair,
    *,
    intercept: Data = 0.0,
    mu: Scalar = 1.0,
    margin: Scalar | None = None,
    feature_names: Sequence[str] | None = None,
    columns: Iterable[str | int] | None = None,
) -> Scores:
    """Scores linear models on validation holders, so that ω can be chosen.

    Args:
        holders: as for `fit_holders`, but not published messages.
        models: weights (d,) or (k, d), a `Solution`, or a list of solutions.
        pair: the pair whose example loss to report.
        intercept: a number, or (k,), added to the models' scores.
        mu: the scale μ > 0 that divides the margins.
        margin: κ, which is taken off every margin; by default 1 for `HINGE_MAX`, and else 0.
        feature_names: the order of the weights. By default that of solutions from `fit_holders`,
            or else that of the first holder.
        columns: those that the models use, as in `fit_holders`; by default all.

    Example:
        >>> holder = rj.Holder([[-1.0], [2.0], [3.0]], [0, 1, 1], min_examples=1, policy=None)
        >>> print(rj.score_holders([holder], [[1.0], [-1.0]], rj.LOG_EXP).error)
        [0. 1.]
    """
    check_known(pair)
    listed = models if isinstance(models, list | tuple) else [models]
    if listed and all(isinstance(model, Solution) for model in listed):
        orders = {getattr(model, "feature_names", None) for model in listed}
        if len(orders) > 1:
            raise ValueError("models must have their columns in one order; score them separately.")
        feature_names = orders.pop() if feature_names is None else feature_names
        models = models.theta if isinstance(models, Solution) else [model.theta for model in listed]
    if feature_names is None and (labels := frames.feature_labels(models)):
        feature_names, models = labels, frames.by_name("models", models, labels)
    sites = Sites(holders, feature_names, columns)
    summary, d = pooled(sites.greet("describe", {})), sites.width
    if sites.num_classes > 2:
        raise ValueError(
            f"The holders have {sites.num_classes} classes. Use the estimator's method."
        )
    models = frames.by_name("models", models, sites.names)
    weights = np.asarray(checks.numeric("models", models), np.float64)
    if weights.ndim not in (1, 2) or weights.shape[-1] != d or not weights.size:
        raise ValueError(f"models must have shape ({d},) or (k, {d}), got {weights.shape}.")
    rows = weights.reshape(-1, d)
    checks.require_finite("models", rows)
    intercepts = np.asarray(checks.numeric("intercept", intercept), np.float64)
    if intercepts.shape not in ((), (len(rows),)) or not np.isfinite(intercepts).all():
        raise ValueError(f"intercept must be one finite number or {len(rows)}, got {intercept!r}.")
    loss = {
        "pair": pair.name,
        "mu": checks.positive("mu", mu),
        "margin": margin_of(pair, margin),
    }
    intercepts = intercepts + np.zeros(len(rows))
    return score_sites(sites, summary, rows, intercepts, loss, weights.shape[:-1])


def score_sites(
    sites: Sites,
    summary: Pooled,
    models: np.ndarray,
    intercepts: np.ndarray,
    loss: Reply,
    shape: tuple[int, ...],
) -> Scores:
    """The scores of (k, d) models, in a shape; or of one model of k classes, if it is `joint`."""
    columns, is_joint = summary.columns, "joint" in loss
    if is_joint and loss["pair"] == LOG_EXP.name:  # The sites bin the classes' log odds.
        middles, spreads = np.zeros(len(models)), np.full(len(models), 100.0)
    else:
        middles = (models @ columns.mean + intercepts) / loss["mu"]
        spreads = np.abs(models) @ columns.spread / loss["mu"]
    deciles = np.broadcast_to(TENTHS, (len(models), 9))
    edges = np.sort(np.hstack([middles[:, None] + np.outer(spreads, _OFFSETS), deciles]))
    request = {**loss, "models": models, "intercepts": intercepts}
    # A site with a policy first joins neighbouring rows into cells that are large enough.
    request |= {"edges": edges, "smallest_cell": max(sites.announced("smallest_cell"), default=1)}
    is_coarse = request["smallest_cell"] > 1
    sums = sites.total("scores", request | {"flags_blurred": is_coarse or None})

    sizes, total = summary.class_totals, summary.class_totals.sum()
    wrong = np.array([sums["false_positives"], sums["false_negatives"]])
    if is_joint:
        sums["loss"], wrong = sums["loss"].sum(), sums["false_negatives"][:, None]
    balanced = (wrong[sizes > 0] / sizes[sizes > 0, None]).mean(0)
    scores = Scores(
        *(np.reshape(v, shape) for v in (sums["loss"] / total, wrong.sum(0) / total, balanced))
    )
    areas = _areas(
        sums, (lambda ranks: sites.total("scores", request | ranks)) if is_coarse else None
    )
    areas = areas[:, sizes > 0].mean(1) if is_joint else areas
    curves = np.array(list(map(_calibration, edges, sums["bins"])))
    curves = np.where(sums.get("blurred", np.zeros((1, 1)))[:, None] > 0, np.nan, curves)
    scores.auc = np.reshape(areas[0], shape)
    if is_coarse:
        scores.auc_range = areas[1:].T.reshape(*shape, 2)
    rows = (len(models),) if is_joint else shape
    scores.calibration = Calibration(*curves.swapaxes(0, 1).reshape(3, *rows, -1))
    return scores


def _areas(sums: Message, place_exactly: Callable[[Reply], Message] | None) -> np.ndarray:
    """(3, k): the chance that a positive row scores above a negative one, and bounds on that.

    It is the mean, over one class, of the share of the other that scores lower: one half within a
    bin, and for the bounds none or all. Coarse bins move a rare class far, so its rows are then
    placed exactly, in the commoner class's distribution.
    """
    bins, sizes = sums["bins"], sums["bins"].sum(2)
    low, high = sums.get("low_bins", bins), sums.get("high_bins", bins)
    below = np.stack([bins.cumsum(2) - bins / 2, high.cumsum(2) - high, low.cumsum(2)])
    ranks = (below / np.where(sizes > 0, sizes, 1)[..., None])[:, :, ::-1]
    placements = (ranks * bins).sum(3)
    if place_exactly is not None:
        reply = place_exactly({f"{side}ranks": own for side, own in zip(SIDES, ranks, strict=True)})
        placements = np.stack([reply[f"{side}placements"] for side in SIDES])
    means = placements / np.where(sizes.all(1, keepdims=True), sizes, np.nan)
    return np.where(sizes[:, 1] <= sizes[:, 0], means[..., 1], 1 - means[[0, 2, 1], :, 0])


def _calibration(edges: np.ndarray, bins: np.ndarray) -> Calibration:
    middles = np.append(edges[0], (edges[:-1] + edges[1:]) / 2)
    tenths = np.searchsorted(TENTHS, edges)
    tenths[-1], weights = np.searchsorted(TENTHS, edges[-2], "right"), bins.sum(0)
    weight, expected, positive = (
        np.bincount(tenths, values, 10) for values in (weights, weights * expit(middles), bins[1])
    )
    with np.errstate(invalid="ignore"):
        return Calibration(expected / weight, positive / weight, weight)
