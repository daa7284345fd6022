"""PPO's reward scaling."""

import math

import numpy as np

REWARD_CLIP = 10.0


class RewardScaler:
    """Divides rewards by the running root mean square of the discounted return.

    Attributes:
        moments: The count and the sum of squares of the returns so far.
    """

    def __init__(self, num_envs: int, discount: float, moments: tuple[float, float]):
        self._returns = np.zeros(num_envs)
        self._discount = discount
        self.moments = moments

    def __call__(self, rewards: np.ndarray, done: np.ndarray) -> np.ndarray:
        """Returns the scaled `rewards`. Both arguments and the result are [num_envs, T]."""
        count, square_sum = self.moments
        scaled = np.empty_like(rewards)
        for step in range(rewards.shape[1]):
            self._returns = self._discount * self._returns + rewards[:, step]
            count += len(self._returns)
            square_sum += float(np.square(self._returns).sum())
            self._returns[done[:, step]] = 0
            scaled[:, step] = rewards[:, step] / math.sqrt(square_sum / count)
        self.moments = count, square_sum
        return scaled.clip(-REWARD_CLIP, REWARD_CLIP)
