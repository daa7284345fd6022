"""Applies a user's gin files and bindings."""

from collections.abc import Sequence
from pathlib import Path

import offline_rep.agent.agent  # noqa: F401 - Importing it registers every method with gin.
from offline_rep.runs.directory import RunDirectory
from offline_rep.runs.gin_config import GinConfig, find_gin_file
from offline_rep.runs.gin_state import apply_config
from offline_rep.runs.migration import migrate_config
from offline_rep.utils.files import PathLike


def configure(gin_files: Sequence[PathLike] = (), gin_params: Sequence[str] = ()) -> None:
    """Applies gin files, and then single bindings, to every later call in this process.

    Args:
        gin_files: Paths of gin files, or names of presets.
        gin_params: Bindings such as 'cql.alpha = 1.0', or statements such as 'import my_module'.

    Raises:
        InputError: If a file cannot be read, or a binding is unknown or has the wrong type.
    """
    apply_gin_sources(list(map(find_gin_file, gin_files)), gin_params)


def apply_gin_sources(paths: Sequence[Path], gin_params: Sequence[str]) -> GinConfig:
    """Applies the files and then the bindings, and returns them merged."""
    sources = [(_read_gin_file(path), str(path)) for path in paths]
    for text in gin_params:
        origin = f"the gin binding {text!r}"
        sources.append((GinConfig.from_text(text, origin), origin))
    merged = GinConfig()
    for config, origin in sources:
        apply_config(config, origin)
        merged |= config
    return merged


def _read_gin_file(path: Path) -> GinConfig:
    run_directory, config = RunDirectory(path.parent), GinConfig.from_file(path)
    is_stored = path == run_directory.config_path and run_directory.manifest_path.exists()
    return migrate_config(config) if is_stored else config
