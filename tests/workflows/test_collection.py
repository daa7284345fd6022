import itertools

import numpy as np
import pytest
import tensorflow_datasets as tfds

from offline_rep import InputError, collect, open_dataset
from offline_rep.data.traces.trace import list_built_in_traces, read_trace
from offline_rep.envs.episode_runner import run_episodes
from offline_rep.envs.factory import make_environment
from offline_rep.envs.procgen import GAMES
from offline_rep.evaluation.random_policy import make_random_policy
from offline_rep.utils.files import load_arrays, save_arrays
from offline_rep.workflows.collection import explore_environment
from tests.support.cli import format_flags, start_cli, wait_until
from tests.support.python311 import call_python311

MIN_MEAN_RETURNS = {"bossfight": 3, "coinrun": 7, "fruitbot": 10, "starpilot": 10}
NO_OP_ACTION = 4.0


def select_no_op(inputs):
    return np.full((len(inputs.episodes), 1), NO_OP_ACTION)


def test_collected_dataset_opens_in_tfds_and_replays_exactly(fruitbot_dataset):
    environment, transition_count = make_environment("procgen/fruitbot"), 0
    for episode in tfds.as_numpy(tfds.builder_from_directory(fruitbot_dataset).as_dataset("train")):
        rows = list(episode["steps"])
        vector_env, env_ids = environment.make_vector_env([int(episode["level"])]), np.arange(1)
        assert episode["level"] < 200 and rows[0]["is_first"] and rows[-1]["is_last"]
        assert np.array_equal(
            vector_env.reset(env_ids).observation["observation"][0], rows[0]["observation"]
        )
        for row, next_row in itertools.pairwise(rows):
            step = vector_env.step(env_ids, np.array([[row["action"]]]))
            assert np.array_equal(step.observation["observation"][0], next_row["observation"])
            assert step.reward[0] == row["reward"]
            assert step.terminated[0] == next_row["is_terminal"] == (row["discount"] == 0)
        transition_count += len(rows) - 1
    assert transition_count == 500


def test_rlds_library_reads_and_transforms_dataset(fruitbot_dataset):
    steps = open_dataset(fruitbot_dataset).steps
    expected = np.column_stack([steps.length + 1, steps.returns, steps.length]).tolist()
    assert sorted(call_python311("transform_with_rlds", path=str(fruitbot_dataset))) == sorted(
        expected
    )


def test_trace_renders_same_dataset_and_verifies_checksums(fruitbot_dataset, tmp_path):
    collect("procgen/fruitbot", path := tmp_path / "random.trace", num_steps=500)
    assert open_dataset(path).fingerprint == open_dataset(fruitbot_dataset).fingerprint
    with pytest.raises(InputError, match="already exists"):
        collect("procgen/fruitbot", path)
    arrays = load_arrays(path)
    arrays["checksum"][1] ^= 1
    save_arrays(path, arrays)
    with pytest.raises(InputError, match=r"random\.trace, episode 1 .* checksum"):
        open_dataset(path)


def test_built_in_traces_total_under_4_mb():
    assert sum(path.stat().st_size for path in list_built_in_traces().values()) < 4_000_000


@pytest.mark.parametrize("game", MIN_MEAN_RETURNS)
def test_built_in_trace_is_complete_and_replays(game):
    trace = read_trace(list_built_in_traces()[f"{game}-medium"])
    assert len(trace.steps) == 500_000 and trace.environment.name == f"procgen/{game}"
    assert trace.steps.known_levels == list(range(200))
    assert trace.steps.returns.mean() >= MIN_MEAN_RETURNS[game]
    episode_indices = [0, 100, len(trace.checksums) - 1]
    lengths = [len(episode) for episode in trace.render(episode_indices).episodes]
    assert lengths == trace.steps.length[episode_indices].tolist()


def test_exploration_epsilon_decays_linearly():
    episodes = explore_environment(
        make_environment("procgen/fruitbot"), select_no_op, 8000, (0.9, 0.0), seed=0
    )
    actions_by_quarter = np.concatenate([episode.actions for episode in episodes]).reshape(4, -1)
    mean_epsilon = 0.9 * np.array([7, 5, 3, 1]) / 8
    expected = mean_epsilon * 14 / 15  # One uniform action in 15 is the no-op.
    actual = np.mean(actions_by_quarter != NO_OP_ACTION, axis=1)
    np.testing.assert_allclose(actual, expected, atol=0.08)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"initial_epsilon": 2}, "initial_epsilon"),
        ({"final_epsilon": -1}, "final_epsilon"),
        ({"checkpoints": [50]}, "`checkpoints` needs `policy`"),
    ],
)
def test_collect_rejects_invalid_options(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        collect("procgen/maze", tmp_path / "data", **options)


def test_timeout_is_not_terminal():
    (episode,) = run_episodes(make_environment("procgen/maze"), select_no_op, [0])
    assert (len(episode.rewards), episode.terminated) == (500, False)


@pytest.mark.slow
@pytest.mark.parametrize("game", GAMES)
def test_game_is_deterministic_and_differs_by_difficulty(game):
    frames = []
    for difficulty in ("easy", "hard", "easy"):
        environment = make_environment(f"procgen/{game}", difficulty=difficulty)
        policy = make_random_policy(environment.spec.action_space, 0)
        episodes = run_episodes(environment, policy, [1, 2, 3], max_lengths=np.full(3, 100))
        frames.append(np.concatenate([episode.observations["observation"] for episode in episodes]))
    assert frames[0].shape[1:] == (64, 64, 3)
    assert np.array_equal(frames[0], frames[2]) and not np.array_equal(frames[0], frames[1])


@pytest.mark.slow
def test_killed_collection_leaves_no_readable_dataset(tmp_path):
    output = tmp_path / "maze"
    with start_cli(
        "collect", *format_flags(env="procgen/maze", output=output, num_steps=10**7)
    ) as process:
        wait_until(
            lambda: any(path.stat().st_size > 10**5 for path in tmp_path.rglob("*")), process
        )
    for path in (output, tmp_path):
        with pytest.raises(InputError):
            open_dataset(path)
    collect("procgen/maze", output, num_steps=50)
    assert len(open_dataset(output).steps) == 50
    assert list(tmp_path.iterdir()) == [output]
