"""Figures 1 and 2 of Balcan and Berlind (2014) as tables, with fewer trials and values of p.

The paper does not give C or any scaling. This uses C = 1, the raw features and no intercept.
"""

import functools

import harness
import jax
import numpy as np

import radojax as rj

EXPONENTS, TRIALS = (1.0625, 1.25, 2.0, 5.0, 17.0), 20


def synthetic(generate, sizes):
    """A function from a size and p to each trial's hard-margin fit and its test error."""
    keys, most = jax.random.split(jax.random.key(0), TRIALS), max(sizes)
    X, y, _ = map(np.asarray, jax.vmap(lambda key: generate(key, most + 2000))(keys))

    def errors(size, p):
        # Repeating rows changes no hard margin, and lets all the sizes share one compilation.
        rows = np.arange(most) % size
        fits = [rj.margins.hard_margin(X[i, rows], y[i, rows], p) for i in range(TRIALS)]
        return fits, [
            np.mean(y[i, most:] * (X[i, most:] @ fits[i].theta) <= 0) for i in range(TRIALS)
        ]

    return errors


def real(X, y):
    """The same by the soft margin, testing on all the examples that a trial does not train on."""
    ranks = np.random.default_rng(0).permuted(np.tile(np.arange(len(X)), (TRIALS, 1)), axis=1)

    def errors(size, p):
        fits = [rj.margins.soft_margin(X, y, p, mask=rank < size) for rank in ranks]
        wrong = [y * (X @ fit.theta) <= 0 for fit in fits]
        return fits, [np.mean(row[rank >= size]) for row, rank in zip(wrong, ranks, strict=True)]

    return errors


def main():
    jax.config.update("jax_enable_x64", True)
    settings = {"blocks": (rj.datasets.blocks, (50, 150, 300))}
    settings["Gaussian"] = (rj.datasets.gaussian_with_margin, (50, 150, 250))
    cases = {name: (synthetic(*setting), setting[1]) for name, setting in settings.items()}
    for name, sizes in {"fertility": (10, 30, 60), "spectf": (26, 80, 160)}.items():
        if table := harness.paper_data(name):
            cases[name] = (real(*table), sizes)
    rows, unconverged = [], 0
    for name, (errors, sizes) in cases.items():
        for size in sizes:
            fits, results = zip(*map(functools.partial(errors, size), EXPONENTS), strict=True)
            unconverged += sum(not fit.converged for trial in fits for fit in trial)
            lead = 100 * (np.array(results[-1]) - results[0])
            cells = [f"{100 * np.mean(result):.1f}" for result in results]
            rows.append(
                [
                    name,
                    str(size),
                    *cells,
                    f"{lead.mean():.1f} ± {lead.std(ddof=1) / TRIALS**0.5:.1f}",
                ]
            )
    harness.print_table(["data", "m", *(f"p = {p:g}" for p in EXPONENTS), "last less first"], rows)
    print(f"Test errors in percent, over {TRIALS} trials. {unconverged} fits did not converge.")


if __name__ == "__main__":
    main()
