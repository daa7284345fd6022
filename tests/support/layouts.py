"""Writes episodes in each importable layout, using the layout's library where there is one."""

import functools
import io
import itertools
import tarfile
import tempfile
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pytest
import tensorflow_datasets as tfds
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from offline_rep.core.episode import Episode
from offline_rep.utils.errors import InputError
from offline_rep.workflows.importing import import_dataset, read_source
from tests.support.python311 import call_python311
from tests.support.storage import write_with_tfds

MAZE = "procgen/maze"


def make_episodes(lengths=(3, 1, 4), terminated=(True, True, False), shape=(64, 64, 3), width=None):
    """Returns random episodes on levels 10, 11 and so on.

    Actions are continuous if `width` is given. Otherwise they are below 9, so that they do not
    reveal that Procgen has 15.
    """
    rng = np.random.default_rng(0)
    episodes = []
    for level, (length, is_terminated) in enumerate(zip(lengths, terminated, strict=True), 10):
        if len(shape) > 1:
            frames = rng.integers(256, size=(length + 1, *shape), dtype=np.uint8)
        else:
            frames = rng.normal(size=(length + 1, *shape)).astype(np.float32)
        actions = rng.uniform(-1, 1, (length, width)) if width else rng.integers(9, size=length)
        actions = actions.reshape(length, -1).astype(np.float32)
        rewards = rng.normal(size=length).astype(np.float32)
        episodes.append(Episode({"observation": frames}, actions, rewards, is_terminated, level))
    return episodes


def get_frames(episode):
    return episode.observations["observation"]


def read_episodes(source, **options):
    return list(read_source(source, **options).episodes)


def assert_imported_episodes(actual_episodes, expected_episodes, last_frames=True):
    """Compares everything but levels. With `last_frames=False`, those must have been dropped."""
    for actual, expected in zip(actual_episodes, expected_episodes, strict=True):
        assert actual.observations.keys() == expected.observations.keys()
        frame_count = len(expected) + 1 if last_frames else len(expected)
        for name, frames in expected.observations.items():
            assert actual.observations[name].dtype == frames.dtype
            assert np.array_equal(actual.observations[name], frames[:frame_count])
        assert np.array_equal(actual.actions, expected.actions)
        assert np.array_equal(actual.rewards, expected.rewards)
        assert actual.terminated == expected.terminated


def assert_import_fails(source, pattern, **options):
    """Asserts that the error is one line that matches `pattern`, and that nothing is written."""
    with tempfile.TemporaryDirectory() as directory:
        with pytest.raises(InputError, match=pattern) as error_info:
            import_dataset(source, Path(directory, "rlds"), **options)
        assert "\n" not in str(error_info.value)
        assert not list(Path(directory).iterdir())


def _to_stored_actions(episode):
    """Returns actions as other libraries store them: integer scalars, or float vectors."""
    return episode.actions if episode.actions.shape[1] > 1 else episode.actions[:, 0].astype(int)


def _make_last_step_mask(episode):
    return np.arange(len(episode)) == len(episode) - 1


def make_gen_dgrl_arrays(episode, dtype=np.uint8):
    frames = get_frames(episode).copy()
    frames[-1] = 7  # The next episode's first frame.
    return {
        "observations": frames.transpose(0, 3, 1, 2).astype(dtype),
        "actions": episode.actions.astype(np.int64),
        "rewards": episode.rewards[:, None],
        "dones": _make_last_step_mask(episode).astype(np.float32),
    }


def write_gen_dgrl(directory, episodes, pickled=False):
    directory.mkdir(parents=True, exist_ok=True)
    for index, episode in enumerate(episodes):
        name = f"20230329T085223_{index}_{len(episode)}_{episode.level}_{episode.rewards.sum():.2f}"
        if pickled:
            np.save(directory / f"{name}.npy", make_gen_dgrl_arrays(episode))
        else:
            np.savez(directory / f"{name}.npz", **make_gen_dgrl_arrays(episode, np.float32))
    return directory


def write_archive(path, directory, prefix=None):
    """Stores the files of `directory` under `prefix`, which defaults to the directory's name."""
    compression = {"mode": "w:xz", "preset": 0} if path.suffix == ".xz" else {"mode": "w"}
    with tarfile.open(path, **compression) as archive:
        for file in sorted(directory.iterdir()):
            member = tarfile.TarInfo(f"{prefix or directory.name}/{file.name}")
            member.size = file.stat().st_size
            archive.addfile(member, io.BytesIO(file.read_bytes()))
    return path


def make_flat_arrays(episodes):
    tables = [
        {
            "observations": get_frames(episode)[:-1],
            "next_observations": get_frames(episode)[1:],
            "actions": _to_stored_actions(episode),
            "rewards": episode.rewards,
            "terminals": _make_last_step_mask(episode) & episode.terminated,
            "timeouts": _make_last_step_mask(episode) & (not episode.terminated),
        }
        for episode in episodes
    ]
    return _concatenate_tables(tables)


def _concatenate_tables(tables):
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def write_hdf5(path, arrays, **overrides):
    """An override of None omits that array."""
    with h5py.File(path, "w") as file:
        for name, array in (arrays | overrides).items():
            if array is not None:
                file[name] = array
    return path


def write_d4rl(path, episodes):
    return write_hdf5(path, make_flat_arrays(episodes))


def _make_v_d4rl_columns(episode):
    """Row t holds the action, reward and discount that led to frame t."""
    actions = _to_stored_actions(episode)
    return {
        "action": np.concatenate([np.zeros_like(actions[:1]), actions]),
        "reward": np.r_[0, episode.rewards].astype(np.float32),
        "discount": np.r_[np.ones(len(episode)), not episode.terminated],
    }


def write_v_d4rl_npz(directory, episodes, has_is_terminal=True):
    directory.mkdir()
    for index, episode in enumerate(episodes):
        arrays = {"image": get_frames(episode), **_make_v_d4rl_columns(episode)}
        if has_is_terminal:
            arrays["is_terminal"] = arrays["discount"] == 0
        np.savez(directory / f"2022010{index}T000000-ffffffff-{len(episode)}.npz", **arrays)
    return directory


def write_v_d4rl_hdf5(directory, episodes, rows_per_shard=1):
    directory.mkdir()
    tables = [
        {
            "observation": get_frames(episode).transpose(0, 3, 1, 2),
            "step_type": np.r_[0.0, np.ones(len(episode) - 1), 2],
            **_make_v_d4rl_columns(episode),
        }
        for episode in episodes
    ]
    columns = _concatenate_tables(tables)
    for index, start in enumerate(range(0, len(columns["reward"]), rows_per_shard)):
        shard = {name: column[start : start + rows_per_shard] for name, column in columns.items()}
        write_hdf5(directory / f"shard_{index}_reward_{90 - index}.hdf5", shard)
    return directory


def write_minari(directory, episodes, data_format="hdf5", spaces=None, to_nested=None, jpeg=False):
    """`to_nested` maps an episode to its (observations, actions) in the two `spaces`."""
    frames, width = get_frames(episodes[0]), episodes[0].actions.shape[1]
    # Minari compresses any Box from 0 to 255 as JPEG, so uncompressed frames need another bound.
    has_raw_images = frames.ndim == 4 and not jpeg
    low, high = (0, 255 if jpeg else 254) if frames.ndim == 4 else (-np.inf, np.inf)
    spaces = spaces or (
        gymnasium.spaces.Box(low, high, frames.shape[1:], frames.dtype),
        gymnasium.spaces.Box(-1, 1, (width,)) if width > 1 else gymnasium.spaces.Discrete(15),
    )
    directory.mkdir(parents=True)
    buffers = []
    for episode in episodes:
        observations, actions = (
            to_nested(episode) if to_nested else (get_frames(episode), _to_stored_actions(episode))
        )
        buffers.append(
            EpisodeBuffer(
                observations=observations,
                actions=actions,
                rewards=episode.rewards,
                terminations=_make_last_step_mask(episode) & episode.terminated,
                truncations=_make_last_step_mask(episode) & (not episode.terminated),
                infos={"level_seed": [episode.level] * (len(episode) + 1)},
            )
        )
    MinariStorage.new(directory / "data", *spaces, data_format=data_format).update_episodes(buffers)
    if has_raw_images and data_format == "hdf5":  # As Minari wrote them before 0.5.3.
        with h5py.File(directory / "data" / "main_data.hdf5", "a") as file:
            for index, episode in enumerate(episodes):
                del file[f"episode_{index}/observations"]
                file[f"episode_{index}/observations"] = get_frames(episode)
    return directory


def write_foreign_rlds(directory, episodes, convert_frames=np.asarray, level_field=None):
    """Uses TFDS's writer. `convert_frames` can change the frames' shape or dtype."""

    def to_steps(episode):
        actions, is_last = _to_stored_actions(episode), np.arange(len(episode) + 1) == len(episode)
        return {
            "observation": convert_frames(get_frames(episode)),
            "action": np.concatenate([actions, np.zeros_like(actions[:1])]),
            "reward": np.r_[episode.rewards, 0].astype(np.float32),
            "is_first": is_last[::-1],
            "is_last": is_last,
            "is_terminal": is_last & episode.terminated,
        }

    step_features = {
        name: tfds.features.Tensor(shape=column.shape[1:], dtype=column.dtype.type)
        for name, column in to_steps(episodes[0]).items()
    }
    episode_features = {level_field: np.int64} if level_field else {}
    records = [
        to_steps(episode) | dict.fromkeys(episode_features, episode.level) for episode in episodes
    ]
    return write_with_tfds(directory, records, step_features, episode_features)


def write_robot_rlds(directory):
    """Writes two cameras and a state vector, as in the Bridge dataset."""
    image = tfds.features.Image(shape=(8, 8, 3))
    vector = tfds.features.Tensor(shape=(7,), dtype=np.float32)
    step_features = {
        "observation": {"image_0": image, "image_1": image, "state": vector},
        "action": vector,
    }
    frame, state = np.ones((8, 8, 3), np.uint8), np.ones(7, np.float32)
    observation = {"image_0": frame, "image_1": frame, "state": state}
    record = {"observation": [observation] * 9, "action": [state] * 9}
    return write_with_tfds(directory, [record], step_features)


def make_driver_steps(episodes):
    """Returns a TF-Agents driver's (time step, action, next time step), including boundaries."""
    from tf_agents.trajectories import time_step  # It is slow to import, and few tests need it.

    time_steps, actions = [], []
    for episode in episodes:
        frames = get_frames(episode)
        time_steps.append(time_step.restart(frames[0]))
        time_steps += [
            # `transition` would reject the NaN reward that a test of bad input needs.
            time_step.transition(frame, 0.0)._replace(reward=np.asarray(reward))
            for frame, reward in zip(frames[1:-1], episode.rewards[:-1], strict=True)
        ]
        make_last_step = time_step.termination if episode.terminated else time_step.truncation
        time_steps.append(make_last_step(frames[-1], episode.rewards[-1]))
        actions += [*_to_stored_actions(episode), _to_stored_actions(episode)[0]]
    pairs = itertools.pairwise([*time_steps, time_steps[0]])
    return [(before, action, after) for (before, after), action in zip(pairs, actions, strict=True)]


def write_tf_agents(path, steps, kind="trajectory", bounded=True, **observer_options):
    """Writes a result of `make_driver_steps`. `kind` is 'trajectory', 'transition' or 'tuple'."""
    rows = [(*before, action, *after) for before, action, after in steps]
    options = {"kind": kind, "bounded": bounded, "observer_options": observer_options}
    columns = map(np.stack, zip(*rows, strict=True))
    call_python311("write_tf_agents", *columns, path=str(Path(path).absolute()), **options)
    return path


def write_tf_agents_episodes(path, episodes, **options):
    return write_tf_agents(path, make_driver_steps(episodes), **options)


# Each takes (path, episodes), and preserves every last frame. gen_dgrl's layout cannot.
LAYOUT_WRITERS = {
    "d4rl": write_d4rl,
    "minari_hdf5": write_minari,
    "minari_arrow": functools.partial(write_minari, data_format="arrow"),
    "minari_parquet": functools.partial(write_minari, data_format="parquet"),
    "trajectory": write_tf_agents_episodes,
    "transition": functools.partial(write_tf_agents_episodes, kind="transition"),
    "transition_tuple": functools.partial(write_tf_agents_episodes, kind="tuple"),
    "v_d4rl_npz": write_v_d4rl_npz,
    "v_d4rl_old_npz": functools.partial(write_v_d4rl_npz, has_is_terminal=False),
    "v_d4rl_hdf5": write_v_d4rl_hdf5,
    "v_d4rl_one_shard": functools.partial(write_v_d4rl_hdf5, rows_per_shard=100),
}
