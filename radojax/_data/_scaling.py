"""A class that pickles of version 0.2's boosters name. They are converted as they load."""

from typing import Any, NamedTuple


class Scaling(NamedTuple):
    center: Any
    factors: Any
    intercept: bool
