"""Runs every benchmark, and writes one table to benchmarks/results.md."""

import pathlib

import boosting
import classes
import estimators
import groups
import harness
import heads
import hinge
import holders
import margins
import sampling
import solvers
import streaming
import training
import verification

if __name__ == "__main__":
    modules = (
        estimators,
        solvers,
        classes,
        hinge,
        holders,
        training,
        heads,
        sampling,
        groups,
        boosting,
        margins,
        verification,
        streaming,
    )
    table = harness.run([case for module in modules for case in module.CASES])
    pathlib.Path(__file__).with_name("results.md").write_text(table, encoding="utf-8")
