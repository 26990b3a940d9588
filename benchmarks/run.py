"""Runs every benchmark, and writes one table to benchmarks/results.md."""

import pathlib

import boosting
import harness
import margins
import sampling
import solvers
import streaming
import verification

if __name__ == "__main__":
    modules = (sampling, boosting, solvers, margins, verification, streaming)
    table = harness.run([case for module in modules for case in module.CASES])
    pathlib.Path(__file__).with_name("results.md").write_text(table, encoding="utf-8")
