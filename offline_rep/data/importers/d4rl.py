"""Reads the HDF5 files of flat arrays that D4RL and early d3rlpy releases write."""

from pathlib import Path

import h5py

from offline_rep.core.episode import EpisodeSource
from offline_rep.data.importers.arrays import FlatArrays, read_flat_arrays
from offline_rep.data.importers.frames import make_field_name
from offline_rep.data.importers.options import ImportOptions
from offline_rep.data.importers.reading import get_required, open_hdf5, wrap_read_errors


def read_dataset(path: Path, options: ImportOptions) -> EpisodeSource:
    """Streams the episodes of one file, which closes once nothing refers to its arrays."""
    with wrap_read_errors(path):
        file = open_hdf5(path)
        observations, actions, rewards, terminals = get_required(
            file, "observations", "actions", "rewards", "terminals"
        )
        next_group = file.get("next_observations")
        arrays = FlatArrays(
            str(path),
            _flatten_group(observations),
            actions,
            rewards,
            terminals,
            timeouts=file.get("timeouts"),
            next_observations=None if next_group is None else _flatten_group(next_group),
            # d3rlpy may set `terminals` on several rows of one episode.
            episode_terminals=file.get("episode_terminals"),
        )
        return read_flat_arrays(arrays, options)


def _flatten_group(
    node: h5py.Group | h5py.Dataset, path: tuple[str, ...] = ()
) -> dict[str, h5py.Dataset]:
    if isinstance(node, h5py.Dataset):
        return {make_field_name(path): node}
    fields: dict[str, h5py.Dataset] = {}
    for name, child in node.items():
        fields |= _flatten_group(child, (*path, name))
    return fields
