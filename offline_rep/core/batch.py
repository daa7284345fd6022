"""A batch of windows, and the description of the windows that an agent needs."""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

from offline_rep.core.sampling_strategies import SamplingStrategy, Uniform

if TYPE_CHECKING:
    import tensorflow as tf

type Observation = dict[str, tf.Tensor]


class Batch(NamedTuple):
    """B windows of T consecutive steps, each within one episode.

    Past the end of its episode, a window is padded: it repeats the last frame, and its other
    columns are zero.

    Attributes:
        observation: The fields [B, ...], in their stored dtypes, by time offset.
        action: [B, T, width]; see `ActionSpace`.
        reward: [B, T].
        discount: [B, T]; 0 where the action reached a terminal state, and 1 at a time limit.
        valid: [B, T]; 1 where the step belongs to the episode.
        observed: [B, T + 1]; 1 where the frame at that offset is not padding.
        level: [B] int32; the level's index, from 0 to `num_levels` - 1.
        annotations: Precomputed columns [B, ...], such as labels, of each window's first step.
        auxiliary_batches: The batches of objectives that sample separately, by name.
        features: Stored features [B, D] by time offset and encoder, instead of `observation`.
    """

    observation: dict[int, Observation]
    action: tf.Tensor
    reward: tf.Tensor
    discount: tf.Tensor
    valid: tf.Tensor
    observed: tf.Tensor
    level: tf.Tensor
    annotations: dict[str, tf.Tensor]
    auxiliary_batches: dict[str, Any]
    features: dict[int, Observation] = {}  # noqa: RUF012 - Never mutated.


@dataclasses.dataclass(frozen=True)
class SequenceSpec:
    """The shape and the sampling strategy of a batch's windows.

    Attributes:
        length: The number of steps, T.
        offsets: The time offsets of the observations to load, each from 0 to T.
        frame_stack: The number of consecutive frames in one observation.
        sampling: The strategy that samples each window's first step.
        auxiliary_specs: The spec of each of `Batch.auxiliary_batches`.
    """

    length: int = 1
    offsets: tuple[int, ...] = (0, 1)
    frame_stack: int = 1
    sampling: SamplingStrategy = dataclasses.field(default_factory=Uniform)
    auxiliary_specs: dict[str, SequenceSpec] = dataclasses.field(default_factory=dict)
