"""Figures, which need the `plot` extra. Each draws on `ax`, or a new one, and returns it."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np

from radojax._drawing import Axes, labelled_axes
from radojax._inference import Summary
from radojax._utils import Data, Label, checks
from radojax.boosting import BoostResult
from radojax.margins import example_margins
from radojax.objectives import example_objective, rado_objective
from radojax.pairs import LossPair
from radojax.rados import Moments, Rados, all_rados
from radojax.solvers import Solution

__all__ = ["coefficient_paths", "convergence", "effect", "forest", "loss_curve", "margin_histogram"]

Run = BoostResult | Solution


def _num_steps(run: "Solution | BoostResult") -> int:
    if not isinstance(run, Run):
        raise TypeError(f"A run must be a BoostResult or a Solution, got {type(run).__name__}.")
    if np.ndim(run.max_edge if isinstance(run, BoostResult) else run.status):
        raise ValueError("This run is a batch; take one: jax.tree.map(lambda x: x[i], run).")
    return len(run.steps) if isinstance(run, BoostResult) else int(run.num_steps)


def _boosted_objective(run: BoostResult, num_examples: int | None) -> np.ndarray:
    """The log/exp pair's rado objective after each round."""
    if run.num_examples is None or (run.intercept is not None and run.intercept.column.any()):
        raise ValueError(
            "This run boosted a plain array, or rados with a constant column, so its log risk is "
            "no rado objective. Draw it alone and without num_examples, or boost other Rados."
        )
    if num_examples is not None and num_examples != run.num_examples:
        raise ValueError(
            f"num_examples is {num_examples}, but these rados sum {run.num_examples} examples."
        )
    return np.asarray(run.log_risk, float) + float(run.num_examples) * np.log(2)


def convergence(
    runs: Mapping[str, Run],
    *,
    num_examples: int | None = None,
    optimum: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The objective after each step of several boosting runs and solvers, on one scale.

    Args:
        runs: each run, by the label to give it.
        num_examples: m, to draw boosting alone on the solvers' scale, which adds m·log 2 to its log
            risk. Beside a solver it always is. That needs a run on `Rados`, not on a plain array.
        optimum: if given, draws the excess over it on a logarithmic axis.
        ax: where to draw.

    Example:
        >>> run = rj.boost([[1.0, 0.0], [0.5, 1.0]], num_rounds=5)
        >>> rj.plot.convergence({"boosting": run}).get_ylabel()
        'log risk'
    """
    if not isinstance(runs, Mapping) or not runs:
        raise TypeError("runs must map labels to runs, as in {'lasso': result}.")
    steps = {label: _num_steps(run) for label, run in runs.items()}
    boosted = [isinstance(run, BoostResult) for run in runs.values()]
    is_log_risk = num_examples is None and all(boosted)
    name, curves = "log risk" if is_log_risk else "objective", {}
    for label, run in runs.items():
        if isinstance(run, BoostResult):
            curves[label] = run.log_risk if is_log_risk else _boosted_objective(run, num_examples)
        else:
            curves[label] = run.history
    ax = labelled_axes(ax, xlabel="step", ylabel=name if optimum is None else f"{name} − optimum")
    for label, values in curves.items():
        excess = np.asarray(values, float)[: steps[label]] - float(optimum or 0)
        marker = "." if steps[label] < 30 else ""
        ax.plot(np.arange(1, steps[label] + 1), excess, marker=marker, label=label)
    ax.set_xscale("log")
    if optimum is not None:
        ax.set_yscale("log", nonpositive="mask")
    ax.legend()
    return ax


def coefficient_paths(
    run: Run | Data,
    *,
    omegas: Data | None = None,
    feature_names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each weight along a run or a sweep, with names for the five that grow largest.

    Args:
        run: a boosting run, a solution with its path, the result of `fit_path`, or a (k, d) array.
        omegas: (k,), the ω of each fit or row, for the horizontal axis.
        feature_names: (d,).
        ax: where to draw.

    Example:
        >>> rj.plot.coefficient_paths([[0.0], [1.0]], omegas=[1.0, 0.1]).get_xlabel()
        'ω'
    """
    if isinstance(run, Solution) and np.ndim(run.status) == 1:  # One fit for each ω.
        run = run.theta
    path = run.path()[: _num_steps(run)] if isinstance(run, Run) else checks.matrix("run", run)
    weights = np.asarray(path)
    weights = weights.reshape(len(weights), -1)  # K classes have K·d weights.
    k, d = weights.shape
    names = [f"feature {j}" for j in range(d)] if feature_names is None else list(feature_names)
    positions = np.arange(1, k + 1) if omegas is None else np.asarray(omegas)
    if len(names) != d or positions.shape != (k,):
        raise ValueError(f"There must be {d} feature_names and {k} omegas, to match the weights.")
    ax = labelled_axes(ax, xlabel="step" if omegas is None else "ω", ylabel="weight")
    for rank, j in enumerate(np.argsort(-np.abs(weights).max(0, initial=0))):
        if rank < 5 and weights[:, j].any():
            ax.plot(positions, weights[:, j], label=names[j], zorder=3)
        else:
            ax.plot(positions, weights[:, j], color="0.75", linewidth=0.8)
    if omegas is not None:
        ax.set_xscale("log")
    if weights.any():
        ax.legend()
    return ax


def loss_curve(
    theta: Data,
    X: Data,
    y: Data,
    pair: LossPair,
    *,
    rados: Rados | Moments | None = None,
    scales: Data | None = None,
    mu: float = 1.0,
    ax: Axes | None = None,
) -> Axes:
    """The example loss against the rado loss along t·θ.

    Args:
        theta: (d,), the direction.
        X: (m, d) features.
        y: (m,) labels.
        pair: the two losses.
        rados: sampled rados, to see how far they stray, or moments; by default all 2^m.
        scales: the values of t; from −2 to 2 by default.
        mu: the scale μ.
        ax: where to draw.

    Example:
        >>> rj.plot.loss_curve([1.0], [[1.0], [2.0]], [1, 0], rj.LOG_EXP).get_title()
        'log/exp'
    """
    rados = all_rados(X, y) if rados is None else rados
    scales = checks.vector("scales", np.linspace(-2, 2, 41) if scales is None else scales)
    thetas = scales[:, None] * checks.vector("theta", theta)[None]
    on_examples = jax.vmap(lambda t: example_objective(t, X, y, pair, mu=mu))(thetas)
    on_rados = jax.vmap(lambda t: rado_objective(t, rados, pair, mu=mu))(thetas)
    ax = labelled_axes(ax, xlabel="t", ylabel="loss at t·θ", title=pair.name)
    label = "moments" if isinstance(rados, Moments) else f"{len(rados.offsets):,} rados"
    ax.plot(scales, on_examples, label=f"{np.shape(X)[0]:,} examples")
    ax.plot(scales, on_rados, "o", markersize=3, label=label)
    ax.legend()
    return ax


def margin_histogram(
    w: Data, X: Data, y: Data, p: float, *, bins: int = 40, ax: Axes | None = None
) -> Axes:
    """The examples' LqLp margins by class, with the least one marked.

    Example:
        >>> rj.plot.margin_histogram([1.0], [[1.0], [-2.0]], [1, 0], 2).get_xlabel()
        'margin at p = 2'
    """
    margins, positive = np.asarray(example_margins(w, X, y, p)), np.asarray(y) > 0
    ax = labelled_axes(ax, xlabel=f"margin at p = {p:g}", ylabel="examples")
    span = np.histogram_bin_edges(np.append(margins, 0), bins).tolist()
    ax.hist([margins[positive], margins[~positive]], span, stacked=True, label=["y = +1", "y = −1"])
    ax.axvline(0, color="0.5", linewidth=0.8)
    ax.axvline(margins.min(), color="black", linestyle="--", label=f"least: {margins.min():.3g}")
    ax.legend()
    return ax


def forest(summary: Summary, *, ax: Axes | None = None) -> Axes:
    """Each coefficient of a model's `summary()` with its interval; odds ratios if logistic.

    Example:
        >>> model = rj.estimators.RadoClassifier().fit([[0.0], [1.0], [2.0]], ["no", "yes", "yes"])
        >>> rj.plot.forest(model.summary()).get_xlabel()
        'odds ratio'
    """
    return summary.plot(ax=ax)


def effect(
    summary: Summary,
    column: str,
    *,
    values: Data | None = None,
    reference: float | None = None,
    at: Mapping[str, Label] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A numeric column's `Summary.effect` with its pointwise band; odds ratios if logistic.

    The `values` are by default the mean ± two deviations, and the `reference` their median.

    Example:
        >>> model = rj.estimators.RadoClassifier(regularizer=None).fit([[0], [1], [2]], [0, 1, 0])
        >>> rj.plot.effect(model.summary(), "x0").get_ylabel()
        'odds ratio against 1'
    """
    return summary.plot_effect(column, values=values, reference=reference, at=at, ax=ax)
