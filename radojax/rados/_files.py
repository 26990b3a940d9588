"""The rado file: a versioned .npz archive that NumPy alone can read."""

import os

import numpy as np

from radojax._io import Archive, Field
from radojax._utils import checks
from radojax.rados._types import Rados, check_rados

_RADO_FILE = Archive(
    format="radojax.rados",
    version=1,
    noun="rado file",
    writer="save_rados",
    fields={
        "center": Field("f", 1),
        "offsets": Field("f", 2),
        "num_examples": Field("iu", 0),
        "feature_names": Field("U", 1, optional=True),
    },
)


def save_rados(path: str | os.PathLike[str], rados: Rados) -> None:
    """Writes rados to exactly `path`, with no suffix added. The file holds no key and no pickle.

    The write is atomic: if it fails, a file that was at `path` is intact.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     rj.save_rados(f"{folder}/rados.npz", rj.all_rados([[2.0]], [1]))
        ...     print(rj.load_rados(f"{folder}/rados.npz").values.ravel())
        [0. 2.]
    """
    check_rados(rados).explain(np.nan)
    arrays = {"center": np.asarray(rados.center), "offsets": np.asarray(rados.offsets)}
    arrays["num_examples"] = np.array(rados.num_examples, np.int64)
    if rados.feature_names is not None:
        arrays["feature_names"] = np.array(rados.feature_names)
    _RADO_FILE.save(path, lambda: arrays)


def load_rados(path: str | os.PathLike[str], *, max_bytes: int = 2**31) -> Rados:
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
    with _RADO_FILE.load(path, checks.count("max_bytes", max_bytes)) as arrays:
        del arrays["version"]
        rados = Rados(**arrays)
        rados.explain(np.nan)
    return rados
