"""A site's side of scoring models: losses, errors, and the classes' weights in common bins."""

from typing import Any

import numpy as np
from scipy.special import log_expit, log_softmax, logsumexp

from radojax._utils import checks
from radojax.holders.protocol import MULTINOMIAL, Message
from radojax.holders.site._policy import Policy
from radojax.holders.site._rows import Rows
from radojax.pairs import LOG_EXP, LossPair

_MODELS_AT_ONCE = 16


def score_sums(
    rows: Rows, weights: np.ndarray, request: Message, pair: LossPair, policy: Policy | None
) -> dict[str, Any]:
    """Each model is one of two classes; with `joint`, each is one class's part of one model."""
    mu, k = request["mu"], len(request["models"])
    if "joint" not in request and k > _MODELS_AT_ONCE:  # A limit on k·m would disclose m.
        cuts = (np.s_[start : start + _MODELS_AT_ONCE] for start in range(0, k, _MODELS_AT_ONCE))
        own = [name for name in ("models", "intercepts", "edges") if name in request]
        some = (request | {name: request[name][cut] for name in own} for cut in cuts)
        parts = [score_sums(rows, weights, part, pair, policy) for part in some]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    if "joint" in request and k != rows.num_classes:
        raise ValueError(f"it has {rows.num_classes} classes, and the model has {k}.")
    scores = ((rows.X @ request["models"].T).T + request["intercepts"][:, None]) / mu
    joint = str(request["joint"]) if "joint" in request else None
    if joint is None:
        members = np.broadcast_to(rows.labels == request.get("positive", 1), scores.shape)
        chosen = scores > 0
    else:
        checks.choice("joint", joint, ("ovr", MULTINOMIAL))
        members, chosen = (v == np.arange(k)[:, None] for v in (rows.labels, scores.argmax(0)))
    if joint is not None and pair == LOG_EXP:
        logs = log_softmax(scores if joint == MULTINOMIAL else log_expit(scores), axis=0)
        losses = -logs * members
        scores = np.array([logs[j] - logsumexp(np.delete(logs, j, 0), axis=0) for j in range(k)])
    else:
        margins = np.where(members, scores, -scores) - request.get("margin", 0) / mu
        losses = pair.terms_at(margins, mu)  # type: ignore[arg-type]
    sums = {
        "loss": losses @ weights,
        "false_positives": (chosen & ~members) @ weights,
        "false_negatives": (~chosen & members) @ weights,
    }
    if "edges" in request:
        run = max(int(request.get("smallest_cell", 1)), policy.min_cell if policy else 1)
        sums["bins"] = np.array(
            [
                [_binned(z[side], weights[side], edges, run, policy) for side in (~own, own)]
                for z, own, edges in zip(scores, members, request["edges"], strict=True)
            ]
        )
    return sums


def _binned(
    scores: np.ndarray, weights: np.ndarray, edges: np.ndarray, run: int, policy: Policy | None
) -> np.ndarray:
    """The weight at or under each edge and over the one before. The last bin has no upper end."""
    scores, weights, top = scores[weights > 0], weights[weights > 0], weights.max(initial=0) or 1
    if run > 1 and len(scores):
        order = np.argsort(scores)
        scores, weights = scores[order], weights[order]
        groups = _runs(weights / top, run)
        scores = (np.bincount(groups, scores * weights) / np.bincount(groups, weights))[groups]
    bins = np.searchsorted(np.sort(edges)[:-1], scores)
    totals, squares = (np.bincount(bins, (weights / top) ** p, len(edges)) for p in (1, 2))
    if policy is not None:
        policy.check_bins(totals, squares)
    return totals * top


def _runs(weights: np.ndarray, size: int) -> np.ndarray:
    """Numbers consecutive runs of rows that each count as `size` rows, the last one included."""
    starts, total, squares = [0], 0.0, 0.0
    for row, weight in enumerate(weights.tolist()):
        total, squares = total + weight, squares + weight * weight
        if total * total * (1 + 1e-10) >= size * squares:
            starts.append(row + 1)
            total = squares = 0.0

    def is_enough(rest: np.ndarray) -> bool:
        return len(rest) > 0 and rest.sum() ** 2 * (1 + 1e-10) >= size * (rest @ rest)

    while len(starts) > 1 and not is_enough(weights[starts[-1] :]):
        starts.pop()
    return np.searchsorted(starts, np.arange(len(weights)), "right") - 1
