"""The loss of an inverse model, which predicts the actions taken between two frames."""

import tensorflow as tf

from offline_rep import actions
from offline_rep.core.specs import ActionSpace
from offline_rep.nn.distributions import ActionDistribution
from offline_rep.nn.method import Loss, Metric
from offline_rep.nn.rng import RandomStream


def compute_inverse_loss(
    action_space: ActionSpace,
    outputs: tf.Tensor,
    action: tf.Tensor,
    mask: tf.Tensor,
    random: RandomStream,
    weight: float = 1.0,
    entropy_bonus: float = 0.0,
) -> dict[str, Metric]:
    """Sums each branch's cross-entropy and each continuous dimension's squared error in [-1, 1].

    The variance is not learnt: it would shrink wherever two frames determine the action, and the
    gradient would then dominate the learner's.

    Args:
        action_space: The layout of `action`.
        outputs: [..., encoded_width]; the continuous part, then each branch's logits.
        action: [..., width]; the logged actions.
        mask: [...].
        random: The method's random stream.
        weight: The factor on 'inverse_loss'.
        entropy_bonus: The factor on the predicted branches' entropy, which is maximised.

    Returns:
        'inverse_loss' and, if there are branches, 'entropy', 'perplexity' and 'accuracy'; each
        has the shape of `mask`.
    """
    num_continuous, branches = action_space.num_continuous, action_space.branches
    continuous, logits = tf.split(outputs, [num_continuous, sum(branches)], axis=-1)
    squared_error = tf.reduce_sum(
        tf.square(continuous - actions.to_unit(action_space, action)), axis=-1
    )
    if not branches:
        return {"inverse_loss": Loss(squared_error, mask, weight)}
    distribution = ActionDistribution(ActionSpace.discrete(*branches), logits)
    discrete_action = action[..., num_continuous:]
    entropy = distribution.entropy(random)
    is_correct = tf.cast(distribution.mode() == discrete_action, tf.float32)
    return {
        "inverse_loss": Loss(squared_error - distribution.log_prob(discrete_action), mask, weight),
        "entropy": Loss(entropy, mask, -entropy_bonus),
        "perplexity": Metric(tf.exp(entropy), mask),
        "accuracy": Metric(tf.reduce_mean(is_correct, axis=-1), mask),
    }
