"""The data fits: one file for each kind of data."""

from radojax._problems.losses._base import DataFit, Derivatives, Point
from radojax._problems.losses._classes import ClassFit
from radojax._problems.losses._examples import ExampleFit, HingeBounds
from radojax._problems.losses._margins import MarginFit
from radojax._problems.losses._moments import MomentFit
from radojax._problems.losses._multinomial import MultinomialFit
from radojax._problems.losses._normal import NormalFit
from radojax._problems.losses._quadratic import QuadraticClassFit
from radojax._problems.losses._rados import RadoFit
from radojax._problems.losses._rows import RowFit, falls
from radojax._problems.losses._tilted import TiltedFit, TiltedSample
