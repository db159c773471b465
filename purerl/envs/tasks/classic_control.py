"""CartPole-v1, Acrobot-v1 and Pendulum-v1, as Gymnasium defines them.

gymnax has these too, with options. Importing it takes longer than solving any of them.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core.env import Env, TimeStep
from purerl.core.spaces import Box, Discrete
from purerl.envs import classic_pictures


class CartPole(Env):
    """Barto, Sutton and Anderson (1983). The state is the position, the angle and their rates."""

    observation_space = Box(-np.inf, np.inf, (4,))
    action_space = Discrete(2)
    max_episode_steps = 500
    render_fps = 50

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        state = jax.random.uniform(key, (4,), jnp.float32, -0.05, 0.05)
        return state, state

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        pole_mass, mass, half_length, seconds = 0.1, 1.1, 0.5, 0.02
        _, speed, angle, spin = state
        sin, cos, moment = jnp.sin(angle), jnp.cos(angle), pole_mass * half_length / mass
        push = (20.0 * action - 10.0) / mass + moment * spin * spin * sin
        turning = (9.8 * sin - cos * push) / (4 / 3 * half_length - moment * cos * cos)
        state += seconds * jnp.stack([speed, push - moment * turning * cos, spin, turning])
        has_failed = (abs(state[0]) > 2.4) | (abs(state[2]) > math.radians(12))
        return state, TimeStep(state, 1.0, has_failed)

    def render(self, state: Any) -> np.ndarray:
        return classic_pictures.cartpole(state[0], state[2])


class Acrobot(Env):
    """Sutton (1996), with unit links. The state is the two angles, and then their rates."""

    _LIMITS = np.array([4 * math.pi, 9 * math.pi], np.float32)

    observation_space = Box(-np.r_[1, 1, 1, 1, _LIMITS], np.r_[1, 1, 1, 1, _LIMITS], (6,))
    action_space = Discrete(3)
    max_episode_steps = 500
    render_fps = 15

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        state = jax.random.uniform(key, (4,), jnp.float32, -0.1, 0.1)
        return state, self._observe(state)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        def stage(carry: Any, weights: Any) -> Any:
            rate = self._rate(state + weights[0] * carry[0], action - 1.0)
            return (rate, carry[1] + weights[1] * rate), None

        # A Runge-Kutta step of 0.2 s: how far each stage looks ahead, and its share of the result.
        stages = np.array([[0, 1], [3, 2], [3, 2], [6, 1]], np.float32) * 0.2 / 6
        moved = jax.lax.scan(stage, (jnp.zeros_like(state), state), stages)[0][1]
        angles, rates = _wrapped(moved[:2]), jnp.clip(moved[2:], -self._LIMITS, self._LIMITS)
        is_high = -jnp.cos(angles[0]) - jnp.cos(angles[0] + angles[1]) > 1
        state = jnp.concatenate([angles, rates])
        return state, TimeStep(self._observe(state), is_high - 1.0, is_high)

    def render(self, state: Any) -> np.ndarray:
        return classic_pictures.acrobot(state[0], state[1])

    def _rate(self, state: jax.Array, torque: jax.Array) -> jax.Array:
        """Solves the two equations of motion, whose mass matrix is [[a, b], [b, c]]."""
        shoulder, elbow, first, second = state
        sin, cos = jnp.sin(elbow), jnp.cos(elbow)
        a, b, c = 3.5 + cos, 1.25 + cos / 2, 1.25
        hanging = 4.9 * jnp.sin(shoulder + elbow)
        on_shoulder = sin * second * (second / 2 + first) - 14.7 * jnp.sin(shoulder) - hanging
        on_elbow = torque - sin * first * first / 2 - hanging
        of_elbow = (a * on_elbow - b * on_shoulder) / (a * c - b * b)
        return jnp.stack([first, second, (on_shoulder - b * of_elbow) / a, of_elbow])

    def _observe(self, state: jax.Array) -> jax.Array:
        turns = [f(angle) for angle in state[:2] for f in (jnp.cos, jnp.sin)]
        return jnp.stack([*turns, *state[2:]])


class Pendulum(Env):
    """The state is the angle from upright, and its rate."""

    observation_space = Box([-1, -1, -8], [1, 1, 8], (3,))
    action_space = Box(-2.0, 2.0, (1,))
    max_episode_steps = 200
    render_fps = 15

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        reach = np.array([math.pi, 1], np.float32)
        state = jax.random.uniform(key, (2,), jnp.float32, -reach, reach)
        return state, self._observe(state)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        (angle, spin), torque, seconds = state, jnp.clip(action[0], -2, 2), 0.05
        cost = jnp.square(_wrapped(angle)) + 0.1 * spin * spin + 0.001 * torque * torque
        spin = jnp.clip(spin + seconds * (15 * jnp.sin(angle) + 3 * torque), -8, 8)
        state = jnp.stack([angle + seconds * spin, spin])
        return state, TimeStep(self._observe(state), -cost, False)

    def render(self, state: Any) -> np.ndarray:
        return classic_pictures.pendulum(state[0])

    def _observe(self, state: jax.Array) -> jax.Array:
        return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])


def _wrapped(angle: jax.Array) -> jax.Array:
    return angle - math.tau * jnp.round(angle / math.tau)
