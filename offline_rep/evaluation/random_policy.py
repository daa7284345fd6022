"""Uniformly random actions, as a policy or as epsilon-greedy exploration."""

import numpy as np

from offline_rep.core.specs import ActionSpace
from offline_rep.envs.episode_runner import Policy
from offline_rep.utils.seeds import derive_seed


def make_random_policy(space: ActionSpace, seed: object) -> Policy:
    generator = np.random.default_rng(derive_seed(seed))
    return lambda inputs: space.sample(generator, len(inputs.episodes))


def mix_uniform_actions(
    action: np.ndarray,
    epsilon: np.ndarray | float,
    space: ActionSpace,
    generator: np.random.Generator,
) -> np.ndarray:
    """Resamples each row of `action`, [N, width], uniformly with probability `epsilon`."""
    is_replaced = generator.random(len(action)) < epsilon
    return np.where(is_replaced[:, None], space.sample(generator, len(action)), action)
