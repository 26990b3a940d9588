"""The sweep's float64 reference. θ is (d, scores), with one score for two classes."""

import warnings

import cvxpy as cp
import numpy as np
from scipy.special import expit, logsumexp, softmax

# The shares of ω on Σ|θ| and on Σθ².
SHARES = {"ridge": (0, 1), "lasso": (1, 0), "elastic net": (0.5, 0.5)}
SLOPE = (1.0, 0.6, 0.3, 0.2, 0.1)  # The weights of the sorted magnitudes.


def _costs(form, task):
    """(d, 1) each: the factors of |θ| and of θ²."""
    is_penalised = np.arange(task.X.shape[1]) < task.X.shape[1] - form.has_intercept
    return (
        share * task.omega * is_penalised[:, None] for share in SHARES.get(form.penalty, (0, 0))
    )


def _ranks(form, task, size):
    """For a sorted norm: the weight of the largest magnitude, of the next, and so on."""
    weights = {"max norm": (1.0,), "slope": SLOPE}.get(form.penalty, ())[:size]
    return task.omega * np.array(weights)


def _terms(form, labels, z):
    """Each row's loss, with its slopes and its Hessian in the scores if it is smooth."""
    own = np.eye(form.num_classes)[labels]
    if form.num_classes == 2:
        y = 2.0 * labels[:, None] - 1
        if form.pair == "hinge":
            return np.maximum((form.entry != "no margin") - y * z, 0)[:, 0], None, None
        if form.pair == "square":
            return ((y - z) ** 2)[:, 0], 2 * (z - y), np.full((len(z), 1, 1), 2.0)
        bends = expit(z) * expit(-z)
        return np.logaddexp(0, -y * z)[:, 0], -y * expit(-y * z), bends[:, None]
    excess, eye = z - (z * own).sum(1, keepdims=True), np.eye(form.num_classes)
    if form.pair == "hinge":
        return (excess + 1 - own).max(1), None, None
    if form.pair == "square":
        centring = (eye - 1 / form.num_classes) * form.num_classes / (form.num_classes - 1)
        residuals = z - own - (z - own).mean(1, keepdims=True)
        slopes = 2 * residuals @ centring
        return (residuals * slopes).sum(1) / 2, slopes, np.tile(2 * centring, (len(z), 1, 1))
    p = softmax(z, 1)
    others, pairs = p * (1 - own), p[:, :, None] * p[:, None] * (1 - eye)
    losses = np.logaddexp(0, logsumexp(excess, 1, b=1 - own))
    return losses, others - own * others.sum(1)[:, None], eye * pairs.sum(2)[:, None] - pairs


def objective(form, task, theta):
    absolute, square = _costs(form, task)
    losses = _terms(form, task.labels, task.X @ theta)[0]
    sizes = np.sort(np.abs(theta[: len(theta) - form.has_intercept]).ravel())[::-1]
    ranks = _ranks(form, task, len(sizes))
    return (
        ranks @ sizes[: len(ranks)]
        + task.weights @ losses
        + (absolute * np.abs(theta) + square * theta**2).sum()
    )


def minimiser(form, task, start):
    """A smooth problem is convex, so its `start` only saves steps."""
    if form.entry == "no margin":
        return 0 * start
    return _by_cvxpy(form, task) if form.pair == "hinge" else _by_newton(form, task, start)


def polished(form, task, theta):
    """A ridge SVM's minimiser to rounding: the best of the exact optima on θ's likely supports."""
    (m, d), count = task.X.shape, theta.shape[1]
    own = np.eye(form.num_classes)[task.labels]
    contrasts = np.eye(form.num_classes)[None] - own[:, None]
    gradients = (task.X[:, None, :, None] * contrasts[:, :, None, -count:]).reshape(
        m, -1, d * count
    )
    violations, found = gradients @ theta.ravel() + 1 - own, [theta]
    ridge = np.diag(2 * np.repeat(list(_costs(form, task))[1], count))
    top = violations.argmax(1)
    for width in 10.0 ** -np.arange(3, 10):
        rows, classes = np.nonzero(violations > violations.max(1, keepdims=True) - width)
        ties = gradients[rows, classes] - gradients[rows, top[rows]]
        matrix = np.block([[ridge, ties.T], [ties, np.zeros((len(ties),) * 2)]])
        pull = task.weights @ gradients[np.arange(m), top]
        b = np.append(-pull, own[rows, classes] - own[rows, top[rows]])
        found.append(np.linalg.lstsq(matrix, b)[0][: d * count].reshape(d, count))
    return min(found, key=lambda candidate: objective(form, task, candidate))


def _by_newton(form, task, theta):
    """Newton's steps within an orthant. A weight that reaches 0 stays there until it is pulled."""
    X, w, shape = task.X, task.weights, theta.shape
    absolute, square = (np.broadcast_to(cost, shape).ravel() for cost in _costs(form, task))
    theta, least = theta.ravel(), objective(form, task, theta)
    is_settled = False
    for _ in range(300):
        _, slopes, bends = _terms(form, task.labels, X @ theta.reshape(shape))
        gradient = (X.T @ (w[:, None] * slopes)).ravel() + 2 * square * theta
        signs = np.where(theta != 0, np.sign(theta), -np.sign(gradient))
        pull, is_held = gradient + absolute * signs, (theta == 0) & (absolute > 0)
        urges = np.where(is_held, np.abs(gradient) / np.maximum(absolute, 1e-300) - 1, -1)
        if is_settled and urges.max() <= 1e-9:
            break
        moves = np.flatnonzero(~is_held | is_settled & (urges == urges.max()))
        if not len(moves):
            is_settled = True
            continue
        columns, scores = np.divmod(moves, shape[1])
        values, vectors = np.linalg.eigh(w[:, None, None] * bends)
        roots = vectors[:, scores] * np.sqrt(np.maximum(values, 0))[:, None]
        rows = (X[:, columns, None] * roots).transpose(0, 2, 1).reshape(-1, len(moves))
        hessian = rows.T @ rows + np.diag(2 * square[moves])
        sizes = np.sqrt(np.diag(hessian)) + 1e-150
        scaled = hessian / np.outer(sizes, sizes) + 1e-14 * np.eye(len(moves))
        step = np.zeros_like(theta)
        step[moves] = -np.linalg.solve(scaled, pull[moves] / sizes) / sizes
        is_crossing = (theta * step < 0) & (absolute > 0)
        limits = np.where(is_crossing, -theta / np.where(is_crossing, step, 1), np.inf)
        for length in min(limits.min(), 1) * 0.5 ** np.arange(30):
            trial = np.where(limits <= length, 0, theta + length * step)
            if (value := objective(form, task, trial.reshape(shape))) <= least * (1 + 1e-14):
                theta, least = trial, value
                break
        is_settled = -pull @ step <= 1e-18 * least
    return theta.reshape(shape)


def _by_cvxpy(form, task):
    absolute, square = _costs(form, task)
    count = 1 if form.num_classes == 2 else form.num_classes
    units = np.tile(1 / np.maximum(np.abs(task.X).max(0), 1)[:, None], (1, count))
    theta, own = cp.multiply(units, cp.Variable(units.shape)), np.eye(form.num_classes)[task.labels]
    scores = task.X @ theta
    if count == 1:
        losses = cp.pos(1 - cp.multiply(2 * task.labels - 1, scores[:, 0]))
    else:
        losses = cp.max(scores + 1 - own, axis=1) - cp.sum(cp.multiply(own, scores), axis=1)
    total = task.weights @ losses
    if absolute.any():
        total += cp.sum(cp.abs(cp.multiply(np.tile(absolute, (1, count)), theta)))
    if square.any():
        total += cp.sum_squares(cp.multiply(np.tile(np.sqrt(square), (1, count)), theta))
    sizes = cp.abs(cp.vec(theta[: len(units) - form.has_intercept], order="C"))
    for k, drop in enumerate(-np.diff(_ranks(form, task, sizes.size), append=0), 1):
        total += drop * cp.sum_largest(sizes, k)
    tight, found = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-14), []
    with warnings.catch_warnings(action="ignore"):
        size = 1.0
        for _ in range(2):  # Clarabel needs an objective near 1.
            try:
                cp.Problem(cp.Minimize(total / size)).solve(solver="CLARABEL", **tight)
            except cp.SolverError:
                break
            if theta.value is not None:
                found.append(theta.value)
                size = objective(form, task, theta.value)
            if size > 0.1:
                break
    return min(found, key=lambda own: objective(form, task, own))
