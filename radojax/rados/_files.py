"""The files of rados and of moments: versioned .npz archives that NumPy alone can read."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from radojax._io import Archive, Field
from radojax._utils import checks
from radojax.rados._disclosure import require_large_enough
from radojax.rados._groups import GroupRados, check_groups
from radojax.rados._moments import Moments, check_moments
from radojax.rados._types import Rados, check_rados

_ABOUT_COLUMNS = {
    "feature_names": Field("U", 1, optional=True),
    "constants": Field("f", 1, optional=True),
    "class_sizes": Field("iu", 1, optional=True),
    "class_weights": Field("f", 1, optional=True),
    "class_means": Field("f", 2, optional=True),
    "class_spreads": Field("f", 2, optional=True),
}
_RADO_FILE = Archive(
    format="radojax.rados",
    version=3,
    noun="rado file",
    writer="save_rados",
    fields={
        "center": Field("f", 1),
        "offsets": Field("f", 2),
        "num_examples": Field("iu", 0),
        "total_weight": Field("f", 0, optional=True),
        "class_offsets": Field("f", 2, optional=True),
        "least_label": Field("i", 0, optional=True),
        **_ABOUT_COLUMNS,
    },
)
_MOMENT_FILE = Archive(
    format="radojax.moments",
    version=2,
    noun="rado file",
    writer="save_rados",
    fields={
        "center": Field("f", 1),
        "covariance": Field("f", 2),
        "total_weight": Field("f", 0),
        "theta": Field("f", 1, optional=True),
        **_ABOUT_COLUMNS,
    },
)

_GROUP_FILE = _RADO_FILE._replace(
    format="radojax.group_rados",
    version=1,
    fields={
        **{name: Field("f", 2) for name in ("offsets", "means", "spreads")},
        **{name: Field("iu", 1) for name in ("owners", "sizes", "labels")},
        "weights": Field("f", 1),
        "num_classes": Field("iu", 0),
        "least_label": Field("i", 0),
        "feature_names": _ABOUT_COLUMNS["feature_names"],
    },
)

Aggregates = Rados | Moments | GroupRados


def save_rados(
    path: str | os.PathLike[str], rados: Aggregates, *, allow_small: bool = False
) -> None:
    """Writes rados or moments to exactly `path`. The file holds no key and no pickle.

    The write is atomic: if it fails, a file that was at `path` is intact.

    Args:
        path: the file.
        rados: what to write.
        allow_small: whether to write a set whose rows could be worked out with no key: one with
            under 32 examples, with a class of one or two, or with at least as many rados and as
            many columns as examples. Each group counts as a set.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     rj.save_rados(f"{folder}/rados.npz", rj.all_rados([[2.0]], [1]), allow_small=True)
        ...     print(rj.load_rados(f"{folder}/rados.npz").values.ravel())
        [0. 2.]
    """
    checked: Aggregates
    if isinstance(rados, Moments):
        file, checked = _MOMENT_FILE, check_moments(rados)
    elif isinstance(rados, GroupRados):
        file, checked = _GROUP_FILE, check_groups(rados)
    else:
        file, checked = _RADO_FILE, check_rados(rados)
    checked.explain(np.nan)
    if not checks.flag("allow_small", allow_small):
        require_large_enough(rados)
    arrays = {name: np.asarray(value) for name, value in vars(rados).items() if name in file.fields}
    if "num_examples" in arrays:
        arrays["num_examples"] = arrays["num_examples"].astype(np.int64)
    file.save(path, lambda: arrays)


def load_rados(path: str | os.PathLike[str], *, max_bytes: int = 2**31) -> Aggregates:
    """Reads a file from `save_rados`, checking its shapes, dtypes and values. Nothing is unpickled.

    As with any array that enters JAX, float64 is kept only while x64 is on.

    Args:
        path: the file.
        max_bytes: a file whose arrays declare more than this (2 GiB) is refused before they are
            allocated.

    Raises:
        ValueError: the file is truncated, foreign, of a later version, too large, holds pickled
            objects, or holds invalid rados. The message says which.

    Example:
        >>> rados = rj.load_rados("rados.npz")  # doctest: +SKIP
    """
    limit = checks.count("max_bytes", max_bytes)
    with _RADO_FILE.load(path, limit, also=(_MOMENT_FILE, _GROUP_FILE)) as arrays:
        del arrays["version"]
        make: Callable[..., Aggregates] = Moments if "covariance" in arrays else Rados
        if "owners" in arrays:
            make = GroupRados
        fields: dict[str, Any] = arrays
        rados = make(**fields)
        rados.explain(np.nan)
    return rados
