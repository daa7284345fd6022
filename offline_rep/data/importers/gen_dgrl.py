"""Reads gen_dgrl's Procgen episodes: one NumPy file each, with the level in its name."""

import dataclasses
import re
from collections.abc import Iterable
from pathlib import Path, PurePath

import numpy as np

from offline_rep.core.episode import Episode, EpisodeSource
from offline_rep.core.specs import DEFAULT_FIELD
from offline_rep.data.importers import numpy_files
from offline_rep.data.importers.actions import ActionConverter
from offline_rep.data.importers.frames import make_source
from offline_rep.data.importers.options import ImportOptions
from offline_rep.data.importers.reading import (
    get_required,
    read_booleans,
    read_scalars,
    require_nonempty,
    wrap_read_errors,
)
from offline_rep.data.options import ACTION_OPTION_NAMES
from offline_rep.data.rlds.action_space import ActionComponent
from offline_rep.envs.base import Environment
from offline_rep.envs.procgen import GAMES

_FILE_NAME_PATTERN = re.compile(r"_\d+_\d+_(?P<level>\d+)_[^_]+$")


def read_dataset(
    source: Path, files: Iterable[numpy_files.NumpyFile], options: ImportOptions
) -> EpisodeSource:
    """Streams an episode for each file. The game is `options.env`, or is named in the paths."""
    is_single_episode = source.suffix.lower() in numpy_files.SUFFIXES
    root = source.parent.parent if is_single_episode else source.parent
    stream = require_nonempty(files, source)
    options.reject_options(ACTION_OPTION_NAMES, "The game defines gen_dgrl's action space")
    if not (env := options.env or _find_environment_name(stream.peek().path, root)):
        raise ValueError(
            "no directory or archive is named after the game. Pass `env='procgen/GAME'`"
        )
    options = dataclasses.replace(options, env=env)
    environment = options.environment
    assert environment is not None
    converter = ActionConverter([ActionComponent.from_bounds(True, ())], options)
    episodes = (_to_episode(file, root, environment, converter) for file in stream)
    return make_source(episodes, converter.action_space, options)


def _find_environment_name(path: PurePath, root: Path) -> str | None:
    """Returns 'procgen/GAME' for the innermost directory or archive that is named after a game."""
    names = (part.lower().partition(".")[0] for part in reversed(path.relative_to(root).parts))
    return next((f"procgen/{name}" for name in names if name in GAMES), None)


def _to_episode(
    file: numpy_files.NumpyFile, root: Path, environment: Environment, converter: ActionConverter
) -> Episode:
    with wrap_read_errors(file.path):
        if (name := _find_environment_name(file.path, root)) not in (None, environment.name):
            raise ValueError(f"its path names {name}, but the environment is {environment.name}")
        frames, actions, rewards, dones = get_required(
            file.arrays, "observations", "actions", "rewards", "dones"
        )
        if not (match := _FILE_NAME_PATTERN.search(file.path.name)):
            raise ValueError("its name is not TIME_INDEX_LENGTH_LEVEL_RETURN, so it has no level")
        length = len(rewards)
        dones = read_booleans("dones", dones, length)
        if not length or dones[:-1].any():
            raise ValueError("it does not hold exactly one episode")
        if len(frames) != length + 1:
            raise ValueError(f"it has {len(frames)} frames for {length} steps, not {length + 1}")
        if length > environment.time_limit:
            raise ValueError(
                f"it has {length} steps, and the time limit of {environment.name} is "
                f"{environment.time_limit}. Check `env`"
            )
        return Episode(
            # Procgen resets before rendering, so the frame after `done` starts the next episode.
            {DEFAULT_FIELD: frames[:-1] if dones[-1] else frames},
            converter.convert_actions([actions], length),
            read_scalars("rewards", rewards, length).astype(np.float32),
            # Procgen has one done flag, so only the length distinguishes a timeout.
            terminated=bool(dones[-1]) and length < environment.time_limit,
            level=int(match["level"]),
            origin=str(file.path),
        )
