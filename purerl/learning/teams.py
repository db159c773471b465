"""An agent for a team, from any algorithm's agent for one of its members.

With shared parameters, the members are further environments of one agent. Otherwise each has an
agent of its own, under `vmap`.
"""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from purerl.core import spaces
from purerl.core.agent import Agent, Metrics, TrainState
from purerl.core.config import COUNTS_OF_STEPS, Config
from purerl.core.env import EnvSpec, Team
from purerl.core.rollout import (
    AGENT_REWARDS,
    METRICS,
    NO_REPLAY,
    RESET_ONLY,
    TRAINING_REWARD,
    Rollout,
    Row,
)
from purerl.fast.vmap_rules import BATCH
from purerl.networks.observations import batch_shape
from purerl.ops.bad_numbers import finite_rows

AGENT_ID = "agent_id"
_AGENTS = "purerl_agents"

# The fields of a row that have no axis of agents, beside the environment's extras.
_OF_THE_TEAM = "first", "reward", "terminated", "truncated", "duration"
_OF_THE_TEAM += METRICS, RESET_ONLY, NO_REPLAY  # type: ignore[assignment]


def team_sum(cfg: Config, spec: EnvSpec, x: jax.Array) -> jax.Array:
    """In a loss of `Learner.fit_epochs`: `x` summed over the agents that share this reward.

    The gradient goes through this agent's own term, and the others' through their own samples.
    With one agent, or with a reward for each, it is `x`.
    """
    if not (spec.team and spec.team.shared_reward):
        return x
    held, size = jax.lax.stop_gradient(x), spec.team.size
    if cfg.share_parameters:
        teams = jax.lax.all_gather(held, BATCH).reshape(-1, size, *x.shape)
        total = teams.sum(1)[jax.lax.axis_index(BATCH) // size]
    else:
        total = jax.lax.psum(held, _AGENTS)
    return x + (total - held)


def team_share(spec: EnvSpec, reward: jax.Array) -> jax.Array:
    """One agent's equal part of a shared reward, which `team_sum` makes whole again."""
    return reward / spec.team.size if spec.team and spec.team.shared_reward else reward


def agents_side_by_side(cfg: Config, spec: EnvSpec) -> int:
    """How many neighbouring environments of an agent's rollout are one team."""
    return spec.team.size if spec.team and cfg.share_parameters else 1


def check_takes_team(cfg: Config, spec: EnvSpec) -> None:
    if spec.team and (cfg._takes_teams == "never" or getattr(cfg, "mirror", None)):
        what = type(cfg).__name__ if cfg._takes_teams == "never" else "mirror"
        raise ValueError(
            f"env has a team of {spec.team.size}, and {what} is for a single agent; use an "
            "algorithm that learns from rewards, such as PPOConfig, with no mirror."
        )


def team_agent(single: Callable[[Config, EnvSpec], Agent], cfg: Config, spec: EnvSpec) -> Agent:
    """`single` makes an agent for one member. Rows and memory have the agents after the batch."""
    assert spec.team is not None
    size, has_ids = spec.team.size, cfg.share_parameters and cfg.agent_ids
    own_cfg, own_spec = _for_one_member(cfg, spec, spec.team, has_ids)
    member = single(own_cfg, own_spec)
    agent = _shared(member, size) if cfg.share_parameters else _separate(member, size)

    def seen(obs: Any) -> Any:
        obs = spaces.conformed("obs", spec.observation_space, obs)
        ids = jnp.arange(size, dtype=jnp.int32)
        ids = jnp.broadcast_to(ids, (*batch_shape(spec.observation_space, obs), size))
        return _with_id(obs, ids) if has_ids else obs

    def by_agent(row: Row, axis: int) -> Row:
        def repeated(x: jax.Array) -> jax.Array:
            return jnp.repeat(jnp.expand_dims(x, axis), size, axis)

        common = row.keys() & {*_OF_THE_TEAM, *spec.extras}
        row = row | {name: jax.tree.map(repeated, row[name]) for name in common}
        return row | {name: seen(row[name]) for name in row.keys() & {"obs", "next_obs"}}

    def inside(state: TrainState) -> TrainState:
        return state.replace(spec=own_spec)

    def init(key: jax.Array) -> TrainState:
        plain = dataclasses.replace(spec, demonstrations=None, expert_metrics={})
        return agent.init(key).replace(spec=plain)

    def act(
        state: TrainState, memory: Any, row: Row, key: jax.Array, *, greedy: bool = False
    ) -> tuple[Any, Row]:
        return agent.act(inside(state), memory, by_agent(row, 1), key, greedy=greedy)

    def update(state: TrainState, rollout: Rollout, key: jax.Array) -> tuple[TrainState, Metrics]:
        fields = rollout.fields()
        rewards = fields.pop(AGENT_REWARDS, None)
        if TRAINING_REWARD in fields and rewards is not None:
            rewards = fields.pop(TRAINING_REWARD)
        if rewards is not None and cfg.share_rewards:
            fields["reward"], rewards = rewards.sum(-1), None
        if (
            rewards is None
        ):  # One agent's bad number spoils a sum over the team, so all are left out.
            read = rollout.obs, rollout.action, rollout.next_obs
            reward = fields.pop(TRAINING_REWARD, fields["reward"])
            fields["reward"] = jnp.where(finite_rows(read, reward.shape), reward, jnp.nan)
        fields = by_agent(fields, 2) | ({} if rewards is None else {"reward": rewards})
        updated, metrics = agent.update(inside(state), Rollout.from_fields(fields), key)
        return updated.replace(spec=state.spec), metrics

    def value(state: TrainState, obs: Any, action: Any = None) -> jax.Array:
        obs = spaces.as_arrays("obs", spec.observation_space, obs)
        return agent.value(inside(state), seen(obs), action)

    def warm_start(state: TrainState) -> TrainState:
        return agent.warm_start(inside(state)).replace(spec=state.spec)

    return agent.replace(init=init, act=act, update=update, value=value, warm_start=warm_start)


def _for_one_member(
    cfg: Config, spec: EnvSpec, team: Team, has_ids: bool
) -> tuple[Config, EnvSpec]:
    obs, action = jax.tree.map(spaces.unstacked, (spec.observation_space, spec.action_space))
    team = Team(team.names, shared_reward=team.shared_reward or cfg.share_rewards)
    spec = dataclasses.replace(
        spec, observation_space=obs, action_space=action, team=team, frame_stack=False
    )
    cfg = copy.copy(cfg)
    for name in vars(cfg).keys() & {"num_envs", *COUNTS_OF_STEPS}:
        vars(cfg)[name] *= agents_side_by_side(cfg, spec)
    if not has_ids:
        return cfg, spec
    if isinstance(obs, Mapping) and AGENT_ID in obs:
        raise ValueError(f"The observation has its own {AGENT_ID!r}; set agent_ids=False.")
    vars(cfg)["obs_groups"], groups = map(_groups_with_id, (cfg.obs_groups, spec.obs_groups))
    obs = _with_id(obs, spaces.Discrete(team.size))
    return cfg, dataclasses.replace(spec, observation_space=obs, obs_groups=groups)


def _with_id(obs: Any, id: Any) -> dict[str, Any]:
    return {**(obs if isinstance(obs, Mapping) else {"obs": obs}), AGENT_ID: id}


def _groups_with_id(groups: Mapping[str, Any]) -> dict[str, Any]:
    return {role: (*([x] if isinstance(x, str) else x), AGENT_ID) for role, x in groups.items()}


def _shared(agent: Agent, size: int) -> Agent:
    def joined(tree: Any, axis: int) -> Any:
        return jax.tree.map(lambda x: jax.lax.collapse(jnp.asarray(x), axis, axis + 2), tree)

    def parted(tree: Any) -> Any:
        return jax.tree.map(lambda x: x.reshape(len(x) // size, size, *x.shape[1:]), tree)

    def act(state: TrainState, memory: Any, row: Row, key: jax.Array, **mode: bool) -> Any:
        return parted(agent.act(state, *joined((memory, row), 0), key, **mode))

    return agent.replace(
        act=act,
        update=lambda state, rollout, key: agent.update(state, joined(rollout, 1), key),
        init_memory=lambda num_envs: parted(agent.init_memory(num_envs * size)),
    )


def _separate(agent: Agent, size: int) -> Agent:
    """All of a state but its clock has a first axis of agents."""

    def axes(spec: EnvSpec) -> Any:
        each: Any = 0
        return TrainState(spec, each, each, each, None, each)

    def init(key: jax.Array) -> TrainState:
        state = jax.vmap(agent.init)(jax.random.split(key, size))
        return state.replace(iteration=jnp.zeros((), jnp.int32))

    def act(state: TrainState, memory: Any, row: Row, key: jax.Array, **mode: bool) -> Any:
        each = jax.vmap(partial(agent.act, **mode), (axes(state.spec), 1, 1, 0), 1)
        return each(state, memory, row, jax.random.split(key, size))

    def update(state: TrainState, rollout: Rollout, key: jax.Array) -> tuple[TrainState, Metrics]:
        # One key, so that all agents have the same steps in a minibatch.
        own = axes(state.spec)
        state, metrics = jax.vmap(agent.update, (own, 2, None), (own, 0), _AGENTS)(
            state, rollout, key
        )
        return state, {name: _pooled(name, x) for name, x in metrics.items()}

    def value(state: TrainState, obs: Any, action: Any = None) -> jax.Array:
        axis = len(batch_shape(state.spec.observation_space, obs)) - 1
        action = jax.tree.map(jnp.asarray, action, is_leaf=lambda x: isinstance(x, list))
        return jax.vmap(agent.value, (axes(state.spec), axis, axis), axis)(state, obs, action)

    def init_memory(num_envs: int) -> Any:
        return jax.tree.map(lambda x: jnp.stack([x] * size, 1), agent.init_memory(num_envs))

    def warm_start(state: TrainState) -> TrainState:
        return jax.vmap(agent.warm_start, (axes(state.spec),), axes(state.spec))(state)

    return agent.replace(
        init=init,
        act=act,
        update=update,
        value=value,
        init_memory=init_memory,
        warm_start=warm_start,
    )


def _pooled(name: str, by_agent: jax.Array) -> jax.Array:
    counts_rows = name.endswith("_count") and not name.endswith("update_count")
    return by_agent.sum(0) if counts_rows else by_agent.mean(0)
