"""The design matrix, dense or sparse, and labelled examples."""

from radojax._data._design import Dense, Design
from radojax._data._examples import (
    Examples,
    check_labels,
    padded_length,
    read_examples,
    read_labels,
    read_weights,
)
from radojax._data._scaling import ColumnSummary, Scaling, summarize_columns
from radojax._data._sparse import Sparse, canonical, is_sparse

__all__ = [
    "ColumnSummary",
    "Dense",
    "Design",
    "Examples",
    "Scaling",
    "Sparse",
    "canonical",
    "check_labels",
    "is_sparse",
    "padded_length",
    "read_examples",
    "read_labels",
    "read_weights",
    "summarize_columns",
]
