"""Records an episode as a GIF."""

import math
from pathlib import Path

import PIL.Image

from offline_rep.envs.base import Environment
from offline_rep.envs.episode_runner import Policy, run_episodes
from offline_rep.utils.errors import InputError
from offline_rep.utils.files import write_atomically

MIN_WIDTH = 256
FRAMES_PER_SECOND = 15


def find_image_field(environment: Environment) -> str:
    """Returns the name of the first observation field that is a greyscale or RGB uint8 image."""
    for name, field in environment.spec.observation.items():
        if field.is_image and field.dtype == "uint8" and field.shape[2] in (1, 3):
            return name
    raise InputError(f"{environment.name} has no image observation to make a GIF from.")


def write_episode_gif(environment: Environment, policy: Policy, level: int, path: Path) -> None:
    """Runs one episode, and saves its observations, upscaled by an integer factor."""
    (episode,) = run_episodes(environment, policy, [level])
    frames = episode.observations[find_image_field(environment)]  # [T, H, W, C]
    scale = math.ceil(MIN_WIDTH / frames.shape[2])
    first_image, *other_images = (
        PIL.Image.fromarray(frame.repeat(scale, axis=0).repeat(scale, axis=1).squeeze())
        for frame in frames
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as file:
        duration_ms = 1000 // FRAMES_PER_SECOND
        first_image.save(
            file, "GIF", save_all=True, append_images=other_images, duration=duration_ms, loop=0
        )
