"""The task of following a commanded speed and heading (Peng et al. 2021, appendix A)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core import checks
from purerl.envs.tasks.humanoid.kinematics import heading

COMMAND_SIZE = 3
_FACING_SHARE = 0.25


class Command(NamedTuple):
    """In m/s, and in radians from the world's x towards its y."""

    speed: jax.Array
    heading: jax.Array
    steps_left: jax.Array

    def as_seen(self, qpos: jax.Array) -> jax.Array:
        """The cosine and sine of the turn that is still to make, and the speed."""
        turn = self.heading - heading(qpos)
        return jnp.stack([jnp.cos(turn), jnp.sin(turn), self.speed])

    def judge(self, qpos: jax.Array, velocity: jax.Array) -> tuple[jax.Array, dict[str, jax.Array]]:
        """The reward, from 0 to 1, and the errors."""
        direction = jnp.stack([jnp.cos(self.heading), jnp.sin(self.heading)])
        # The paper's Gaussian would be either flat near the command or flat far from it.
        closeness = 1 / (1 + 2 * jnp.square(velocity - self.speed * direction).sum())
        facing = self.as_seen(qpos)[0]
        errors = {
            "speed_error": abs(velocity @ direction - self.speed),
            "heading_error": jnp.arccos(facing),
        }
        return (1 - _FACING_SHARE) * closeness + _FACING_SHARE * (1 + facing) / 2, errors


class Commands:
    """Each is drawn uniformly, and lasts from a half to one and a half times `steps`."""

    def __init__(self, speeds: Any, max_turn: Any, steps: int) -> None:
        self._speeds = checks.one_or_more("commanded_speed", speeds, checks.non_negative)
        if len(self._speeds) > 2:
            raise ValueError(
                f"commanded_speed is {speeds}; give one speed, or the lowest and the highest."
            )
        self._max_turn, self._steps = max_turn, steps

    def draw(self, key: jax.Array, from_heading: jax.Array) -> Command:
        speed, turn, length = jax.random.uniform(key, (3,), jnp.float32)
        return Command(
            jnp.float32(self._speeds[0] + speed * (self._speeds[-1] - self._speeds[0])),
            jnp.float32(from_heading + (2 * turn - 1) * self._max_turn),
            jnp.ceil((0.5 + length) * self._steps).astype(np.int32),
        )

    def following(self, key: jax.Array, command: Command) -> Command:
        """The command of the next step."""
        same = command._replace(steps_left=command.steps_left - 1)
        new = self.draw(key, command.heading)
        return Command(
            *(jnp.where(same.steps_left > 0, *pair) for pair in zip(same, new, strict=True))
        )
