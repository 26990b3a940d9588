"""The quick part of the sweep. `make sweep` runs all of it."""

import dataclasses
import itertools

from tests.helpers import uses_cvxpy
from tests.sweep import draws, run

pytestmark = uses_cvxpy


def test_one_fit_of_each_kind_on_the_host_is_right_and_every_route_is_drawn():
    forms = itertools.islice(draws.forms(), 42)
    quick = (dataclasses.replace(form, is_compiled=False, num_tasks=1) for form in forms)
    found = [verdict for form in quick for verdict in run.verdicts(form)]
    assert not [own for own in found if own.faults] and not run.undrawn(found)
    assert len(run.routes()) <= 10


def test_a_compiled_batch_has_right_derivatives():
    form = draws.Form("hinge", "ridge", "wide", 3, True, False, "float32", True, 4, 0)
    found = run.verdicts(form)
    assert not [own for own in found if own.faults]
    # Two tasks have large columns, a weak ridge, and one row twice with different labels.
    assert [own.derivative for own in found] == ["right", "refused", "refused", "right"]
