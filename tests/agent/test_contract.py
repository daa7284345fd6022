"""The contract that every combination of an objective and a learner must satisfy."""

import dataclasses

import numpy as np
import pytest

from offline_rep.agent.agent import TRAIN_TARGETS
from offline_rep.data.dataset import Dataset
from offline_rep.data.prefetch import sample_batches
from offline_rep.learners import LEARNERS
from offline_rep.objectives import OBJECTIVES
from offline_rep.runs import checkpoint
from tests.support.agents import (
    SPACES,
    copy_weights,
    find_changed_weights,
    make_random_dataset,
    make_random_episodes,
    make_small_agent,
    sample_batch,
)

# These pairs test each objective with all four kinds of action space.
ACTION_KINDS = {
    "bc": "hybrid",
    "bcq": "continuous",
    "cql": "discrete",
    "dqn": "branched",
    "fisher_brc": "discrete",
    "iql": "branched",
    "ppo": "discrete",
    "sac": "continuous",
}
ALL_OBJECTIVES = ["none", *OBJECTIVES.list_names()]
QUICK_CASES = {("none", "bc"), ("gsf", "cql"), ("spr", "iql"), ("pse", "sac")}


def make_annotations(learner, dataset):
    names = ("log_prob", "value", "advantage") if learner == "ppo" else ()
    return {name: -np.abs(dataset.steps.reward) for name in names}


def make_single_frame_dataset(space):
    """Every episode is truncated to one frame, so no window has a next frame or a TD target."""
    episodes = [
        dataclasses.replace(
            episode.truncate(1),
            observations={"observation": episode.observations["observation"][:1]},
            terminated=False,
        )
        for episode in make_random_episodes(space)
    ]
    return Dataset.from_episodes(episodes, space)


@pytest.mark.parametrize(
    ("objective", "learner"),
    [
        pytest.param(
            objective,
            learner,
            marks=() if (objective, learner) in QUICK_CASES else pytest.mark.slow,
        )
        for objective in ALL_OBJECTIVES
        for learner in LEARNERS.list_names()
    ],
)
def test_combination_trains_and_resumes_exactly(objective, learner, tmp_path):
    space = SPACES[ACTION_KINDS[learner]]
    dataset, single_frame_dataset = make_random_dataset(space), make_single_frame_dataset(space)
    agent = make_small_agent(dataset, learner=learner, objective=objective)

    def make_batches(source, start=0):
        annotations = make_annotations(learner, source)
        return sample_batches(source, agent.window(), 8, 0, start, annotations)

    for train_target in TRAIN_TARGETS:
        before = copy_weights(agent)
        for source in (dataset, dataset, single_frame_dataset):
            metrics = agent.update_step(make_batches(source), train_target)
            assert np.isfinite(list(metrics.values())).all()
        changed_keys = find_changed_weights(agent, before)
        learner_changed = any(key.startswith(f"heads/{learner}/") for key in changed_keys)
        assert learner_changed == (train_target != "encoder")
        assert bool(changed_keys) == (train_target != "encoder" or objective != "none")
    assert all(np.isfinite(value).all() for value in copy_weights(agent).values())

    checkpoint.save_checkpoint(tmp_path / "saved", agent.get_state(), {})
    agent.update_step(make_batches(dataset, 5), "both")
    expected = checkpoint.hash_weights(agent.get_state())
    for variable in agent.get_state().values():
        variable.assign(np.ones(variable.shape, variable.dtype.name))
    checkpoint.restore_checkpoint(tmp_path / "saved", agent.get_state())
    agent.update_step(make_batches(dataset, 5), "both")
    assert checkpoint.hash_weights(agent.get_state()) == expected
    assert agent.update_on_batch.experimental_get_tracing_count() == len(TRAIN_TARGETS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "objective", "action_kind"),
    [("bc", objective, "hybrid") for objective in ALL_OBJECTIVES]
    + [("ppo", "none", "hybrid")],  # The offline learners are in tests/learners.
)
def test_method_under_xla_matches_uncompiled_update(learner, objective, action_kind):
    dataset = make_random_dataset(SPACES[action_kind])
    agent = make_small_agent(dataset, learner=learner, objective=objective, jit_compile=True)
    reference = make_small_agent(dataset, learner=learner, objective=objective, jit_compile=False)
    batch = sample_batch(dataset, agent.window(), annotations=make_annotations(learner, dataset))
    actual, expected = agent.update_on_batch(batch), reference.update_on_batch(batch)
    for name in (name for name in expected if name.endswith(("loss", "norm"))):
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-2, atol=1e-5, err_msg=name)
