"""N-step returns and generalised advantage estimation (GAE)."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from offline_rep.core.batch import Batch


class NStepReturn(NamedTuple):
    """The terms of the TD target `reward + discount * value(frame at offset n)`.

    Attributes:
        reward: [B]; the discounted sum of rewards.
        discount: [B]; the coefficient of the bootstrap value, which is 0 after a terminal state.
        mask: [B]; 0 where there is no target, because a truncated episode lacks its last frame.
    """

    reward: tf.Tensor
    discount: tf.Tensor
    mask: tf.Tensor


def compute_n_step_return(batch: Batch, num_steps: int, discount: float) -> NStepReturn:
    """Sums up to `num_steps` discounted rewards from the start of each window.

    A terminal state ends the sum with no bootstrap. A time-out also ends it, but the target then
    bootstraps from the last real frame, which the window repeats at offset `num_steps`.
    """
    continues = batch.discount[:, :num_steps]  # [B, num_steps], as are the next four.
    terminal = tf.cast(tf.equal(continues, 0.0), tf.float32)
    mask = batch.valid[:, :num_steps] * tf.maximum(batch.observed[:, 1 : num_steps + 1], terminal)
    step_discounts = tf.where(mask > 0, discount * continues, 1.0)
    reward_weights = mask * tf.math.cumprod(step_discounts, axis=1, exclusive=True)
    return NStepReturn(
        reward=tf.einsum("bk,bk->b", reward_weights, batch.reward[:, :num_steps]),
        discount=tf.reduce_prod(step_discounts, axis=1),
        mask=mask[:, 0],
    )


def compute_gae(td_errors: np.ndarray, done: np.ndarray, decay: float) -> np.ndarray:
    """Computes advantages as decayed sums of TD errors, each up to the end of its episode.

    Args:
        td_errors: [num_envs, T].
        done: [num_envs, T] bool; true at an episode's last step.
        decay: The discount factor times the GAE lambda.

    Returns:
        The advantages, [num_envs, T].
    """
    advantages = td_errors.copy()
    for step in reversed(range(td_errors.shape[1] - 1)):
        advantages[:, step] += decay * ~done[:, step] * advantages[:, step + 1]
    return advantages
