"""A dataset's first few episodes, for a dry run that stores and downloads nothing."""

import dataclasses

from offline_rep.core.episode import EpisodeSource
from offline_rep.data import download
from offline_rep.data.batch_source import BatchSource, LocalBatchSource
from offline_rep.data.dataset import Dataset
from offline_rep.data.loading import open_source
from offline_rep.data.options import RldsFields
from offline_rep.data.validation import validate_episodes
from offline_rep.envs.factory import make_environment
from offline_rep.evaluation.random_policy import make_random_policy
from offline_rep.workflows.collection import explore_environment

_MIN_TRANSITIONS = 200


def open_dataset_sample(name: str, rlds_fields: RldsFields) -> tuple[BatchSource, int]:
    """Returns a source of the first episodes, and the whole dataset's number of transitions."""
    is_published = download.is_published(name)
    source = _make_surrogate_source(name) if is_published else open_source(name, rlds_fields)
    stream, episodes = validate_episodes(source), []
    for episode in stream:
        episodes.append(episode)
        if sum(map(len, episodes)) >= _MIN_TRANSITIONS:
            break
    transition_count = source.num_transitions or sum(map(len, episodes)) + sum(map(len, stream))
    dataset = Dataset.from_episodes(episodes, source.action_space, fingerprint="sample")
    dataset = dataclasses.replace(dataset, metadata=source.metadata)
    return LocalBatchSource(dataset), transition_count


def _make_surrogate_source(name: str) -> EpisodeSource:
    """A random policy's episodes have the shapes of the published ones, and need no download."""
    set_name, game = download.parse_published_name(name)
    environment = make_environment(f"procgen/{game}")
    space = environment.spec.action_space
    policy = make_random_policy(space, 0)
    episodes = explore_environment(environment, policy, _MIN_TRANSITIONS, (0.0, 0.0), 0)
    metadata = {"environment": environment.to_json()}
    return EpisodeSource(episodes, space, metadata, download.get_nominal_size(set_name))
