"""A Gymnasium environment of pictures that costs next to nothing."""

import gymnasium
import numpy as np

_FRAMES = np.random.default_rng(0).integers(256, size=(100, 84, 84, 3), dtype=np.uint8)


class Pixels(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, _FRAMES.shape[1:], np.uint8)
    action_space = gymnasium.spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return _FRAMES[0], {}

    def step(self, action):
        self.steps += 1
        return _FRAMES[self.steps], float(action == self.steps % 4), self.steps == len(_FRAMES) - 1, False, {}


gymnasium.register("Pixels-v0", Pixels)
