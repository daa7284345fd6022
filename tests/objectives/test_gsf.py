"""The losses of GSF, and their use in an agent."""

import gin
import keras
import numpy as np
import pytest
import tensorflow as tf

from offline_rep.agent.agent import Agent
from offline_rep.agent.head_trainer import HeadTrainer
from offline_rep.core.batch import SequenceSpec
from offline_rep.core.episode import Episode
from offline_rep.core.sampling_strategies import PADDING
from offline_rep.data.dataset import Dataset
from offline_rep.data.sampler import gather_sequences
from offline_rep.encoders.inputs import reads_fields
from offline_rep.nn.method import MethodSpec, View
from offline_rep.nn.optimizer import Adam
from offline_rep.nn.rng import RandomStream
from offline_rep.objectives.gsf.objective import LABEL_COLUMN, GeneralizedSimilarity
from offline_rep.utils.errors import InputError
from tests.support.agents import (
    SPACES,
    apply_numpy_mlp,
    compute_masked_mean,
    copy_weights,
    find_changed_weights,
    make_method_inputs,
    make_random_dataset,
    make_small_agent,
    sample_batch,
    train_agent,
)

SETUP = MethodSpec(SPACES["discrete"], feature_size=6, num_levels=4)


@pytest.fixture(autouse=True)
def small_heads():
    gin.parse_config("gsf.hidden = (16,)\ngsf.critic_hidden = (16,)\ngsf.embedding_size = 8")


def compute_annotations(agent, dataset):
    batch = gather_sequences(dataset, np.arange(len(dataset.steps)), SequenceSpec())
    gsf = agent.objectives["gsf"]
    inputs = gsf.compute_annotation_inputs(
        batch, agent.encode(batch.observation[0], "task_critics")
    )
    return gsf.annotate(tf.nest.map_structure(np.array, inputs), batch.level)


def compute_match_probabilities(queries, keys, temperature):
    """Returns the softmax over `keys` of each query's cosine similarities."""
    queries, keys = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (queries, keys))
    scores = np.exp(queries @ keys.T / temperature)
    return scores / scores.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("loss", ["cce", "nce", "energy"])
def test_loss_matches_numpy_and_trains_only_shared_encoder(loss):
    gsf = GeneralizedSimilarity(SETUP, loss=loss, cumulant="action_count", temperature=0.5)
    make_method_inputs(gsf.pretrained_method, SETUP)  # Randomises the task critics' weights.
    batch, features = make_method_inputs(gsf, SETUP)
    bins, valid = np.arange(16) % 5, np.arange(16) % 4 > 0
    batch = batch._replace(
        annotations={LABEL_COLUMN: tf.one_hot(bins, 5)},
        valid=tf.constant(valid[:, None], tf.float32),
    )
    anchors, critic_features = (features[view].numpy() for view in gsf.views)
    metrics, gradients, feature_gradients = HeadTrainer("gsf", gsf, Adam()).compute_gradients(
        batch, features, RandomStream(0)
    )

    if loss == "energy":
        values = gsf.pretrained_method.compute_normalized_values(batch, critic_features).numpy()
        similarity = np.exp(-np.abs(values[:, None] - values[valid]).mean(axis=2))
        probabilities = compute_match_probabilities(anchors, critic_features[valid], 0.5)
        expected = -(similarity * np.log(probabilities)).mean(axis=1)
    else:
        if loss == "cce":
            probabilities = np.exp(apply_numpy_mlp(gsf.classifier, anchors / 0.5))
            probabilities /= probabilities.sum(axis=1, keepdims=True)
            is_positive = np.eye(5)[bins]
        else:
            queries, keys = (
                apply_numpy_mlp(gsf.projection, rows) for rows in (anchors, critic_features[valid])
            )
            probabilities = compute_match_probabilities(queries, keys, 0.5)
            is_positive = bins[:, None] == bins[valid]
        expected = -np.log((probabilities * is_positive).sum(axis=1))
        is_correct = is_positive[np.arange(16), probabilities.argmax(axis=1)]
        np.testing.assert_allclose(
            metrics["accuracy"], compute_masked_mean(is_correct, valid), rtol=1e-5
        )
    np.testing.assert_allclose(
        metrics["loss"], 0.1 * compute_masked_mean(expected, valid), rtol=1e-4
    )
    assert list(feature_gradients) == [View()]
    np.testing.assert_array_equal(np.any(feature_gradients[View()], axis=1), valid)
    assert all(np.any(gradient) for gradient in gradients.values())


def test_fit_methods_update_only_their_parts():
    gin.bind_parameter("gsf.cumulant", "successor_features")
    dataset = make_random_dataset()
    agent = make_small_agent(dataset, objective="gsf")
    batch = sample_batch(dataset, agent.window())

    def find_changed_parts(update):
        before = copy_weights(agent)
        update(batch)
        return {"/".join(name.split("/")[1:3]) for name in find_changed_weights(agent, before)}

    parts = ["online", "target_0.005_1", "trunk", "trunk_target", "popart"]
    assert find_changed_parts(agent.fit_task_critics) == {f"task_critics/{name}" for name in parts}
    embedding_parts = find_changed_parts(agent.fit_embedding)
    assert embedding_parts - {"encoder/target_0.005_1"} == {
        "encoder/online",
        "gsf/classifier",
        "gsf/quantiles",
    }
    assert all(
        name.startswith(("encoder/", "cql/")) for name in find_changed_parts(agent.fit_critic)
    )


def test_only_gsf_trains_encoder_when_learner_does_not():
    gin.parse_config("cql.hidden = (8,)\ncql.bilinear = True")
    dataset = make_random_dataset()
    agent = make_small_agent(dataset, objective="gsf", learner_trains_encoder=False)
    batch = sample_batch(dataset, agent.window())
    before = copy_weights(agent)
    agent.fit_critic(batch)
    assert {name.split("/")[1] for name in find_changed_weights(agent, before)} == {"cql"}
    agent.fit_embedding(batch)
    assert any(
        name.startswith("encoders/encoder/online") for name in find_changed_weights(agent, before)
    )


def test_annotated_batch_skips_task_critics_encoder(monkeypatch):
    forward_passes = []

    def record_pass(rows):
        forward_passes.append(rows)
        return rows

    def apply_recorder(inputs):
        outputs = tf.numpy_function(record_pass, [inputs], tf.float32, stateful=False)
        return tf.ensure_shape(outputs, inputs.shape)

    @reads_fields()
    def apply_recording_encoder(fields):
        return keras.layers.Dense(4)(keras.layers.Lambda(apply_recorder)(fields["observation"]))

    monkeypatch.setattr("offline_rep.encoders.base.ENCODERS", {"mlp": apply_recording_encoder})
    dataset = make_random_dataset()
    agent = Agent(dataset.spec, "bc", "gsf", "mlp", jit_compile=False)
    for columns, expected in ((None, 2), (compute_annotations(agent, dataset), 1)):
        forward_passes.clear()
        train_agent(agent, dataset, 1, frozen=("task_critics",), annotations=columns)
        assert len(forward_passes) == expected


def make_ranked_dataset(num_levels):
    """One-step episodes: input 0 determines the reward's rank, and the level its range."""
    generator = np.random.default_rng(0)
    frames = generator.uniform(-1, 1, (1200, 1, 4)).astype(np.float32)
    episodes = []
    for index, frame in enumerate(frames):
        level = index % num_levels
        reward = (frame[:, 0] + 2 * (level % 3)) * 10.0 ** (level % 4 - 1)
        episodes.append(Episode({"observation": frame}, np.zeros((1, 1)), reward, True, level))
    return Dataset.from_episodes(episodes, SPACES["discrete"])


@pytest.mark.parametrize(("loss", "annotated"), [("cce", True), ("cce", False), ("nce", True)])
def test_gsf_learns_quantiles_across_reward_scales(loss, annotated):
    gin.parse_config(f"gsf.loss = {loss!r}\ngsf.num_bins = 3")
    dataset = make_ranked_dataset(num_levels=20)
    agent = make_small_agent(dataset, objective="gsf", optimizer=Adam(5e-3))
    train_agent(agent, dataset, 400, 32, "encoder", frozen=("gsf",))
    columns = compute_annotations(agent, dataset)
    true_bins = np.digitize(dataset.frames["observation"][:, 0], [-1 / 3, 1 / 3])
    assert np.mean(columns[LABEL_COLUMN].argmax(axis=1) == true_bins) > 0.8
    history = train_agent(
        agent, dataset, 300, 32, "encoder", ("task_critics",), columns if annotated else None
    )
    assert history["gsf/accuracy"][-50:].mean() > 0.75


def test_energy_loss_matches_frames_with_similar_values():
    gin.bind_parameter("gsf.loss", "energy")
    dataset = make_ranked_dataset(num_levels=4)
    agent = make_small_agent(dataset, objective="gsf", optimizer=Adam(5e-3))
    train_agent(agent, dataset, 400, 32, "encoder")
    frames = dataset.frames["observation"][:200]
    probabilities = compute_match_probabilities(
        agent.encode(frames).numpy(), agent.encode(frames, "task_critics").numpy(), 0.1
    )
    distances = np.abs(frames[:, :1] - frames[:, 0])
    assert (probabilities * distances).sum(axis=1).mean() < 0.75 * distances.mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "cumulant", "space_name"),
    [
        ("cce", "reward", "discrete"),
        ("nce", "successor_features", "continuous"),
        ("energy", "action_count", "hybrid"),
        ("cce", "termination", "branched"),
    ],
)
def test_xla_matches_uncompiled_graph(loss, cumulant, space_name):
    gin.parse_config(f"gsf.loss = {loss!r}\ngsf.cumulant = {cumulant!r}")
    dataset = make_random_dataset(SPACES[space_name])
    uncompiled, compiled = (
        train_agent(
            make_small_agent(dataset, learner="bc", objective="gsf", jit_compile=jit_compile),
            dataset,
            3,
            16,
            "encoder",
        )
        for jit_compile in (False, True)
    )
    for name in ("task_critics/loss", "task_critics/value", "gsf/loss"):
        np.testing.assert_allclose(compiled[name], uncompiled[name], rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(("loss", "num_levels"), [("cce", 1), ("nce", 5000), ("energy", 1)])
def test_fully_masked_batch_gives_zero_metrics_and_gradients(loss, num_levels):
    setup = MethodSpec(SPACES["discrete"], 6, num_levels)
    gsf = GeneralizedSimilarity(setup, loss=loss)
    for method in (gsf, gsf.pretrained_method):
        _, features = make_method_inputs(method, setup)
        batch = gather_sequences(make_random_dataset(), np.full(16, PADDING), SequenceSpec(2, ()))
        metrics, gradients, feature_gradients = HeadTrainer(
            "gsf", method, Adam()
        ).compute_gradients(tf.nest.map_structure(tf.constant, batch), features, RandomStream(0))
        assert not any(np.any(value) for value in tf.nest.flatten([metrics, gradients]))
        assert not any(np.any(gradient) for gradient in feature_gradients.values())


@pytest.mark.parametrize(
    "options", [{"loss": "mse"}, {"cumulant": "gvf"}, {"num_bins": 1}, {"temperature": 0}]
)
def test_constructor_rejects_invalid_parameter(options):
    with pytest.raises(InputError, match=f"gsf.{next(iter(options))}"):
        GeneralizedSimilarity(SETUP, **options)
