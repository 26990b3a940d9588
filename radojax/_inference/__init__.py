"""Fitting `RadoClassifier`'s model, with its standard errors, its choice of ω and its summary.

Start with `fit_model` in `_model.py`. It works on a `Source` of rows (`_rows.py`), which is a local
table or a set of sites, so both kinds of fit share the rest.
"""

from radojax._inference._advice import Features, advice
from radojax._inference._errors import MOST_PARAMETERS, Inference, infer, log_likelihood
from radojax._inference._model import Fit, fit_model
from radojax._inference._omega import PATH_TOLERANCE, Path, Range, choose_omega, walk_path
from radojax._inference._report import summary_of
from radojax._inference._rows import LocalRows, Source
from radojax._inference._specification import Specification
from radojax._inference._summary import Summary
