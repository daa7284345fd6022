"""Reads and writes traces: actions and rewards, with a checksum instead of the frames."""

import dataclasses
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from offline_rep.core.episode import Episode, EpisodeSource
from offline_rep.core.specs import ActionSpace
from offline_rep.core.transitions import TransitionTable
from offline_rep.envs.base import Environment
from offline_rep.envs.episode_runner import replay_episodes
from offline_rep.envs.factory import make_environment
from offline_rep.utils.errors import InputError
from offline_rep.utils.files import PathLike, check_format_version, load_arrays, save_arrays
from offline_rep.utils.progress import show_progress

FORMAT_VERSION = 1
_SUFFIX = ".trace"


def is_trace(path: PathLike) -> bool:
    return Path(path).suffix.lower() == _SUFFIX


def list_built_in_traces() -> dict[str, Path]:
    """Returns the path of each built-in dataset, by name."""
    paths = Path(__file__).with_name("built_in").glob(f"*{_SUFFIX}")
    return {path.stem: path for path in sorted(paths)}


def _compute_checksum(observations: Mapping[str, np.ndarray]) -> int:
    checksum = 0
    for name in sorted(observations):
        checksum = zlib.crc32(np.ascontiguousarray(observations[name]).data, checksum)
    return checksum


@dataclasses.dataclass(frozen=True)
class Trace:
    """A dataset's transitions, and the CRC-32 of each episode's frames, [E]."""

    path: Path
    steps: TransitionTable
    checksums: np.ndarray
    metadata: Mapping[str, Any]

    @property
    def environment(self) -> Environment:
        return make_environment(**self.metadata["environment"])

    @property
    def action_space(self) -> ActionSpace:
        return self.environment.spec.action_space

    def render(self, episodes: Sequence[int] | None = None) -> EpisodeSource:
        """Replays the episodes at these indices, or all. One that differs raises `InputError`."""
        indices = np.arange(len(self.checksums)) if episodes is None else np.asarray(episodes)
        return EpisodeSource(
            self._replay_and_verify(indices),
            self.action_space,
            self.metadata,
            int(self.steps.length[indices].sum()),
        )

    def _replay_and_verify(self, indices: np.ndarray) -> Iterator[Episode]:
        steps = self.steps
        episodes = replay_episodes(self.environment, steps, indices)
        for index, episode in zip(indices, episodes, strict=True):
            origin = f"{self.path}, episode {index}"
            expected_rewards = steps.reward[steps.first_step[index] :][: steps.length[index]]
            if not (
                _compute_checksum(episode.observations) == self.checksums[index]
                and np.array_equal(episode.rewards, expected_rewards)
                and episode.terminated == steps.terminated[index]
            ):
                raise InputError(
                    f"{origin} does not replay to its recorded checksum. "
                    "The file is damaged, or this version of the environment renders differently."
                )
            yield dataclasses.replace(episode, origin=origin)


def write_trace(source: EpisodeSource, path: PathLike) -> None:
    """Writes a new trace of episodes that ran in `source.metadata["environment"]`."""
    path = Path(path).expanduser()
    if path.exists():
        raise InputError(f"{path} already exists.")
    path.parent.mkdir(parents=True, exist_ok=True)
    episodes, checksums = [], []
    with show_progress("Writing", source.num_transitions, "transitions") as bar:
        for episode in source.episodes:
            checksums.append(_compute_checksum(episode.observations))
            episodes.append(dataclasses.replace(episode, observations={}))
            bar.update(len(episode))
    arrays = {
        "header": json.dumps({"format_version": FORMAT_VERSION, "metadata": source.metadata}),
        "action": np.concatenate([episode.actions for episode in episodes]).astype(np.uint8),
        "reward": np.concatenate([episode.rewards for episode in episodes]),
        "length": [len(episode) for episode in episodes],
        "terminated": [episode.terminated for episode in episodes],
        "level": [episode.level for episode in episodes],
        "checksum": np.array(checksums, np.uint32),
    }
    save_arrays(path, arrays, compress=True)


def read_trace(path: PathLike) -> Trace:
    """Loads a trace without rendering it. Raises `InputError` if the file is not a trace."""
    path = Path(path)
    arrays = load_arrays(path)
    try:
        header = json.loads(str(arrays["header"]))
        check_format_version(path, header, FORMAT_VERSION)
        steps = TransitionTable(
            action=arrays["action"].astype(np.float32),
            reward=arrays["reward"],
            length=arrays["length"],
            num_frames=arrays["length"] + 1,
            terminated=arrays["terminated"],
            level=arrays["level"],
        )
        return Trace(path, steps, arrays["checksum"], header["metadata"])
    except KeyError as error:
        raise InputError(f"{path} is not a trace: it has no entry {error}.") from None
