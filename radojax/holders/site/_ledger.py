"""A site's record of the requests that it got, and of the privacy that they cost."""

import contextlib
import datetime
import io
import json
import math
import os
import pathlib
import re
import threading
import zlib
from collections.abc import Iterator
from typing import Any

from radojax._backend import Attributes
from radojax.privacy import LEAST_RHO, MOST_RHO, Spent, concentrated_budget, epsilon_of

Entry = dict[str, Any]
"""One line of the file, as JSON gives it."""

# A line that a crash cut short: a prefix of the printable text that `json` writes. A line with zero
# bytes is damage instead.
_TORN = re.compile(rb'\{("[ -|~]*)?')
# The names in each kind of line, beside its time and its checksum. 0.3 wrote digests.
_COST, _SHARE = {"rho", "delta"}, {"honest_sites", "rho_if_alone"}
_KINDS_OF_LINE = [{"kind"}, {"refused"}, {"digest"}, _COST, _COST | {"epsilon"}, _COST | _SHARE]


def _checksum(entry: Entry) -> str:
    return f"{zlib.crc32(json.dumps(entry).encode()):08x}"


def _entry_of(line: bytes) -> Entry:
    """Parses one line, and raises if it is damaged. Lines from before 0.5 have no checksum."""
    entry = json.loads(line)
    checksum = entry.pop("checksum", None)
    if checksum not in (None, _checksum(entry)) or entry.keys() - {"time"} not in _KINDS_OF_LINE:
        raise ValueError(line)
    return entry


class BudgetError(ValueError):
    """An answer would pass the cap on a site's privacy loss."""


class Ledger:
    """Adds up costs in zero-concentrated privacy (ρ), and refuses those that would pass a cap.

    Args:
        cap: the (ε, δ) that all the answers together may reach, or None.
        path: a file of one JSON line for each entry. An entry is on the disk before its request is
            answered, so a crash refunds nothing. Holders and processes may share the file.
    """

    def __init__(
        self, cap: Spent | None = None, path: str | os.PathLike[str] | None = None
    ) -> None:
        self.cap, self._path = cap, None if path is None else pathlib.Path(path).absolute()
        self._lock, self._read_to = threading.Lock(), 0
        self.rho = self._rounds_rho = self._trusted_rho = 0.0
        self._rounds_delta, self.releases = 1.0, Spent()
        with self._up_to_date():
            # Sync the folder, so that a new file survives.
            if self._path is not None and os.name == "posix":
                os.fsync(folder := os.open(self._path.parent, os.O_RDONLY))
                os.close(folder)

    def __getstate__(self) -> Attributes:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: Attributes) -> None:
        vars(self).update(state, _lock=threading.Lock())

    @contextlib.contextmanager
    def _up_to_date(self) -> Iterator[io.FileIO | None]:
        """Locks the file, and counts what others have written to it."""
        with self._lock:
            if self._path is None:
                yield None
                return
            with open(self._path, "a+b", buffering=0, opener=_owner_only) as file:
                if os.name == "posix":
                    import fcntl

                    fcntl.flock(file, fcntl.LOCK_EX)
                self._catch_up(file)
                yield file

    def _catch_up(self, file: io.FileIO) -> None:
        # The file was replaced. Spent budget stays spent.
        if file.seek(0, os.SEEK_END) < self._read_to:
            self._read_to = 0
        file.seek(self._read_to)
        *lines, last = file.readall().split(b"\n")
        if _TORN.fullmatch(last):  # A crash cut it short, before any answer was sent.
            file.truncate(file.tell() - len(last))
        elif last:  # It lacks its newline, or is damaged.
            lines.append(last)
        for line in lines:
            try:
                self._add(_entry_of(line))
            except (ValueError, TypeError, AttributeError, KeyError):
                file.seek(0)
                number = file.readall()[: self._read_to].count(b"\n") + 1
                raise ValueError(
                    f"Line {number} of the ledger {self._path} is damaged, so the budget that was "
                    "spent is unknown. Restore it from a backup."
                ) from None
            self._read_to += len(line) + 1
        if self._read_to > file.seek(0, os.SEEK_END):
            file.write(b"\n")

    def _add(self, entry: Entry) -> None:
        if not 0 <= (rho := entry.get("rho", 0)) < math.inf:
            raise ValueError(rho)
        self.rho += rho
        self._trusted_rho += rho * (max(entry.get("honest_sites", 1), 1) - 1)
        if "epsilon" in entry:
            epsilon, delta = self.releases
            self.releases = Spent(epsilon + entry["epsilon"], delta + entry["delta"])
        elif rho:
            self._rounds_rho += rho
            self._rounds_delta = min(self._rounds_delta, entry["delta"])

    def _write(self, file: io.FileIO | None, entry: Entry) -> None:
        if file is not None:
            now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
            dated = {"time": now, **entry}
            rest = line = json.dumps(dated | {"checksum": _checksum(dated)}).encode() + b"\n"
            try:
                while rest:
                    rest = rest[file.write(rest) :]
                os.fsync(file.fileno())
            except OSError:
                file.truncate(self._read_to)
                raise
            self._read_to += len(line)
        self._add(entry)

    def note(self, **entry: str) -> None:
        """Records something that costs no privacy."""
        with self._up_to_date() as file:
            self._write(file, entry)

    def require_room(self, rho: float) -> None:
        """Refuses a cost that is out of range, or that would pass the cap."""
        if not LEAST_RHO <= rho <= MOST_RHO:
            raise ValueError(f"rho must be from {LEAST_RHO:g} to {MOST_RHO:g}, got {rho:g}.")
        if self.cap is not None and self.rho + rho > concentrated_budget(*self.cap):
            raise BudgetError("its policy's cap on epsilon leaves too little budget for this.")

    def charge(
        self, rho: float, delta: float, epsilon: float | None = None, honest_sites: int = 1
    ) -> None:
        """Spends ρ. A release gives its own ε; a round gives only the δ of its fit."""
        entry = {"rho": rho, "delta": delta} | ({"epsilon": epsilon} if epsilon else {})
        if honest_sites > 1:
            entry |= {"honest_sites": honest_sites, "rho_if_alone": rho * honest_sites}
        with self._up_to_date() as file:
            self.require_room(rho)
            if not 0 < delta < 1:
                raise ValueError(f"delta must be strictly between 0 and 1, got {delta:g}.")
            self._write(file, entry)

    def spent(self, delta: float | None) -> Spent:
        """The guarantee at a δ. With none, the releases' ε and δ add to those of the rounds."""
        with self._up_to_date():
            rho, (before, total_delta) = self._rounds_rho, self.releases
        if delta is not None and self.rho:
            rho, before, total_delta = self.rho, 0.0, 0.0
        if not rho:
            return self.releases
        delta = delta or self._rounds_delta
        epsilon, alone = (before + epsilon_of(v, delta) for v in (rho, rho + self._trusted_rho))
        return Spent(epsilon, total_delta + delta).with_epsilon_if_alone(alone)


def _owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
