"""Passes over the whole dataset with frozen weights: annotations and stored features.

Both take minutes on a large dataset, so their results are cached in a directory.
"""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from offline_rep.agent.agent import Agent
from offline_rep.core.batch import Batch, Observation, SequenceSpec
from offline_rep.data.dataset import Dataset
from offline_rep.data.sampler import Sampler, gather_frames, gather_sequences
from offline_rep.evaluation.features import CHUNK_SIZE, map_in_chunks
from offline_rep.objectives import Objective
from offline_rep.training.offline.traced_function import TracedFunction
from offline_rep.utils.files import load_arrays, lock_for_creation, save_arrays, write_atomically


def compute_annotations(
    agent: Agent, dataset: Dataset, cache_directory: Path
) -> dict[str, np.ndarray]:
    """Returns the columns [N, ...] that objectives compute from their pretrained methods."""
    columns: dict[str, np.ndarray] = {}
    for objective in agent.objectives.values():
        if objective.annotates:
            inputs = _compute_annotation_inputs(agent, objective, dataset, cache_directory)
            columns |= objective.annotate(inputs, dataset.steps.level_index[dataset.steps.episode])
    return columns


def _compute_annotation_inputs(
    agent: Agent, objective: Objective, dataset: Dataset, cache_directory: Path
) -> dict[str, np.ndarray]:
    @tf.function(autograph=False)
    def compute_inputs(batch: Batch) -> dict[str, tf.Tensor]:
        features = agent.encode(batch.observation[0], objective.pretrained_method.encoder)
        return objective.compute_annotation_inputs(batch, features)

    def load_rows(rows: np.ndarray) -> Batch:
        return gather_sequences(dataset, rows, SequenceSpec(1, (0,), agent.frame_stack))

    key = _compute_cache_key(compute_inputs, load_rows, agent, dataset)
    path = cache_directory / f"annotations-{key}.npz"
    with lock_for_creation(path, "label the dataset"):
        if not path.exists():
            chunks = map_in_chunks(compute_inputs, load_rows, len(dataset.steps), "Labelling")
            save_arrays(path, tf.nest.map_structure(lambda *parts: np.concatenate(parts), *chunks))
    return load_arrays(path)


def make_feature_sampler(
    agent: Agent,
    dataset: Dataset,
    encoders: Sequence[str],
    cache_directory: Path,
    sequence_spec: SequenceSpec,
    batch_size: int,
    seed: int,
) -> Callable[[int], Batch]:
    """Returns a sampler whose batches hold the features of `encoders` instead of frames."""
    columns = {name: _encode_dataset(agent, dataset, name, cache_directory) for name in encoders}
    encoded = dataclasses.replace(dataset, frames=columns, first_frame=dataset.steps.first_frame)
    # The features already cover a whole frame stack.
    sampler = Sampler(
        encoded, SequenceSpec(sequence_spec.length, sequence_spec.offsets), batch_size, seed
    )

    def sample_features(index: int) -> Batch:
        batch = sampler(index)
        return batch._replace(observation={}, features=batch.observation)

    return sample_features


def _encode_dataset(
    agent: Agent, dataset: Dataset, encoder: str, cache_directory: Path
) -> np.ndarray:
    """Returns memory-mapped features, [frame count, feature_size]."""
    first_frames, frame_count = dataset.steps.first_frame, dataset.steps.num_frames.sum()

    @tf.function(autograph=False)
    def encode(observation: Observation) -> tf.Tensor:
        return agent.encode(observation, encoder)

    def load_rows(rows: np.ndarray) -> dict[str, np.ndarray]:
        episode = np.searchsorted(first_frames, rows, "right") - 1
        return gather_frames(dataset, episode, rows - first_frames[episode], agent.frame_stack)

    path = cache_directory / f"features-{_compute_cache_key(encode, load_rows, agent, dataset)}.bin"
    with lock_for_creation(path, "encode the dataset"):
        if not path.exists():
            with write_atomically(path) as file:
                for chunk in map_in_chunks(encode, load_rows, frame_count, "Encoding"):
                    file.write(chunk.data)
        shape = (frame_count, agent.encoders[encoder].feature_size)
        return np.asarray(np.memmap(path, np.float32, "r", shape=shape))


def _compute_cache_key(
    function: Any, load_rows: Callable[[np.ndarray], Any], agent: Agent, dataset: Dataset
) -> str:
    example = tf.nest.map_structure(tf.constant, load_rows(np.zeros(CHUNK_SIZE, int)))
    return TracedFunction(function, example).compute_cache_key(
        dataset.fingerprint, agent.frame_stack
    )
