"""Timing, and the table that every benchmark prints.

Each case runs in a new process, so that its first call really compiles and its peak memory is its
own. Rivals are timed in turns with radojax, so that a slow spell of the machine hits both.
"""

import concurrent.futures
import contextlib
import dataclasses
import io
import multiprocessing
import os
import pathlib
import platform
import re
import resource
import subprocess
import sys
import tarfile
import tempfile
import time

import jax
import numpy as np

ROOT = pathlib.Path(__file__).parents[1]
RELEASE, RELEASE_COMMIT = "0.1.0", "a19c107"
HEADER = (
    "| work | radojax | against | its time | ratio | target | first call | peak memory |\n"
    "|---|--:|---|--:|--:|---|--:|--:|"
)


def digits(value):
    """Two significant digits, which is finer than the noise."""
    return f"{float(f'{value:.2g}'):,g}"


def duration(seconds):
    return f"{digits(seconds)} s" if seconds >= 0.995 else f"{digits(1e3 * seconds)} ms"


def once(work):
    start = time.perf_counter()
    result = jax.block_until_ready(work())
    return time.perf_counter() - start, result


def interleaved(*works, least=5, budget=2.0):
    """(rounds, works): warm times in `least` rounds, and in as many more as fit in the budget."""
    rounds = []
    while len(rounds) < least or (np.sum(rounds) < budget and len(rounds) < 200):
        rounds.append([])
        for work in works:
            rounds[-1].append(once(work)[0])
            # A library's threads spin for a while after a call, and would slow the next one's.
            time.sleep(min(2 * rounds[-1][-1], 0.15))
    return np.array(rounds)


def peak_memory():
    """Bytes: the accelerator's peak, or on a CPU that of the whole process."""
    stats = jax.devices()[0].memory_stats()
    if stats:
        return stats["peak_bytes_in_use"]
    status = pathlib.Path("/proc/self/status")
    if status.exists():  # ru_maxrss would include the parent's peak.
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


@dataclasses.dataclass
class Rival:
    """Something to time beside radojax, `times` over; the ratio should be `at_least` so much."""

    name: str
    work: object
    at_least: float | None = None
    times: float = 1.0


@dataclasses.dataclass
class Row:
    work: str
    ours: np.ndarray
    first: float | None = None
    memory: int | None = None
    rival: str = ""
    theirs: np.ndarray | None = None
    target: str = ""

    def require(self, target, met):
        self.target = "; ".join(
            filter(None, [self.target, f"{target}: {'met' if met else 'MISSED'}"])
        )
        return self

    def against(self, rival, theirs, at_least=None):
        """A copy with the rival's times from the same rounds."""
        row = dataclasses.replace(self, rival=rival, theirs=np.asarray(theirs))
        if at_least is not None:
            row.require(f"{at_least:g}×", np.median(row.theirs / row.ours) >= at_least)
        return row

    def __str__(self):
        compared = ["", ""]
        if self.theirs is not None:
            low, middle, high = map(digits, np.quantile(self.theirs / self.ours, [0.25, 0.5, 0.75]))
            spread = f" ({low}–{high})" if len(self.ours) > 1 else ""
            compared = [duration(np.median(self.theirs)), f"{middle}×{spread}"]
        cells = [self.work, duration(np.median(self.ours)), self.rival, *compared, self.target]
        cells.append("" if self.first is None else duration(self.first))
        cells.append("" if self.memory is None else f"{digits(self.memory / 1e9)} GB")
        return "| " + " | ".join(cells) + " |"


def first_call(work):
    """The time of the call that compiles, and the peak memory before any rival has run."""
    return once(work)[0], peak_memory()


def compare(name, work, *rivals, first=None, least=5):
    """A row for each rival, from one set of rounds. `first` is `first_call`, if already made."""
    first = first or first_call(work)
    for rival in rivals:
        once(rival.work)
    ours, *others = interleaved(work, *(rival.work for rival in rivals), least=least).T
    rows = [Row(name, ours, *first)] + [Row("the same", ours)] * (len(rivals) - 1)
    compared = zip(rows, rivals, others, strict=False)
    return [row.against(r.name, r.times * times, r.at_least) for row, r, times in compared] or rows


def one_pass(X):
    """Reading X once, which is the floor for most of the work."""
    return Rival("one pass over X", lambda: _column_sums(X))


_column_sums = jax.jit(lambda X: X.sum(0))


@contextlib.contextmanager
def released_source():
    """A folder that holds the last release's package, taken from git."""
    archive = subprocess.check_output(["git", "archive", RELEASE_COMMIT, "radojax"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
        yield folder


_prepared = []


def _prepare(make, *arguments):
    assert sys.modules["radojax"].__version__ == RELEASE
    _prepared.append(make(*arguments))


def _run_prepared():
    once(_prepared[-1])


@contextlib.contextmanager
def released(make, *arguments, at_least=None):
    """The work that `make(*arguments)` returns, as a rival in a process with the last release."""
    with released_source() as folder, _process() as pool:
        sys.path.insert(0, folder)  # A spawned process inherits the path.
        try:
            pool.submit(_prepare, make, *arguments).result()
        finally:
            sys.path.remove(folder)
        yield Rival(f"radojax {RELEASE}", lambda: pool.submit(_run_prepared).result(), at_least)


def machine():
    info = pathlib.Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return (
        f"{model[1] if model else platform.processor()}, {os.cpu_count()} cores; back end "
        f"{jax.devices()[0].device_kind}; Python {platform.python_version()}, JAX {jax.__version__}"
    )


def _process():
    # Several processes share the device, so none may claim most of its memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def isolated(case, *arguments):
    with _process() as pool:
        return pool.submit(case, *arguments).result()


def paper_data(name):
    """X and y of one of the paper's data sets, or None if RADOJAX_DATA does not hold it."""
    path = pathlib.Path(os.environ.get("RADOJAX_DATA", "missing")) / f"{name}.csv.gz"
    if not path.exists():
        print(f"Skipped: RADOJAX_DATA does not name a folder with {path.name}.", file=sys.stderr)
        return None
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    return table[:, :-1].copy(), table[:, -1].copy()


def print_table(header, rows):
    for cells in (header, ["---"] + ["--:"] * (len(header) - 1), *rows):
        print("| " + " | ".join(cells) + " |")
    print(flush=True)


def run(cases):
    """Runs (function, *arguments) cases, each of which returns rows. Returns the table's text.

    Words on the command line select the cases whose function or arguments contain them.
    """
    lines = [isolated(machine), "", HEADER]
    print(*lines, sep="\n", flush=True)
    for case, *arguments in cases:
        if all(word in f"{case.__name__} {arguments}" for word in sys.argv[1:]):
            for row in isolated(case, *arguments):
                lines.append(str(row))
                print(row, flush=True)
    return "\n".join(lines) + "\n"
