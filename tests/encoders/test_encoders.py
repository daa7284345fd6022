import dataclasses
import warnings

import gin
import keras
import numpy as np
import pytest
from keras.src.utils import file_utils

from offline_rep.agent.agent import Agent
from offline_rep.core.episode import Episode
from offline_rep.core.specs import ActionSpace, DataSpec, Field
from offline_rep.data.dataset import Dataset
from offline_rep.encoders import ENCODERS
from offline_rep.encoders.base import build_model
from offline_rep.encoders.inputs import RunningNormalization
from offline_rep.nn.optimizer import Adam
from offline_rep.utils.errors import InputError
from tests.support.agents import (
    SPACES,
    copy_weights,
    find_changed_weights,
    make_random_episodes,
    sample_batch,
    train_agent,
)

PROCGEN_FIELDS = {"observation": Field((64, 64, 3), "uint8")}
ENTITY_FIELDS = {"items": Field((5, 6), "float32"), "mask": Field((5,), "bool")}


def mark_large_encoders_slow(names):
    return [
        pytest.param(name, marks=pytest.mark.slow) if name in ("efficientnet", "resnet") else name
        for name in names
    ]


def make_dataset(fields):
    generator = np.random.default_rng(0)

    def sample_frames(count, field):
        high = 256 if field.dtype == "uint8" else 2
        return generator.uniform(0, high, (count, *field.shape)).astype(int).astype(field.dtype)

    episodes = [
        dataclasses.replace(
            episode,
            observations={
                name: sample_frames(episode.num_frames, field) for name, field in fields.items()
            },
        )
        for episode in make_random_episodes()
    ]
    return Dataset.from_episodes(episodes, SPACES["discrete"])


@pytest.mark.parametrize(
    ("name", "input_size", "feature_size"),
    [("impala", 2048, 256), ("impoola", 32, 256), ("nature", 1024, 512), ("drq", 20000, 50)],
)
def test_dense_layer_has_published_shape(name, input_size, feature_size):
    layers = build_model(name, PROCGEN_FIELDS).layers
    (dense,) = (layer for layer in layers if isinstance(layer, keras.layers.Dense))
    assert dense.kernel.shape == (input_size, feature_size)


@pytest.mark.parametrize(("depth", "conv_count"), [(18, 1 + 16 + 3 + 1), (50, 1 + 48 + 4 + 1)])
def test_resnet_compresses_odd_shapes_to_about_2048_features(depth, conv_count):
    gin.bind_parameter("resnet.depth", depth)
    model = build_model("resnet", {"image": Field((65, 100, 4), "uint8")})
    assert model.output_shape[-1] == 3 * 4 * round(2048 / 12)
    assert sum(isinstance(layer, keras.layers.Conv2D) for layer in model.layers) == conv_count


@pytest.mark.parametrize("name", mark_large_encoders_slow(ENCODERS.list_names()))
def test_xla_update_matches_uncompiled_graph(name):
    dataset = make_dataset(
        ENTITY_FIELDS if name == "entity" else {"image": Field((37, 41, 2), "uint8")}
    )
    uncompiled, compiled = (
        Agent(dataset.spec, "bc", encoder=name, jit_compile=jit_compile)
        for jit_compile in (False, True)
    )
    batch, before = sample_batch(dataset, uncompiled.window(), 8), copy_weights(compiled)
    expected, actual = uncompiled.update_on_batch(batch), compiled.update_on_batch(batch)
    for metric in ("bc/loss", "encoder/encoder_grad_norm"):
        np.testing.assert_allclose(actual[metric], expected[metric], rtol=1e-2)
    kernels = {
        f"encoders/encoder/{path}"
        for path, weight in compiled.encoders["encoder"].weights.items()
        if weight.shape.rank > 1
    }
    assert kernels <= find_changed_weights(compiled, before)


@pytest.mark.parametrize("encoder", ["impala_small", "mlp"])
def test_features_depend_on_every_stacked_field(encoder):
    fields = {
        "rgb": Field((16, 16, 3), "uint8"),
        "depth": Field((16, 16, 1), "float32"),
        "wrist": Field((8, 12, 3), "uint8"),
        "joints": Field((4,), "float64"),
        "gripper": Field((), "int64"),
    }
    dataset = make_dataset(fields)
    gin.bind_parameter("inputs.normalize", True)
    agent = Agent(dataset.spec, encoder=encoder, frame_stack=2)
    assert np.isfinite(train_agent(agent, dataset, 2, batch_size=8)["cql/loss"]).all()
    observation = sample_batch(dataset, agent.window()).observation[0]
    for name, values in observation.items():
        perturbed_features = agent.encode(observation | {name: values[::-1]})
        assert not np.allclose(agent.encode(observation), perturbed_features)


def test_running_normalization_uses_statistics_of_all_training_batches():
    generator = np.random.default_rng(0)
    batches = [
        generator.normal(index, [3, 0.01], (size, 4, 2)).astype(np.float32) * [1, 0.01]
        for index, size in enumerate([5, 9, 2])
    ]
    layer = RunningNormalization()
    for batch in batches:
        layer(np.float32(batch), training=True)
        layer(np.float32(batch + 100))
    values = np.concatenate(batches)
    expected = (values - values.mean((0, 1))) / np.sqrt(np.maximum(values.var((0, 1)), 0.01))
    np.testing.assert_allclose(layer(np.float32(values)), expected, atol=1e-4)


def test_normalized_training_is_invariant_to_input_shift():
    gin.bind_parameter("inputs.normalize", True)
    losses = []
    for shift in (0, 100):
        episodes = [
            dataclasses.replace(
                episode, observations={"state": episode.observations["observation"] + shift}
            )
            for episode in make_random_episodes()
        ]
        dataset = Dataset.from_episodes(episodes, SPACES["discrete"])
        losses.append(
            train_agent(Agent(dataset.spec, encoder="mlp"), dataset, 20)["cql/critic_loss"]
        )
    np.testing.assert_allclose(*losses, rtol=1e-2)


def test_entity_encoder_ignores_order_and_padding_but_not_zero_entities():
    model = build_model("entity", ENTITY_FIELDS | {"agent_state": Field((2,), "float32")})
    items = np.random.default_rng(0).normal(size=(3, 5, 6)).astype(np.float32)
    items[:, 1] = 0
    mask = np.float32([[1, 1, 1, 0, 0], [1, 1, 0, 1, 1], [0, 0, 0, 0, 0]])

    def encode_entities(items, mask):
        return model({"items": items, "mask": mask, "agent_state": np.ones((3, 2))}).numpy()

    features, order = encode_entities(items, mask), [3, 0, 4, 2, 1]
    np.testing.assert_allclose(
        encode_entities(items[:, order], mask[:, order]), features, atol=1e-5
    )
    np.testing.assert_array_equal(
        encode_entities(np.where(mask[..., None], items, 1e30), mask), features
    )
    assert not np.allclose(
        encode_entities(items, mask * [1, 0, 1, 1, 1])[0], features[0], atol=1e-3
    )
    assert not features[2].any()


@pytest.mark.slow
def test_entity_encoder_learns_argmin():
    generator, count = np.random.default_rng(0), 80_000
    mask = np.arange(5) < generator.integers(1, 6, (count, 1))
    numbers = generator.random((count, 5))
    items = np.concatenate([numbers[..., None], np.tile(np.eye(5), (count, 1, 1))], axis=-1)
    labels = np.where(mask, numbers, np.inf).argmin(axis=1)[:, None].astype(np.float32)
    observations = {"items": np.float32(items), "mask": mask}
    episode = Episode(observations, labels, np.zeros(count, np.float32), False)
    dataset = Dataset.from_episodes([episode], ActionSpace.discrete(5))
    agent = Agent(dataset.spec, "bc", encoder="entity", optimizer=Adam(1e-3))
    assert train_agent(agent, dataset, 400, batch_size=200)["bc/loss"][-20:].mean() < 0.1


def test_efficientnet_suppresses_channel_warning_only_while_building(recwarn):
    filters = list(warnings.filters)
    build_model("efficientnet", {"image": Field((32, 32, 2), "uint8")})
    assert not [warning for warning in recwarn if "input channels" in str(warning.message)]
    assert warnings.filters == filters


@pytest.mark.slow
@pytest.mark.parametrize("finetune", [False, True])
def test_pretrained_efficientnet_loads_weights_and_respects_finetune(
    finetune, tmp_path, monkeypatch
):
    """A file of random weights replaces the download."""
    pretrained = keras.applications.EfficientNetB0(include_top=False, weights=None)
    pretrained.save_weights(path := str(tmp_path / "pretrained.weights.h5"))
    monkeypatch.setattr(file_utils, "get_file", lambda *_, **__: path)
    gin.parse_config(f"efficientnet.pretrained = True\nefficientnet.finetune = {finetune}")
    dataset = make_dataset({"image": Field((32, 32, 3), "uint8")})
    agent = Agent(dataset.spec, "dqn", encoder="efficientnet")
    encoder = agent.encoders["encoder"]
    for model in (encoder.model, *(target.model for target in encoder.targets.values())):
        backbone = model.get_layer("efficientnetb0")
        for layer in ("stem_conv", "top_conv"):
            np.testing.assert_array_equal(
                backbone.get_layer(layer).kernel, pretrained.get_layer(layer).kernel
            )
    before = copy_weights(agent)
    agent.update_on_batch(sample_batch(dataset, agent.window(), 4))
    changed_weights = [
        name
        for name in find_changed_weights(agent, before)
        if name.startswith("encoders/encoder/online")
    ]
    assert len(changed_weights) > 250 if finetune else 0 < len(changed_weights) <= 2


@pytest.mark.parametrize(
    ("encoder", "fields", "binding", "message"),
    [
        ("impala", {"state": Field((4,), "float32")}, "", "mlp"),
        ("nature", {"image": Field((20, 64, 3), "uint8")}, "", "36 pixels"),
        ("entity", PROCGEN_FIELDS, "", "same N"),
        ("entity", {"items": ENTITY_FIELDS["items"]}, "", "mask_field"),
        ("entity", ENTITY_FIELDS, "inputs.normalize = True", "padding"),
        ("resnet", PROCGEN_FIELDS, "resnet.depth = 34", "18 or 50"),
        ("efficientnet", PROCGEN_FIELDS, "efficientnet.finetune = False", "pretrained"),
    ],
)
def test_encoder_rejects_unsupported_fields_or_bindings(encoder, fields, binding, message):
    gin.parse_config(binding)
    with pytest.raises(InputError, match=message):
        Agent(DataSpec(fields, SPACES["discrete"]), encoder=encoder)
