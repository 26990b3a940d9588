"""Estimates with their standard errors, and the results of tests."""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import special


class LikelihoodRatio(NamedTuple):
    """Twice the gain in log-likelihood, its degrees of freedom, and its χ² p-value."""

    statistic: float
    df: int
    p_value: float


class WaldTest(NamedTuple):
    """The statistic, the number of coefficients tested, and its p-value, from χ² or F."""

    statistic: float
    df: int
    p_value: float


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Estimate:
    """Coefficients, or combinations of them, with their errors and what follows from those."""

    loss: str = dataclasses.field(repr=False)
    coef: np.ndarray
    stderr: np.ndarray
    level: float = 0.95
    residual_df: float | None = dataclasses.field(default=None, repr=False)

    @property
    def z(self) -> np.ndarray:
        """Each coefficient over its standard error."""
        with np.errstate(all="ignore"):
            return self.coef / self.stderr

    @property
    def p_value(self) -> np.ndarray:
        """The two-sided p-value of each `z`."""
        df = self.residual_df
        return 2 * (special.ndtr(-abs(self.z)) if df is None else special.stdtr(df, -abs(self.z)))

    @property
    def interval(self) -> np.ndarray:
        """The Wald interval's two ends, along a last axis."""
        df, tail = self.residual_df, (1 + self.level) / 2
        reach = self.stderr * (special.ndtri(tail) if df is None else special.stdtrit(df, tail))
        return np.stack([self.coef - reach, self.coef + reach], axis=-1)

    @property
    def odds_ratio(self) -> np.ndarray:
        """e^coef, for a logistic model."""
        return self._odds(self.coef)

    def _odds(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(values) if self.loss == "logistic" else np.full_like(values, np.nan)
