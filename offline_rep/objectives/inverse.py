"""A multi-step inverse model, the baseline in Stooke et al. 2021."""

from collections.abc import Sequence

import tensorflow as tf

from offline_rep.core.batch import Batch
from offline_rep.nn.layers import make_mlp
from offline_rep.nn.method import Features, MethodSpec, Metric, View
from offline_rep.nn.rng import RandomStream
from offline_rep.objectives.base import OBJECTIVES, Objective
from offline_rep.objectives.common.action_prediction import compute_inverse_loss
from offline_rep.utils.checks import check_integer, check_number


@OBJECTIVES.register("inverse")
class InverseModel(Objective):
    """Predicts every action between two frames that are `num_steps` apart.

    Args:
        setup: The feature size and action space.
        weight: The factor on the loss.
        num_steps: The number of steps between the two frames.
        hidden: The hidden widths of the inverse model.
        entropy_bonus: The factor on the entropy of the predicted discrete actions, which is
            maximised.
    """

    def __init__(
        self,
        setup: MethodSpec,
        weight: float = 1.0,
        num_steps: int = 3,
        hidden: Sequence[int] = (512,),
        entropy_bonus: float = 0.01,
    ):
        check_number("inverse.weight", weight, 0.0)
        check_integer("inverse.num_steps", num_steps, 1, 1000)
        check_number("inverse.entropy_bonus", entropy_bonus, 0.0)
        self.weight, self.num_steps, self.entropy_bonus = weight, num_steps, entropy_bonus
        self.action_space = setup.action_space
        self.network = make_mlp(
            2 * setup.feature_size, hidden, num_steps * self.action_space.encoded_width
        )
        self.views = (View(), View(num_steps))

    def losses(self, batch: Batch, features: Features, random: RandomStream) -> dict[str, Metric]:
        num_steps = self.num_steps
        outputs = self.network(tf.concat([features[view] for view in self.views], axis=-1))
        return compute_inverse_loss(
            self.action_space,
            outputs=tf.reshape(outputs, (-1, num_steps, self.action_space.encoded_width)),
            action=batch.action[:, :num_steps],
            mask=tf.tile(batch.observed[:, num_steps, None], (1, num_steps)),
            random=random,
            entropy_bonus=self.entropy_bonus,
        )
