"""Reading RLDS datasets that TFDS wrote."""

import json

import numpy as np
import pytest
import tensorflow_datasets as tfds

from offline_rep.core.episode import Episode, EpisodeSource
from offline_rep.core.specs import ActionSpace
from offline_rep.data.loading import open_dataset, open_source
from offline_rep.data.options import RldsFields
from offline_rep.data.rlds.writer import write_rlds
from offline_rep.envs.factory import make_environment
from offline_rep.utils.errors import InputError
from tests.support.storage import write_with_tfds

STEP_FEATURES = {
    "observation": tfds.features.Tensor(shape=(1,), dtype=np.float32),
    "action": np.int64,
    "reward": np.float32,
    "discount": np.float32,
    "is_first": np.bool_,
    "is_last": np.bool_,
    "is_terminal": np.bool_,
}
TERMINAL = {"is_terminal": [False, False, True]}
UNFINISHED = {"is_last": [False] * 3}


def make_steps(**overrides):
    """Returns the RLDS steps of two transitions that end in a timeout."""
    return {
        "observation": [[1.0], [2.0], [3.0]],
        "action": [1, 2, 0],
        "reward": [5.0, 6.0, 0.0],
        "discount": [1.0, 1.0, 0.0],
        "is_first": [True, False, False],
        "is_last": [False, False, True],
        "is_terminal": [False] * 3,
    } | overrides


def write_dataset(
    directory, episodes, step_features=STEP_FEATURES, episode_features=None, **options
):
    return write_with_tfds(directory, episodes, step_features, episode_features, **options)


def read_episodes(directory, **fields):
    return list(open_source(directory, RldsFields(**{"num_actions": 9, **fields})).episodes)


def summarize_episode(episode):
    return episode.rewards.tolist(), episode.num_frames, episode.terminated


def test_final_row_is_inferred_from_step_flags(tmp_path):
    cases = [
        (make_steps(), ([5, 6], 3, False)),
        (make_steps(action=[1, 2, -1], reward=[5, 6, np.nan]), ([5, 6], 3, False)),
        (make_steps(**TERMINAL), ([5, 6], 2, True)),  # A terminal observation may be a dummy.
        (make_steps(observation=[[1.0], [2.0], [0.0]]), ([5, 6], 2, False)),
        (
            make_steps(**UNFINISHED),
            ([5, 6], 3, False),
        ),  # As EnvLogger flushes an interrupted episode.
        (make_steps(**UNFINISHED, action=[1, 2, 3], reward=[5, 6, 7]), ([5, 6, 7], 3, False)),
        (make_steps(is_terminal=[False, True, True], reward=[5, 0, 0]), ([5], 1, True)),
    ]
    actual = read_episodes(write_dataset(tmp_path, [episode for episode, _ in cases]))
    assert [summarize_episode(episode) for episode in actual] == [expected for _, expected in cases]
    assert actual[0].observations["observation"].tolist() == [[1], [2], [3]]
    assert actual[0].actions.tolist() == [[1], [2]]


def test_reward_in_final_row_requires_final_row_option(tmp_path):
    write_dataset(tmp_path, [make_steps(**TERMINAL, reward=[0, 0, 1])])
    with pytest.raises(InputError, match=r"tfrecord-00000.*, record 0: .*`final_row='step'`"):
        read_episodes(tmp_path)
    assert summarize_episode(read_episodes(tmp_path, final_row="step")[0]) == ([0, 0, 1], 3, True)
    assert summarize_episode(read_episodes(tmp_path, final_row="observation")[0]) == (
        [0, 0],
        3,
        True,
    )
    assert summarize_episode(read_episodes(tmp_path, final_row="dummy")[0]) == ([0, 0], 2, True)


def test_d4rl_last_observation_is_dropped(tmp_path):
    [episode] = read_episodes(write_dataset(tmp_path, [make_steps()], name="d4rl_mujoco_hopper"))
    assert summarize_episode(episode) == ([5, 6], 2, False)


def test_discount_marks_termination_without_is_terminal(tmp_path):
    step_features = {
        name: feature for name, feature in STEP_FEATURES.items() if name != "is_terminal"
    }
    actual = read_episodes(
        write_dataset(tmp_path, [make_steps(), make_steps(discount=[1, 0, 0])], step_features)
    )
    assert [summarize_episode(episode) for episode in actual] == [
        ([5, 6], 3, False),
        ([5, 6], 2, True),
    ]


def test_invalid_and_empty_episodes_are_dropped(tmp_path):
    single_row = {name: column[-1:] for name, column in make_steps().items()}
    episodes = [
        make_steps(invalid=True, seed=1),
        single_row | {"invalid": False, "seed": 2},
        {name: [] for name in STEP_FEATURES} | {"invalid": False, "seed": 3},
        make_steps(invalid=False, seed=4),
    ]
    write_dataset(tmp_path, episodes, STEP_FEATURES, {"invalid": np.bool_, "seed": np.int32})
    assert [episode.level for episode in read_episodes(tmp_path, level_field="seed")] == [4]
    with pytest.raises(InputError, match=r"Unknown `level_field` 'sed'\. Did you mean 'seed'"):
        read_episodes(tmp_path, level_field="sed")


def test_record_with_several_episodes_is_rejected(tmp_path):
    with pytest.raises(InputError, match="several episodes"):
        read_episodes(write_dataset(tmp_path, [make_steps(is_first=[True, True, False])]))


def test_action_count_is_not_inferred_from_data(tmp_path):
    directory = write_dataset(tmp_path / "numbers", [make_steps()])
    with pytest.raises(InputError, match="Pass `num_actions`"):
        open_source(directory)
    assert open_source(directory, RldsFields(num_actions="9")).action_space == ActionSpace.discrete(
        9
    )
    with pytest.raises(InputError, match=r"action 2 at step 1 .* pass `num_actions`"):
        read_episodes(directory, num_actions=2)
    with pytest.raises(InputError, match="`num_actions` must be comma-separated integers"):
        read_episodes(directory, num_actions="many")
    step_features = STEP_FEATURES | {"action": tfds.features.ClassLabel(num_classes=7)}
    labeled_directory = write_dataset(tmp_path / "labels", [make_steps()], step_features)
    assert open_source(labeled_directory).action_space == ActionSpace.discrete(7)


def test_num_actions_marks_last_float_column_as_discrete(tmp_path):
    step_features = STEP_FEATURES | {"action": tfds.features.Tensor(shape=(2,), dtype=np.float32)}
    write_dataset(tmp_path, [make_steps(action=[[0.5, 2.0]] * 3)], step_features)
    source = open_source(tmp_path, RldsFields(num_actions=3))
    assert source.action_space == ActionSpace((3,), (-1,), (1,))


def test_nested_actions_form_hybrid_space(tmp_path):
    action = {"grip": np.int32, "move": tfds.features.Tensor(shape=(2,), dtype=np.float32)}
    actions = [{"grip": 1, "move": [0.5, 3.0]}] * 3
    write_dataset(tmp_path, [make_steps(action=actions)], STEP_FEATURES | {"action": action})
    with pytest.raises(InputError, match=r"action 3 at step 0 .* `action_low` and `action_high`"):
        read_episodes(tmp_path, num_actions=2)
    source = open_source(tmp_path, RldsFields(num_actions=2, action_high="1, 4"))
    assert source.action_space == ActionSpace((2,), (-1, -1), (1, 4))
    assert next(iter(source.episodes)).actions.tolist() == [[0.5, 3, 1]] * 2
    fields = RldsFields(action_field="action/move", action_low="0", action_high="4")
    assert open_source(tmp_path, fields).action_space == ActionSpace.continuous([0, 0], [4, 4])


def test_observation_fields_select_numeric_features(tmp_path):
    frame = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    observation = {
        "camera": {"top": tfds.features.Image()},
        "photo": tfds.features.Image(shape=(64, 64, 3), encoding_format="jpeg"),
        "speed": np.float32,
        "task": tfds.features.Text(),
    }
    values = {"camera": {"top": frame}, "photo": frame, "speed": 2.0, "task": "go"}
    write_dataset(
        tmp_path,
        [make_steps(observation=[values] * 3)],
        STEP_FEATURES | {"observation": observation},
    )
    dataset = open_dataset(tmp_path, fields=RldsFields(num_actions=3))
    shapes = {name: field.shape for name, field in dataset.spec.observation.items()}
    assert shapes == {"camera/top": (64, 64, 3), "photo": (64, 64, 3), "speed": (1,)}
    assert dataset.metadata == {"lossy_images": True}

    with pytest.raises(InputError, match="Choose among them with `observation_fields`"):
        open_source(tmp_path, RldsFields(env="procgen/maze"))
    dataset = open_dataset(
        tmp_path, None, RldsFields(env="procgen/maze", observation_fields="camera")
    )
    maze = make_environment("procgen/maze")
    assert dataset.metadata == {"environment": maze.to_json()}
    assert dataset.spec.observation == maze.spec.observation
    assert dataset.action_space == maze.spec.action_space
    np.testing.assert_array_equal(dataset.frames["observation"], [frame] * 3)
    with pytest.raises(InputError, match=r"Unknown `observation_fields` 'task'.*observation/speed"):
        read_episodes(tmp_path, observation_fields="speed, task")


def test_env_is_recorded_and_defines_action_space(tmp_path):
    frames = np.ones((3, 64, 64, 3), np.uint8)
    episode = Episode({"observation": frames}, np.zeros((2, 1)), np.zeros(2), True)
    write_rlds(EpisodeSource([episode], ActionSpace.discrete(9)), tmp_path / "plain")
    source = open_source(tmp_path / "plain", RldsFields(env="procgen/maze", difficulty="hard"))
    assert source.action_space.branches == (15,)
    assert source.metadata["environment"]["difficulty"] == "hard"

    write_rlds(source, tmp_path / "hard")
    for fields, pattern in [
        ({"env": "procgen/heist"}, "comes from procgen/maze, not from procgen/heist"),
        ({"difficulty": "easy"}, "comes from hard, not from easy"),
        ({"env": "procgen/maze", "num_actions": 9}, "Leave out `num_actions`"),
        ({"final_row": "step"}, "Leave out `final_row`"),
    ]:
        with pytest.raises(InputError, match=pattern):
            open_source(tmp_path / "hard", RldsFields(**fields))
    with pytest.raises(InputError, match="No `env` is given"):
        open_source(tmp_path / "plain", RldsFields(difficulty="hard"))


def test_ambiguous_split_or_version_must_be_named(tmp_path):
    write_dataset(tmp_path / "foreign" / "1.0.0", [make_steps()], splits=("a", "b"))
    with pytest.raises(InputError, match=r"Unknown `split` 'train'\. Choose from: a, b"):
        read_episodes(tmp_path)
    assert len(read_episodes(tmp_path, split="b")) == 1
    write_dataset(tmp_path / "foreign" / "2.0.0", [make_steps()], splits=("only",))
    with pytest.raises(InputError, match=r"Name one of: 1\.0\.0, 2\.0\.0"):
        read_episodes(tmp_path / "foreign")
    assert len(read_episodes(tmp_path / "foreign" / "2.0.0")) == 1


def test_unlisted_shard_is_rejected(tmp_path):
    path = write_dataset(tmp_path, [make_steps()] * 3) / "dataset_info.json"
    info = json.loads(path.read_text())
    del info["splits"][0]["shardLengths"][-1]
    path.write_text(json.dumps(info))
    with pytest.raises(InputError, match="tfrecord-00001 is not listed"):
        read_episodes(tmp_path)


def test_features_that_mismatch_records_are_rejected(tmp_path):
    path = write_dataset(tmp_path, [make_steps()]) / "features.json"
    path.write_text(path.read_text().replace("int64", "float32"))
    with pytest.raises(InputError, match=r"record 0 does not match .*steps/action") as error_info:
        read_episodes(tmp_path)
    assert "\n" not in str(error_info.value)
    path.write_text('{"features": 1}')
    with pytest.raises(InputError, match=r"cannot read features\.json"):
        read_episodes(tmp_path)


@pytest.mark.parametrize("split", ["train", "val"])
def test_bridge_dataset_matches_tfds(real_data, split):
    dataset = open_dataset(real_data / "rlds_bridge", fields=RldsFields(split=split))
    steps = dataset.steps
    assert (len(steps.length), len(steps), steps.terminated.sum()) == (25, 250, 0)
    assert not steps.returns.any()
    assert dataset.action_space.num_continuous == 7
    assert dataset.metadata["lossy_images"]
    builder = tfds.builder_from_directory(real_data / "rlds_bridge/bridge_dataset/1.0.0")
    record = next(iter(builder.as_dataset(split=split)))
    expected = next(record["steps"].batch(99).as_numpy_iterator())
    np.testing.assert_array_equal(dataset.get_episode(0).actions, expected["action"])
    for name, frames in expected["observation"].items():
        np.testing.assert_array_equal(dataset.get_episode(0).observations[name], frames)
