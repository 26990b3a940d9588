"""What the solvers minimise: a data fit plus a penalty, in well-scaled coordinates."""

from radojax._problems._examples import ExampleFit, HingeBounds, TiltedFit, falls
from radojax._problems._fit import DataFit, Derivatives, MarginFit, Point
from radojax._problems._frame import LARGE_OFFSET, Centring, Frame, find_centring, typical
from radojax._problems._multinomial import MultinomialFit
from radojax._problems._problem import Penalty, Problem
from radojax._problems._rados import MomentFit, RadoFit

__all__ = [
    "LARGE_OFFSET",
    "Centring",
    "DataFit",
    "Derivatives",
    "ExampleFit",
    "Frame",
    "HingeBounds",
    "MarginFit",
    "MomentFit",
    "MultinomialFit",
    "Penalty",
    "Point",
    "Problem",
    "RadoFit",
    "TiltedFit",
    "falls",
    "find_centring",
    "typical",
]
