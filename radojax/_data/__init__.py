"""The design matrix, dense or sparse, and labelled examples.

Start with `_examples.py`, which reads a user's X, y, mask and weights. `_design.py` lists the
products that the rest of the package may take with X. `_dense.py` and `_sparse.py` implement them
on JAX, and `_host.py` on NumPy and SciPy.
"""

from radojax._data._classes import (
    are_probabilities,
    check_class_labels,
    class_labels,
    require_room_for_classes,
)
from radojax._data._columns import ColumnSummary, summarize_columns
from radojax._data._dense import Dense
from radojax._data._design import DenseDesign, Design
from radojax._data._examples import (
    Examples,
    check_labels,
    dense_design,
    design_of,
    masked_weights,
    padded_length,
    read_examples,
    read_labels,
    read_matrix,
    read_weights,
)
from radojax._data._folds import (
    NUM_FOLDS,
    Fold,
    example_hashes,
    fold_numbers,
    held_out_together,
    weights_together,
)
from radojax._data._host import over_blocks, row_blocks
from radojax._data._repeated import Repeated
from radojax._data._sparse import Sparse, as_dense, canonical, dense_column, is_sparse
from radojax._data._stripes import Reader, striped_sums
