"""The arithmetic of exact answers, for requests that the `Responder` has let through.

A round's sums take the holder's fit, and the temperature that smooths it if it has a kink.
"""

import secrets
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from radojax._backend import NUMPY, compiled, host_array, ops, xp
from radojax._data import ColumnSummary, design_of, is_sparse, row_blocks
from radojax._problems import (
    FULL_COLUMN,
    ExampleFit,
    HingeFit,
    Point,
    Scaling,
    TiltedSample,
)
from radojax._utils import checks
from radojax.holders.protocol import Message, Reply
from radojax.holders.site._rows import Rows
from radojax.rados import TiltedPlan, require_room_for_rados, tilted_moments

# A far trial point may overflow. Its loss is sent as this, which any line search rejects.
_HUGE = 1e30

_PART = 2**19  # The entries that a summary centres at a time, so that it never copies them all.


class Sampling(NamedTuple):
    """How to answer a request for sampled rados.

    Attributes:
        key: the learner's, as two words; None for a secret one.
        hides_rows: whether to draw normal offsets with the rados' covariance. True rados give the
            rows away to whoever has the key, and through their differences if the rows are few.
    """

    key: np.ndarray | None
    hides_rows: bool


def _normal_rados(moments: Reply, n: int, words: np.ndarray) -> Reply:
    """A sample that depends on the rows through their moments alone, whoever knows the key."""
    covariance = np.asarray(moments["covariance"], np.float64)
    variances = np.diagonal(covariance)
    require_room_for_rados(n, len(variances), np.float64)
    sizes = np.sqrt(np.where(variances > 0, variances, 1))
    values, vectors = np.linalg.eigh(covariance / np.outer(sizes, sizes))
    root = (vectors * np.sqrt(values.clip(0))) @ vectors.T * np.sqrt(variances)
    offsets = np.random.default_rng(words).standard_normal((n, len(variances))) @ root
    return {**moments, "offsets": offsets, "variances": variances}


def _smooth(fit: HingeFit, temperature: Array | None) -> HingeFit:
    return fit if temperature is None else cast(ExampleFit, fit).smoothed(temperature)


def _bounded(sums: Reply) -> Reply:
    return {name: xp.clip(xp.nan_to_num(v, nan=_HUGE), -_HUGE, _HUGE) for name, v in sums.items()}


@compiled()
def margins_of(fit: HingeFit, theta: Array) -> Array:
    return fit.margins(theta)


@compiled()
def _moments(fit: HingeFit, temperature: Array | None, point: Point) -> Reply:
    """The tilted center is minus the gradient, and the tilted covariance is the Hessian."""
    derivatives = _smooth(fit, temperature).derivatives(point, xp.ones_like(fit.mu), xp.int32(0))
    loss, gradient, hessian, *_ = derivatives
    return {"loss": loss, "center": -gradient, "covariance": hessian}


@compiled(4)
def _rados(
    fit: ExampleFit, temperature: Array | None, point: Point, key: Array, plan: TiltedPlan
) -> Reply:
    return TiltedSample.draw(
        cast(ExampleFit, _smooth(fit, temperature)), key, point, plan, True
    )._asdict()


@compiled()
def _step(
    fit: HingeFit,
    temperature: Array | None,
    start: Point,
    end: Point,
    overestimate: Array,
    lengths: Array,
) -> Reply:
    smooth, zero = _smooth(fit, temperature), xp.zeros_like(overestimate)
    rate, separated = fit.ray_rates(end.margins) if fit.may_be_unbounded else (zero, zero)
    tangent, predicted = (
        (zero, zero) if temperature is None else cast(ExampleFit, smooth).hinge_bounds(start, end)
    )
    counts = {"gainers": separated, "infeasible": smooth.count_infeasible(start, end, overestimate)}

    def losses(length: Array) -> Reply:
        point = fit.between(start, end, length)
        hard = fit.loss(point)
        return {"loss": hard if temperature is None else smooth.loss(point), "hard_loss": hard}

    sums = {name: count.astype(zero.dtype) for name, count in counts.items()}
    sums |= {"rate": rate, "tangent": tangent, "predicted": predicted}
    return _bounded(sums | ops.map(losses, lengths))


@compiled()
def _products(
    fit: HingeFit, temperature: Array | None, start: Point, end: Point, directions: Array
) -> Reply:
    products, energies = _smooth(fit, temperature).dual_feasible_products(start, end, directions)
    return {"products": products, "energies": energies}


@compiled()
def _rays(fit: HingeFit, directions: Array) -> Reply:
    rate, separated = fit.rounded_ray_rates(directions)
    return {"rate": rate, "gainers": separated.astype(rate.dtype)}


@compiled(2)
def _sandwich(fit: HingeFit, point: Point, sampling: bool) -> Reply:
    return {"score_products": fit.score_products(point, sampling)}


@compiled()
def _leave_one_out(fit: HingeFit, point: Point, root: Array, has_kink: Array) -> Reply:
    return _bounded({"loss": fit.leave_one_out_loss(point, root, has_kink)})


def round_sums(
    kind: str,
    request: Message,
    fit: Any,
    numbers: Callable[[str], Any],
    point: Callable[[str], Point],
    sampling: Sampling | None,
) -> Reply:
    """`numbers` and `point` give a request's fields in the rows' dtype, and with their margins."""
    temperature = numbers("temperature")
    if kind in ("moments", "sandwich") or request.get("moments"):
        _require_room(len(request["inverse_units"]), fit.mu.dtype)
    match kind:
        case "moments":
            sums = _moments(fit, temperature, at := point("theta"))
            with NUMPY.activated():  # A likelihood needs more digits than float32 has.
                return sums | ({"loss": fit.precise_loss(at)} if temperature is None else {})
        case "rados":
            assert sampling is not None
            words = sampling.key
            if words is None:
                words = np.array([secrets.randbits(32) for _ in range(2)], np.uint32)
            if sampling.hides_rows:
                _require_room(len(request["inverse_units"]), np.float64)
                n = checks.count("n", int(request["n"]))
                return _normal_rados(_moments(fit, temperature, point("theta")), n, words)
            key = jax.random.wrap_key_data(jax.device_put(words), impl="threefry2x32")
            plan = TiltedPlan.choose(int(request["n"]), fit.design)
            return _rados(fit, temperature, point("theta"), key, plan)
        case "rays":
            return _rays(fit, numbers("directions"))
        case "sandwich":
            return _sandwich(fit, point("theta"), bool(request.get("sampling")))
        case "leave_one_out":
            return _leave_one_out(fit, point("theta"), numbers("root"), numbers("has_kink"))
    start, end = point("start"), point("end")
    if kind == "products":
        return _products(fit, temperature, start, end, numbers("directions"))
    sums = _step(fit, temperature, start, end, numbers("overweight"), numbers("lengths"))
    if not request.get("moments"):
        return sums
    return _moments(fit, temperature, fit.between(start, end, numbers("moments"))) | sums


def summary(rows: Rows, columns: ColumnSummary, weights: np.ndarray, whole: bool) -> Reply:
    """The sums of a "describe", or if `whole` of a "summary", about the rows' own mean."""
    signs = rows.signs()
    total, label_sum, d = columns.total_weight, weights @ signs, rows.X.shape[1]
    reply = {"total_weight": total, "label_sum": label_sum, "mean": columns.mean}
    reply |= {"class_totals": np.bincount(rows.labels, weights, rows.num_classes)}
    reply |= {"num_rows": np.count_nonzero(weights), "num_dropped": rows.num_dropped}
    if not whole:
        return reply | {"classes": rows.coding, "squares": columns.scatter}
    _require_room(d, np.float64)
    # Raw moments would cancel, so the columns are centred. A sparse column is left as it is if its
    # mean is too small to matter.
    stays = is_sparse(rows.X) & (np.abs(columns.mean) <= FULL_COLUMN * columns.spread)
    rest = columns.mean * stays
    scaling = Scaling.of(columns.mean - rest, np.ones(d), False)
    products, scatter, rest = np.zeros(d), np.zeros((d, d)), np.zeros(d)
    size = len(weights) if is_sparse(rows.X) else max(_PART // d, 4 * d)
    for part in row_blocks(rows.X, size):
        design = design_of(scaling.apply(rows.X[part].astype(np.float64, copy=False)))
        own = host_array(weights[part])
        first, second = tilted_moments(design, -own * signs[part], own)
        products, scatter = products + np.asarray(first), scatter + np.asarray(second)
        rest += np.asarray(design.transpose_times(own)) / total
    scatter -= total * np.outer(rest, rest)
    np.fill_diagonal(scatter, columns.scatter)
    reply |= {"classes": rows.coding, "scatter": scatter}
    return reply | {"label_products": products - label_sum * rest}


def _require_room(width: int, dtype: DTypeLike) -> None:
    checks.require_room(
        f"The covariance of {width:,} features", (width, width), dtype, "Use fewer."
    )
