"""Checks a finished boosting run against its guarantees, by replaying it in float64 NumPy."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from radojax._backend import host_array, replace
from radojax._utils import Data, checks
from radojax.boosting import Boosted, BoostResult
from radojax.objectives import penalty
from radojax.rados import Rados
from radojax.regularizers import Lasso, LInf, Regularizer, Ridge, Slope, bind
from radojax.verify._report import Report, worst


class _Run(NamedTuple):
    """A run and its rados in float64, and the rounding unit that it ran with."""

    result: BoostResult
    center: np.ndarray
    offsets: np.ndarray
    largest: np.ndarray
    regularizer: Regularizer | None
    eps: float


class _Theorem(NamedTuple):
    """A guarantee: the largest ω it admits, and its bound on log R as a function of ω."""

    name: str
    limit: float
    log_bound: Callable[[float], float]
    why_not: str = ""


def boosting_bound(
    result: BoostResult, rados: Rados | Data, *, regularizer: Regularizer | None = None
) -> Report:
    """Checks a run of `boost` against the guarantees of Nock (2016).

    It replays the trace on the rados, then checks that the risk R is the product of the Z_t, that
    R ≤ exp(ω·Ω(θ))·Π √(1 − r_t²), and the theorem for the regularizer: 9 for ridge, 10 for the
    lasso and ℓ∞, 11 for SLOPE. If that theorem's condition does not hold, it promises nothing: its
    check is left out, and a note says so. The guarantees hold for any choice of features, so the
    choices themselves are not checked. Gaps are in log R.

    Args:
        result: one run, not a batch.
        rados: what the run was given.
        regularizer: likewise.

    Example:
        >>> rados, lasso = rj.all_rados([[1.0, 2.0], [2.0, -1.0]], [1, 1]), rj.Lasso(0.01)
        >>> result = rj.boost(rados, regularizer=lasso, num_rounds=5)
        >>> rj.verify.boosting_bound(result, rados, regularizer=lasso).ok
        True
    """
    run = _read(result, rados, regularizer)
    trace, rounds = run.result, len(run.result.steps)
    path, edges, log_z, log_risk, reach = _replay(run)
    with jax.enable_x64(True):
        penalties = np.asarray(jax.vmap(penalty, (None, 0))(run.regularizer, host_array(path)))
    log_risk += penalties

    # Errors add up over the rounds, in proportion to the terms that have entered the log weights.
    units = 8 * run.eps * np.sqrt(np.arange(rounds) + np.log2(len(run.offsets)) + 4)
    angles = trace.steps * run.largest[trace.features]
    sizes = np.cumsum(np.abs(angles) + 1) + np.maximum.accumulate(penalties)
    tolerance = units * sizes
    # Once the steps are tiny and repeat, their rounding errors share a sign and add up linearly.
    drift = units + run.eps * np.arange(rounds) / 2
    at = [{"round": t, "feature": int(k)} for t, k in enumerate(trace.features)]
    with np.errstate(all="ignore"):  # A tampered edge may lie outside (−1, 1).
        general = penalties + np.cumsum(np.log1p(-(trace.edges**2))) / 2
    theta_gaps = np.abs(trace.theta - path[-1]) * run.largest
    theta_gaps[run.largest == 0] = np.abs(trace.theta[run.largest == 0])
    columns = [{"feature": k} for k in range(len(trace.theta))]
    product = penalties + np.cumsum(log_z)
    claims = [
        worst(
            "theta is the sum of the steps", theta_gaps, drift[-1] * np.abs(angles).sum(), columns
        ),
        worst("edges match the weights", np.abs(trace.edges - edges), drift * (4 + reach), at),
        worst("steps match the edges", np.abs(np.tanh(angles) - trace.edges), 256 * run.eps, at),
        worst("recorded risk is the risk", np.abs(trace.log_risk - log_risk), tolerance, at),
        worst("risk is the product of the Z_t", np.abs(product - log_risk), tolerance, at),
        worst("general bound", log_risk - general, tolerance, at),
    ]
    theorem, omega = _theorem(run), float(getattr(run.regularizer, "omega", 0))
    if theorem is None:
        note = f"No theorem covers {type(regularizer).__name__}; only the general bound applies."
    elif theorem.why_not or omega > theorem.limit:
        reason = theorem.why_not or f"omega = {omega:.3g} is above {theorem.limit:.3g}"
        note = f"The condition of {theorem.name} does not hold ({reason}), so it promises nothing."
    else:
        bound = theorem.log_bound(omega)
        claims.append(worst(theorem.name, log_risk[-1:] - bound, tolerance[-1], at[-1:]))
        note = f"{theorem.name} applies: log R = {log_risk[-1]:.4g} against at most {bound:.4g}."
    name = "no regularizer" if regularizer is None else type(regularizer).__name__
    return Report(f"boosting with {name}, {rounds} rounds", tuple(claims), (note,))


def largest_omega(result: BoostResult, rados: Rados | Data, regularizer: Regularizer) -> float:
    """The ω up to which the theorem for this kind of regularizer applies to this run.

    For ridge it depends only on the rados, the number of rounds and the edges' cap. For the others
    it depends on the run's least edge, so a new run at this ω must be checked again.

    Example:
        >>> rados = rj.all_rados([[1.0], [6.0]], [1, 1])
        >>> result = rj.boost(rados, num_rounds=2)
        >>> print(round(rj.verify.largest_omega(result, rados, rj.Ridge(1.0)), 6))
        7.0
    """
    theorem = _theorem(_read(result, rados, regularizer))
    if theorem is None or regularizer is None:
        raise ValueError(
            f"regularizer must have a theorem (Ridge, Lasso, LInf or Slope), got {regularizer}."
        )
    return 0.0 if theorem.why_not else float(theorem.limit)


def _read(result: BoostResult, rados: Rados | Data, regularizer: Regularizer | None) -> _Run:
    if not isinstance(result, BoostResult):
        raise TypeError(f"result must be what boost returned, got {type(result).__name__}.")
    if np.ndim(result.theta) != 1:
        raise ValueError("result is a batch; take one run: jax.tree.map(lambda x: x[i], result).")
    center, offsets = (np.asarray(part, np.float64) for part in Boosted.of(rados, regularizer)[:2])
    with jax.enable_x64(True):
        bound = bind(regularizer, len(center), np.float64)
    checks.require_finite("rados", center + offsets)
    features = np.asarray(result.features)
    if len(result.theta) != len(center) or not 0 <= features.min() <= features.max() < len(center):
        raise ValueError(f"result is not from a run on rados with {len(center)} features.")
    trace = jax.tree.map(lambda x: np.asarray(x, int if x is result.features else float), result)
    if trace.intercept is not None:  # No round set that weight.
        trace = replace(trace, theta=trace.theta * (trace.intercept.column == 0))
    largest = np.abs(center + offsets).max(0)
    return _Run(trace, center, offsets, largest, bound, float(np.finfo(result.theta.dtype).eps))


def _replay(run: _Run) -> tuple[np.ndarray, ...]:
    """Per round: θ, the capped edge, log Z and log R less ω·Ω, and the margins' size."""
    trace, (n, d) = run.result, run.offsets.shape
    columns = np.ascontiguousarray(run.offsets.T)
    theta, spread, log_weights = np.zeros(d), np.zeros(n), np.full(n, -np.log(n))
    rows = []

    def log_sum_exp(x: np.ndarray) -> float:
        return x.max() + np.log(np.exp(x - x.max()).sum())

    with np.errstate(all="ignore"):
        for k, step in zip(trace.features, trace.steps, strict=True):
            mean = run.center[k] + np.exp(log_weights) @ columns[k]
            edge = np.clip(mean / (run.largest[k] or 1), -trace.max_edge, trace.max_edge)
            log_weights = log_weights - step * (run.center[k] + columns[k])
            log_z = log_sum_exp(log_weights)
            log_weights -= log_z
            theta = theta + step * (np.arange(d) == k)
            spread += step * columns[k]
            log_risk = log_sum_exp(-spread) - np.log(n) - run.center @ theta
            rows.append((theta, edge, log_z, log_risk, np.abs(spread).max()))
    path, edges, log_zs, log_risks, reach = map(np.array, zip(*rows, strict=True))
    return path, edges, log_zs, log_risks, np.maximum.accumulate(reach)


def _theorem(run: _Run) -> _Theorem | None:
    trace, regularizer, largest = run.result, run.regularizer, run.largest
    rounds, g = len(trace.steps), np.abs(trace.edges).min()
    least = largest[largest > 0].min(initial=np.inf)  # The theorem's M.
    if regularizer is None or not largest.any():
        return _Theorem("AdaBoost's bound", np.inf, lambda _: -(g**2) * rounds / 2)
    if isinstance(regularizer, Ridge):
        gamma = np.ones(1) if regularizer.gamma is None else np.asarray(regularizer.gamma)
        top = gamma.max() if gamma.ndim == 1 else np.linalg.eigvalsh(gamma)[-1]
        # The proof's inequality holds a little beyond both caps, which covers their rounding.
        cap = float(trace.max_edge) - 1e-6
        a = 1 / 7 if cap <= 0.98 else 1 / 10
        why_not = "" if cap <= 0.999 else "max_edge is above 0.999"
        limit = 2 * a * least**2 / (rounds * top)
        return _Theorem("Theorem 9", limit, lambda _: -a * g**2 * rounds / 2, why_not)
    if isinstance(regularizer, LInf) or (
        isinstance(regularizer, Lasso) and regularizer.weights is None
    ):
        paying = rounds  # The theorem's T*.
        if isinstance(regularizer, LInf):
            paying = int((trace.features == np.abs(trace.theta).argmax()).sum())

        def log_bound(omega: float) -> float:
            return -(g**2) * (rounds - paying + omega / least * paying) / 2

        return _Theorem("Theorem 10", 3 * g * least / 11, log_bound)
    if isinstance(regularizer, Slope):
        ranks = np.argsort(np.argsort(-np.abs(trace.theta), kind="stable"))
        rates = (np.asarray(regularizer.weights)[ranks] / np.where(largest, largest, 1))[
            trace.features
        ]
        a = 3 * g / 11
        limit = a / rates.max() if rates.any() else np.inf
        return _Theorem("Theorem 11", limit, lambda _: -a * g**2 * rounds / 2)
    return None
