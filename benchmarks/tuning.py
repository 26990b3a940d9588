"""Finds each solver's best setting for one goal: within 1e-5 of the optimum, relatively."""

import functools

import harness
import numpy as np

GOAL = 1e-5
OURS, THEIRS = 10.0 ** -np.arange(1, 4.1, 0.5), 10.0 ** -np.arange(1, 9, 0.5)


def loosest(fit, gap, ladder, give_up=np.inf):
    """`fit` at the first tolerance that reaches the goal, and its time; or None if it is too slow.

    `fit(tol)` returns a model, and `gap(model)` says how far above the optimum it is.
    """
    for tol in ladder:
        seconds, model = harness.once(functools.partial(fit, float(tol)))
        if seconds > give_up:
            return None
        excess = gap(model)
        assert excess > -GOAL / 5, "The reference optimum was beaten."
        if excess <= GOAL:
            return functools.partial(fit, float(tol)), seconds
    return None


def ours(fit, gap):
    return loosest(fit, gap, OURS)[0]


def fastest(fits, gap, ladder=THEIRS):
    """The fastest of some (name, fit) pairs, each at its loosest tolerance, as a rival."""
    best, winner = np.inf, None
    for name, fit in fits:
        if tuned := loosest(fit, gap, ladder, give_up=1.5 * best):
            seconds = min(tuned[1], harness.once(tuned[0])[0])
            if seconds < best:
                best, winner = seconds, harness.Rival(name, tuned[0])
    return winner


def scikit_learn_solvers(m, d):
    """Those that can take the shape, the likeliest winners first. sag and saga are far behind."""
    return ["newton-cholesky"] * (d <= min(m, 2000)) + ["newton-cg", "lbfgs", "liblinear"]
