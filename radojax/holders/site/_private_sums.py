"""The integer sums behind every private answer, and how far one row can move each.

What a row adds depends on that row and the request alone, and is bounded whatever either holds.
A floating-point matrix product rounds a row differently according to its place among the others,
and a hostile request could magnify that. So every product here is of integers, and is exact.

A row is bounded by a weight that depends on x alone. Shrinking it without its label, or clipping
its gradient, would bias the fit however little noise there is.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from radojax._backend import HostMatrix
from radojax._data import as_dense
from radojax.holders.protocol import Reply
from radojax.privacy import (
    GRID,
    SCALE_CLIP,
    Budget,
    add_noise,
    concentrated_budget,
    deviation,
    inverse,
    share_of_noise,
)

_BLOCK = 2**10  # Rows at a time. Sums of their integer products are exact in float64.

# Rounding may leave a norm above 1 by about d·2^-53, which this factor more than undoes.
_INSIDE = GRID * (1 - 2**-24)

_FINE = 2.0**30  # θ and the whitening become integers of this size: 2^45·√d stays under 2^53.
_MOST_COLUMNS = 2**15


class Sums(NamedTuple):
    """Integer sums by name, and the most that one row moves them all, in units of 1/GRID²."""

    values: dict[str, np.ndarray]
    sensitivity: float

    def noisy(self, share: float) -> dict[str, np.ndarray]:
        """The sums with noise of this deviation, as extended numbers."""
        return {name: add_noise(value, share) for name, value in self.values.items()}


def as_floats(noisy: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Sums that have their whole noise. Mirrored entries had a draw each, so they keep σ/√2."""
    sums = {name: value.sum(0) for name, value in noisy.items()}
    return sums | {name: (v + v.T) / 2 for name, v in sums.items() if name == "second"}


def _norms(rows: np.ndarray) -> np.ndarray:
    """(m, 1). A running sum has one order of additions, whichever other rows are present."""
    return np.sqrt(np.cumsum(rows * rows, axis=1)[:, -1:])


def _as_integers(values: np.ndarray) -> tuple[np.ndarray, float]:
    """Whole numbers, and their unit."""
    values = np.clip(values.astype(np.float64), -1e100, 1e100)
    unit = max(float(np.abs(values).max()), 1e-100) / _FINE
    return np.rint(values / unit), unit


def _above(square: float) -> float:
    return math.nextafter(math.sqrt(square), math.inf) * GRID**2


class PrivateRows:
    """Finite rows with labels ±1, clipped to (2, d) bounds and then scaled as a request says.

    With x̃ = ((x − center)·factors, 1), a row's weight is c = min(1, √(d + 1)/‖x̃‖), and
    u = c·x̃/√(d + 1) has norm 1 at most. No method raises or warns on account of the rows.
    """

    def __init__(
        self,
        X: HostMatrix,
        signs: np.ndarray,
        bounds: np.ndarray,
        center: np.ndarray,
        factors: np.ndarray,
    ) -> None:
        if X.shape[1] >= _MOST_COLUMNS:
            raise ValueError(f"A private answer takes fewer than {_MOST_COLUMNS:,} features.")
        self._X, self._signs, self._bounds = X, signs, bounds
        self._center, self._factors = center.astype(np.float64), factors.astype(np.float64)
        self._width = X.shape[1] + 1
        self._whitened: tuple[bytes, list[np.ndarray]] = (b"", [])

    def _scaled(self, limit: float) -> Iterator[np.ndarray]:
        for start in range(0, self._X.shape[0], _BLOCK):
            block = self._X[start : start + _BLOCK]
            rows = np.clip(as_dense(block), *self._bounds, dtype=float)
            with np.errstate(all="ignore"):
                rows -= self._center
                np.clip(rows, -1e300, 1e300, out=rows)  # An infinity times 0 would be NaN.
                rows *= self._factors
            yield np.clip(rows, -limit, limit, out=rows)

    def _unit_blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """GRID·u truncated, c, and the labels."""
        for number, scaled in enumerate(self._scaled(1e100)):  # The limit keeps the squares finite.
            rows = np.column_stack([scaled, np.ones(len(scaled))])
            with np.errstate(under="ignore"):
                lengths = np.maximum(_norms(rows), math.sqrt(self._width))
                units = np.trunc(rows * (_INSIDE / lengths))
            signs = self._signs[number * _BLOCK : (number + 1) * _BLOCK]
            yield units, math.sqrt(self._width) / lengths[:, 0], signs

    @functools.cached_property
    def _kept_blocks(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        return list(self._unit_blocks())

    def spreads(self) -> Sums:
        """The count, Σ z and Σ |z|, for z = (x − center)·factors over `SCALE_CLIP`, within ±1."""
        d = self._width - 1
        totals = np.zeros((2, d), np.int64)
        for scaled in self._scaled(SCALE_CLIP):
            cells = np.trunc(scaled * (GRID / SCALE_CLIP), out=scaled)
            totals += np.array([cells.sum(0), np.abs(cells).sum(0)]).astype(np.int64)
        count = np.array(self._X.shape[0] * GRID**2, np.int64)
        values = {"count": count, "sums": GRID * totals[0], "sizes": GRID * totals[1]}
        return Sums(values, _above(2 * d + 1))

    def moments(self, with_labels: bool) -> Sums:
        """Σ u·uᵀ, and Σ c·y·u if asked: least squares with the weights c²."""
        first, second = np.zeros(self._width, np.int64), np.zeros((self._width,) * 2, np.int64)
        for units, weights, signs in self._unit_blocks() if with_labels else self._kept_blocks:
            first += (np.trunc(GRID * weights * signs) @ units).astype(np.int64)
            second += (units.T @ units).astype(np.int64)
        if with_labels:
            return Sums({"first": first, "second": second}, _above(2))
        return Sums({"second": second}, _above(1))

    def tilted_center(self, theta: np.ndarray, whitening: np.ndarray) -> Sums:
        """Σ sigmoid(−y·θ·x̃)·y·b, where b is c·u·`whitening`, shortened to length 1 at most."""
        total, (integers, unit) = np.zeros(self._width, np.int64), _as_integers(theta)
        unit *= math.sqrt(self._width) / GRID
        blocks = zip(self._kept_blocks, self._whitened_blocks(whitening), strict=True)
        for (units, weights, signs), whitened in blocks:
            with np.errstate(all="ignore"):
                shares = expit(-signs * (units @ integers) * unit / weights)
            total += (np.trunc(GRID * shares * signs) @ whitened).astype(np.int64)
        return Sums({"center": total}, _above(1))

    def _whitened_blocks(self, whitening: np.ndarray) -> list[np.ndarray]:
        """GRID·b, truncated. It is the same in every round of a fit."""
        integers, unit = _as_integers(whitening)
        key, blocks = self._whitened
        if key != whitening.tobytes():
            blocks = []
            for units, weights, _ in self._kept_blocks:
                with np.errstate(under="ignore"):
                    rows = (units @ integers) * (weights[:, None] * (unit / GRID))
                    blocks.append(np.trunc(rows * (_INSIDE / np.maximum(_norms(rows), 1))))
            self._whitened = (whitening.tobytes(), blocks)
        return blocks


def private_release(
    X: HostMatrix,
    signs: np.ndarray,
    bounds: np.ndarray,
    budget: Budget,
    center: np.ndarray,
    scale: np.ndarray,
) -> Reply:
    """The fields of a private release. No error depends on the rows."""
    rho = concentrated_budget(budget.epsilon, budget.delta)
    sums = PrivateRows(X, signs, bounds, center, inverse(scale)).moments(with_labels=True)
    guarantee = {"epsilon": budget.epsilon, "delta": budget.delta}
    public = {"sigma": deviation(rho, math.sqrt(2)), "center": center, "scale": scale}
    return guarantee | public | as_floats(sums.noisy(share_of_noise(sums.sensitivity, rho, 1)))
