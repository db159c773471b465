"""Target speeds as options, with a mask from predicted collisions."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.envs.options import OptionsState, OptionsWrapper
from purerl.envs.tasks.driving.env import DriveState, Driving
from purerl.envs.tasks.driving.foresight import clearances, ways_on
from purerl.envs.tasks.driving.picture import draw_choice, draw_drive
from purerl.envs.tasks.driving.scene import DT, MAX_ACCELERATION, move
from purerl.envs.tasks.driving.sensing import circles_touch, rectangles_touch

PREDICTORS: dict[str, Callable[..., jax.Array]] = {
    "circle": circles_touch,
    "rectangle": rectangles_touch,
}


class TargetSpeeds(OptionsWrapper):
    """An option for each speed with each number of steps."""

    render_fps = 4

    def __init__(
        self,
        env: Driving,
        speeds: tuple[Any, ...],
        steps: tuple[int, ...],
        predictor: str | None,
        brake_steps: int,
        abort: bool,
        noise: Any,
        foresight: int,
    ) -> None:
        lengths = [count for count in steps for _ in speeds]
        masking = {"masked": predictor is not None, "show_margins": foresight > 0}
        super().__init__(env, lengths, **masking, abort=abort, noise=noise)
        self._driving, self._speeds = env, speeds * len(steps)
        self._predictor, self._brake_steps, self._foresight = predictor, brake_steps, foresight

    def start(self, vehicle: Any) -> tuple[OptionsState, Any]:
        """`reset`, with that vehicle as the ego."""
        return self.begin(*self._driving.start(vehicle))

    def plan(self, state: DriveState, option: jax.Array) -> jax.Array:
        change = jnp.float32(self._speeds)[option] - state.ego.speed
        action = change / (jnp.asarray(self.lengths)[option] * DT * MAX_ACCELERATION)
        return jnp.full((max(self.lengths), 1), jnp.clip(action, -1, 1), jnp.float32)

    def safety_margin(self, state: DriveState, actions: jax.Array, length: jax.Array) -> jax.Array:
        if not self._foresight:
            return super().safety_margin(state, actions, length)
        ego, top_speed = state.ego, jnp.float32(self._speeds).max()
        distances = ways_on(ego, actions[:, 0], length, self._foresight, top_speed)
        others = self._driving.others(ego, state.traffic)
        return clearances(self._driving.scene, ego, distances, *others)

    def is_safe(self, state: DriveState, actions: jax.Array, length: jax.Array) -> jax.Array:
        """The others keep their speeds along their paths. The ego follows its plan, and brakes."""
        scene, ego = self._driving.scene, state.ego
        others, present = self._driving.others(ego, state.traffic)
        steps = np.arange(len(actions) + self._brake_steps)
        planned = jnp.where(steps < length, jnp.pad(actions[:, 0], (0, self._brake_steps)), -1)

        distance, speed, distances = ego.distance, ego.speed, []
        for step in steps:
            distance, speed = move(distance, speed, MAX_ACCELERATION * planned[step])
            distances.append(distance)
        ego = scene.at(ego, jnp.stack(distances)[:, None])
        others = scene.at(
            others, others.distance + others.speed * DT * jnp.float32(steps + 1)[:, None]
        )

        counts = present & (steps < length + self._brake_steps)[:, None]
        counts &= (ego.distance <= ego.path_length) & (others.distance <= others.path_length)
        return ~(counts & PREDICTORS[str(self._predictor)](ego, others)).any()

    def render(self, state: OptionsState) -> np.ndarray:
        canvas = draw_drive(self._driving.scene, state.inner)
        suffixes = [f"/{steps}" * (len(set(self.lengths)) > 1) for steps in self.lengths]
        labels = [f"{float(x):g}{end}" for x, end in zip(self._speeds, suffixes, strict=True)]
        return draw_choice(canvas.pixels(), labels, state.option, state.allowed)
