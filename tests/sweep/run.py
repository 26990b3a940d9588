"""Checks the status, the objective and the derivative of seeded fits, over every route.

`python -m tests.sweep.run [problems] [processes]` runs it, compiled as users' fits are.
"""

import collections
import dataclasses
import itertools
import multiprocessing
import pathlib
import re
import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.sparse

import radojax as rj
from tests.sweep import draws, oracle

PAIRS = {"log-exp": rj.LOG_EXP, "square": rj.SQUARE_MEAN_VARIANCE, "hinge": rj.HINGE_MAX}
PENALTIES = {
    "ridge": rj.Ridge,
    "lasso": rj.Lasso,
    "elastic net": lambda w: rj.ElasticNet(w, 0.5),
    "max norm": rj.LInf,
}
OPTIONS = {"no margin": {"margin": 0.0}, "optax": {"solver": optax.lbfgs(), "max_steps": 500}}


def routes():
    """The names in the manual's table."""
    manual = (pathlib.Path(__file__).parents[2] / "docs/reference/numerics.md").read_text("utf-8")
    return set(re.findall(r"^\| `([a-z ]+)` \|", manual, re.MULTILINE))


class Verdict(NamedTuple):
    """`faults` names the promises that the fit broke."""

    where: str
    method: str
    converged: bool
    derivative: str
    faults: list


def _fit(form, X, labels, weights, omega):
    if form.penalty == "slope":
        penalty = rj.Slope(omega, weights=oracle.SLOPE[: X.shape[1] - form.has_intercept])
    else:
        penalty = PENALTIES[form.penalty](omega)
    regularizer = rj.FreeIntercept(penalty) if form.has_intercept else penalty
    options = {"pair": PAIRS[form.pair], "regularizer": regularizer, "sample_weight": weights}
    if form.entry == "holders":
        sites = [
            rj.Holder(X[k::2], labels[k::2], sample_weight=weights[k::2], policy=None)
            for k in (0, 1)
        ]
        fit = rj.fit_holders(sites, PAIRS[form.pair], regularizer=regularizer)
        return fit.theta[:, None], fit
    if form.num_classes == 2:
        fit = rj.fit_examples(X, labels, **options, **OPTIONS.get(form.entry, {}))
        return fit.theta[:, None], fit
    fit = rj.fit_multinomial(X, labels, form.num_classes, **options)
    return fit.theta.T, fit


def _fits(form, tasks):
    """For each task: θ, its slope along log ω and X together or None, the status and the route."""
    real = np.dtype(form.dtype).type
    if not form.is_compiled:
        for own in tasks:
            X = scipy.sparse.csr_array(real(own.X)) if form.is_sparse else real(own.X)
            theta, fit = _fit(form, X, own.labels, real(own.weights), own.omega)
            yield theta, None, fit.converged, fit.method
        return

    def one(X, labels, weights, omega, change):
        def moved(t):
            rows = scipy.sparse.csr_array(real(tasks[0].X)) if form.is_sparse else X + t * change
            return _fit(form, rows, labels, weights, omega * jnp.exp(t))

        if form.has_derivative:
            return jax.jvp(moved, (real(0),), (real(1),), has_aux=True)
        theta, fit = _fit(form, X, labels, weights, omega)
        return theta, None, fit

    fields = ("X", "labels", "weights", "omega", "change")
    with jax.enable_x64(form.dtype == "float64"):
        batch = (real([getattr(own, name) for own in tasks]) for name in fields)
        thetas, slopes, fits = jax.device_get(jax.jit(jax.vmap(one))(*batch))
    for k, theta in enumerate(thetas):
        yield theta, None if slopes is None else slopes[k], fits.status[k] == 0, fits.method


def _judged(form, task, best, slope, polishes=False):
    """Compares the slope with the oracle's differences, on the scores of the rows and of new ones.

    It is "right" within 2% of one, and "unchecked" if the differences disagree among themselves.
    """
    rows = np.vstack([task.X, task.change])

    def scores(theta):
        z = rows @ theta
        return z - z.mean(1, keepdims=True) * (form.num_classes > 2)

    def at(t):
        moved = dataclasses.replace(task, X=task.X + t * task.change, omega=task.omega * np.exp(t))
        found = oracle.minimiser(form, moved, best)
        return scores(oracle.polished(form, moved, found) if polishes else found)

    def is_near(found, expected):
        size = np.linalg.norm(expected) + np.linalg.norm(scores(best)) + 1e-6
        return np.linalg.norm(found - expected) <= 0.02 * size

    # A kink may lie within a step on one side, and a short step magnifies the oracle's own error.
    means = []
    for h in (1e-5, 1e-4, 1e-6, 1e-7):
        up, down = ((at(t) - scores(best)) / t for t in (h, -h))
        means.append((up + down) / 2)
        if any(is_near(scores(slope), expected) for expected in (up, down, means[-1])):
            return "right"
    if form.pair == "hinge" and not polishes:  # CVXPY blurs a kink that is very near.
        return _judged(form, task, oracle.polished(form, task, best), slope, True)
    is_known = any(is_near(*both) for both in itertools.combinations(means, 2))
    return "wrong" if is_known else "unchecked"


def verdicts(form):
    tasks, found = [draws.task(form, k) for k in range(form.num_tasks)], []
    for k, (theta, slope, converged, method) in enumerate(_fits(form, tasks)):
        task, theta, faults, derivative = tasks[k], np.asarray(theta, float), [], "none"
        if converged:
            best = oracle.minimiser(form, task, theta)
            value, least = (oracle.objective(form, task, own) for own in (theta, best))
            is_tight = form.pair != "hinge" and form.dtype == "float64"
            if not value <= least * (1 + (1e-10 if is_tight else 1e-3)):
                faults.append(f"CONVERGED {value / least - 1:.1e} above {least:.1e}")
        elif task.is_standard:
            faults.append("no convergence on standardised columns")
        if converged and slope is not None:
            slope = np.asarray(slope, float)
            derivative = _judged(form, task, best, slope) if np.isfinite(slope).all() else "refused"
            faults += ["a wrong derivative"] * (derivative == "wrong")
        found.append(Verdict(f"task {k} of {form}", method, bool(converged), derivative, faults))
    jax.clear_caches()
    return found


def undrawn(found):
    """The manual's routes that no fit took, and any that it does not list."""
    return (routes() | {"optax"}) ^ {own.method for own in found}


def main(num_problems=2000, num_processes=2):
    forms, found = [], []
    for form in draws.forms():
        if sum(own.num_tasks for own in forms) >= num_problems:
            break
        forms.append(form)
    with multiprocessing.get_context("spawn").Pool(num_processes) as pool:
        for batch in pool.imap_unordered(verdicts, forms):
            found += batch
            for own in batch:
                if own.faults:
                    print(own.where, f"by {own.method}:", "; ".join(own.faults), flush=True)
    share, num_faults = (
        np.mean([own.converged for own in found]),
        sum(bool(v.faults) for v in found),
    )
    print(f"{len(found)} fits, of which {share:.1%} converged and {num_faults} have a fault.")
    print("Derivatives:", dict(collections.Counter(own.derivative for own in found)))
    print("Routes:", dict(collections.Counter(own.method for own in found)))
    print("Never drawn:", undrawn(found) or "none")
    return int(bool(num_faults or share < 0.97 or undrawn(found)))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
