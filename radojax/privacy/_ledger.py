"""A site's record of the requests that it got, and of the privacy that they cost."""

import datetime
import json
import math
import os
import pathlib
import threading
from typing import Any

from radojax.privacy._budget import Spent
from radojax.privacy._noise import LEAST_RHO, MOST_RHO, concentrated_budget, epsilon_of


class BudgetError(ValueError):
    """An answer would pass the cap on a site's privacy loss."""


class Ledger:
    """Adds up costs in zero-concentrated privacy (ρ), and refuses those that would pass a cap.

    Args:
        cap: the (ε, δ) that all the answers together may reach, or None.
        path: a file of one JSON line for each entry. An entry is on the disk before its request is
            answered, so a crash refunds nothing.
    """

    def __init__(
        self, cap: Spent | None = None, path: str | os.PathLike[str] | None = None
    ) -> None:
        self.cap, self._path = cap, None if path is None else pathlib.Path(path).absolute()
        self._lock = threading.Lock()
        self.rho = self._rounds_rho = 0.0
        self._rounds_delta, self.releases = 1.0, Spent()
        if self._path is not None:
            self._read(self._path)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def _read(self, path: pathlib.Path) -> None:
        with open(path, "a+b", opener=_owner_only) as file:
            file.seek(0)
            *lines, torn = file.read().split(b"\n")
            for number, line in enumerate(lines, 1):
                try:
                    self._add(json.loads(line))
                except (ValueError, TypeError, AttributeError):
                    raise ValueError(
                        f"Line {number} of the ledger {path} is damaged, so the budget that was "
                        "spent is unknown. Restore it from a backup."
                    ) from None
            # A line with no end was being written in a crash, and its request got no answer.
            file.truncate(file.tell() - len(torn))

    def _add(self, entry: dict[str, Any]) -> None:
        if not 0 <= (rho := entry.get("rho", 0)) < math.inf:
            raise ValueError(rho)
        self.rho += rho
        if "epsilon" in entry:
            epsilon, delta = self.releases
            self.releases = Spent(epsilon + entry["epsilon"], delta + entry["delta"])
        elif rho:
            self._rounds_rho += rho
            self._rounds_delta = min(self._rounds_delta, entry["delta"])

    def _write(self, entry: dict[str, Any]) -> None:
        self._add(entry)
        if self._path is not None:
            now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
            with open(self._path, "ab", opener=_owner_only) as file:
                file.write(json.dumps({"time": now, **entry}).encode() + b"\n")
                file.flush()
                os.fsync(file.fileno())

    def note(self, **entry: str) -> None:
        """Records something that costs no privacy."""
        with self._lock:
            self._write(entry)

    def require_room(self, rho: float) -> None:
        """Refuses a cost that is out of range, or that would pass the cap."""
        if not LEAST_RHO <= rho <= MOST_RHO:
            raise ValueError(f"rho must be from {LEAST_RHO:g} to {MOST_RHO:g}, got {rho:g}.")
        if self.cap is not None and self.rho + rho > concentrated_budget(*self.cap):
            raise BudgetError("its policy's cap on epsilon leaves too little budget for this.")

    def charge(self, rho: float, delta: float, epsilon: float | None = None) -> None:
        """Spends ρ. A release gives its own ε; a round gives only the δ of its fit."""
        with self._lock:
            self.require_room(rho)
            if not 0 < delta < 1:
                raise ValueError(f"delta must be strictly between 0 and 1, got {delta:g}.")
            self._write({"rho": rho, "delta": delta} | ({"epsilon": epsilon} if epsilon else {}))

    def spent(self, delta: float | None) -> Spent:
        """The guarantee at a δ. With none, the releases' ε and δ add to those of the rounds."""
        if delta is not None and self.rho:
            return Spent(epsilon_of(self.rho, delta), delta)
        if not self._rounds_rho:
            return self.releases
        epsilon = epsilon_of(self._rounds_rho, self._rounds_delta)
        return Spent(self.releases.epsilon + epsilon, self.releases.delta + self._rounds_delta)


def _owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
