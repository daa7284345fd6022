"""The frame store: a directory that holds each frame once, which processes can share."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from offline_rep.core.episode import Episode, build_transition_table
from offline_rep.core.specs import ActionSpace, DataSpec
from offline_rep.core.transitions import TransitionTable
from offline_rep.data.dataset import Dataset, Fingerprint, Frames
from offline_rep.data.store.compression import NUM_THREADS, BlockWriter, CompressedFrames
from offline_rep.data.validation import get_observation_fields
from offline_rep.utils.errors import InputError
from offline_rep.utils.files import (
    check_format_version,
    load_arrays,
    read_json,
    save_arrays,
    write_atomically,
    write_json,
)

FORMAT_VERSION = 1
_MANIFEST_FILE, _TABLES_FILE = "store.json", "tables.npz"


def write_store(
    directory: Path, episodes: Iterable[Episode], action_space: ActionSpace, compress: bool
) -> str:
    """Streams validated episodes into an empty directory, and returns their fingerprint."""
    episodes = iter(episodes)
    first_episode = next(episodes)
    spec = DataSpec(get_observation_fields(first_episode), action_space)
    fingerprint, stripped_episodes = Fingerprint(action_space), []
    with contextlib.ExitStack() as stack:
        files = [
            stack.enter_context(write_atomically(directory / f"frames_{index}"))
            for index in range(len(spec.observation))
        ]
        executor = stack.enter_context(ThreadPoolExecutor(NUM_THREADS))
        writers = [BlockWriter(file, executor) for file in files] if compress else []
        for episode in itertools.chain([first_episode], episodes):
            for index, frames in enumerate(episode.observations.values()):
                if compress:
                    writers[index].write(frames)
                else:
                    files[index].write(frames.data)
            fingerprint.add_episode(episode)
            stripped_episodes.append(_strip_frames(episode))
        steps = build_transition_table(stripped_episodes)
        tables = {
            "action": steps.action,
            "reward": steps.reward,
            "length": steps.length,
            "num_frames": steps.num_frames,
            "terminated": steps.terminated,
            "level": steps.level,
        }
        for index, writer in enumerate(writers):
            tables[f"dictionary_{index}"], tables[f"index_{index}"] = writer.finish()
    save_arrays(directory / _TABLES_FILE, tables)
    manifest = {
        "format_version": FORMAT_VERSION,
        "fingerprint": str(fingerprint),
        "compressed": compress,
        "spec": spec.to_json(),
        "sizes": {path.name: path.stat().st_size for path in directory.iterdir()},
    }
    write_json(directory / _MANIFEST_FILE, manifest)
    return str(fingerprint)


def _strip_frames(episode: Episode) -> Episode:
    """Returns the episode with zero-size frames, which preserve `num_frames`."""
    observations = {"": np.empty((episode.num_frames, 0))}
    # The arrays may be views of a buffer that is large, or that the source reuses.
    actions, rewards = episode.actions.copy(), episode.rewards.copy()
    return dataclasses.replace(
        episode, observations=observations, actions=actions, rewards=rewards, origin=""
    )


def open_store(directory: Path) -> Dataset | None:
    """Returns the store's dataset, or None if a file is missing, truncated or of another format."""
    try:
        manifest = read_json(directory / _MANIFEST_FILE)
        check_format_version(directory, manifest, FORMAT_VERSION)
        file_sizes = {name: (directory / name).stat().st_size for name in manifest["sizes"]}
        if file_sizes != manifest["sizes"]:
            return None
        tables = load_arrays(directory / _TABLES_FILE)
        steps = TransitionTable(
            action=tables["action"],
            reward=tables["reward"],
            length=tables["length"],
            num_frames=tables["num_frames"],
            terminated=tables["terminated"],
            level=tables["level"],
        )
        spec = DataSpec.from_json(manifest["spec"])
        frames: dict[str, Frames] = {}
        for index, (name, field) in enumerate(spec.observation.items()):
            path = directory / f"frames_{index}"
            if manifest["compressed"]:
                dictionary, block_index = tables[f"dictionary_{index}"], tables[f"index_{index}"]
                frames[name] = CompressedFrames(path, field, dictionary, block_index)
            else:
                shape = (int(steps.num_frames.sum()), *field.shape)
                frames[name] = np.asarray(np.memmap(path, field.dtype, "r", shape=shape))
    except FileNotFoundError, KeyError, InputError:
        return None
    return Dataset(steps, frames, steps.first_frame, spec.action_space, manifest["fingerprint"])
