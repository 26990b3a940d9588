"""The multinomial fit of standardised float32 columns, against scikit-learn and optax.

digits ships with scikit-learn. letter, mnist and docstrings (sentence embeddings) are read from the
folder `classes` in RADOJAX_DATA. The synthetic sets played no part in tuning the solver.
"""

import functools
import os
import pathlib
import sys
import warnings

import harness
import jax
import jax.numpy as jnp
import numpy as np
import optax
import tuning
from scipy.special import logsumexp
from sklearn.datasets import load_digits, make_classification
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import radojax as rj
from radojax.estimators import RadoClassifier


def embeddings(m, d, count):
    """Overlapping classes in columns with a decaying spectrum, as a network's features have."""
    rng = np.random.default_rng(0)
    y = rng.integers(0, count, m)
    mixing = (rng.normal(size=(d, d)) / np.sqrt(np.arange(1, d + 1))[:, None]).astype(np.float32)
    centres = (3 / np.sqrt(d) * rng.normal(size=(count, d))).astype(np.float32)
    X = np.empty((m, d), np.float32)
    for rows in np.array_split(np.arange(m), 50):
        X[rows] = (rng.standard_normal((len(rows), d), np.float32) + centres[y[rows]]) @ mixing
    return X, y


MADE = {
    "digits": lambda: load_digits(return_X_y=True),
    "synthetic embeddings": lambda: embeddings(20_000, 256, 30),
    "synthetic clusters": lambda: make_classification(
        20_000, 60, n_informative=30, n_classes=12, random_state=0
    ),
}


def table(name):
    """X and y, or None if the set is not at hand."""
    path = pathlib.Path(os.environ.get("RADOJAX_DATA", "missing")) / "classes" / f"{name}.npz"
    if name in MADE:
        X, y = MADE[name]()
    elif path.exists():
        X, y = (np.load(path)[part] for part in "Xy")
    else:
        print(f"Skipped: RADOJAX_DATA does not hold classes/{path.name}.", file=sys.stderr)
        return None
    X = StandardScaler().fit_transform(X).astype(np.float32)
    return X, np.unique(y, return_inverse=True)[1]


def objective(X, y, omega, coef, intercept=0.0):
    scores = X.astype(float) @ np.asarray(coef, float).T + intercept
    loss = (logsumexp(scores, 1) - scores[np.arange(len(y)), y]).sum()
    return loss + omega * np.square(np.asarray(coef, float)).sum()


def fit(name, omega, caller):
    """The estimator has an intercept and scales its columns, so its rival does too."""
    if (data := table(name)) is None:
        return []
    warnings.simplefilter("ignore")
    (X, y), is_estimator = data, caller == "RadoClassifier"

    def ours(tol):
        if is_estimator:
            model = RadoClassifier(omega=omega, tol=tol, multi_class="multinomial").fit(X, y)
            return model.coef_, model.intercept_
        ridge = rj.Ridge(omega)
        return (rj.fit_multinomial(X, y, y.max() + 1, regularizer=ridge, tol=tol).theta,)

    def theirs(solver, tol):
        options = {"solver": solver, "tol": tol, "max_iter": 5000, "fit_intercept": is_estimator}
        model = LogisticRegression(C=0.5 / omega, **options)
        make_pipeline(*[StandardScaler()] * is_estimator, model).fit(X, y)
        return model.coef_, model.intercept_

    first = harness.first_call(lambda: ours(None))
    optimum = objective(X, y, omega, *theirs("newton-cg", 1e-6))

    def gap(model):
        return objective(X, y, omega, *model) / optimum - 1

    solvers = ["newton-cg", "lbfgs"] + ["newton-cholesky"] * bool(X.shape[1] * y.max() < 1000)
    fits = [(f"scikit-learn {solver}", functools.partial(theirs, solver)) for solver in solvers]
    peer = tuning.fastest(fits, gap, tuning.THEIRS[4:])
    label = f"`{caller}`, {name}, ω = {omega}"
    return harness.compare(label, tuning.ours(ours, gap), peer, first=first, least=3)


def square_pair(omega):
    """The square pair on digits, against scikit-learn's own."""
    X, y = table("digits")
    X, ridge = X.astype(float), RidgeClassifier(0.9 * omega, fit_intercept=False)

    def ours():
        pair = rj.SQUARE_MEAN_VARIANCE
        return rj.fit_multinomial(X, y, 10, pair=pair, regularizer=rj.Ridge(omega)).theta

    np.testing.assert_allclose(2 * ours(), ridge.fit(X, y).coef_, atol=1e-6)
    peer = harness.Rival("scikit-learn's `RidgeClassifier`", lambda: ridge.fit(X, y).coef_)
    return harness.compare(f"square pair, digits, ω = {omega}", ours, peer)


def optax_lbfgs(X, y, count, omega, tol):
    """What a user of optax writes: L-BFGS until the mean gradient is small."""

    def loss(theta):
        scores = jnp.matmul(X, theta.T, precision="highest")
        losses = optax.softmax_cross_entropy_with_integer_labels(scores, y)
        return losses.mean() + omega * (theta**2).sum() / len(y)

    solver, value_and_grad = optax.lbfgs(), optax.value_and_grad_from_state(loss)

    def step(carry):
        theta, state = carry
        value, grad = value_and_grad(theta, state=state)
        change, state = solver.update(grad, state, theta, value=value, grad=grad, value_fn=loss)
        return theta + change, state

    def continues(carry):
        steps, grad = (optax.tree.get(carry[1], field) for field in ("count", "grad"))
        return (steps == 0) | ((steps < 2000) & (jnp.abs(grad).max() > tol))

    zero = jnp.zeros((count, X.shape[1]), X.dtype)
    return jax.lax.while_loop(continues, step, (zero, solver.init(zero)))[0]


def on_jax(name, omega):
    if (data := table(name)) is None:
        return []
    (X, y), count, omega = jax.device_put(data), int(data[1].max()) + 1, float(omega)

    @jax.jit
    def ours(X, omega, tol):
        return rj.fit_multinomial(X, y, count, regularizer=rj.Ridge(omega), tol=tol).theta

    def validation_loss(X, omega):
        scores = X[:1000] @ ours(X, omega, None).T
        return optax.softmax_cross_entropy_with_integer_labels(scores, y[:1000]).mean()

    first = harness.first_call(lambda: ours(X, omega, 1e-4))
    reference = LogisticRegression(
        C=0.5 / omega, solver="newton-cg", tol=1e-6, fit_intercept=False
    ).fit(*data)

    def gap(theta, optimum=objective(*data, omega, reference.coef_)):  # noqa: B008
        return objective(*data, omega, theta) / optimum - 1

    theirs = [("`optax.lbfgs` under `jit`", functools.partial(optax_lbfgs, X, y, count, omega))]
    peer, label = tuning.fastest(theirs, gap, tuning.THEIRS[4:]), f"{name}, ω = {omega}"
    tuned = tuning.ours(functools.partial(ours, X, omega), gap)
    rows = harness.compare(f"`fit_multinomial` on JAX, {label}", tuned, peer, first=first, least=3)
    slope = functools.partial(jax.jit(jax.grad(validation_loss, 1)), X, omega)
    alone = harness.Rival("the fit alone", lambda: ours(X, omega, None))
    assert np.isfinite(slope())
    return rows + harness.compare(
        f"fit and gradient in ω, {label}", slope, alone, least=3, first=()
    )


def memory(m=200_000, d=384, count=100):
    before = harness.peak_memory()
    X, y = embeddings(m, d, count)
    seconds, fit = harness.once(lambda: rj.fit_multinomial(X, y, count, regularizer=rj.Ridge(0.5)))
    assert fit.converged
    arrays = (harness.peak_memory() - before - X.nbytes) / (4 * m * count)
    label = f"`fit_multinomial`, {m:,} × {d}, {count} classes: X and {arrays:.1f} m×K arrays"
    return [harness.Row(label, np.array([seconds]), None, harness.peak_memory())]


CASES = [
    *[
        (fit, name, omega, caller)
        for name in ("digits", "letter", "mnist", "docstrings", *list(MADE)[1:])
        for omega in (0.5, 15)
        for caller in ("fit_multinomial", "RadoClassifier")
    ],
    *[(square_pair, omega) for omega in (0.5, 15)],
    (on_jax, "docstrings", 0.5),
    (memory,),
]

if __name__ == "__main__":
    harness.run(CASES)
