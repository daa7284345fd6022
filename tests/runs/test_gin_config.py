import pytest

from offline_rep import InputError
from offline_rep.runs.gin_config import PRESET_DIRECTORY, GinConfig, Macro, Reference


def write_files(directory, texts):
    for name, text in texts.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def test_text_round_trips_every_kind_of_statement():
    text = """import my_package.my_objective
from my_package import my_learner as learner

RATE = 1e-05

adam.learning_rate = %RATE

Agent.augmentations = [@flip(), @scope/image_aug]

scope/encoder.mlp.hidden = (8,)

train.dataset = "it's a = b # é\\n"
train.options = {'b': None, 'a': [-1, True, 1.0]}
"""
    config = GinConfig.from_text(text, "the test")
    assert config.to_text() == text
    assert config.bindings == {
        "RATE": 1e-5,
        "adam.learning_rate": Macro("RATE"),
        "Agent.augmentations": [Reference("flip", True), Reference("scope/image_aug", False)],
        "scope/encoder.mlp.hidden": (8,),
        "train.dataset": "it's a = b # é\n",
        "train.options": {"b": None, "a": [-1, True, 1.0]},
    }


def test_shipped_files_round_trip():
    paths = list(PRESET_DIRECTORY.rglob("*.gin"))
    assert len(paths) > 10
    for path in paths:
        config = GinConfig.from_file(path)
        assert config.bindings and GinConfig.from_text(config.to_text(), path) == config


def test_overriding_binding_applies_last():
    text = "mlp.hidden = (1,)\nencoder.mlp.hidden = (2,)\nmlp.hidden = (3,)"
    config = GinConfig.from_text(text, "the test")
    assert list(config.bindings.items()) == [("encoder.mlp.hidden", (2,)), ("mlp.hidden", (3,))]
    assert config.get_parameters("mlp") == {"hidden": (3,)}
    assert config.drop_parameters("mlp") == GinConfig()


def test_include_applies_at_its_position(tmp_path):
    write_files(
        tmp_path,
        {"main.gin": "A = 1\nB = 1\ninclude 'base.gin'\nB = 3", "base.gin": "A = 2\nB = 2"},
    )
    assert GinConfig.from_file(tmp_path / "main.gin").bindings == {"A": 2, "B": 3}


def test_include_searches_file_directory_then_working_directory_then_presets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, path = "ppo_procgen.gin", tmp_path / "configs" / "main.gin"
    write_files(tmp_path, {"configs/main.gin": f"include '{name}'"})
    assert GinConfig.from_file(path) == GinConfig.from_file(PRESET_DIRECTORY / name)
    write_files(tmp_path, {name: "SOURCE = 'working directory'"})
    assert GinConfig.from_file(path).bindings == {"SOURCE": "working directory"}
    write_files(tmp_path, {f"configs/{name}": "SOURCE = 'file directory'"})
    assert GinConfig.from_file(path).bindings == {"SOURCE": "file directory"}


def test_nested_include_is_relative_to_the_top_level_file(tmp_path):
    texts = {"main.gin": "include 'a/b.gin'", "a/b.gin": "include 'a/c.gin'", "a/c.gin": "A = 1"}
    write_files(tmp_path, texts)
    assert GinConfig.from_file(tmp_path / "main.gin").bindings == {"A": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("include 'absent.gin'", "absent.gin"),
        ("include 'main.gin'", "includes itself"),
        ("cql.alpha = [1", ""),
        ("cql.alpha = big", r"'big' \(line 1\)"),
    ],
)
def test_invalid_file_is_named_in_the_error(text, message, tmp_path):
    write_files(tmp_path, {"main.gin": text})
    with pytest.raises(InputError, match=rf"main\.gin: .*{message}"):
        GinConfig.from_file(tmp_path / "main.gin")


def test_macros_expand_recursively_and_unused_ones_are_dropped():
    config = GinConfig.from_text("A = 1\nB = [%A]\nC = 2\nx.y = {'k': (%B,)}", "the test")
    assert config.expand_macros(config.bindings["x.y"]) == {"k": ([1],)}
    assert list(config.drop_unused_macros().bindings) == ["A", "B", "x.y"]
    with pytest.raises(InputError, match="%D is not defined"):
        config.expand_macros(Macro("D"))
