"""Fitting an estimator's model, and what can be said of it: its errors, its ω and its summary."""

from radojax._inference._errors import (
    MOST_PARAMETERS,
    Collinear,
    Inference,
    StandardErrors,
    infer,
    log_likelihood,
)
from radojax._inference._omega import choose_omega
from radojax._inference._sources import LocalRows, RemoteRows, Source
from radojax._inference._summary import Summary
