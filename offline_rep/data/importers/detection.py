"""Detects the layout of a file or directory, and calls its importer."""

import collections
import enum
import os
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import h5py
from natsort import natsorted, ns

from offline_rep.core.episode import EpisodeSource
from offline_rep.data.importers import d4rl, gen_dgrl, minari, numpy_files, tf_agents, v_d4rl
from offline_rep.data.importers.options import ImportOptions
from offline_rep.data.importers.reading import open_hdf5, require_nonempty, wrap_read_errors
from offline_rep.data.rlds.directory import FEATURES_FILENAME, INFO_FILENAME


class Layout(enum.StrEnum):
    """A kind of source. NUMPY and TAR hold one file for each gen_dgrl or V-D4RL episode."""

    D4RL = "D4RL"
    MINARI = "Minari"
    NUMPY = "NumPy"
    RLDS = "RLDS"
    TAR = "tar"
    TF_AGENTS = "TF-Agents"
    V_D4RL = "V-D4RL"


_LAYOUT_OPTION_NAMES = {Layout.D4RL: ["time_limit"], Layout.TF_AGENTS: ["final_row"]}
_SINGLE_PATH_LAYOUTS = (Layout.D4RL, Layout.MINARI, Layout.TAR)
_HDF5_SUFFIXES = (".h5", ".hdf5")
_TAR_SUFFIXES = (".tar", ".tar.xz", ".tar.gz", ".tar.bz2", ".tgz", ".txz")


def detect_layout(source: Path) -> tuple[Layout, list[Path]]:
    """Returns the layout of `source`, and the paths to read in natural order.

    Raises:
        InputError: If `source` holds no supported layout, or more than one.
    """
    paths_by_layout = collections.defaultdict(set)
    with wrap_read_errors(source):
        for path in _walk_files(source) if source.is_dir() else [source]:
            with wrap_read_errors(path):
                if classification := _classify_file(path, is_source=path == source):
                    layout, data_path = classification
                    paths_by_layout[layout].add(data_path)
        if not paths_by_layout and source.is_file() and not source.stat().st_size:
            raise ValueError("it is empty")
        if not paths_by_layout:
            raise ValueError("it is not gen_dgrl, TF-Agents, Minari, D4RL or V-D4RL data")
        if len(paths_by_layout) > 1:
            examples = [f"{layout} ({min(paths)})" for layout, paths in paths_by_layout.items()]
            raise ValueError(
                f"it mixes {' and '.join(examples)}. Pass a file or directory with one layout"
            )
    [(layout, paths)] = paths_by_layout.items()
    return layout, natsorted(paths, alg=ns.PATH | ns.PRESORT)


def read_layout(
    source: Path, layout: Layout, paths: Sequence[Path], options: ImportOptions
) -> EpisodeSource:
    """Streams the episodes of `source`, given a result of `detect_layout` other than RLDS."""
    options.reject_unused_options(f"{layout} data", *_LAYOUT_OPTION_NAMES.get(layout, []))
    with wrap_read_errors(source):
        if layout in _SINGLE_PATH_LAYOUTS and len(paths) > 1:
            raise ValueError(
                f"it holds several datasets, such as {paths[0]} and {paths[1]}. Pass one of them"
            )
        match layout:
            case Layout.D4RL:
                return d4rl.read_dataset(paths[0], options)
            case Layout.MINARI:
                return minari.read_dataset(paths[0], options)
            case Layout.V_D4RL:
                return v_d4rl.read_hdf5_dataset(source, paths, options)
            case Layout.TF_AGENTS:
                return tf_agents.read_dataset(source, paths, options)
            case Layout.TAR:
                return _read_numpy_dataset(source, numpy_files.read_archive(paths[0]), options)
            case _:
                return _read_numpy_dataset(source, numpy_files.read_files(paths), options)


def _read_numpy_dataset(
    source: Path, files: Iterable[numpy_files.NumpyFile], options: ImportOptions
) -> EpisodeSource:
    stream = require_nonempty(files, source)
    if "image" in stream.peek().arrays:
        return v_d4rl.read_npz_dataset(source, stream, options)
    return gen_dgrl.read_dataset(source, stream, options)


def _walk_files(root: Path) -> Iterator[Path]:
    def raise_error(error: OSError) -> None:  # By default, `os.walk` skips unreadable directories.
        raise error

    visited = set()
    for parent, subdirectories, file_names in os.walk(root, onerror=raise_error, followlinks=True):
        if (real_path := Path(parent).resolve()) in visited:  # A link must not duplicate episodes.
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(
            name for name in subdirectories if not numpy_files.is_hidden(Path(name))
        )
        yield from (Path(parent, name) for name in file_names if not name.startswith("."))


def _classify_file(path: Path, is_source: bool) -> tuple[Layout, Path] | None:
    """Returns the layout that a file belongs to and the path to read, or None if it is unrelated.

    Names take precedence over content, so that a damaged file is reported rather than skipped.
    `is_source` is whether the user named this file, rather than a directory that holds it.
    """
    suffix = path.suffix.lower()
    if (path.name == FEATURES_FILENAME or ".tfrecord" in path.name) and path.with_name(
        INFO_FILENAME
    ).exists():
        if is_source:
            raise ValueError("it is part of an RLDS dataset. Pass its directory")
        return Layout.RLDS, path.parent
    if suffix in numpy_files.SUFFIXES:
        return Layout.NUMPY, path
    if suffix == ".spec":
        return Layout.TF_AGENTS, path.with_suffix("")
    if tf_agents.get_spec_path(path).exists() or ".tfrecord" in path.name.lower():
        return Layout.TF_AGENTS, path
    if path.name == minari.HDF5_NAME:
        return Layout.MINARI, path.parent
    if path.name == minari.METADATA_NAME:
        return (Layout.MINARI, path.parent) if b'"data_format"' in path.read_bytes() else None
    if not (is_source or path.is_file()):
        return None  # A dangling link, for example to a log.
    if path.name.lower().endswith(_TAR_SUFFIXES):
        return Layout.TAR, path
    if suffix in _HDF5_SUFFIXES or h5py.is_hdf5(path):
        with open_hdf5(path) as file:
            return Layout.V_D4RL if "step_type" in file else Layout.D4RL, path
    if not is_source:  # PyTorch checkpoints beside the data have the signature of an NPZ file.
        return None
    if suffix == ".zip":
        raise ValueError("only tar archives are supported. Unpack it first")
    if numpy_files.is_numpy_file(path):
        return Layout.NUMPY, path
    return (Layout.TAR, path) if tarfile.is_tarfile(path) else None
