"""Measures how much an encoder's features depend on Procgen's backgrounds."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from offline_rep.data.dataset import Dataset
from offline_rep.envs.episode_runner import replay_episodes
from offline_rep.envs.factory import load_environment

REPLAYED_EPISODES = 16
REPLAYED_STEPS = 48


class BackgroundVariants(NamedTuple):
    """The same transitions, rendered in two ways."""

    with_background: Dataset
    without_background: Dataset


def render_background_variants(dataset: Dataset) -> BackgroundVariants | None:
    """Replays the starts of the first episodes. Returns None unless their levels are known."""
    environment: Any = load_environment(dataset.metadata)
    steps = dataset.steps
    if not (environment and environment.has_levels and steps.known_levels):
        return None
    episode_indices = np.arange(min(len(steps.length), REPLAYED_EPISODES))

    def render_variant(backgrounds: bool) -> Dataset:
        variant = dataclasses.replace(environment, backgrounds=backgrounds)
        episodes = list(replay_episodes(variant, steps, episode_indices, REPLAYED_STEPS))
        # A constant fingerprint avoids hashing the frames.
        return Dataset.from_episodes(episodes, dataset.action_space, fingerprint="replay")

    return BackgroundVariants(render_variant(True), render_variant(False))


def compute_background_sensitivity(
    features: np.ndarray,
    features_without_background: np.ndarray,
    episode: np.ndarray,
    generator: np.random.Generator,
) -> float | None:
    """Divides the feature distance between variants by that between states of an episode.

    Args:
        features: The features of states with their backgrounds, [N, D].
        features_without_background: The features of the same states, [N, D].
        episode: The episode index of each state, in ascending order, [N].
        generator: Pairs each state with a random one from its episode.

    Returns:
        The ratio of the mean distances, which is 0 for an invariant encoder. None if the features
        are constant within every episode.
    """
    partner = np.lexsort((generator.random(len(episode)), episode))
    is_distinct_pair = partner != np.arange(len(partner))
    state_distances = np.linalg.norm(features - features[partner], axis=1)[is_distinct_pair]
    if not state_distances.any():
        return None
    variant_distances = np.linalg.norm(features - features_without_background, axis=1)
    return float(variant_distances.mean() / state_distances.mean())
