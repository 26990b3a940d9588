"""Draws the booster, Adam and L-BFGS on the exp loss of one sample, for four regularizers."""

import pathlib

import jax
import matplotlib.pyplot as plt
import optax
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

import radojax as rj

STEPS = 300
REGULARIZERS = {
    "ridge, ω = 100": rj.Ridge(100.0),
    "lasso, ω = 1": rj.Lasso(1.0),
    "ℓ∞, ω = 1": rj.LInf(1.0),
    "SLOPE, ω = 1": rj.Slope(1.0),
}

if __name__ == "__main__":
    X, y = load_breast_cancer(return_X_y=True)
    rados = rj.sample_rados(jax.random.key(0), scale(X), y, 1024)
    optimizers = {"Adam": optax.adam(0.01), "L-BFGS": optax.lbfgs()}
    figure, axes = plt.subplots(2, 2, layout="constrained", figsize=(7.2, 5.6), sharex=True)
    for ax, (title, regularizer) in zip(axes.flat, REGULARIZERS.items(), strict=True):
        runs = {"booster": rj.boost(rados, regularizer=regularizer, num_rounds=STEPS)}
        for name, solver in optimizers.items():
            options = {"regularizer": regularizer, "solver": solver, "max_steps": STEPS}
            runs[name] = rj.fit_rados(rados, rj.LOG_EXP, over="given", **options)
        rj.plot.convergence(runs, ax=ax).set_title(title)
        ax.get_legend().remove()
        ax.set_ylim(-1500, 500)  # Without ridge, L-BFGS is at −1e9 after two steps.
    axes[0, 0].legend(loc="lower right")
    figure.savefig(pathlib.Path(__file__).parents[1] / "docs/figures/optimizers.png", dpi=110)
