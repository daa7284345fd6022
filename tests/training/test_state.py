import dataclasses
import json

from offline_rep.training.state import TrainingState

STORED_STATE = {
    "updates": 1,
    "steps": 2,
    "fraction": 0.3,
    "training_seconds": 4.0,
    "timed_updates": 5,
    "timed_seconds": 6.0,
    "devices": ["cpu"],
    "metrics": {"bc/loss": 7.0},
    "curve": [{"step": 8, "train": 9.0}],
    "phase_start_seconds": 10.0,
    "phase_cache_key": "abc",
    "updates_owed": 0.11,
    "objective_updates_owed": 0.12,
    "reward_moments": [13.0, 14.0],
}


def test_stored_keys_round_trip():
    state = TrainingState.from_json(STORED_STATE)
    assert json.loads(json.dumps(state.to_json())) == STORED_STATE
    assert len(dataclasses.fields(state)) == len(STORED_STATE)


def test_stored_keys_load_into_their_renamed_fields():
    state = TrainingState.from_json(STORED_STATE)
    assert (state.update_count, state.step_count, state.completed_fraction) == (1, 2, 0.3)
    assert (state.learner_update_budget, state.objective_update_budget) == (0.11, 0.12)
    assert list(state.return_moments) == [13, 14]


def test_version_1_record_has_unknown_device_and_no_cache_key():
    stored = {"updates": 3, "phase": {"seconds_before": 1.0, "name": "abc"}}
    assert TrainingState.from_json(stored) == TrainingState(update_count=3, devices=["unknown"])
