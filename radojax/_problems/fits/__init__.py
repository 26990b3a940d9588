"""The data fits: one file for each kind of data."""

from radojax._problems.fits._base import DataFit, Derivatives, Point
from radojax._problems.fits._examples import ExampleFit, HingeBounds
from radojax._problems.fits._margins import MarginFit
from radojax._problems.fits._moments import MomentFit
from radojax._problems.fits._multinomial import MultinomialFit
from radojax._problems.fits._rados import RadoFit
from radojax._problems.fits._rows import RowFit, falls
from radojax._problems.fits._tilted import TiltedFit, TiltedSample
