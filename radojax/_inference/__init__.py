"""Fitting an estimator's model, and what can be said of it: its errors, its ω and its summary."""

from radojax._inference._advice import Features, advice
from radojax._inference._errors import MOST_PARAMETERS, Inference, infer, log_likelihood
from radojax._inference._model import Fit, Specification, fit_model, summary_of
from radojax._inference._omega import choose_omega
from radojax._inference._rows import LocalRows, Source
from radojax._inference._summary import Summary
