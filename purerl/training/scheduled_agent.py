"""From a config to an agent that follows its schedules and keeps its clock."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core.agent import Agent, Metrics, TrainState
from purerl.core.config import Config, hyperparameters
from purerl.core.env import EnvSpec
from purerl.core.hooks import check_hooks_were_called
from purerl.core.rollout import STEP_REWARDS, TRAINING_REWARD, TRAINING_TERMINATED, Rollout, Row
from purerl.core.spaces import as_arrays, check_within, conformed
from purerl.core.standard_spaces import (
    count_outside,
    from_standard_action,
    standard_spec,
    to_standard_action,
    to_standard_obs,
)
from purerl.envs.contract import checked_action
from purerl.envs.registry import env_of
from purerl.fast.packing import size_in_bytes
from purerl.learning.novelty import with_rnd
from purerl.learning.teams import check_takes_team, team_agent
from purerl.networks.observations import batch_shape
from purerl.ops.objectives import discounted_sum
from purerl.training.memory_checks import (
    check_replay_fits,
    check_room,
    check_settings_fit,
    largest_settings,
    naming_overflows,
)
from purerl.training.programs import program


def make_agent(cfg: Config) -> Agent:
    """The agent that `make_train` trains, for people who write their own loop."""
    check_config(cfg)
    check_settings_fit(cfg)
    spec = env_of(cfg).spec
    check_env(cfg, spec)
    with naming_overflows(lambda: largest_settings(cfg)):
        fresh = fresh_state.eval_shape(spec, cfg)
    check_replay_fits(fresh, devices=1)
    check_room(size_in_bytes(fresh), largest_settings(cfg))
    return scheduled_agent(cfg, spec)


@program(static_argnums=0)
def fresh_state(spec: EnvSpec, cfg: Config) -> TrainState:
    """For its `eval_shape`, which jit remembers."""
    return scheduled_agent(cfg, spec).init(jax.random.key(0))


def scheduled_agent(cfg: Config, spec: EnvSpec) -> Agent:
    """The agent in the environment's own values. The algorithm sees only their standard form.

    It is built anew in each trace, so that no algorithm needs to know of schedules either.
    """
    if spec.team is None or cfg._takes_teams == "whole":
        return _single_agent(cfg, spec)
    return team_agent(_single_agent, cfg, spec)


def check_env(cfg: Config, spec: EnvSpec) -> None:
    check_takes_team(cfg, spec)
    cfg._check_env(standard_spec(spec))


def _single_agent(cfg: Config, spec: EnvSpec) -> Agent:
    standard, obs_space, action_space = (
        standard_spec(spec),
        spec.observation_space,
        spec.action_space,
    )

    def at(iteration: Any) -> Agent:
        agent = (current := cfg._at(iteration)).build(standard)
        return agent if cfg.rnd_coef is None else with_rnd(agent, current, standard)

    def inside(state: TrainState) -> TrainState:
        return state.replace(spec=standard_spec(state.spec))

    def init(key: jax.Array) -> TrainState:
        # These would tie the state to one environment, and to any tracers in its options.
        field = spec.demonstrations if isinstance(spec.demonstrations, str) else None
        plain = dataclasses.replace(spec, demonstrations=field, expert_metrics={})
        return at(0).init(key).replace(spec=plain, iteration=jnp.zeros((), jnp.int32))

    def act(
        state: TrainState, memory: Any, row: Row, key: jax.Array, *, greedy: bool = False
    ) -> tuple[Any, Row]:
        row = _in_standard_form(spec, row)
        memory, fields = at(state.iteration).act(inside(state), memory, row, key, greedy=greedy)
        action = checked_action(standard.action_space, _batch_size(row), fields["action"])
        return memory, fields | {"action": from_standard_action(action_space, action)}

    def update(state: TrainState, rollout: Rollout, key: jax.Array) -> tuple[TrainState, Metrics]:
        rollout = Rollout.from_fields(_in_standard_form(spec, rollout.fields()))
        rollout = rollout.replace(
            reward=rollout.extras.get(TRAINING_REWARD, rollout.reward),
            terminated=rollout.terminated | rollout.extras.get(TRAINING_TERMINATED, False),
        )
        if spec.has_duration and STEP_REWARDS in rollout.extras:
            gamma = cfg._at(state.iteration).gamma
            late = rollout[STEP_REWARDS].sum(-1) - discounted_sum(rollout[STEP_REWARDS], gamma)
            # As a correction, which keeps what a wrapper has added to the reward.
            rollout = rollout.replace(reward=rollout.reward - late)
        updated, metrics = at(state.iteration).update(inside(state), rollout, key)
        check_hooks_were_called(cfg)
        if (outside := count_outside(standard.observation_space, rollout.obs)) is not None:
            metrics = metrics | {"outside_space_count": outside}
        return updated.replace(spec=state.spec, iteration=state.iteration + 1), metrics

    def value(state: TrainState, obs: Any, action: Any = None) -> jax.Array:
        obs = as_arrays("obs", obs_space, obs)
        batch_shape(obs_space, obs)
        check_within("obs", obs_space, obs)
        if action is not None:
            check_within(
                "action", action_space, action := conformed("action", action_space, action)
            )
            action = to_standard_action(action_space, action)
        return at(state.iteration).value(inside(state), to_standard_obs(obs_space, obs), action)

    def init_memory(num_envs: int) -> Any:
        return at(0).init_memory(num_envs)

    def metric_weights(metrics: Metrics) -> Metrics:
        return at(0).metric_weights(metrics)

    def warm_start(state: TrainState) -> TrainState:
        return at(0).warm_start(inside(state)).replace(spec=state.spec)

    return Agent(
        init=init,
        act=act,
        update=update,
        value=value,
        init_memory=init_memory,
        metric_weights=metric_weights,
        warm_start=warm_start,
    )


def _in_standard_form(spec: EnvSpec, row: Row) -> Row:
    row = dict(row)
    for name in row.keys() & {"obs", "next_obs"}:
        obs = conformed(name, spec.observation_space, row[name])
        row[name] = to_standard_obs(spec.observation_space, obs)
    if "action" in row:
        row["action"] = to_standard_action(spec.action_space, row["action"])
    return row


def _batch_size(row: Row) -> int:
    return len(jax.tree.leaves(row["obs"])[0])


def check_config(cfg: Any) -> None:
    """Refuse anything but the config of one run."""
    if not isinstance(cfg, Config):
        raise TypeError(f"cfg is {cfg!r}; pass a config, such as purerl.PPOConfig(env=...).")
    for name, value in hyperparameters(cfg).items():
        for shape in map(np.shape, [] if name in cfg._arrays else jax.tree.leaves(value)):
            if shape:
                raise ValueError(
                    f"{name} has shape {shape}; give one number. To try several, use "
                    f"jax.vmap(lambda x: make_train(cfg.replace({name}=x))(key))."
                )
