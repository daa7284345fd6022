import itertools
import re

import gin
import numpy as np
import pytest
import tensorflow as tf

from offline_rep import InputError, configure, load_agent, train
from offline_rep.core.batch import SequenceSpec
from offline_rep.data.sampler import Sampler
from offline_rep.runs.checkpoint import hash_weights
from offline_rep.training.offline.phase_cache import PhaseCache
from offline_rep.training.offline.phases import Phase
from offline_rep.training.offline.precompute import make_feature_sampler
from offline_rep.training.offline.traced_function import TracedFunction
from offline_rep.training.state import TrainingState
from tests.support.agents import make_random_dataset, make_small_agent


@pytest.fixture
def train_run(run_options, tmp_path, capsys):
    """Returns a function that trains a new run, and returns its result and uncached phases."""
    run_directories = (tmp_path / str(index) for index in itertools.count())

    def train_with_bindings(*bindings, use_cache=True, **options):
        gin.clear_config()
        configure(gin_params=["encoder.mlp.hidden = (8,)", *bindings])
        options = run_options | {"eval_episodes": 0} | options
        result = train(next(run_directories), tmp_path / "shared" if use_cache else None, **options)
        # Only a phase that is trained shows a progress bar.
        *titles, last = dict.fromkeys(re.findall(r"Fitting the ([\w ]+)", capsys.readouterr().err))
        assert last == "learner"
        return result, titles

    return train_with_bindings


@pytest.mark.slow
def test_cached_phases_are_trained_once_and_give_identical_results(train_run):
    options = {"objective": "gsf", "mode": "frozen", "learner": "fisher_brc"}
    assert train_run(**options | {"learner": "bc"})[1] == ["task critics", "objective"]
    assert train_run(learner="fisher_brc")[1] == ["behavior model"]
    actual, trained_phases = train_run(**options)
    expected, _ = train_run(**options, use_cache=False)
    assert trained_phases == []
    assert actual["weights_sha256"] == expected["weights_sha256"]
    assert actual["metrics"] == expected["metrics"]


@pytest.mark.slow
def test_phase_is_retrained_exactly_when_its_inputs_change(train_run):
    both = ["task critics", "objective"]
    cases = [
        ("", {}, both),
        ("cql.target_rate = 0.5", {"learner": "cql", "n_step": 2, "num_updates": 3}, []),
        ("gsf.weight = 0.5", {}, ["objective"]),
        ("gsf.num_bins = 3", {}, ["objective"]),
        ("gsf.target_rate = 0.5", {}, both),
        ("adam.learning_rate = 0.01", {}, both),
        ("Agent.discount = 0.5", {}, both),
        ("Agent.objective_sampling = @prioritized()", {}, ["objective"]),
        ("", {"seed": 1}, both),
        ("", {"batch_size": 4}, both),
        ("", {"pretrain_updates": 4}, both),
        ("", {"reward_field": "discount"}, both),
    ]
    for binding, overrides, expected in cases:
        options = {"objective": "gsf", "mode": "finetune", "learner": "bc"} | overrides
        assert train_run(binding, **options)[1] == expected, (binding, overrides)


def test_run_with_only_cached_phases_saves_their_weights(run_options, tmp_path):
    options = run_options | {"objective": "icm", "mode": "frozen", "num_updates": 0}
    for name in ("first", "second"):
        result = train(tmp_path / name, tmp_path / "shared", **options, eval_episodes=0)
        assert hash_weights(load_agent(tmp_path / name).get_weights()) == result["weights_sha256"]


def test_resumed_phase_is_trained_and_leaves_the_cache_entry_unchanged(tmp_path):
    def run_phase(trained_value, is_resumed):
        variable, state = tf.Variable(0.0), TrainingState(phase_cache_key="key")

        def train_phase():
            variable.assign(trained_value)
            return {}

        phase = Phase("objective", 1, "encoder", ())
        PhaseCache(tmp_path).load_or_train(phase, {"0": variable}, state, train_phase, is_resumed)
        return float(variable)

    assert run_phase(1.0, is_resumed=False) == 1
    assert run_phase(2.0, is_resumed=True) == 2
    assert run_phase(3.0, is_resumed=False) == 1


def compute_loop_key(body):
    function = tf.function(lambda values: tf.foldl(body, values), autograph=False)
    return TracedFunction(function, tf.zeros(3)).compute_cache_key()


def test_cache_key_depends_on_loop_body():
    def compute_key(factor):
        return compute_loop_key(lambda total, value: total * factor + value)

    assert compute_key(2.0) == compute_key(2.0) != compute_key(3.0)


def test_cache_key_differs_for_py_function():
    def negate_in_python(total, value):
        return tf.reshape(tf.numpy_function(np.negative, [total], tf.float32), [])

    function = tf.function(lambda values: tf.foldl(negate_in_python, values), autograph=False)
    traced = TracedFunction(function, tf.zeros(3))
    assert traced.compute_cache_key() != traced.compute_cache_key()
    assert compute_loop_key(negate_in_python) != compute_loop_key(negate_in_python)


def test_stored_features_equal_the_encoded_frame_stacks(tmp_path):
    dataset = make_random_dataset(count=90).select(np.arange(3, 90))
    agent = make_small_agent(dataset, frame_stack=2)
    sequence_spec, batch_size = SequenceSpec(3, (0, 3), frame_stack=2), 4096
    assert batch_size > 8 * len(dataset.steps)  # So the batch has practically every transition.
    sampler = make_feature_sampler(
        agent, dataset, ["encoder"], tmp_path, sequence_spec, batch_size, seed=0
    )
    batch, frames = sampler(0), Sampler(dataset, sequence_spec, batch_size, 0)(0).observation
    assert not batch.observation and list(batch.features) == [0, 3]
    for offset, features in batch.features.items():
        np.testing.assert_allclose(features["encoder"], agent.encode(frames[offset]), atol=1e-5)


def test_training_on_stored_features_equals_training_on_frames(run_options, tmp_path):
    options = run_options | {"mode": "frozen", "learner": "fisher_brc", "eval_episodes": 0}
    actual = train(tmp_path / "stored", **options, store_features=True)["metrics"]
    expected = train(tmp_path / "frames", **options, store_features=False)["metrics"]
    assert actual == pytest.approx(expected, rel=1e-3, abs=1e-6)
    assert not (tmp_path / "stored" / "work").exists()
    assert load_agent(tmp_path / "stored").act(np.zeros((1, 5), np.float32)).shape == (1, 1)


@pytest.mark.parametrize("overrides", [{"num_augmentations": 2}, {"pretrain_updates": 0}])
def test_stored_features_are_rejected_when_frames_are_needed(overrides, run_options, tmp_path):
    with pytest.raises(InputError, match="`store_features=False`"):
        train(tmp_path, **run_options | overrides, mode="frozen", learner="fisher_brc")
