"""Evaluation: whole episodes under a frozen policy."""

import dataclasses
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core import checks
from purerl.core.agent import TrainState
from purerl.core.config import Config
from purerl.core.env import EnvSpec
from purerl.core.rollout import METRICS, RESET_ONLY
from purerl.core.spaces import Box, Space, float32_bounds, is_float
from purerl.core.steps import chain, row_maker
from purerl.envs.batch import EnvBatch
from purerl.envs.checked import CheckedEnv
from purerl.envs.checked_host import CheckedHost
from purerl.envs.hosts import check_not_traced
from purerl.envs.registry import env_of, open_env, share_options
from purerl.training import host_steps
from purerl.training.agents import check_config, scheduled_agent
from purerl.training.policy import check_state
from purerl.training.programs import program

MAX_STEPS_WITHOUT_LIMIT = 100_000


class Evaluation(NamedTuple):
    """One entry an episode.

    Attributes:
        returns: Undiscounted, in the environment's own rewards.
        lengths: In simulator steps.
        extras: Each scalar among the environment's extras, summed over the episode. Each of its
            metrics that has another name, at the episode's last step.
    """

    returns: jax.Array
    lengths: jax.Array
    extras: dict[str, jax.Array]


def evaluate(
    cfg: Config,
    state: TrainState,
    key: jax.Array,
    episodes: int = 128,
    *,
    env: Any = None,
    greedy: bool = True,
) -> Evaluation:
    """Play `episodes` episodes, each in an environment of its own. It jits and vmaps.

    `env` replaces the config's environment and options; it is anything that `make_env` takes. Where
    there is no time limit, an episode is cut after 100,000 steps. A simulator outside JAX is reset,
    each of its environments plays an equal share of the episodes, and nothing may be traced.
    Another id of the same simulator, or the other driving scene, keeps the config's options.
    """
    check_config(cfg)
    check_state(cfg := cfg._pinned(), state)
    episodes, greedy = checks.count("episodes", episodes), checks.flag("greedy", greedy)
    options = cfg.env_options if share_options(env, cfg.env) else {}
    env = env_of(cfg) if env is None else open_env(env, options, cfg.num_envs)
    state = _for_spaces_of(env.spec, state)
    play = play_on_host if isinstance(env, CheckedHost) else play_episodes
    return play(env, episodes, greedy, cfg, state, checks.random_key("key", key))


@program(static_argnums=(0, 1, 2))
def play_episodes(
    env: CheckedEnv, episodes: int, greedy: bool, cfg: Config, state: TrainState, key: jax.Array
) -> Evaluation:
    agent, envs = scheduled_agent(cfg, state.spec), EnvBatch(env, episodes)
    make_row = row_maker(chain(partial(agent.act, state, greedy=greedy), envs))
    names = _scalar_extras(env.spec)
    latest = [name for name in env.metric_names if name not in names]
    reset_key, steps_key = jax.random.split(key)

    def unfinished(loop: Any) -> jax.Array:
        time, running, _, _ = loop
        return running.any() & (time < (env.max_episode_steps or MAX_STEPS_WITHOUT_LIMIT))

    def play(loop: Any) -> Any:
        time, running, carry, totals = loop
        carry, row = make_row(carry, jax.random.fold_in(steps_key, time))
        extras = {name: row[name] for name in names}
        extras |= dict.fromkeys(latest, 0)
        gains = Evaluation(row["reward"], row.get("duration", 1), extras)
        # Only the first episode of each environment counts, or short ones would be favoured.
        totals = jax.tree.map(
            lambda total, gain: total + jnp.where(running, gain, 0).astype(total.dtype),
            totals,
            gains,
        )
        for name in latest:
            totals.extras[name] = jnp.where(running, row[METRICS][name], totals.extras[name])
        return time + 1, running & ~(row["terminated"] | row["truncated"]), carry, totals

    zeros = jnp.zeros(episodes, jnp.float32)
    totals = Evaluation(zeros, zeros.astype(jnp.int32), dict.fromkeys(names + latest, zeros))
    carry = agent.init_memory(episodes), envs.reset(reset_key)
    return jax.lax.while_loop(unfinished, play, (0, jnp.ones(episodes, bool), carry, totals))[-1]


def play_on_host(
    host: CheckedHost, episodes: int, greedy: bool, cfg: Config, state: TrainState, key: jax.Array
) -> Evaluation:
    check_not_traced((cfg, state, key))
    host_steps.restart(host, key)
    act = partial(host_steps.compiled_act(cfg, greedy), state, key)
    memory = scheduled_agent(cfg, state.spec).init_memory(host.num_envs)
    names = _scalar_extras(host.spec)
    totals = np.zeros((2 + len(names), episodes))
    # Each has its own episodes to play, since taking the first to end would favour short ones.
    playing, time = np.arange(host.num_envs), 0
    while (playing < episodes).any():
        memory, row = host_steps.step(host, act, memory, time)
        counted = np.flatnonzero((playing < episodes) & ~np.asarray(row[RESET_ONLY]))
        gains = np.array([row["reward"], np.ones(host.num_envs), *(row[name] for name in names)])
        totals[:, playing[counted]] += gains[:, counted]
        ended = np.logical_or(row["terminated"], row["truncated"])[counted]
        ended |= totals[1, playing[counted]] >= MAX_STEPS_WITHOUT_LIMIT
        playing[counted[ended]] += host.num_envs
        time += 1
    returns, lengths, *extras = cast(Any, totals.astype(np.float32))
    sums = dict(zip(names, extras, strict=True))
    return jax.device_put(Evaluation(returns, lengths.astype(np.int32), sums))


def _scalar_extras(spec: EnvSpec) -> list[str]:
    return [name for name, x in spec.extras.items() if getattr(x, "shape", None) == ()]


def _for_spaces_of(spec: EnvSpec, state: TrainState) -> TrainState:
    """Refuses spaces in which the state's observations or actions would mean something else."""

    def meaning(part: Space, *, is_action: bool) -> Any:
        if not isinstance(part, Box):
            return part
        # Nothing depends on the bounds of an observation.
        bounds = [x.tolist() for x in float32_bounds(part)] if is_action else None
        return part.shape, is_float(part), bounds

    for name in ("observation_space", "action_space"):
        theirs, ours = getattr(spec, name), getattr(state.spec, name)
        means = partial(meaning, is_action=name == "action_space")
        if jax.tree.map(means, theirs) != jax.tree.map(means, ours):
            raise ValueError(
                f"env has the {name} {theirs}; use one like the state's, which is {ours}."
            )
    own: Any = {"observation_space": spec.observation_space, "action_space": spec.action_space}
    return state.replace(spec=dataclasses.replace(state.spec, **own))
