"""Timing, and the table that every benchmark prints.

Each case runs in a new process, so that its first call is really the first and its peak memory is
its own. Rivals are timed in turns with radojax, so that a slow spell of the machine hits both.
"""

import concurrent.futures
import dataclasses
import multiprocessing
import os
import pathlib
import platform
import re
import resource
import sys
import time

import jax
import numpy as np
from scipy.special import expit

ROOT = pathlib.Path(__file__).parents[1]
HEADER = (
    "| work | radojax | against | its time | ratio | first call | peak memory |\n"
    "|---|--:|---|--:|--:|--:|--:|"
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
    """Something to time beside radojax, `times` over."""

    name: str
    work: object
    times: float = 1.0


@dataclasses.dataclass
class Row:
    work: str
    ours: np.ndarray
    first: float | None = None
    memory: int | None = None
    rival: str = ""
    theirs: np.ndarray | None = None

    def against(self, rival, theirs):
        """A copy with the rival's times from the same rounds."""
        return dataclasses.replace(self, rival=rival, theirs=np.asarray(theirs))

    def __str__(self):
        compared = ["", ""]
        if self.theirs is not None:
            low, middle, high = map(digits, np.quantile(self.theirs / self.ours, [0.25, 0.5, 0.75]))
            spread = f" ({low}–{high})" if len(self.ours) > 1 else ""
            compared = [duration(np.median(self.theirs)), f"{middle}×{spread}"]
        cells = [self.work, duration(np.median(self.ours)), self.rival, *compared]
        cells.append("" if self.first is None else duration(self.first))
        cells.append("" if self.memory is None else f"{digits(self.memory / 1e9)} GB")
        return "| " + " | ".join(cells) + " |"


def first_call(work):
    """The time of the first call, and the peak memory before any rival has run."""
    return once(work)[0], peak_memory()


def compare(name, work, *rivals, first=None, least=5):
    """A row for each rival, from one set of rounds. `first` is `first_call`, if already made."""
    first = first_call(work) if first is None else first
    for rival in rivals:
        once(rival.work)
    ours, *others = interleaved(work, *(rival.work for rival in rivals), least=least).T
    rows = [Row(name, ours, *first)] + [Row(name, ours)] * (len(rivals) - 1)
    compared = zip(rows, rivals, others, strict=False)
    return [row.against(r.name, r.times * times) for row, r, times in compared] or rows


def one_pass(X):
    """Reading X once, which is the floor for most of the work."""
    return Rival("one pass over X", lambda: _column_sums(X))


_column_sums = jax.jit(lambda X: X.sum(0))


def _first(make, *arguments):
    return first_call(make(*arguments))


def compare_first_calls(name, ours, rival, theirs, rounds=3):
    """A row of first calls. Each side is (make, *arguments), which builds its work untimed."""
    runs = np.array([[isolated(_first, *side) for side in (ours, theirs)] for _ in range(rounds)])
    row = Row(f"first call: {name}", runs[:, 0, 0], None, runs[:, 0, 1].max())
    return row.against(rival, runs[:, 1, 0])


def machine():
    info = pathlib.Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return (
        f"{model[1] if model else platform.processor()}, {os.cpu_count()} cores; back end "
        f"{jax.devices()[0].device_kind}; Python {platform.python_version()}, JAX {jax.__version__}"
    )


def process():
    # Several processes share the device, so none may claim most of its memory.
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def isolated(case, *arguments):
    with process() as pool:
        return pool.submit(case, *arguments).result()


DATA_SETS = """abalone breastwisc eeg fertility firmteacher hill-noise hill-nonoise ionosphere magic
marketing qsar sonar spectf statlog transfusion winered winewhite""".split()  # noqa: SIM905


def gaussian(m, d, correlation=0.9, dtype=np.float64):
    """Like `datasets.correlated_logistic`, but in NumPy, so that JAX starts cold."""
    rng = np.random.default_rng(0)
    columns, w = rng.standard_normal((d, m), dtype), np.zeros(d, dtype)
    for k in range(1, d):
        columns[k] = correlation * columns[k - 1] + (1 - correlation**2) ** 0.5 * columns[k]
    X = columns.T.copy()
    w[rng.choice(d, 20, replace=False)] = rng.normal(size=20)
    return X, np.where(rng.random(m) < expit(3 * (X @ w) / (X @ w).std()), 1, -1).astype(dtype)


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
