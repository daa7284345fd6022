"""The interface that learners and objectives share: views, heads and losses."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf

from offline_rep.core.batch import Batch, SequenceSpec
from offline_rep.core.sampling_strategies import SamplingStrategy
from offline_rep.core.specs import ActionSpace
from offline_rep.nn.rng import RandomStream
from offline_rep.targets import TargetUpdate

SHARED_ENCODER = "encoder"


@dataclasses.dataclass(frozen=True)
class View:
    """A request for the features of one frame of each window. Equal views are encoded once.

    Attributes:
        offset: The frame's time index in the window.
        crop: The augmentation's index. Views with different indices are augmented independently.
        target: If set, the features come from a target encoder that is updated by this rule.
        encoder: The name of the encoder. Any name but the default selects a separate encoder of the
            same architecture. Only methods whose `encoder` has this name train it.
        batch: A key of `Batch.auxiliary_batches`. By default, the method's batch is encoded.
    """

    offset: int = 0
    crop: int = 0
    target: TargetUpdate | None = None
    encoder: str = SHARED_ENCODER
    batch: str | None = None


Features = Mapping[View, tf.Tensor]  # Each [B, feature_size].


@dataclasses.dataclass(frozen=True)
class Metric:
    """Per-example values, whose mean is logged.

    Attributes:
        values: [B] or [B, ...].
        mask: float32, of the same shape; 1 for the values that count. By default, all count.
    """

    values: tf.Tensor
    mask: tf.Tensor | None = None

    def mean(self) -> tf.Tensor:
        """Returns the masked mean, a scalar, which is 0 if the mask is all zeros."""
        if self.mask is None:
            return tf.reduce_mean(self.values)
        # Otherwise [B] and [B, 1] would silently broadcast to [B, B].
        self.values.shape.assert_is_compatible_with(self.mask.shape)
        total = tf.reduce_sum(tf.math.multiply_no_nan(self.values, self.mask))
        return total / tf.maximum(tf.reduce_sum(self.mask), 1.0)


@dataclasses.dataclass(frozen=True)
class Loss(Metric):
    """A metric that is also minimised.

    Attributes:
        weight: Its coefficient in the method's total loss.
        trains: The attribute names of the only heads that get its gradient. By default, all of the
            method's heads and its encoder do.
    """

    weight: float = 1.0
    trains: tuple[str, ...] | None = None


@dataclasses.dataclass(frozen=True)
class MethodSpec:
    """The `setup` argument of every learner's and objective's constructor.

    Attributes:
        action_space: The actions of the data.
        feature_size: The size of the encoder's output.
        num_levels: The number of levels in the data, which bounds `Batch.level`.
        discount: The discount factor, gamma.
        n_step: The number of rewards in a TD target.
        num_augmentations: The number of augmented views over which a learner averages its losses.
    """

    action_space: ActionSpace
    feature_size: int
    num_levels: int = 1
    discount: float = 0.99
    n_step: int = 1
    num_augmentations: int = 1


class Component:
    """A container of heads, which the agent finds among its attributes, trains and checkpoints.

    A head is a Keras model or layer, a `tf.Variable`, a `TargetNetwork` or another component.
    Attribute names are checkpoint keys, so renaming one breaks stored runs.
    """


class Method(Component):
    """Computes losses from features. The agent samples, augments, encodes and optimises.

    Attributes:
        views: The features that `losses` reads.
        num_steps: The minimum window length. Windows also extend to the largest view offset.
        weight: A coefficient on all of its losses.
        augmented: If false, its observations are never augmented.
        encoder: The name of the encoder that its gradients train.
        learning_rates: Peak learning rates that override the optimiser's, by head attribute name.
        pretrained_method: A method with a separate encoder, which is trained first and then frozen.
    """

    views: tuple[View, ...] = (View(),)
    num_steps: int = 1
    weight: float = 1.0
    augmented: bool = True
    encoder: str = SHARED_ENCODER
    learning_rates: Mapping[str, float] = {}
    pretrained_method: Any = None

    def losses(
        self, batch: Batch, features: Features, random: RandomStream
    ) -> Mapping[str, Metric]:
        """Computes the method's losses and metrics.

        Args:
            batch: B windows.
            features: [B, feature_size] for each of `views`.
            random: The random numbers of this update.

        Returns:
            `Loss` and `Metric` terms, by the names under which they are logged.
        """
        raise NotImplementedError


def get_pretrained_methods(methods: Iterable[Method]) -> dict[str, Method]:
    """Returns the `pretrained_method` of each of `methods` that has one, by its encoder's name."""
    pretrained = (method.pretrained_method for method in methods if method.pretrained_method)
    return {method.encoder: method for method in pretrained}


def compute_sequence_spec(
    methods: Mapping[str, Method], sampling: Mapping[str, SamplingStrategy], frame_stack: int
) -> SequenceSpec:
    """Returns the smallest windows that hold every step and frame that `methods` read.

    Args:
        methods: The methods, by name.
        sampling: The strategy of each method that samples an auxiliary batch, by name.
        frame_stack: The number of consecutive frames in one observation.
    """

    def make_spec(group: list[Method], **options: Any) -> SequenceSpec:
        offsets = sorted({view.offset for method in group for view in method.views})
        length = max([1, *offsets, *(method.num_steps for method in group)])
        return SequenceSpec(length, tuple(offsets), frame_stack, **options)

    auxiliary_specs = {
        name: make_spec([method], sampling=sampling[name])
        for name, method in methods.items()
        if name in sampling
    }
    main_methods = [method for name, method in methods.items() if name not in sampling]
    return make_spec(main_methods, auxiliary_specs=auxiliary_specs)
