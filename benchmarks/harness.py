"""Timing, and the table that every benchmark prints.

Each case runs in a new process, so that its first call really compiles and its peak memory is its
own. radojax is measured first, before the case imports any peer.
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

HEADER = (
    "| work | radojax | peer | peer's time | ratio | target | first call | peak memory | floor |\n"
    "|---|--:|---|--:|--:|---|--:|--:|---|"
)


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"


def once(work):
    start = time.perf_counter()
    result = jax.block_until_ready(work())
    return time.perf_counter() - start, result


def warm(work, budget=2.0):
    """The least time of at least three calls, and of as many as fit in the budget."""
    times = []
    while len(times) < 3 or (sum(times) < budget and len(times) < 200):
        times.append(once(work)[0])
    return min(times)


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
class Row:
    work: str
    seconds: float
    first: float
    memory: int
    peer: str = ""
    peer_seconds: float | None = None
    target: str = ""
    floor: str = ""

    def against(self, peer, seconds, *, at_least=None):
        """A copy that compares with a peer, and says whether the ratio meets its target."""
        row = dataclasses.replace(self, peer=peer, peer_seconds=seconds)
        if at_least is not None:
            row.require(f"{at_least:g}×", seconds / self.seconds >= at_least)
        return row

    def require(self, target, met):
        self.target = f"{target}: {'met' if met else 'MISSED'}"
        return self

    def above(self, floor, seconds):
        ratio = self.seconds / seconds
        self.floor = f"{ratio:.{2 if ratio < 1 else 1 if ratio < 10 else 0}f}× {floor}"
        return self

    def __str__(self):
        compared = ["", ""]
        if self.peer_seconds is not None:
            ratio = self.peer_seconds / self.seconds
            compared = [duration(self.peer_seconds), f"{ratio:.{2 if ratio < 10 else 0}f}×"]
        memory = f"{self.memory / 1e9:.2f} GB"
        cells = [self.work, duration(self.seconds), self.peer, *compared, self.target]
        return "| " + " | ".join([*cells, duration(self.first), memory, self.floor]) + " |"


def measure(name, work, *, slow=False):
    """Times radojax. Slow work is run just once after its first call."""
    first = once(work)[0]
    return Row(name, once(work)[0] if slow else warm(work), first, peak_memory())


def one_pass(X):
    """The time to read X once."""
    return warm(lambda: _column_sums(X), budget=0.3)


_column_sums = jax.jit(lambda X: X.sum(0))


def machine():
    info = pathlib.Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return (
        f"{model[1] if model else platform.processor()}, {os.cpu_count()} cores; back end "
        f"{jax.devices()[0].device_kind}; Python {platform.python_version()}, JAX {jax.__version__}"
    )


def isolated(case, *arguments):
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        return pool.submit(case, *arguments).result()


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
