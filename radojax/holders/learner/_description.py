"""The table of characteristics with which a paper opens."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from radojax._tables import Levels
from radojax._utils import Label, as_html, as_text
from radojax.holders.learner._sites import Sites, pooled
from radojax.holders.protocol import SIDES, HolderLike, Message

if TYPE_CHECKING:
    import pandas as pd

_QUARTILES = np.array([0.25, 0.5, 0.75])

# The coarse bins' edges, in standard deviations from a class's mean. The quartiles lie well within
# them.
_COARSE = np.linspace(-4, 4, 258)

_FINE = np.linspace(0, 1, 65)  # Shares of a coarse bin.


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Description:
    """The rows that a fit uses, by class and without their weights. Each dict is by column.

    Attributes:
        classes: the K labels, in their declared order.
        num_rows: (K,).
        num_dropped: the rows that the schema left out for their gaps.
        mean: (K,) for each numeric column.
        sd: likewise, with n − 1 as the divisor.
        quartiles: (K, 3), interpolated as in pandas. A policy coarsens them.
        quartile_ranges: if one did, (K, 3, 2): the least and the most that its bins allow.
        levels: those of each categorical column.
        counts: (levels, K).
        missing: the gaps among all the rows, the dropped ones included.

    Example:
        >>> holder = rj.Holder([[1.0], [3.0], [8.0]], [0, 0, 1], min_examples=1, policy=None)
        >>> print(rj.describe_holders([holder]).mean["x0"].round(1))
        [2. 8.]
    """

    classes: tuple[Label, ...]
    num_rows: np.ndarray
    num_dropped: int
    mean: dict[str, np.ndarray]
    sd: dict[str, np.ndarray]
    quartiles: dict[str, np.ndarray]
    quartile_ranges: dict[str, np.ndarray] | None = None
    levels: Levels
    counts: dict[str, np.ndarray]
    missing: dict[str, int]

    def _cells(self) -> list[list[str]]:
        rows = [["", *map(str, self.classes), "gaps"]]
        rows.append(["n", *map("{:,}".format, self.num_rows), ""])
        for name, gaps in self.missing.items():
            if name in self.counts:
                rows.append([f"{name}, n (%)", *[""] * len(self.classes), f"{gaps:,}"])
                for level, counts in zip(self.levels[name], self.counts[name], strict=True):
                    shares = 100 * counts / self.num_rows.clip(1)
                    cells = map("{:,} ({:.1f})".format, counts, shares)
                    rows.append([f"  {name} = {level}", *cells, ""])
                continue
            # The standard deviation gets three significant digits, and the other figures the same
            # number of decimals.
            spread = np.nan_to_num(self.sd[name]).max() or 1
            decimals = max(2 - math.floor(math.log10(spread)), 0)
            number = f"{{:,.{decimals}f}}".format
            moments = zip(self.mean[name], self.sd[name], strict=True)
            quartiles = self.quartiles[name]
            means = (f"{number(mean)} ({number(sd)})" for mean, sd in moments)
            medians = (f"{number(b)} [{number(a)}, {number(c)}]" for a, b, c in quartiles)
            rows.append([f"{name}, mean (SD)", *means, f"{gaps:,}"])
            rows.append([f"{name}, median [Q1, Q3]", *medians, ""])
            if self.quartile_ranges is not None:
                outwards = np.array([1, -1]) * 10.0**decimals
                ends = np.floor(self.quartile_ranges[name] * outwards) / outwards + 0.0
                spans = [[" to ".join(map(number, own)) for own in three] for three in ends]
                rows.append(
                    [f"  {name}, as the bins allow", *(f"{b} [{a}, {c}]" for a, b, c in spans), ""]
                )
        return rows

    def _heading(self) -> list[str]:
        used = self.num_rows.sum()
        return [f"Characteristics of {used:,} rows, with {self.num_dropped:,} dropped"]

    def to_frame(self) -> "pd.DataFrame":
        """The printed table, as a pandas DataFrame of text."""
        import pandas as pd

        header, *rows = self._cells()
        return pd.DataFrame([row[1:] for row in rows], [row[0].strip() for row in rows], header[1:])

    def __repr__(self) -> str:
        return as_text(self._heading(), self._cells(), ())

    def _repr_html_(self) -> str:
        return as_html(self._heading(), self._cells(), ())


def describe_holders(
    holders: Iterable[HolderLike], columns: Iterable[str | int] | None = None
) -> Description:
    """Describes the holders' rows by class, in three exchanges after the greeting.

    A policy holds each class in each level to its `min_cell`.

    Args:
        holders: as for `fit_holders`, but not published messages.
        columns: those of the table to describe; by default all.

    Example:
        >>> holder = rj.Holder([[1.0], [3.0], [8.0]], [0, 0, 1], min_examples=1, policy=None)
        >>> print(rj.describe_holders([holder]).num_rows)
        [2 1]
    """
    sites = Sites(holders, columns=columns)
    summary = pooled(sites.greet("describe", {}))
    center, spread = summary.columns.mean, summary.columns.spread
    scale = np.where(spread > 0, spread, 1)

    def ask(cuts: np.ndarray | None) -> Message:
        fields = {"center": center, "factors": 1 / scale, "cuts": cuts}
        return sites.total("characteristics", fields)

    totals = ask(None)
    n = np.rint(totals["class_rows"])[:, None]
    with np.errstate(all="ignore"):
        mean = np.where(n > 0, totals["sums"] / n, np.nan)
        sd = np.where(n > 1, np.sqrt((totals["squares"] - n * mean**2).clip(0) / (n - 1)), np.nan)
    quartiles = _quartiles(ask, n, *np.nan_to_num([mean, sd]))
    quartiles = (quartiles + 0 * mean[..., None]) * scale[:, None] + center[:, None]
    ranges, is_coarse = np.moveaxis(quartiles[1:], 0, -1), max(sites.announced("smallest_cell")) > 1
    mean, sd, levels = mean * scale + center, sd * scale, sites.levels
    place = {name: j for j, name in enumerate(sites.names or [f"x{j}" for j in range(sites.width)])}
    own = {c: [place.pop(f"{c}[{level}]") for level in levels[c][1:]] for c in levels}
    others = {c: np.rint(np.nan_to_num(n * mean[:, own[c]])).T for c in levels}
    firsts = place | {c: own[c][0] for c in levels}
    return Description(
        classes=tuple(sites.classes(summary).tolist()),
        num_rows=n[:, 0].astype(int),
        num_dropped=round(summary.num_dropped),
        mean={name: mean[:, j] for name, j in place.items()},
        sd={name: sd[:, j] for name, j in place.items()},
        quartiles={name: quartiles[0, :, j] for name, j in place.items()},
        quartile_ranges={name: ranges[:, j] for name, j in place.items()} if is_coarse else None,
        levels=levels,
        counts={c: np.vstack([n.T - v.sum(0), v]).astype(int) for c, v in others.items()},
        missing={name: round(totals["gaps"][j]) for name, j in firsts.items()},
    )


def _quartiles(
    ask: Callable[[np.ndarray], Message], n: np.ndarray, mean: np.ndarray, sd: np.ndarray
) -> np.ndarray:
    """(3, K, d, 3): the quartiles, and bounds on them from below and from above.

    It finds the rows on either side of each in coarse bins, and then within those.
    """
    places, n = (n - 1).clip(0)[..., None] * _QUARTILES, n.clip(1)[..., None]
    ranks = np.concatenate([np.floor(places), np.ceil(places)], axis=2)
    # By Cantelli's inequality, the mean and the spread alone bound the row of each rank.
    mean, sd = mean[..., None], sd[..., None]
    least = mean - sd * np.sqrt((n - 1 - ranks) / (ranks + 1))
    most = mean + sd * np.sqrt(ranks / (n - ranks))
    cuts = mean + sd * _COARSE
    for _ in range(2):
        reply = ask(cuts)
        shown, low, high = (_bin_of(ranks, reply[f"{side}histograms"]) for side in SIDES)
        ends = np.pad(cuts[..., :-1], [(0, 0), (0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
        least = np.maximum(least, np.take_along_axis(ends, low, 2))
        most = np.minimum(most, np.take_along_axis(ends, high + 1, 2))
        left, right = (np.take_along_axis(cuts, shown.clip(1) - side, 2) for side in (1, 0))
        cuts = np.sort(
            (left[..., None] + (right - left)[..., None] * _FINE).reshape(*cuts.shape[:2], -1)
        )
    rounding = 1e-9 * (1 + np.abs(mean))
    values = np.stack([((left + right) / 2).clip(least, most), least - rounding, most + rounding])
    return values[..., :3] + places % 1 * (values[..., 3:] - values[..., :3])


def _bin_of(ranks: np.ndarray, histograms: np.ndarray) -> np.ndarray:
    below = histograms.cumsum(2)[:, :, None] < ranks[..., None] + 0.5
    return np.asarray(below.sum(3).clip(0, histograms.shape[2] - 1))
