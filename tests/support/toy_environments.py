"""Small Gymnasium environments, which importing this module registers."""

import gymnasium
import numpy as np
from gymnasium import spaces


class CueEnv(gymnasium.Env):
    """Shows one of two cues, and rewards the matching action after three steps without it."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = self.np_random.integers(2), 0
        return np.float32([2 * self.cue - 1, 0]), {}

    def step(self, action):
        self.time += 1
        terminated = self.time == 4
        reward = float(terminated and action == self.cue)
        return np.float32([0, self.time == 3]), reward, terminated, False, {}


class MatchEnv(gymnasium.Env):
    """One step, with a reward of up to 1 for an action that matches the observed side."""

    observation_space = spaces.Dict(side=spaces.Discrete(2), noise=spaces.Box(-1, 1, (2,)))

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.integers(2)
        return self._observe(), {}

    def _observe(self):
        return {"side": self.side, "noise": np.float32(self.np_random.uniform(-1, 1, 2))}

    def step(self, action):
        assert self.action_space.contains(action)
        parts = action if isinstance(action, tuple) else [action]
        error = np.abs(np.hstack(parts) - (2 * self.side - 1)).clip(max=1)
        return self._observe(), float(1 - error.mean()), True, False, {}


class ClockEnv(gymnasium.Env):
    """Observes the step count, with a reward of 1 per step. Action 1 terminates the episode."""

    observation_space = spaces.Box(0, 9, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), 1.0, bool(action), False, {}


MATCH_ACTION_SPACES = {
    "discrete": spaces.Discrete(3, start=-1),
    "branched": spaces.MultiDiscrete([3, 4], start=[-1, -2]),
    "continuous": spaces.Box(-2, 3, (2,)),
    "hybrid": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(-2, 2, (1,))]),
}
gymnasium.register("Cue-v0", CueEnv, max_episode_steps=4)
gymnasium.register("Clock-v0", ClockEnv, max_episode_steps=3)
gymnasium.register("Endless-v0", ClockEnv)
for kind, space in MATCH_ACTION_SPACES.items():
    gymnasium.register(
        f"Match_{kind}-v0", MatchEnv, max_episode_steps=1, kwargs={"action_space": space}
    )
