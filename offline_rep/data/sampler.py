"""Gathers batches of windows from a dataset, as NumPy arrays."""

from collections.abc import Mapping

import numpy as np

from offline_rep.core.batch import Batch, SequenceSpec
from offline_rep.core.sampling_strategies import MAX_BATCH_SIZE, PADDING
from offline_rep.core.specs import stack_frames
from offline_rep.data.dataset import Dataset
from offline_rep.utils.checks import check_integer
from offline_rep.utils.seeds import derive_seed

Annotations = Mapping[str, np.ndarray]  # Columns [N, ...], with a row for each transition.


def gather_frames(
    dataset: Dataset, episodes: np.ndarray, times: np.ndarray, frame_stack: int
) -> dict[str, np.ndarray]:
    """Loads B observations.

    Args:
        dataset: The dataset to read.
        episodes: [B]; episode indices.
        times: [B]; a time past its episode's end gives the last frame.
        frame_stack: The number of frames to concatenate, oldest first. Before an episode's start,
            its first frame is repeated.

    Returns:
        Fields [B, ...].
    """
    times = np.minimum(times, dataset.steps.num_frames[episodes] - 1)
    frame_rows = [
        dataset.first_frame[episodes] + np.maximum(times - lag, 0)
        for lag in reversed(range(frame_stack))
    ]
    return {
        name: stack_frames([frames[rows] for rows in frame_rows])
        for name, frames in dataset.frames.items()
    }


def gather_sequences(
    dataset: Dataset,
    rows: np.ndarray,
    sequence_spec: SequenceSpec,
    annotations: Annotations | None = None,
) -> Batch:
    """Returns the windows that start at the transitions `rows`, [B], as NumPy arrays."""
    steps = dataset.steps
    is_padding = (rows == PADDING)[:, None]
    rows = np.maximum(rows, 0)
    episodes = steps.episode[rows]
    start_times = rows - steps.first_step[episodes]
    times = start_times[:, None] + np.arange(sequence_spec.length + 1)  # [B, T + 1]
    lengths, frame_counts = steps.length[episodes, None], steps.num_frames[episodes, None]
    is_valid = ~is_padding & (times[:, :-1] < lengths)  # [B, T]
    is_terminal = steps.terminated[episodes, None] & (times[:, 1:] == lengths)
    step_rows = np.where(is_valid, rows[:, None] + np.arange(sequence_spec.length), 0)

    return Batch(
        observation={
            offset: gather_frames(dataset, episodes, times[:, offset], sequence_spec.frame_stack)
            for offset in sequence_spec.offsets
        },
        action=steps.action[step_rows] * is_valid[..., None],
        reward=steps.reward[step_rows] * is_valid,
        discount=(is_valid & ~is_terminal).astype(np.float32),
        valid=is_valid.astype(np.float32),
        observed=(~is_padding & (times < frame_counts)).astype(np.float32),
        level=steps.level_index[episodes],
        annotations={name: column[rows] for name, column in (annotations or {}).items()},
        auxiliary_batches={},
    )


class Sampler:
    """Computes each batch from `seed` and the batch's index alone, so that resuming is exact."""

    def __init__(
        self,
        dataset: Dataset,
        sequence_spec: SequenceSpec,
        batch_size: int,
        seed: int = 0,
        annotations: Annotations | None = None,
    ):
        check_integer("batch_size", batch_size, 1, MAX_BATCH_SIZE)
        self._dataset, self._sequence_spec, self._annotations = dataset, sequence_spec, annotations
        self._batch_size, self._seed = batch_size, seed
        self._sample_rows = sequence_spec.sampling.prepare(dataset.steps)
        self._auxiliary_samplers = {
            name: Sampler(dataset, spec, batch_size, derive_seed(seed, name), annotations)
            for name, spec in sequence_spec.auxiliary_specs.items()
        }

    def __call__(self, index: int, rows: np.ndarray | None = None) -> Batch:
        """Returns batch `index`. `rows`, [B], override the sampling of the main batch only."""
        if rows is None:
            rows = self._sample_rows(np.random.default_rng([self._seed, index]), self._batch_size)
        batch = gather_sequences(self._dataset, rows, self._sequence_spec, self._annotations)
        auxiliary_batches = {
            name: sampler(index) for name, sampler in self._auxiliary_samplers.items()
        }
        return batch._replace(auxiliary_batches=auxiliary_batches)
