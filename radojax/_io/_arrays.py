"""Reading the arrays of an .npz archive, with no pickles and within a size."""

import contextlib
import io
import math
import os
import threading
import zipfile
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

_MOST_MEMBERS = 256
_END_RECORD = 22  # The bytes of the record that closes a zip archive.

# NumPy parses an array's header with `ast`, which early releases of Python 3.11 cannot do
# in two threads at once (CPython gh-106905). A sound message would then look damaged.
_ONE_READER = threading.Lock()

_HEADER_READERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}


class Field(NamedTuple):
    """An array's NumPy dtype kinds and number of axes, and whether it may be left out."""

    kinds: str
    ndim: int
    optional: bool = False

    def admits(self, value: np.ndarray) -> bool:
        """Whether an array is of this sort. Floats must be float32 or float64."""
        narrow = value.dtype.kind == "f" and value.dtype.itemsize not in (4, 8)
        return value.dtype.kind in self.kinds and value.ndim == self.ndim and not narrow


def read_arrays(file: BinaryIO, max_bytes: int) -> dict[str, np.ndarray]:
    """Every array of an .npz archive. Damage, pickles and excess are a `ValueError`."""
    with _ONE_READER, _decoding():
        archive = zipfile.ZipFile(file)
        members = archive.infolist()
        if len(members) > _MOST_MEMBERS:
            raise ValueError(f"it lists {len(members)} members")
        # A zip's directory has no checksum. Opening a member checks its name against the copy in
        # the member's own header.
        for member in members:
            archive.open(member).close()
        _require_all_listed(file, archive)
        names = [member.filename[:-4] for member in members if member.filename.endswith(".npy")]
        headers = {name: _header(archive, name) for name in names}
    for name, (_, dtype) in headers.items():
        if dtype.hasobject:
            raise ValueError(f"its {name!r} holds pickled objects, which are never loaded.")
    size = sum(abs(math.prod(shape)) * max(dtype.itemsize, 1) for shape, dtype in headers.values())
    if size > max_bytes:
        raise ValueError(
            f"its arrays declare {size:,} bytes, past the size limit of {max_bytes:,}. If you "
            "trust the file, raise max_bytes."
        )
    arrays = {}
    for name in names:
        with _ONE_READER, _decoding(), archive.open(f"{name}.npy") as stream:
            arrays[name] = np.lib.format.read_array(stream, allow_pickle=False)
            if stream.read(1):
                raise EOFError(f"{name} is longer than it declares")
    return arrays


def _require_all_listed(file: BinaryIO, archive: zipfile.ZipFile) -> None:
    """Compares the members found with the archive's own count, since damage can hide some."""
    file.seek(-_END_RECORD - len(archive.comment), os.SEEK_END)
    if int.from_bytes(file.read(_END_RECORD)[10:12], "little") != len(archive.infolist()):
        raise EOFError("its directory lists too few members")


@contextlib.contextmanager
def _decoding() -> Iterator[None]:
    """zipfile, zlib and NumPy's header parser raise a dozen kinds of error on damaged bytes."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"it is truncated or damaged ({error}). Get a new copy.") from None


def _header(archive: zipfile.ZipFile, name: str) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and dtype that an array claims, read without touching its data."""
    with archive.open(f"{name}.npy") as member:
        # A header may claim to be 4 GiB long. NumPy accepts 10,000 bytes, so no more are read.
        start = io.BytesIO(member.read(2**14))
    version = np.lib.format.read_magic(start)
    # Version 3.0 differs from 2.0 only in the encoding of field names, which no array here has.
    shape, _, dtype = _HEADER_READERS[min(version, (2, 0))](start)
    return shape, dtype
