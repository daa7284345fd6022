import ctypes.util
import subprocess
import sys

import numpy as np
import pytest

from offline_rep import InputError, TfAgentsEnvironment
from offline_rep.envs import dmc
from offline_rep.envs.episode_runner import run_episodes
from offline_rep.envs.factory import make_environment
from offline_rep.evaluation.random_policy import make_random_policy
from tests.support.toy_environments import MATCH_ACTION_SPACES


def collect_episodes(name, levels, policy=None, max_length=None, **options):
    environment = make_environment(name, **options)
    policy = policy or make_random_policy(environment.spec.action_space, 0)
    max_lengths = None if max_length is None else np.full(len(levels), max_length)
    return list(run_episodes(environment, policy, levels, max_lengths=max_lengths))


def make_constant_policy(action):
    return lambda inputs: np.full((len(inputs.episodes), 1), action, np.float32)


def test_action_repeat_sums_rewards_and_stops_at_time_limit():
    policy = make_constant_policy(0.5)
    (single,) = collect_episodes("dmc/cartpole-swingup", [7], policy, pixels=False, action_repeat=1)
    (triple,) = collect_episodes("dmc/cartpole-swingup", [7], policy, pixels=False, action_repeat=3)
    assert (len(single.rewards), len(triple.rewards), triple.terminated) == (1000, 334, False)
    expected = np.add.reduceat(single.rewards, np.arange(0, 1000, 3))
    np.testing.assert_allclose(triple.rewards, expected, rtol=1e-5)
    states = single.observations["observation"][[*range(0, 1000, 3), 1000]]
    np.testing.assert_array_equal(triple.observations["observation"], states)


@pytest.mark.slow
def test_dmc_tasks_all_give_finite_states():
    for task in dmc.list_tasks():
        (episode,) = collect_episodes(f"dmc/{task}", [0], max_length=1, pixels=False)
        assert np.isfinite(episode.observations["observation"]).all(), task


@pytest.mark.skipif(not ctypes.util.find_library("EGL"), reason="needs EGL")
def test_dmc_frames_depend_on_seed_and_time():
    options = {
        "policy": make_constant_policy(0.5),
        "max_length": 3,
        "image_size": 32,
        "action_repeat": 8,
    }
    first, second, repeated = (
        episode.observations["observation"]
        for episode in collect_episodes("dmc/pendulum-swingup", [1, 2, 1], **options)
    )
    assert first.shape == (4, 32, 32, 3) and first.dtype == np.uint8
    assert np.array_equal(first, repeated) and not np.array_equal(first, second)
    assert not np.array_equal(first[0], first[-1])


@pytest.mark.parametrize(
    ("name", "terminated"), [("CartPole-v1", True), ("Pendulum-v1", False), ("Cue-v0", True)]
)
def test_gym_episode_is_seeded_and_reports_termination(name, terminated):
    episodes = collect_episodes(f"gym/{name}", [5, 7, 5, 1], make_constant_policy(0))
    first, *others = (episode.observations["observation"] for episode in episodes)
    assert np.array_equal(first, others[1])
    assert not all(np.array_equal(first, other) for other in others)
    assert {episode.terminated for episode in episodes} == {terminated}


@pytest.mark.parametrize("kind", MATCH_ACTION_SPACES)
def test_gym_spaces_convert_to_data_spec(kind):
    spec = make_environment(f"gym/Match_{kind}-v0").spec
    assert spec.action_space.kind == kind
    assert {name: field.shape for name, field in spec.observation.items()} == {
        "noise": (2,),
        "side": (2,),
    }
    episodes = collect_episodes(f"gym/Match_{kind}-v0", range(50))
    assert 0 < np.mean([episode.rewards for episode in episodes]) < 0.5


@pytest.mark.parametrize(
    "stored",
    [
        {"name": "procgen/maze", "difficulty": "hard", "backgrounds": False, "single_theme": True},
        {"name": "dmc/walker-run", "pixels": False, "action_repeat": 3, "image_size": 32},
        {"name": "gym/CartPole-v1"},
    ],
    ids=["procgen", "dmc", "gym"],
)
def test_environment_round_trips_through_stored_keys(stored):
    assert make_environment(**stored).to_json() == stored


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("dmc/cartpole-swing", {}, "cartpole-swingup"),
        ("gym/CartPol-v1", {}, "CartPol"),
        ("gym/Endless-v0", {}, "max_episode_steps"),
        ("gym/module:Custom-v0", {}, "import MODULE"),
        ("gym/CartPole-v1", {"difficulty": "hard"}, "no setting `difficulty`"),
        ("procgen/maze", {"action_repeat": 2}, "no setting `action_repeat`"),
        ("atari/pong", {}, "gym/ID"),
    ],
)
def test_make_environment_rejects_invalid_name_or_option(name, options, message):
    with pytest.raises(InputError, match=message):
        make_environment(name, **options)


@pytest.mark.parametrize("name", ["procgen/fruitbot", "gym/Pendulum-v1", "gym/Match_branched-v0"])
def test_tf_agents_environment_passes_validation(name):
    from tf_agents.environments.utils import validate_py_environment

    environment = TfAgentsEnvironment(name, "validation")
    validate_py_environment(environment, episodes=2)
    assert 200 <= environment.get_info()["level"] < 250


@pytest.mark.slow
def test_procgen_loads_after_gym_imports_envpool():
    program = (
        "from offline_rep.envs.factory import make_environment as make;"
        "make('gym/CartPole-v1'); make('procgen/maze').make_vector_env([0])"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_tf_agents_discount_is_one_at_time_limit():
    environment = TfAgentsEnvironment("gym/Clock-v0")
    environment.reset()
    steps = [environment.step(action) for action in (0, 0, 0, 0, 1)]
    assert [int(step.step_type) for step in steps] == [1, 1, 2, 0, 2]
    assert (steps[2].discount, steps[4].discount) == (1, 0)
