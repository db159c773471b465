"""JaxMARL's tasks as teams, stepped beneath their own auto-reset."""

import contextlib
import io
import sys
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp

from purerl.core import checks
from purerl.core.env import Env, TimeStep
from purerl.core.spaces import Box, Discrete, MultiDiscrete
from purerl.envs.roster import WORLD_STATE, Roster
from purerl.envs.suites.jaxmarl import pictures
from purerl.envs.suites.options import check_name, check_options, keywords, making, space_like

# Its import prints, and sets both streams to the process's first ones, which a notebook would lose.
with (
    contextlib.redirect_stdout(io.StringIO()),
    contextlib.redirect_stderr(sys.stderr),
    mock.patch.object(sys, "__stdout__", io.StringIO()),
):
    import jaxmarl
    from jaxmarl.environments import mpe, smax, spaces

_BATTLE = "HeuristicEnemySMAX"

# The rest goes by the package in which JaxMARL keeps a task.
_ONLY_TIME_ENDS = "mpe", "overcooked", "overcooked_v2"
_COOPERATIVE = "hanabi", "mabrax", "overcooked", "overcooked_v2", "switch_riddle"
_REFUSED = dict.fromkeys(
    ("coin_game", "storm"), "resets within its step, which loses each episode's last observation"
)
# MPE looks for these among its `**kwargs`, and drops any other in silence.
_MPE_PHYSICS = (
    *("rad", "moveable", "silent", "collide", "mass", "accel", "max_speed", "damping"),
    *("u_noise", "c_noise", "contact_force", "contact_margin"),
)


def names() -> list[str]:
    """A map of SMAX is a battle against its heuristic enemy."""
    return [*jaxmarl.registered_envs, *(f"SMAX_{x}" for x in smax.smax_env.MAP_NAME_TO_SCENARIO)]


def from_name(name: str, options: Mapping[str, Any]) -> Env:
    """Takes `world_state`, and the constructor's arguments."""
    check_name("JaxMARL", name, names())
    task, arguments = name, dict(options)
    world_state = arguments.pop(WORLD_STATE, False)
    if name.startswith("SMAX_"):
        for option in arguments.keys() & {"scenario", "num_allies", "num_enemies"}:
            raise ValueError(f"The map of jaxmarl/{name} sets {option}; use jaxmarl/{_BATTLE}.")
        task, arguments["scenario"] = _BATTLE, smax.map_name_to_scenario(name.removeprefix("SMAX_"))
    elif name.partition("_")[0] in ("ant", "halfcheetah", "hopper", "humanoid", "walker2d"):
        arguments["auto_reset"] = False
    if task == _BATTLE:
        takes = keywords(smax.SMAX) | keywords(smax.HeuristicEnemySMAX)
        check_options(f"jaxmarl/{name}", options, takes | {WORLD_STATE: False})
    with making(f"jaxmarl/{name}", options), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        env = jaxmarl.make(task, **arguments)
    if isinstance(env, mpe.SimpleMPE):
        takes = dict.fromkeys(_MPE_PHYSICS) | keywords(mpe.SimpleMPE) | keywords(type(env))
        check_options(f"jaxmarl/{name}", options, takes | {WORLD_STATE: False})
    return JaxMarlEnv(env, world_state)


def from_object(env: Any, options: Mapping[str, Any]) -> Env:
    if not isinstance(env, jaxmarl.environments.MultiAgentEnv) or getattr(env, "auto_reset", False):
        raise ValueError(
            f"env is a {type(env).__name__} that hides the end of each episode behind a reset; "
            "pass the bare environment, with any auto_reset off."
        )
    check_options(f"A finished {type(env).__name__}", options, {WORLD_STATE: False})
    return JaxMarlEnv(env, options.get(WORLD_STATE, False))


class JaxMarlEnv(Env):
    """Its state is the task's own, and who is alive."""

    def __init__(self, env: Any, world_state: Any) -> None:
        modules = (x.__module__.split(".") for x in type(env).__mro__)
        self.env, self._kind = (
            env,
            next(x[2] for x in modules if x[:2] == ["jaxmarl", "environments"]),
        )
        if self._kind in _REFUSED:
            raise ValueError(f"JaxMARL's {env.name} {_REFUSED[self._kind]}; use another task.")
        self._is_battle = isinstance(env, smax.heuristic_enemy_smax_env.EnemySMAX)
        obs, state = jax.eval_shape(env.reset, jax.eval_shape(jax.random.key, 0))
        with jax.ensure_compile_time_eval():
            actions = {agent: _action_space(env.action_space(agent)) for agent in env.agents}
        self._masks = _source_of_masks(env, state, actions)
        world_state = checks.flag(WORLD_STATE, world_state)
        self._roster = Roster(
            {agent: space_like(obs[agent]) for agent in env.agents},
            actions,
            shared_reward=self._is_battle or self._kind in _COOPERATIVE,
            has_masks=self._masks is not None,
            has_deaths=self._kind not in (*_ONLY_TIME_ENDS, *_COOPERATIVE),
            world_state=world_state and (WORLD_STATE not in obs or space_like(obs[WORLD_STATE])),
        )
        self._roster.declare(self)
        if self._is_battle:
            self.score = "won"
        if draw := getattr(pictures, self._kind, None):
            self.render, self.render_fps = partial(_rendered, draw, env), 10

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        obs, task = self.env.reset(key)
        state = task, jnp.ones(self._roster.team.size, bool)
        return state, self._observe(obs, *state)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        roster, actions = self._roster, self._roster.actions(action)
        obs, task, rewards, dones, info = self.env.step_env(key, state[0], actions)
        reward = jnp.stack([jnp.float32(rewards[agent]) for agent in roster.agents])
        done, is_cut = dones["__all__"], self._is_cut(task, info)
        alive = ~jnp.stack([dones[agent] for agent in roster.agents])
        if self._kind != "smax":  # At a time limit, the others say that all are done.
            alive = jnp.where(done, state[1], alive)
        metrics = {}
        if self._is_battle:
            allies, enemies = self._sides(task)
            metrics["won"] = allies & ~enemies
        return (task, alive), TimeStep(
            self._observe(obs, task, alive),
            reward[0] if roster.team.shared_reward else reward,
            terminated=done & ~is_cut,
            truncated=done & is_cut,
            metrics=metrics,
        )

    def _observe(self, obs: Any, task: Any, alive: jax.Array) -> Any:
        masks = self._masks and self._masks(task)
        return self._roster.observation(obs, masks, alive, obs.get(WORLD_STATE))

    def _is_cut(self, task: Any, info: Any) -> jax.Array:
        """Whether it is the time limit that ends the episode, if anything does."""
        if self._kind == "smax":
            return jnp.logical_and(*self._sides(task))
        if self._kind == "mabrax":
            return info["truncation"] > 0
        if self._kind == "jaxnav":
            return info["TimeO"].any()
        if self._kind in (*_ONLY_TIME_ENDS, *_COOPERATIVE):
            return jnp.bool_(self._kind in _ONLY_TIME_ENDS)
        return jnp.asarray(getattr(task, "step", 0) >= getattr(self.env, "max_steps", jnp.inf))

    def _sides(self, task: Any) -> tuple[jax.Array, jax.Array]:
        """Whether the allies and the enemies each have a unit left."""
        alive = (task.state if self._is_battle else task).unit_alive
        return alive[: self.env.num_allies].any(), alive[self.env.num_allies :].any()


def _rendered(draw: Any, env: Any, state: Any) -> Any:
    return draw(env, state[0])


def _source_of_masks(env: Any, state: Any, actions: Mapping[str, Any]) -> Any:
    if not all(isinstance(x, Discrete) for x in actions.values()):
        return None
    source = getattr(env, "get_legal_moves", env.get_avail_actions)  # The first is Hanabi's.
    with contextlib.suppress(NotImplementedError):
        jax.eval_shape(source, state)
        return source
    return None


def _action_space(space: Any) -> Any:
    if isinstance(space, spaces.Discrete):
        return Discrete(space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return MultiDiscrete(space.num_categories)
    if isinstance(space, spaces.Box):
        return Box(space.low, space.high, space.shape)
    raise ValueError(f"An action space is {space!r}; use a Box, a Discrete or a MultiDiscrete.")
