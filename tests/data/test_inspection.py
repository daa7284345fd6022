import dataclasses
import json

import numpy as np
import pytest
from PIL import Image

from offline_rep.cli.main import main
from offline_rep.core.episode import Episode, EpisodeSource
from offline_rep.data.dataset import Dataset
from offline_rep.data.inspection import format_report, inspect
from offline_rep.data.rlds.writer import write_rlds
from offline_rep.utils.errors import InputError
from tests.support.agents import SPACES, make_random_dataset, make_random_episodes

SPACE = SPACES["hybrid"]


def make_episode(rewards, actions, terminated, level, has_final_frame=True):
    brightness = 10 * np.arange(1, len(rewards) + has_final_frame + 1, dtype=np.uint8)
    frames = np.broadcast_to(brightness[:, None, None, None], (len(brightness), 4, 6, 3))
    return Episode(
        {"observation": frames}, np.float32(actions), np.float32(rewards), terminated, level
    )


def test_report_matches_worked_example():
    episodes = [
        make_episode([1, 2], [[-2, 0], [2, 0]], True, 199),
        make_episode([-1], [[0.1, 1]], False, 200, has_final_frame=False),
        make_episode([4], [[0.1, 0]], True, 250),
        make_episode([2], [[0.1, 0]], True, 250),
    ]
    dataset = dataclasses.replace(
        Dataset.from_episodes(episodes, SPACE), metadata={"lossy_images": True}
    )
    report = inspect(dataset)
    counts = ("episodes", "transitions", "terminated", "truncated", "reward_sum")
    assert [report[name] for name in counts] == [4, 5, 3, 1, 8]
    assert report["returns"] == pytest.approx(
        {"mean": 2, "std": 3.5**0.5, "min": -1, "median": 2.5, "max": 4}
    )
    shared = {"validation": 1, "test": 1}
    assert report["levels"] == {
        "count": 3,
        "min": 199,
        "max": 250,
        "shared_with_evaluation": shared,
    }
    assert report["actions"]["discrete"] == [[4, 1, 0]]
    assert report["actions"]["continuous"][0]["counts"] == [1, 0, 0, 0, 0, 3, 0, 0, 0, 1]
    assert (report["lossy_images"], report["unusable_last_frames"]) == (True, 1)
    for phrase in ("JPEG", "1 of 4 episodes", "validation levels", "test levels", "0  80.0%"):
        assert phrase in format_report(report)


def test_clean_data_has_no_warnings():
    assert not inspect(Dataset.from_episodes([make_episode([1], [[0, 0]], True, 3)], SPACE))[
        "warnings"
    ]


def test_missing_levels_warn_only_with_environment():
    dataset = Dataset.from_episodes([make_episode([1], [[0, 0]], True, -1)], SPACE)
    assert not inspect(dataset)["warnings"]
    dataset = dataclasses.replace(dataset, metadata={"environment": {"name": "procgen/maze"}})
    assert "records no levels" in format_report(inspect(dataset))


def test_contact_sheet_spans_each_episode(tmp_path):
    episodes = [
        make_episode([0] * 9, [[0, 0]] * 9, True, 0),
        make_episode([0], [[0, 0]], True, 0, False),
    ]
    inspect(Dataset.from_episodes(episodes, SPACE), contact_sheet=tmp_path / "sheet.PNG")
    tiles = np.array(Image.open(tmp_path / "sheet.PNG"))[2::6, 2::8, 0]
    assert tiles.tolist() == [list(range(10, 101, 10)), [10] * 10]
    with pytest.raises(InputError, match="no images"):
        inspect(make_random_dataset(), contact_sheet=tmp_path / "none.png")


def test_inspect_command_prints_json_or_text(tmp_path, capfd):
    space = SPACES["branched"]
    episodes = make_random_episodes(space)
    write_rlds(EpisodeSource(episodes, space), tmp_path)
    assert main(["inspect", str(tmp_path), "--json"]) == 0
    assert json.loads(capfd.readouterr().out) == inspect(Dataset.from_episodes(episodes, space))
    assert main(["inspect", str(tmp_path), "--dataset_size=7"]) == 0
    assert "Transitions  7\n" in capfd.readouterr().out
    assert main(["inspect", str(tmp_path), "--split=test"]) == 1
    assert "Unknown --split 'test'" in capfd.readouterr().err
