"""Versioned .npz archives that NumPy alone can read: atomic to write, and checked when read."""

import contextlib
import os
import pathlib
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from radojax._io._arrays import Field, read_arrays

Path = str | os.PathLike[str]


class Archive(NamedTuple):
    """One kind of file: the name and version that it records, and what errors call it.

    Versions from `oldest` on have the same fields, and are read too.
    """

    format: str
    version: int
    noun: str
    writer: str
    fields: Mapping[str, Field]
    oldest: int = 1

    def _target(self, path: Path) -> pathlib.Path:
        """The file that `save` would write. A link is followed, so that the link itself stays."""
        target = pathlib.Path(os.path.realpath(path))
        if not target.parent.is_dir():
            raise FileNotFoundError(f"Cannot save to {path}: its folder does not exist.")
        if target.is_dir():
            raise IsADirectoryError(f"Cannot save to {path}: it is a folder. Name a file.")
        return target

    def save(self, path: Path, make_arrays: Callable[[], Mapping[str, Any]]) -> None:
        """Writes to exactly `path`. If that fails, a file that was there is intact.

        The arrays are made only once a file is open, since that may spend a privacy budget.
        """
        target = self._target(path)
        scratch = target.with_name(f".radojax-{secrets.token_hex(8)}.tmp")
        header = {"format": np.array(self.format), "version": np.array(self.version, np.int64)}
        try:
            with open(scratch, "xb") as file:
                if target.exists():
                    shutil.copymode(target, scratch)
                np.savez(file, **{**make_arrays(), **header})
                file.flush()
                os.fsync(file.fileno())
            os.replace(scratch, target)
        finally:
            scratch.unlink(missing_ok=True)

    @contextlib.contextmanager
    def load(
        self, path: Path, max_bytes: int = 2**31, *, also: Sequence["Archive"] = ()
    ) -> Iterator[dict[str, np.ndarray]]:
        """Yields the arrays and the version of a file of this kind, or of a kind in `also`.

        A `ValueError`, from here or from the caller's own checks, names the file.
        """
        with open(path, "rb") as file:
            try:
                yield self._read(file, max_bytes, also)
            except ValueError as error:
                raise ValueError(f"Cannot load {path}: {error}") from None

    def read_version(self, arrays: Mapping[str, np.ndarray]) -> int:
        """The version of some arrays in this format, unless it is one that cannot be read."""
        version = np.asarray(arrays.get("version", 0))
        number = int(version) if Field("iu", 0).admits(version) else 0
        if not self.oldest <= number <= self.version:
            later = number > self.version
            advice = "a later version; upgrade radojax" if later else "which is unknown"
            raise ValueError(
                f"it has format version {number}, {advice}. This reads {self.version}."
            )
        return number

    def _read(
        self, file: BinaryIO, max_bytes: int, also: Sequence["Archive"]
    ) -> dict[str, np.ndarray]:
        foreign = f"it is not a {self.noun}"
        if not b"PK".startswith(file.read(2)):
            raise ValueError(f"{foreign} (not an .npz archive). Write one with {self.writer}.")
        arrays = read_arrays(file, max_bytes)

        def array(name: str, field: Field) -> np.ndarray:
            if name not in arrays:
                raise ValueError(f"{foreign}: it has no {name!r} array.")
            value = arrays[name]
            if not field.admits(value):
                found = f"{value.dtype}{value.shape}"
                raise ValueError(f"its {name} has the wrong dtype or shape: {found}.")
            return value

        found = str(array("format", Field("U", 0)))
        kind = next((other for other in also if other.format == found), self)
        if found != kind.format:
            raise ValueError(f"{foreign}: its format is {found[:40]!r}.")
        array("version", Field("iu", 0))
        kind.read_version(arrays)
        wanted = (item for item in kind.fields.items() if item[0] in arrays or not item[1].optional)
        return {"version": arrays["version"]} | {name: array(name, field) for name, field in wanted}
