"""Streams NumPy files from directories and tar archives, without running any pickled code."""

import io
import pickle
import tarfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple

import numpy as np

from offline_rep.data.importers.reading import check_episode_size, wrap_read_errors

SUFFIXES = (".npz", ".npy")
_NPZ_SIGNATURE = b"PK\x03\x04"
_NPY_SIGNATURE = b"\x93NUMPY"


class NumpyFile(NamedTuple):
    """A file's arrays by name. For an archive member, `path` is ARCHIVE/MEMBER."""

    path: PurePath
    arrays: Mapping[str, Any]


def is_hidden(path: PurePath) -> bool:
    """Returns whether `path` is editor or operating system metadata, such as '._episode.npz'."""
    return any(part.startswith((".", "__MACOSX")) and part != ".." for part in path.parts)


def is_numpy_file(path: Path) -> bool:
    """Returns whether a file starts with the NPZ or NPY signature."""
    with path.open("rb") as file:
        return file.read(len(_NPY_SIGNATURE)).startswith((_NPZ_SIGNATURE, _NPY_SIGNATURE))


def read_files(paths: Iterable[Path]) -> Iterator[NumpyFile]:
    """Reads one file at a time into memory."""
    for path in paths:
        with wrap_read_errors(path):
            check_episode_size(path.stat().st_size)
            yield NumpyFile(path, _parse_arrays(path.read_bytes()))


def read_archive(path: Path) -> Iterator[NumpyFile]:
    """Reads a tar archive's NumPy files into memory in stored order. Nothing is extracted."""
    if not tarfile.is_tarfile(path):
        raise ValueError("it is not a tar archive, or it is damaged or truncated")
    with wrap_read_errors(path), tarfile.open(path, tarinfo=_StrictTarInfo) as archive:
        for member in archive:
            name = PurePath(member.name.lstrip("/"))
            if member.isdir() or is_hidden(name) or name.suffix.lower() not in SUFFIXES:
                continue
            with wrap_read_errors(path / name):
                if not member.isfile():
                    raise ValueError("it is a link, not a file")
                check_episode_size(member.size)
                file: Any = archive.extractfile(member)
                yield NumpyFile(path / name, _parse_arrays(file.read()))
        while archive.fileobj.read(2**20):  # The decompressor verifies its checksum at the end.
            pass


class _StrictTarInfo(tarfile.TarInfo):
    """Raises on a missing or damaged header, which `tarfile` treats as the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError:
            raise tarfile.ReadError("the archive is damaged or truncated") from None


def _parse_arrays(content: bytes) -> Mapping[str, Any]:
    stream = io.BytesIO(content)
    if content.startswith(_NPY_SIGNATURE):
        return _parse_pickled_arrays(stream)
    if not content.startswith(_NPZ_SIGNATURE):
        raise ValueError("it is not a NumPy file" if content else "it is empty")
    if not zipfile.is_zipfile(stream):
        raise ValueError("it is damaged or truncated")
    arrays = np.load(stream, allow_pickle=False)
    check_episode_size(sum(member.file_size for member in arrays.zip.infolist()))
    return arrays


def _parse_pickled_arrays(stream: IO[bytes]) -> Mapping[str, Any]:
    """Parses the result of `np.save` on a dictionary: a pickled scalar array of dtype object."""
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    content = _RestrictedUnpickler(stream).load().value if dtype.hasobject and not shape else None
    if not isinstance(content, dict):
        raise ValueError("it does not hold a dictionary of arrays")
    return {name: item.value for name, item in content.items() if isinstance(item, _ArrayProxy)}


class _DtypeProxy:
    def __init__(self, type_code: str, *_: object):
        self.value = np.dtype(type_code)

    def __setstate__(self, state: tuple) -> None:
        _, byte_order, *_ = state
        self.value = self.value.newbyteorder(byte_order)


class _ArrayProxy:
    value: Any = None

    def __init__(self, *_: object):
        pass

    def __setstate__(self, state: tuple) -> None:
        _, shape, dtype, is_fortran_order, data = state
        if dtype.value.hasobject:
            self.value = np.array(data, object) if shape else data[0]
        else:
            order: Any = "F" if is_fortran_order else "C"
            self.value = np.frombuffer(data, dtype.value).reshape(shape, order=order)


class _RestrictedUnpickler(pickle.Unpickler):
    """Builds only proxies, since even NumPy's constructors let a pickle access raw memory."""

    def find_class(self, module: str, name: str) -> type:
        # NumPy 2 renamed `core` to `_core`.
        match module.replace("._core.", ".core."), name:
            case "numpy", "dtype":
                return _DtypeProxy
            case ("numpy", "ndarray") | ("numpy.core.multiarray", "_reconstruct" | "scalar"):
                return _ArrayProxy
        raise ValueError(f"its pickle refers to {module}.{name}, and only NumPy arrays are allowed")
