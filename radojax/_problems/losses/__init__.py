"""Data fits: the loss as a function of θ, with one file for each kind of data.

Start with `DataFit` in `_base.py`, which is all that Newton's method needs. `MarginFit` adds
products with the design matrix. Its subclasses fit examples of two classes, K classes, rados,
moments, and the estimate of a loss from moments.
"""

from radojax._problems.losses._base import DataFit, Derivatives, Point
from radojax._problems.losses._classes import ClassFit
from radojax._problems.losses._estimate import EstimateFit
from radojax._problems.losses._examples import ExampleFit, HingeBounds
from radojax._problems.losses._margins import MarginFit
from radojax._problems.losses._moments import MomentFit
from radojax._problems.losses._multinomial import MultinomialFit
from radojax._problems.losses._quadratic import QuadraticClassFit
from radojax._problems.losses._rados import RadoFit
from radojax._problems.losses._rows import RowFit, is_unbounded
from radojax._problems.losses._tilted import TiltedFit, TiltedSample
