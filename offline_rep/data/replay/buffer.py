"""An online run's recent experience, which the sampler reads as a dataset."""

import dataclasses
from pathlib import Path

import numpy as np

from offline_rep.core.specs import DataSpec
from offline_rep.core.transitions import IndexedTransitionTable
from offline_rep.data.dataset import Dataset
from offline_rep.envs.base import TimeStep
from offline_rep.utils.files import create_directory_atomically

# The kind of transition that starts at a frame. The values are stored on disk.
_NO_STEP, _STEP, _TERMINAL_STEP = range(3)

type _Layout = dict[str, tuple[tuple[int, ...], str]]  # Shape and dtype, by file name.


@dataclasses.dataclass(frozen=True)
class _PermutedFrames:
    """`frames[permutation]` as `Frames`, without a copy."""

    frames: np.ndarray
    permutation: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.frames.shape

    @property
    def dtype(self) -> np.dtype:
        return self.frames.dtype

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.frames[self.permutation[rows]]


class ReplayBuffer:
    """A ring buffer for each instance of a vector environment, which stores each frame once.

    Args:
        spec: The observation and action specs.
        num_envs: The number of instances.
        capacity: The number of frames to keep for each instance.
        directory: If set, the arrays are memory-mapped from files there. A step is committed only
            after its data is written, so the files stay valid if the process is killed.
    """

    def __init__(self, spec: DataSpec, num_envs: int, capacity: int, directory: Path | None = None):
        self._spec, self._capacity = spec, capacity
        self._env_ids = np.arange(num_envs)
        shape = (num_envs, capacity)
        # The keys are file names, which a resumed run must find.
        layout: _Layout = {
            "newest": ((num_envs,), "int64"),
            "followed_by": (shape, "uint8"),
            "action": ((*shape, spec.action_space.width), "float32"),
            "reward": (shape, "float32"),
            "level": (shape, "int64"),
        }
        for index, field in enumerate(spec.observation.values()):
            layout[f"frames_{index}"] = ((*shape, *field.shape), field.dtype)
        if directory:
            arrays = _open_memory_maps(directory, layout)
        else:
            arrays = [np.zeros(*shape_and_dtype) for shape_and_dtype in layout.values()]
        self._newest_slot, self._step_kind, self._action, self._reward, self._level, *frames = (
            arrays
        )
        self._frames = dict(zip(spec.observation, frames, strict=True))

    def add_frames(self, env_ids: np.ndarray, step: TimeStep) -> None:
        """Appends the observations of `step`, such as those of a reset, with no transition."""
        slots = (self._newest_slot[env_ids] + 1) % self._capacity
        self._step_kind[env_ids, slots] = _NO_STEP
        self._newest_slot[env_ids] = slots
        self._level[env_ids, slots] = step.level
        for name, frames in self._frames.items():
            frames[env_ids, slots] = step.observation[name]

    def add_step(self, action: np.ndarray, step: TimeStep) -> None:
        """Appends a transition of every instance: `action`, [num_envs, width], led to `step`."""
        indices = self._env_ids, self._newest_slot.copy()
        self.add_frames(self._env_ids, step)
        self._action[indices], self._reward[indices] = action, step.reward
        self._step_kind[indices] = np.where(step.terminated, _TERMINAL_STEP, _STEP)

    def to_dataset(self) -> tuple[Dataset, np.ndarray]:
        """Returns a view of the buffer, which is valid until more frames are added.

        Returns:
            The dataset, ordered by instance and then by time, with running episodes truncated.
            Also the row at which each instance's transitions end, [num_envs].
        """
        slots = (self._newest_slot[:, None] + 1 + np.arange(self._capacity)) % self._capacity
        order = (self._env_ids[:, None] * self._capacity + slots).ravel()
        step_kinds = self._step_kind.ravel()[order]
        is_step = step_kinds != _NO_STEP
        # Consecutive steps form an episode, and the slot after them holds its final frame.
        boundaries = np.flatnonzero(np.diff(is_step, prepend=False))
        starts, ends = boundaries[::2], boundaries[1::2]
        levels, step_rows = self._level.ravel()[order[starts]], order[is_step]
        steps = IndexedTransitionTable(
            action=_merge_leading_axes(self._action)[step_rows],
            reward=_merge_leading_axes(self._reward)[step_rows],
            length=ends - starts,
            num_frames=ends - starts + 1,
            terminated=step_kinds[ends - 1] == _TERMINAL_STEP,
            level=levels,
            explicit_level_index=np.maximum(levels, 0).astype(np.int32),
        )
        frames = {
            name: _PermutedFrames(_merge_leading_axes(array), order)
            for name, array in self._frames.items()
        }
        dataset = Dataset(
            steps, frames, starts, self._spec.action_space, num_levels=self._spec.num_levels
        )
        return dataset, np.cumsum(is_step.reshape(-1, self._capacity).sum(axis=1))


def _merge_leading_axes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1, *array.shape[2:])


def _open_memory_maps(directory: Path, layout: _Layout) -> list[np.ndarray]:
    if not directory.exists():
        with create_directory_atomically(directory) as staging_directory:
            for name, (shape, dtype) in layout.items():
                np.lib.format.open_memmap(staging_directory / f"{name}.npy", "w+", dtype, shape)
    return [np.asarray(np.load(directory / f"{name}.npy", mmap_mode="r+")) for name in layout]
