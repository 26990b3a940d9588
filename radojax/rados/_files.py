"""The rado file: a versioned .npz archive that NumPy alone can read."""

import math
import os
import pathlib
import secrets
import shutil
import tokenize
import zipfile
import zlib
from typing import BinaryIO

import numpy as np

from radojax import _checks
from radojax.rados._types import Rados, check_rados

FORMAT = "radojax.rados"
VERSION = 1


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
    # Follow a link, so that its target is replaced and the link stays.
    target = pathlib.Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: its folder does not exist.")
    scratch = target.with_name(f".rados-{secrets.token_hex(8)}.tmp")
    try:
        with open(scratch, "xb") as file:
            if target.exists():
                shutil.copymode(target, scratch)
            np.savez(
                file,
                format=np.array(FORMAT),
                version=np.array(VERSION, np.int64),
                center=np.asarray(rados.center),
                offsets=np.asarray(rados.offsets),
                num_examples=np.array(rados.num_examples, np.int64),
            )
            file.flush()
            os.fsync(file.fileno())
        os.replace(scratch, target)
    finally:
        scratch.unlink(missing_ok=True)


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
    """
    max_bytes = _checks.count("max_bytes", max_bytes)
    with open(path, "rb") as file:
        try:
            return _read(file, max_bytes)
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, tokenize.TokenError) as error:
            problem = f"it is truncated or damaged ({error}). Get a new copy."
        except RuntimeError as error:
            problem = f"it is damaged, encrypted or not a rado file ({error})."
        except ValueError as error:
            problem = str(error)
    raise ValueError(f"Cannot load {path}: {problem}")


def _read(file: BinaryIO, max_bytes: int) -> Rados:
    if not b"PK".startswith(file.read(2)):
        raise ValueError("it is not a rado file (not an .npz archive). Write one with save_rados.")
    with zipfile.ZipFile(file) as archive:
        names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
        size = sum(_declared_bytes(archive, name) for name in names)
        if size > max_bytes:
            raise ValueError(
                f"its arrays declare {size:,} bytes, past the size limit of {max_bytes:,}. If you "
                "trust the file, raise max_bytes."
            )

        def array(name: str, kinds: str, ndim: int) -> np.ndarray:
            if name not in names:
                raise ValueError(f"it is not a rado file: it has no {name!r} array.")
            with archive.open(f"{name}.npy") as member:
                try:
                    value = np.lib.format.read_array(member, allow_pickle=False)
                except ValueError as error:
                    raise EOFError(error) from None
                if member.read(1):
                    raise EOFError(f"{name} is longer than it declares")
            narrow = kinds == "f" and value.dtype.itemsize not in (4, 8)
            if value.dtype.kind not in kinds or value.ndim != ndim or narrow:
                raise ValueError(
                    f"its {name} has the wrong dtype or shape: {value.dtype}{value.shape}."
                )
            return value

        if (found := str(array("format", "U", 0))) != FORMAT:
            raise ValueError(f"it is not a rado file: its format is {found[:40]!r}.")
        if (version := int(array("version", "iu", 0))) != VERSION:
            advice = "a later version; upgrade radojax" if version > VERSION else "which is unknown"
            raise ValueError(f"it has format version {version}, {advice}. This reads {VERSION}.")
        fields = array("center", "f", 1), array("offsets", "f", 2), array("num_examples", "iu", 0)
    rados = Rados(*fields)
    rados.explain(np.nan)
    return rados


def _declared_bytes(archive: zipfile.ZipFile, name: str) -> int:
    """The size that an array's header claims, read without touching its data."""
    with archive.open(f"{name}.npy") as member:
        try:
            # Later .npy versions allow a header of 4 GiB, and no plain array needs them.
            if np.lib.format.read_magic(member) != (1, 0):
                raise ValueError("not .npy version 1.0")
            shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        except ValueError as error:
            raise EOFError(f"{name}: {error}") from None
    if dtype.hasobject:
        raise ValueError(f"its {name!r} holds pickled objects, which are never loaded.")
    return abs(math.prod(shape)) * dtype.itemsize
