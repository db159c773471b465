"""A user's own module, for `--import`."""

import jax
import jax.numpy as jnp

import purerl


class Door(purerl.Env):
    """One step, which succeeds with the action `right`."""

    observation_space, action_space = purerl.Box(0, 1, (1,)), purerl.Discrete(2)

    def __init__(self, right=0):
        self.right = right

    def reset(self, key):
        return 0, jnp.zeros(1)

    def step(self, key, state, action):
        won = action == self.right
        return state, purerl.TimeStep(jnp.zeros(1), won, True, metrics={"is_success": won})


class Tipped(purerl.A2CConfig):
    """Adds a tip to the reward of each action."""

    tips: jax.Array = jnp.zeros(2)
    is_generous: bool = False
    seed: int = 0

    def build(self, spec):
        agent = super().build(spec)

        def update(state, rollout, key):
            tips = self.tips * (2 if self.is_generous else 1)
            tipped = rollout.replace(reward=rollout.reward + tips[rollout.action])
            state, metrics = agent.update(state, tipped, key)
            return state, metrics | {"tips": tips}

        return agent.replace(update=update)


purerl.register_env("lab/Door", Door)
purerl.register_algorithm("tipped", Tipped)
