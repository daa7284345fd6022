"""An encoder, a learner and any objectives, trained by one update step."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import gin
import tensorflow as tf

from offline_rep.agent.actor import Actor
from offline_rep.agent.adapters import as_batch, get_next_in_graph
from offline_rep.agent.construction import build_encoders, check_combination, make_view_requests
from offline_rep.agent.encoder_trainer import EncoderTrainer
from offline_rep.agent.head_trainer import HeadTrainer, Metrics
from offline_rep.agent.sharding import Sharder
from offline_rep.agent.view_encoder import EncodedViews, ViewEncoder
from offline_rep.augmentations import Augmentation, AugmentationPipeline, make_default_augmentations
from offline_rep.core.batch import Batch, SequenceSpec
from offline_rep.core.sampling_strategies import SamplingStrategy
from offline_rep.core.specs import DataSpec, as_fields
from offline_rep.learners import build_learner
from offline_rep.nn.method import (
    SHARED_ENCODER,
    MethodSpec,
    compute_sequence_spec,
    get_pretrained_methods,
)
from offline_rep.nn.optimizer import Adam
from offline_rep.nn.rng import RandomStream, seed_initializers
from offline_rep.objectives import build_objectives
from offline_rep.utils.checks import check_choice, check_integer, check_number, check_type

TRAIN_TARGETS = ("both", "encoder", "rl")
# A run's settings supply these arguments, so gin cannot bind them.
RUN_ARGUMENTS = (
    "learner",
    "objective",
    "encoder",
    "seed",
    "n_step",
    "num_augmentations",
    "num_devices",
)


@gin.configurable(denylist=["spec", *RUN_ARGUMENTS])
class Agent:
    """Trains any learner with any objectives on any encoder.

    Its parts, which `frozen` arguments name, are 'encoder', the learner and each objective by
    their registered names, and their pretrained methods, such as 'task_critics'.

    Args:
        spec: The observations, actions and number of levels.
        learner: A name in `LEARNERS`.
        objective: A name in `OBJECTIVES`, several joined by commas, or 'none'.
        encoder: A name in `ENCODERS`.
        seed: Fixes each part's initial weights and every random draw.
        n_step: The rewards summed in a Q-learner's TD target.
        num_augmentations: The views of each frame that a learner averages over.
        discount: The discount per step.
        frame_stack: The consecutive frames that make one observation.
        augmentations: Applied to images in order. The default is `image_aug`.
        optimizer: The settings of every part's optimiser.
        objective_sampling: Gives each objective an auxiliary batch, drawn with this strategy.
        learner_trains_encoder: If false, only the objectives' gradients reach the encoder.
        jit_compile: Whether to compile updates with XLA. By default, only on a single GPU.
        num_devices: The GPUs over which each batch's encoder passes are sharded.

    Raises:
        InputError: If a name is unknown, or the parts are incompatible with each other or `spec`.
    """

    def __init__(
        self,
        spec: DataSpec,
        learner: str = "cql",
        objective: str = "none",
        encoder: str = "impala",
        seed: int = 0,
        n_step: int = 1,
        num_augmentations: int = 1,
        discount: float = 0.99,
        frame_stack: int = 1,
        augmentations: Sequence[Augmentation] | None = None,
        optimizer: Adam | None = None,
        objective_sampling: SamplingStrategy | None = None,
        learner_trains_encoder: bool = True,
        jit_compile: bool | None = None,
        num_devices: int = 1,
    ):
        check_integer("n_step", n_step, 1, 1000)
        check_integer("num_augmentations", num_augmentations, 1, 64)
        check_number("Agent.discount", discount, 0.0, 1.0)
        check_integer("Agent.frame_stack", frame_stack, 1, 64)
        check_type("Agent.optimizer", optimizer, Adam, "@adam()")
        check_type(
            "Agent.objective_sampling", objective_sampling, SamplingStrategy, "@prioritized()"
        )
        self.spec, self.seed, self.discount, self.frame_stack = spec, seed, discount, frame_stack
        if augmentations is None:
            augmentations = make_default_augmentations()
        self.augmentations = AugmentationPipeline(augmentations, spec, frame_stack)
        optimizer = optimizer or Adam()
        self.sharder = Sharder(num_devices, jit_compile)

        def build_encoder(name: str) -> EncoderTrainer:
            with seed_initializers(seed, name):
                return EncoderTrainer(encoder, self.augmentations.output_fields, optimizer)

        shared_encoder = build_encoder(SHARED_ENCODER)
        self.sharder.check_model(shared_encoder.model)
        feature_size = shared_encoder.feature_size
        setup = MethodSpec(
            spec.action_space, feature_size, spec.num_levels, discount, n_step, num_augmentations
        )
        self.learner_name = learner
        self.learner = build_learner(learner, setup, seed)
        self.objectives = build_objectives(objective, setup, seed)
        check_combination(self.learner, self.objectives, self.augmentations, learner_trains_encoder)

        self._task_critics = get_pretrained_methods(self.objectives.values())
        self._learner_methods = get_pretrained_methods([self.learner]) | {learner: self.learner}
        methods = self._task_critics | self.objectives | self._learner_methods
        self.pretrained_method_names = tuple(
            name for name in methods if name not in (learner, *self.objectives)
        )
        self.heads = {
            name: HeadTrainer(name, method, optimizer) for name, method in methods.items()
        }
        self.encoders = build_encoders(shared_encoder, methods.values(), build_encoder, seed)

        self._sampling_strategies = {
            name: strategy
            for name, method in self.objectives.items()
            if (strategy := method.sampling or objective_sampling)
        }
        detached_names = [] if learner_trains_encoder else [learner]
        self._requests = make_view_requests(methods, self._sampling_strategies, detached_names)
        self._view_encoder = ViewEncoder(self.encoders, self.augmentations, self.sharder)
        self.step = tf.Variable(0, dtype=tf.int64, trainable=False)
        # Kept on the device, so that checking every loss needs no synchronisation with the host.
        self.finite = tf.Variable(True, trainable=False)
        self.actor = Actor(self.encode, self.learner, spec, frame_stack, seed)
        self.update_on_batch = tf.function(
            self._update_on_batch, jit_compile=self.sharder.uses_xla, autograph=False
        )

    @tf.function(autograph=False)
    def update_step(
        self,
        replay_buffer_iter: Iterator[Any],
        train_target: str = "both",
        frozen: tuple[str, ...] = (),
    ) -> Metrics:
        """Trains on the next batch.

        Args:
            replay_buffer_iter: Yields a `Batch` as `window` describes it, a TF-Agents `Trajectory`
                of [B, T + 1, ...], or a tuple of [B, ...] arrays: observation, action, reward,
                discount, next observation and, optionally, level.
            train_target: 'encoder' fits the objectives, 'rl' the learner, and 'both' does both.
            frozen: The parts whose weights must not change.

        Returns:
            Scalar metrics, by 'part/metric' name.
        """
        batch = get_next_in_graph(replay_buffer_iter, self.spec.action_space)
        return self.update_on_batch(batch, train_target, frozen)

    def _update_on_batch(
        self, batch: Batch, train_target: str = "both", frozen: tuple[str, ...] = ()
    ) -> Metrics:
        return self._fit(batch, self._select_methods(train_target, frozen), frozen)

    def _fit(self, batch: Batch, names: Collection[str], frozen: Collection[str] = ()) -> Metrics:
        """Runs one forward pass, a step of each named method's heads, and one backward pass."""
        random = RandomStream(self.seed, self.step.read_value())
        encoded = self._encode_views(batch, names, frozen, random, training=True)

        metrics: Metrics = {}
        feature_gradients = {}
        for name in names:  # Task critics, then objectives, then the learner.
            method_metrics, feature_gradients[name] = self.heads[name].fit(
                encoded.batches[name], encoded.features[name], random.fork(name), self.step
            )
            metrics |= method_metrics

        for name, gradients in encoded.backward(feature_gradients).items():
            encoder = self.encoders[name]
            metrics[f"{name}/encoder_grad_norm"] = encoder.apply_gradients(gradients, self.step)
            encoder.update_targets(encoded.target_updates[name], self.step)

        if metrics:
            are_finite = tf.math.is_finite(tf.stack(list(metrics.values())))
            self.finite.assign(self.finite & tf.reduce_all(are_finite))
        self.step.assign_add(1)
        return metrics

    def fit_task_critics(self, batch: Batch) -> Metrics:
        """Updates only the objectives' task critics, and returns its metrics."""
        return self._fit(batch, self._task_critics)

    def fit_embedding(self, batch: Batch) -> Metrics:
        """Updates only the objectives and the encoder, and returns its metrics."""
        return self._fit(batch, self.objectives)

    def fit_critic(self, batch: Batch) -> Metrics:
        """Updates only the learner and the encoder, and returns its metrics."""
        return self._fit(batch, self._learner_methods)

    @tf.function(autograph=False)
    def losses(
        self, batch: Batch, train_target: str = "both", frozen: tuple[str, ...] = ()
    ) -> Metrics:
        """Returns the metrics that `update_step` would give for `batch`, and changes no weight."""
        names = self._select_methods(train_target, frozen)
        random = RandomStream(self.seed, self.step.read_value())
        encoded = self._encode_views(batch, names, frozen, random, training=False)
        metrics: Metrics = {}
        for name in names:
            metrics |= self.heads[name].compute_metrics(
                encoded.batches[name], encoded.features[name], random.fork(name)
            )
        return metrics

    def _select_methods(self, train_target: str, frozen: Collection[str]) -> list[str]:
        check_choice("train_target", train_target, TRAIN_TARGETS)
        for name in frozen:
            check_choice("part", name, [SHARED_ENCODER, *self.heads])
        objective_names = [*self._task_critics, *self.objectives] if train_target != "rl" else []
        learner_names = [*self._learner_methods] if train_target != "encoder" else []
        return [name for name in objective_names + learner_names if name not in frozen]

    def _encode_views(
        self,
        batch: Any,
        names: Collection[str],
        frozen: Collection[str],
        random: RandomStream,
        training: bool,
    ) -> EncodedViews:
        length = self._compute_sequence_spec(names).length
        batch = as_batch(batch, self.spec.with_frame_stack(self.frame_stack), length)
        requests = {name: self._requests[name] for name in names}
        return self._view_encoder.encode_views(batch, requests, frozen, random, training)

    def window(self, train_target: str = "both", frozen: Collection[str] = ()) -> SequenceSpec:
        """Returns what each window of a batch must hold for `update_step` with these arguments."""
        return self._compute_sequence_spec(self._select_methods(train_target, frozen))

    def _compute_sequence_spec(self, names: Collection[str]) -> SequenceSpec:
        methods = {name: self.heads[name].method for name in names}
        return compute_sequence_spec(methods, self._sampling_strategies, self.frame_stack)

    def start_phase(self) -> None:
        """Restarts the step count, and copies each encoder to its targets."""
        self.step.assign(0)
        for encoder in self.encoders.values():
            for target in encoder.targets.values():
                target.hard_update()

    @tf.function(reduce_retracing=True, autograph=False)
    def encode(self, observation: Any, encoder: str = SHARED_ENCODER) -> tf.Tensor:
        """Returns the features [B, D] of observations [B, ...], which are as stored and stacked."""
        inputs = self.augmentations.apply_for_evaluation(as_fields(observation))
        return self.sharder.encode(self.encoders[encoder].model, inputs).features

    def act(
        self, observation: Any, step: int | None = None, action_rule: str | None = None
    ) -> tf.Tensor:
        """Chooses actions. A recurrent agent must use `actor.step` instead.

        Args:
            observation: [B, ...], as stored and stacked.
            step: Selects the random numbers. By default they are new on every call.
            action_rule: 'greedy' or 'sample'. The default is the learner's.

        Returns:
            [B, width] float32: the continuous part, then an index for each discrete branch.
        """
        return self.actor.act(observation, step, action_rule)

    def get_weights(self) -> dict[str, tf.Variable]:
        """Returns every network's variables, targets included, by checkpoint key."""
        return {
            f"{prefix}/{key}": variable
            for prefix, trainer in self._get_trainers().items()
            for key, variable in trainer.weights.items()
        }

    def get_state(self) -> dict[str, tf.Variable]:
        """Returns the weights, the optimisers' variables and the step, by checkpoint key."""
        optimizer_state = {
            f"optimizers/{prefix}/{key}": variable
            for prefix, trainer in self._get_trainers().items()
            for key, variable in trainer.optimizer.state.items()
        }
        return self.get_weights() | optimizer_state | {"step": self.step}

    def _get_trainers(self) -> dict[str, EncoderTrainer | HeadTrainer]:
        return {
            **{f"encoders/{name}": trainer for name, trainer in self.encoders.items()},
            **{f"heads/{name}": trainer for name, trainer in self.heads.items()},
        }
