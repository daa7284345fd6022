"""Converts datasets in other layouts to RLDS.

The command line imports this module for `--help`, so whatever needs TensorFlow is imported on use.
"""

from pathlib import Path
from typing import Any

import gin

from offline_rep.core.episode import EpisodeSource
from offline_rep.data.importers.options import ImportOptions
from offline_rep.data.loading import open_source
from offline_rep.data.options import RLDS_OPTION_NAMES, RldsFields
from offline_rep.data.traces.trace import is_trace
from offline_rep.utils.files import PathLike


def import_dataset(source: PathLike, output: PathLike, **options: Any) -> Path:
    """Converts a dataset to RLDS, one episode at a time.

    Args:
        source: A file or directory in any supported layout, or anything that `train` takes as
            `dataset`. It is never modified.
        output: A new or empty directory. It is unchanged if the import fails.
        **options: The flags of `offline-rep import`, such as `env`, `num_actions`, `action_low`,
            `action_high`, `time_limit` and `final_row`.

    Returns:
        The path of `output`.

    Raises:
        InputError: If `source` is invalid, or an option is missing or does not apply to it.
    """
    from offline_rep.data.rlds.writer import write_rlds

    write_rlds(read_source(source, **gin.get_bindings(RldsFields) | options), output)
    return Path(output).expanduser()


def read_source(source: PathLike, **options: Any) -> EpisodeSource:
    """Streams the episodes of `source`, unvalidated. See `import_dataset` for the arguments."""
    from offline_rep.data.importers.detection import Layout, detect_layout, read_layout

    import_options = ImportOptions(**options)
    path = Path(source).expanduser().absolute()
    if path.exists() and not is_trace(path):
        layout, paths = detect_layout(path)
        if layout is not Layout.RLDS:
            return read_layout(path, layout, paths, import_options)
    import_options.reject_unused_options("RLDS or a trace", *RLDS_OPTION_NAMES)
    fields = RldsFields(**{name: getattr(import_options, name) for name in RLDS_OPTION_NAMES})
    return open_source(source, fields)
