from offline_rep.core.specs import ActionSpace, DataSpec, Field


def test_data_spec_round_trips_through_stored_keys():
    action_space = ActionSpace(branches=(2,), low=(-1.0,), high=(3.0,), mirrored=(1, 0))
    spec = DataSpec({"pixels": Field((4, 5, 3), "uint8")}, action_space, num_levels=7)
    stored = {
        "observation": {"pixels": [[4, 5, 3], "uint8"]},
        "action_space": {"branches": [2], "low": [-1.0], "high": [3.0], "mirrored": [1, 0]},
        "num_levels": 7,
    }
    assert spec.to_json() == stored
    assert DataSpec.from_json(stored) == spec
