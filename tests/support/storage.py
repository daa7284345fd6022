"""Helpers for tests of stored datasets."""

import contextlib
import resource

import numpy as np
import tensorflow_datasets as tfds


def assert_same_episodes(actual_episodes, expected_episodes):
    actual_episodes = list(actual_episodes)
    assert len(actual_episodes) == len(expected_episodes)
    for actual, expected in zip(actual_episodes, expected_episodes, strict=True):
        assert (actual.terminated, actual.level) == (expected.terminated, expected.level)
        np.testing.assert_array_equal(actual.actions, expected.actions, strict=True)
        np.testing.assert_array_equal(actual.rewards, expected.rewards, strict=True)
        assert actual.observations.keys() == expected.observations.keys()
        for name, frames in expected.observations.items():
            np.testing.assert_array_equal(actual.observations[name], frames, strict=True)


def list_episodes(dataset):
    return [dataset.get_episode(index) for index in range(len(dataset.steps.length))]


def write_with_tfds(directory, episodes, step, extra=None, name="theirs", splits=("train",)):
    """Writes an RLDS directory with TFDS's writer, and returns its path.

    `step` and `extra` map the names of step fields and episode fields to their TFDS features. Each
    episode is a dictionary with a column for each of `step` and a value for each of `extra`.
    """
    extra = extra or {}
    features = tfds.features.FeaturesDict({"steps": tfds.features.Dataset(step), **extra})
    identity = tfds.core.DatasetIdentity(name, tfds.core.Version("1.0.0"), str(directory), "tests")
    info = tfds.core.DatasetInfo(builder=identity, features=features)
    info.set_file_format("tfrecord")
    examples = [
        {
            "steps": [
                {key: episode[key][row] for key in step} for row in range(len(episode["action"]))
            ],
            **{key: episode[key] for key in extra},
        }
        for episode in episodes
    ]
    directory.mkdir(parents=True, exist_ok=True)
    writer = tfds.core.SequentialWriter(info, max_examples_per_shard=2)
    writer.initialize_splits(list(splits))
    writer.add_examples(dict.fromkeys(splits, examples))
    writer.close_all()
    return directory


@contextlib.contextmanager
def simulate_full_disk(max_file_bytes):
    """Makes writes fail once any file reaches `max_file_bytes` bytes."""
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
