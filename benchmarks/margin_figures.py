"""Draws Figures 1 to 3 of Balcan and Berlind (2014) from our own runs, into docs/figures.

The paper gives no C or scaling. This uses the raw features and no intercept, and sweeps C. Figures
2 and 3 need RADOJAX_DATA.
"""

import functools

import harness
import jax
import matplotlib.pyplot as plt
import numpy as np

import radojax as rj

EXPONENTS, TRIALS = (1.0625, 1.125, 1.25, 1.5, 2.0, 3.0, 5.0, 9.0, 17.0), 20
SHOWN = (1.0625, 2.0, 17.0)
COSTS = (0.5, 1.0, 2.0, 4.0, 16.0, 100.0)
FOLDER = harness.ROOT / "docs/figures"

unconverged = []


def mean_error(program, trials, size, p):
    """The test error in percent. A trial is (X, y), whose first rows train and whose last test."""
    errors = []
    for X, y in trials:
        fit, test = program(X[:size], y[:size], p), slice(max(size, len(y) - 2000), None)
        unconverged.extend([fit] * (not fit.converged))
        errors.append(np.mean(y[test] * (X[test] @ np.asarray(fit.theta)) <= 0))
    return 100 * np.mean(errors)


def curves(ax, values, errors, **labels):
    """One line for each p that is shown, of `errors(value, p)`."""
    for p in SHOWN:
        ax.plot(
            values, [errors(value, p) for value in values], "o-", label=f"p = {p:g}", markersize=4
        )
    ax.set(ylabel="test error, %", **labels)


def synthetic():
    """Figure 1: the hard margin on two distributions whose margin is large at p = 1."""
    figure, axes = plt.subplots(2, 2, figsize=(8, 5.4), layout="constrained")
    settings = (
        ("blocks", rj.datasets.blocks, (50, 100, 200, 350, 500)),
        ("Gaussian", rj.datasets.gaussian_with_margin, (50, 100, 150, 200, 250)),
    )
    for (name, generate, sizes), (top, bottom) in zip(settings, axes.T, strict=True):
        keys = jax.random.split(jax.random.key(0), TRIALS)
        trials = [jax.device_get(generate(key, max(sizes) + 2000))[:2] for key in keys]
        errors = functools.cache(functools.partial(mean_error, rj.margins.hard_margin, trials))
        curves(top, sizes, errors, title=name, xlabel="training examples")
        bottom.semilogx(EXPONENTS, [errors(100, p) for p in EXPONENTS], "ko-", markersize=4)
        bottom.set(xlabel="p, with 100 training examples", ylabel="test error, %")
        bottom.set_xticks((1, 2, 3, 5, 9, 17), (1, 2, 3, 5, 9, 17))
        bottom.minorticks_off()
    axes[0, 0].legend()
    return figure


def real():
    """Figure 2: the soft margin at the C where p matters most, and how that depends on C."""
    figure, axes = plt.subplots(2, 2, figsize=(8, 5.4), layout="constrained")
    settings = (("fertility", 2.0, (10, 20, 30, 45, 60)), ("spectf", 4.0, (26, 53, 80, 120, 160)))
    for (name, C, sizes), (top, bottom) in zip(settings, axes.T, strict=True):
        (X, y), rng = harness.paper_data(name), np.random.default_rng(0)
        trials = [(X[order], y[order]) for order in map(rng.permutation, [len(y)] * TRIALS)]

        def errors(C, size, p, trials=trials):
            return mean_error(functools.partial(rj.margins.soft_margin, C=C), trials, size, p)

        by_size, title = functools.partial(errors, C), f"{name}, C = {C:g}"
        curves(top, sizes, by_size, title=title, xlabel="training examples")
        label = f"C, with {sizes[0]} training examples"
        curves(bottom, COSTS, lambda C, p, m=sizes[0]: errors(C, m, p), xlabel=label, xscale="log")
        for ax in (top, bottom):
            share = 100 * min(np.mean(y > 0), np.mean(y < 0))
            ax.axhline(share, color="gray", linestyle="--", label="always the common class")
    axes[0, 0].legend()
    return figure


def growth():
    """Figure 3: how fast ‖X‖_{2,p} grows with the number of rows, over the data sets."""
    figure, axes = plt.subplots(1, 3, figsize=(8, 2.4), layout="constrained", sharey=True)
    tables = [harness.paper_data(name)[0][:5000] for name in harness.DATA_SETS]
    for ax, p in zip(axes, (1, 2, np.inf), strict=True):
        alphas = [float(rj.margins.alpha_min(jax.random.key(0), X, p)) for X in tables]
        print(f"p = {p}: α_min is from {min(alphas):.2f} to {max(alphas):.2f}")
        ax.hist(alphas, np.linspace(0, 1, 21))
        ax.set(title=f"p = {p:g}", xlabel="α_min")
    axes[0].set(ylabel="data sets")
    return figure


def main():
    jax.config.update("jax_enable_x64", True)
    has_data = all(map(harness.paper_data, harness.DATA_SETS))
    for draw in (synthetic, real, growth) if has_data else (synthetic,):
        draw().savefig(FOLDER / f"margins-{draw.__name__}.png", dpi=110)
    print(f"{len(unconverged)} fits did not converge.")


if __name__ == "__main__":
    main()
