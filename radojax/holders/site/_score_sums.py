"""Sums by class and counts in bins: for scoring models, and for describing the rows."""

import numpy as np
from scipy.special import log_expit, log_softmax, logsumexp

from radojax._data import dense_column
from radojax._utils import checks
from radojax.holders.protocol import MULTINOMIAL, SIDES, TENTHS, TERM_FIELDS, Message, Reply
from radojax.holders.site._bins import coarsened
from radojax.holders.site._policy import Policy
from radojax.holders.site._rows import Rows
from radojax.holders.site._rules import require_large_bins
from radojax.pairs import LOG_EXP, LossPair

_MODELS_AT_ONCE = 16
_RANKS = [f"{side}ranks" for side in SIDES]


def score_sums(
    rows: Rows,
    weights: np.ndarray,
    request: Message,
    pair: LossPair,
    policy: Policy | None,
    size: int,
) -> Reply:
    """The sums that score k two-class models; or with `joint`, one model of k classes.

    A bin holds no rows of a class, or as many as count for `size`.
    """
    mu, k = request["mu"], len(request["models"])
    if "joint" not in request and k > _MODELS_AT_ONCE:  # Refusing by k·m instead would disclose m.
        cuts = (np.s_[start : start + _MODELS_AT_ONCE] for start in range(0, k, _MODELS_AT_ONCE))
        own = [name for name in ("models", "intercepts", "edges", *_RANKS) if name in request]
        some = (request | {name: request[name][cut] for name in own} for cut in cuts)
        parts = [score_sums(rows, weights, part, pair, policy, size) for part in some]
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
    if "edges" not in request:
        if request.keys() & {*_RANKS, "flags_blurred"}:
            raise ValueError("the message is malformed: it has no 'edges'.")
        return sums
    bins = np.zeros((3, k, 2, request["edges"].shape[1]))
    placements, blurred = np.zeros((3, k, 2)), np.zeros((k, 10))
    for j, side in np.ndindex(k, 2):
        own, edges = (members[j] == side) & (weights > 0), np.sort(request["edges"][j])[:-1]
        true, w = scores[j, own], weights[own]
        places = np.searchsorted(edges, shown := coarsened(true, w, size, TENTHS))
        bins[:, j, side] = [np.bincount(own, w, len(edges) + 1) for own in places]
        if policy is not None:
            require_large_bins(
                policy, bins[0, j, side], np.bincount(places[0], w * w, len(edges) + 1)
            )
        was, now = np.searchsorted(TENTHS, [true, shown[0]])
        blurred[j, np.union1d(was[was != now], now[was != now])] = 1
        for number, name in enumerate(_RANKS):
            if name in request:
                placements[number, j, side] = (
                    w @ request[name][j, side, np.searchsorted(edges, true)]
                )
    return sums | {"blurred": blurred} | _by_side("bins", bins) | _by_side("placements", placements)


def characteristics(rows: Rows, counted: np.ndarray, request: Message, size: int) -> Reply:
    """Each class's unweighted sums of the scaled columns, and its counts between some cuts."""
    if request.keys() & TERM_FIELDS or (rows.gaps is None and rows.num_dropped):
        raise ValueError("a description takes no terms, and a holder that this version built.")
    d = rows.X.shape[1]
    sums, squares = np.zeros((2, rows.num_classes, d))
    histograms = np.zeros((3, *request.get("cuts", sums).shape))
    for j in range(d):
        column = dense_column(rows.X, j)
        for k in range(rows.num_classes):
            own = column[counted & (rows.labels == k)]
            z = (own - request["center"][j]) * request["factors"][j]
            sums[k, j], squares[k, j] = z.sum(), z @ z
            if "cuts" in request:
                cuts = np.sort(request["cuts"][k, j])[:-1]
                places = np.searchsorted(cuts, coarsened(z, np.ones_like(z), size))
                histograms[:, k, j] = [np.bincount(own, minlength=len(cuts) + 1) for own in places]
    counts = np.bincount(rows.labels, counted, rows.num_classes)
    gaps = np.array([rows.gaps[name] for name in rows.names or ()] if rows.gaps else [0] * d, float)
    reply = dict(class_rows=counts, sums=sums, squares=squares, gaps=gaps)
    return reply | _by_side("histograms", histograms)


def _by_side(name: str, values: np.ndarray) -> Reply:
    return {side + name: own for side, own in zip(SIDES, values, strict=True)}
