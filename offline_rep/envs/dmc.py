"""The DeepMind Control Suite (Tassa et al. 2018), through EnvPool."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from offline_rep.core.specs import DEFAULT_FIELD, ActionSpace, DataSpec, Field
from offline_rep.envs.base import VectorEnv, sample_training_seeds
from offline_rep.envs.envpool_loader import import_envpool, load_egl
from offline_rep.envs.pool import ControlVectorEnv, make_pool
from offline_rep.utils.checks import check_choice, check_integer

_CONTROL_STEPS_PER_EPISODE = 1000  # Each has a reward in [0, 1].


@functools.cache
def list_tasks() -> dict[str, str]:
    """Returns EnvPool's ID for each 'DOMAIN-TASK' name."""
    # The public `list_all_envs` gives only IDs, which show neither the suite nor the domain.
    tasks = import_envpool().mujoco.dmc.registration.dmc_mujoco_envs
    return {
        f"{domain}-{task}": f"{_to_camel_case(domain)}{_to_camel_case(task)}-v1"
        for domain, task, _ in tasks
    }


def _to_camel_case(name: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in name.split("_"))


@dataclasses.dataclass(frozen=True)
class DeepMindControl:
    """One task of the suite, as an `Environment`.

    Attributes:
        name: 'dmc/DOMAIN-TASK'.
        pixels: Whether observations are rendered frames, rather than a state vector.
        action_repeat: The number of control steps for which each action is applied.
        image_size: The height and width of a frame.
    """

    name: str
    pixels: bool = True
    action_repeat: int = 2
    image_size: int = 84

    has_levels = False

    def __post_init__(self) -> None:
        check_choice("DeepMind Control task", self._task, list_tasks())
        check_integer("action_repeat", self.action_repeat, 1, 100)
        check_integer("image_size", self.image_size, 8, 480)

    @property
    def _task(self) -> str:
        return self.name.removeprefix("dmc/")

    @property
    def frame_stack(self) -> int:
        return 3 if self.pixels else 1  # One frame does not show velocities.

    @functools.cached_property
    def spec(self) -> DataSpec:
        pool = make_pool(list_tasks()[self._task], [0])
        if self.pixels:
            field = Field((self.image_size, self.image_size, 3), "uint8")
        else:
            states = ControlVectorEnv(pool).reset(np.arange(1)).observation[DEFAULT_FIELD]
            field = Field(states.shape[1:], "float32")
        action_space = ActionSpace.continuous(pool.action_space.low, pool.action_space.high)
        return DataSpec({DEFAULT_FIELD: field}, action_space)

    @property
    def time_limit(self) -> int:
        return math.ceil(_CONTROL_STEPS_PER_EPISODE / self.action_repeat)

    def make_training_env(self, num_envs: int, seed: int) -> VectorEnv:
        return self.make_vector_env(sample_training_seeds(num_envs, seed))

    def make_vector_env(self, levels: Sequence[int]) -> VectorEnv:
        if not self.pixels:
            return ControlVectorEnv(make_pool(list_tasks()[self._task], levels), self.action_repeat)
        load_egl()
        # EnvPool's `from_pixels` would also render the frames that `action_repeat` skips.
        pool = make_pool(
            list_tasks()[self._task],
            levels,
            render_mode="rgb_array",
            render_width=self.image_size,
            render_height=self.image_size,
            # The quadruped's camera 0 is distant and does not track it.
            render_camera_id=2 if self._task.startswith("quadruped") else 0,
        )
        return ControlVectorEnv(pool, self.action_repeat, pool.render)

    def normalize(self, mean_return: float) -> float | None:
        return None if self._task.startswith("lqr") else mean_return / _CONTROL_STEPS_PER_EPISODE

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "pixels": self.pixels,
            "action_repeat": self.action_repeat,
            "image_size": self.image_size,
        }
