"""Runs a policy for complete episodes, in batches."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from offline_rep.core.episode import Episode
from offline_rep.core.transitions import TransitionTable
from offline_rep.envs.base import Environment, TimeStep

# Large enough to batch a policy's forward pass, and small enough to hold the frames in memory.
EPISODE_BATCH_SIZE = 64


class PolicyInput(NamedTuple):
    """The state of the N episodes that are still running.

    Attributes:
        observation: Fields [N, ...].
        episodes: [N]; each episode's index in the `levels` of `run_episodes`.
        time: The number of steps that they have taken.
    """

    observation: dict[str, np.ndarray]
    episodes: np.ndarray
    time: int


Policy = Callable[[PolicyInput], np.ndarray]  # Returns actions [N, width].


def run_episodes(
    environment: Environment,
    policy: Policy,
    levels: Sequence[int],
    keep_frames: bool = True,
    max_lengths: np.ndarray | None = None,
) -> Iterator[Episode]:
    """Yields one episode for each of `levels`, in order.

    Args:
        environment: The environment to run.
        policy: Chooses the actions of a batch of episodes.
        levels: The level, or seed, of each episode.
        keep_frames: If false, the episodes have no observations.
        max_lengths: The number of steps after which to truncate each episode.
    """
    if max_lengths is None:
        max_lengths = np.full(len(levels), np.inf)
    # Larger batches are faster, since each one ends with a few long episodes.
    batch_size = EPISODE_BATCH_SIZE if keep_frames else 2 * EPISODE_BATCH_SIZE
    for start in range(0, len(levels), batch_size):
        batch = slice(start, start + batch_size)
        yield from _run_batch(
            environment, policy, levels[batch], max_lengths[batch], start, keep_frames
        )


def replay_episodes(
    environment: Environment,
    steps: TransitionTable,
    episode_indices: np.ndarray,
    max_length: float = np.inf,
) -> Iterator[Episode]:
    """Runs the recorded actions of some episodes of `steps`, each on its recorded level."""

    def get_recorded_actions(inputs: PolicyInput) -> np.ndarray:
        return steps.action[steps.first_step[episode_indices[inputs.episodes]] + inputs.time]

    levels = steps.level[episode_indices].tolist()
    max_lengths = np.minimum(steps.length[episode_indices], max_length)
    return run_episodes(environment, get_recorded_actions, levels, max_lengths=max_lengths)


def _run_batch(
    environment: Environment,
    policy: Policy,
    levels: Sequence[int],
    max_lengths: np.ndarray,
    start_index: int,
    keep_frames: bool,
) -> Iterator[Episode]:
    vector_env = environment.make_vector_env(levels)
    env_ids = np.arange(len(levels))
    steps: list[TimeStep] = []
    actions: list[np.ndarray] = []
    # Finished episodes leave the batch, so an episode's row changes from step to step.
    episode_rows: list[list[int]] = [[] for _ in levels]
    step = vector_env.reset(env_ids)
    while True:
        for row, env_id in enumerate(env_ids.tolist()):
            episode_rows[env_id].append(row)
        steps.append(step if keep_frames else step._replace(observation={}))
        time = len(actions)
        is_running = ~step.done & (time < max_lengths[env_ids])
        if not is_running.any():
            break
        observation = step.observation
        if not is_running.all():
            env_ids = env_ids[is_running]
            observation = {name: frames[is_running] for name, frames in observation.items()}
        actions.append(np.asarray(policy(PolicyInput(observation, env_ids + start_index, time))))
        step = vector_env.step(env_ids, actions[-1])

    for level, rows in zip(levels, episode_rows, strict=True):
        yield _extract_episode(steps, actions, rows, int(level))


def _extract_episode(
    steps: Sequence[TimeStep], actions: Sequence[np.ndarray], rows: Sequence[int], level: int
) -> Episode:
    """`rows[t]` is the episode's row in `steps[t]`, and in `actions[t - 1]`, which led to it."""
    indices = list(enumerate(rows))
    return Episode(
        observations={
            name: np.stack([steps[time].observation[name][row] for time, row in indices])
            for name in steps[0].observation
        },
        actions=np.stack([actions[time - 1][row] for time, row in indices[1:]]),
        rewards=np.array([steps[time].reward[row] for time, row in indices[1:]], np.float32),
        terminated=bool(steps[len(rows) - 1].terminated[rows[-1]]),
        level=level,
    )
