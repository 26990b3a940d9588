"""The drawing that `radojax.plot` and a summary's own figures share."""

from collections.abc import Sequence

import numpy as np

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.ticker import LogLocator, NullFormatter
except ImportError as error:
    raise ImportError("radojax.plot needs matplotlib: install the 'plot' extra.") from error


def labelled_axes(ax: Axes | None, **labels: str) -> Axes:
    """`ax`, or new axes."""
    ax = plt.subplots(layout="constrained")[1] if ax is None else ax
    ax.set(**labels)
    return ax


def intervals(
    ax: Axes | None, names: Sequence[str], values: np.ndarray, is_odds: bool, level: float
) -> Axes:
    """A forest plot of (k, 3) coefficients with their lower and upper ends."""
    point, low, high = (np.exp(values.clip(-50, 50)) if is_odds else values).T
    if ax is None:
        ax = plt.subplots(layout="constrained", figsize=(6.4, 1.2 + 0.25 * len(point)))[1]
    interval = f" with {100 * level:g}% interval" * bool(np.isfinite(low).any())
    ax.set(xlabel=("odds ratio" if is_odds else "coefficient") + interval)
    places = np.arange(len(point))
    ax.errorbar(point, places, xerr=[point - low, high - point], fmt="s", markersize=4, capsize=2)
    ax.axvline(int(is_odds), color="0.5", linewidth=0.8)
    ax.set_yticks(places, names, parse_math=False)
    ax.set_ylim(len(point) - 0.5, -0.5)
    if is_odds:
        ax.set_xscale("log")
        _label_odds_ratios(ax.xaxis)
    return ax


def band(
    ax: Axes | None, name: str, x: np.ndarray, values: np.ndarray, is_odds: bool, reference: float
) -> Axes:
    """A curve of (k, 3) effects against a reference, with their lower and upper ends."""
    middle, low, high = (np.exp(values) if is_odds else values).T
    label = f"{'odds ratio' if is_odds else 'score'} against {reference:.3g}"
    ax = labelled_axes(ax, xlabel=name, ylabel=label, yscale="log" if is_odds else "linear")
    (line,) = ax.plot(x, middle)
    ax.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    ax.axhline(int(is_odds), color="0.5", linewidth=0.8)
    if is_odds:
        _label_odds_ratios(ax.yaxis)
    return ax


def _label_odds_ratios(axis: Axis) -> None:
    """Papers write 0.5 and 2 on a log axis, where matplotlib writes powers of ten."""
    low, high = sorted(axis.get_view_interval())
    if 5 < high / low < 1000:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("{x:g}" if high / low <= 5 else NullFormatter())
