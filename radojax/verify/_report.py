"""The outcome of a verification."""

import dataclasses
import html
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike


@dataclasses.dataclass(frozen=True, eq=False)
class Check:
    """One claim, at the input where it came closest to failing or failed worst.

    Attributes:
        name: the claim.
        gap: by how much it was missed there; for a bound, negative when there is room.
        tolerance: the gap that rounding could explain there.
        input: that input, by name.

    Example:
        >>> rj.verify.Check("value", gap=1e-9, tolerance=1e-6, input={}).ok
        True
    """

    name: str
    gap: float
    tolerance: float
    input: Mapping[str, object]

    @property
    def ok(self) -> bool:
        """Whether the gap is within a finite tolerance. NaN fails."""
        return bool(self.gap <= self.tolerance < np.inf)

    @property
    def excess(self) -> float:
        """The gap in tolerances; infinite if either is not a number."""
        excess = self.gap / max(self.tolerance, 1e-300)
        return excess if np.isfinite(self.gap + self.tolerance) else np.inf


def worst(
    name: str, gaps: ArrayLike, tolerances: ArrayLike, inputs: Sequence[Mapping[str, object]]
) -> Check:
    """The check of the trial with the largest excess."""
    trials = zip(*np.broadcast_arrays(gaps, tolerances), inputs, strict=True)
    checks = (Check(name, float(gap), float(tolerance), at) for gap, tolerance, at in trials)
    return max(checks, key=lambda check: check.excess)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Report:
    """Checks that print as a table, in a terminal or a notebook. It is true when `ok`.

    Attributes:
        title: what was verified.
        checks: one for each claim.
        notes: what the checks do not cover, such as a theorem whose condition is not met.

    Example:
        >>> rj.verify.Report("two sums", (rj.verify.Check("value", 0.5, 0.1, {"z": 1}),)).gaps
        {'value': 0.5}
    """

    title: str
    checks: tuple[Check, ...]
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return all(check.ok for check in self.checks)

    @property
    def gaps(self) -> dict[str, float]:
        """The measured gap of each check, by name."""
        return {check.name: check.gap for check in self.checks}

    @property
    def worst_input(self) -> Mapping[str, object] | None:
        """The input of the worst failure, or None if `ok`."""
        return None if self.ok else max(self.checks, key=lambda check: check.excess).input

    def __bool__(self) -> bool:
        return self.ok

    def _parts(self) -> tuple[str, list[tuple[str, ...]], list[str]]:
        rows: list[tuple[str, ...]] = [("check", "gap", "tolerance", "result")]
        for c in self.checks:
            rows.append((c.name, f"{c.gap:.1e}", f"{c.tolerance:.1e}", "ok" if c.ok else "FAILED"))
        notes = list(self.notes)
        if self.worst_input is not None:
            with np.printoptions(precision=4, threshold=16, linewidth=200):
                shown = ", ".join(f"{name} = {value}" for name, value in self.worst_input.items())
            notes.append(f"Worst input: {shown}")
        return f"{self.title}: {'ok' if self.ok else 'FAILED'}", rows, notes

    def __repr__(self) -> str:
        heading, rows, notes = self._parts()
        width = max(len(row[0]) for row in rows)
        table = [
            f"{name:<{width}}  {gap:>8}  {tol:>9}  {result}" for name, gap, tol, result in rows
        ]
        return "\n  ".join([heading, *table, *notes])

    def _repr_html_(self) -> str:
        heading, rows, notes = self._parts()

        def wrap(tag: str, texts: Sequence[str]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        body = "".join(f"<tr>{wrap('td' if i else 'th', row)}</tr>" for i, row in enumerate(rows))
        return f"{wrap('strong', [heading])}<table>{body}</table>{wrap('p', notes)}"
