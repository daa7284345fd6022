"""Adam with gradient clipping and learning-rate schedules."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import gin
import tensorflow as tf

from offline_rep.utils.checks import check_choice, check_integer, check_number
from offline_rep.utils.errors import InputError

_BETA_1, _BETA_2 = 0.9, 0.999
_DECAY_FUNCTIONS = {
    "constant": lambda progress: 1.0,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + tf.cos(math.pi * progress)) / 2,
}


@gin.configurable("adam")
@dataclasses.dataclass(frozen=True)
class Adam:
    """The optimiser's hyperparameters.

    Attributes:
        learning_rate: The peak learning rate.
        epsilon: Added to the square root of the second moment, for numerical stability.
        clip_norm: The maximum global gradient norm of each encoder and method. None is no limit.
        warmup_updates: The number of updates over which the learning rate rises linearly.
        decay: The schedule after the warm-up: 'constant', or a 'linear' or 'cosine' decay to zero.
        decay_updates: The number of updates over which the learning rate decays.
    """

    learning_rate: float = 5e-4
    epsilon: float = 1e-7
    clip_norm: float | None = None
    warmup_updates: int = 0
    decay: str = "constant"
    decay_updates: int = 0

    def __post_init__(self) -> None:
        check_number("adam.learning_rate", self.learning_rate, 0.0)
        check_number("adam.epsilon", self.epsilon, 0.0)
        check_integer("adam.warmup_updates", self.warmup_updates, 0)
        check_choice("adam.decay", self.decay, _DECAY_FUNCTIONS)
        if self.clip_norm is not None:
            check_number("adam.clip_norm", self.clip_norm, 1e-9)
        if self.decay != "constant" and self.decay_updates < 1:
            raise InputError(
                f"adam.decay = {self.decay!r} needs adam.decay_updates of at least 1, "
                f"not {self.decay_updates!r}."
            )

    def compute_rate_factor(self, update: tf.Tensor) -> tf.Tensor:
        """Returns the fraction of the peak learning rate at `update`, a one-based float32 index."""
        warmup_factor = tf.minimum(update / max(self.warmup_updates, 1), 1.0)
        progress = (update - 1 - self.warmup_updates) / max(self.decay_updates, 1)
        return warmup_factor * _DECAY_FUNCTIONS[self.decay](tf.clip_by_value(progress, 0.0, 1.0))


class Optimizer:
    """Applies Adam to a set of variables, with TensorFlow's fused kernel.

    Keras's optimisers are unfused on the CPU, and name their state by order of creation, which
    would make checkpoint keys unstable.

    Args:
        variables: The variables to train, by name.
        settings: The hyperparameters.
        learning_rates: Peak learning rates that override `settings`, by variable name.

    Attributes:
        variables: The variables, in the order in which `apply` takes their gradients.
        state: The update count and each variable's two moments, by checkpoint key.
    """

    def __init__(
        self,
        variables: Mapping[str, tf.Variable],
        settings: Adam,
        learning_rates: Mapping[str, float] | None = None,
    ):
        self.variables = list(variables.values())
        self._names = list(variables)
        self._settings = settings
        self._learning_rates = learning_rates or {}
        self.state = {"updates": tf.Variable(0, dtype=tf.int64, trainable=False)} | {
            f"{name}/{moment}": tf.Variable(tf.zeros_like(variable), trainable=False)
            for name, variable in variables.items()
            for moment in ("mean", "square")
        }

    def apply(self, gradients: Sequence[tf.Tensor], step: tf.Tensor) -> tf.Tensor:
        """Makes one update, and returns the gradients' global norm before clipping.

        Args:
            gradients: One for each of `variables`.
            step: The update's zero-based index in its phase, so each phase restarts the schedule.
        """
        gradients = [tf.convert_to_tensor(gradient) for gradient in gradients]
        norm = tf.linalg.global_norm(gradients)
        if self._settings.clip_norm is not None:
            gradients, _ = tf.clip_by_global_norm(gradients, self._settings.clip_norm, norm)
        update_count = tf.cast(self.state["updates"].assign_add(1), tf.float32)
        rate_factor = self._settings.compute_rate_factor(tf.cast(step + 1, tf.float32))
        beta1_power, beta2_power = _BETA_1**update_count, _BETA_2**update_count
        for name, variable, gradient in zip(self._names, self.variables, gradients, strict=True):
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle,
                m=self.state[f"{name}/mean"].handle,
                v=self.state[f"{name}/square"].handle,
                beta1_power=beta1_power,
                beta2_power=beta2_power,
                lr=rate_factor * self._learning_rates.get(name, self._settings.learning_rate),
                beta1=_BETA_1,
                beta2=_BETA_2,
                epsilon=self._settings.epsilon,
                grad=gradient,
            )
        return norm
