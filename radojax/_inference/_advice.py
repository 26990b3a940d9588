"""Saying what went wrong with a fit, in terms of an estimator's own columns and options."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from radojax._utils import frames
from radojax.solvers import Solution, Status


class Features(NamedTuple):
    """An estimator's columns, as its messages and its summary refer to them."""

    size: int
    names: frames.Names
    has_intercept: bool
    are_standardized: bool

    def label(self, index: int) -> str:
        """How a message refers to one of the scaled columns."""
        if index == self.size:
            return "the intercept"
        return f"column {index}" + ("" if self.names is None else f" ({self.names[index]!r})")

    def positions(self, argument: str, terms: str | Iterable[str | int] | None) -> list[int]:
        """The positions of named columns. A term's name stands for all of its columns."""
        found: list[int] = []
        whole = [re.sub(r"\[.*?\]|\([^()]*\]|'", "", name) for name in self.names or ()]
        for term in () if terms is None else [terms] if isinstance(terms, str) else terms:
            own = [k for k in range(self.size) if k == term]
            if isinstance(term, str):
                own = [k for k, name in enumerate(self.names or ()) if term in (name, whole[k])]
            if not own:
                raise ValueError(
                    f"{argument} lists {term!r}, but the columns are {self.names or self.size}."
                )
            found += own
        return sorted(set(found))

    def listed(self, indices: Sequence[int] | np.ndarray) -> str:
        """The labels of the first twenty."""
        return ", ".join(map(self.label, map(int, indices[:20]))) + ", …" * (len(indices) > 20)


def advice(run: Solution, features: Features) -> str:
    """Why a run did not converge, in terms of the estimator's own options."""
    start = f"{Status(int(run.status)).name} after {run.num_steps} steps"
    if run.status == Status.UNBOUNDED:
        ray = np.asarray(run.ray).reshape(features.size + features.has_intercept, -1)
        # With several scores, only their differences matter.
        ray = ray[: features.size]
        parts = np.ptp(ray, axis=1) if ray.shape[1] > 1 else np.abs(ray[:, 0])
        columns = [int(k) for k in np.argsort(-parts) if parts[k] > 0.05 * parts.max()]
        more = f" and {len(columns) - 5} more" if len(columns) > 5 else ""
        return (
            f"{start}. The objective has no minimiser, so the coefficients mean little: some "
            "or all of the examples are separated by "
            f"{', '.join(map(features.label, columns[:5])) or 'the intercept'}{more}. Use a "
            "regularizer with omega > 0."
        )
    start += f", residual {run.residual:.2g}"
    if run.num_steps >= len(run.history):
        return f"{start}. The residual is above the tolerance. Raise max_steps."
    remedies = ["pass X as float64"] * (run.theta.dtype == np.float32)
    remedies += ["set standardize=True"] * (not features.are_standardized)
    remedies += ["drop columns that nearly repeat others", "regularize more", "or raise tol"]
    return f"{start}. Progress stopped, so more steps will not help: {', '.join(remedies)}."
