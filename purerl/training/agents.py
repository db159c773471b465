"""From a config to an agent that follows its schedules and keeps its clock."""

import dataclasses
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core.agent import Agent, Metrics, TrainState
from purerl.core.config import Config, hyperparameters
from purerl.core.env import EnvSpec
from purerl.core.rollout import STEP_REWARDS, Rollout, Row
from purerl.envs.registry import env_of
from purerl.ops.returns import discounted_sum
from purerl.training.replay_room import check_replay_fits


def make_agent(cfg: Config) -> Agent:
    """The agent that `make_train` trains, for people who write their own loop."""
    check_config(cfg)
    spec = env_of(cfg).spec
    cfg._check_env(spec)
    check_replay_fits(fresh_state.eval_shape(spec, cfg), devices=1)
    return scheduled_agent(cfg, spec)


@partial(jax.jit, static_argnums=0)
def fresh_state(spec: EnvSpec, cfg: Config) -> TrainState:
    """For its `eval_shape`, which jit remembers."""
    return scheduled_agent(cfg, spec).init(jax.random.key(0))


def scheduled_agent(cfg: Config, spec: EnvSpec) -> Agent:
    """Builds the agent anew in each trace, so that no algorithm needs to know of schedules."""

    def at(iteration: Any) -> Agent:
        return cfg._at(iteration).build(spec)

    def init(key: jax.Array) -> TrainState:
        state = at(0).init(key)
        # They would tie the state to one environment, and to any tracers in its options.
        field = spec.demonstrations if isinstance(spec.demonstrations, str) else None
        plain = dataclasses.replace(state.spec, demonstrations=field, expert_metrics={})
        return state.replace(spec=plain, iteration=jnp.zeros((), jnp.int32))

    def act(
        state: TrainState, memory: Any, row: Row, key: jax.Array, *, greedy: bool = False
    ) -> tuple[Any, Row]:
        return at(state.iteration).act(state, memory, row, key, greedy=greedy)

    def update(state: TrainState, rollout: Rollout, key: jax.Array) -> tuple[TrainState, Metrics]:
        if spec.has_duration and STEP_REWARDS in rollout.extras:
            gamma = cfg._at(state.iteration).gamma
            late = rollout[STEP_REWARDS].sum(-1) - discounted_sum(rollout[STEP_REWARDS], gamma)
            # As a correction, which keeps what a wrapper has added to the reward.
            rollout = rollout.replace(reward=rollout.reward - late)
        updated, metrics = at(state.iteration).update(state, rollout, key)
        return updated.replace(iteration=state.iteration + 1), metrics

    def value(state: TrainState, obs: Any, action: Any = None) -> jax.Array:
        return at(state.iteration).value(state, obs, action)

    def init_memory(num_envs: int) -> Any:
        return at(0).init_memory(num_envs)

    def metric_weights(metrics: Metrics) -> Metrics:
        return at(0).metric_weights(metrics)

    return Agent(
        init=init,
        act=act,
        update=update,
        value=value,
        init_memory=init_memory,
        metric_weights=metric_weights,
    )


def check_config(cfg: Any) -> None:
    """Refuse anything but the config of one run."""
    if not isinstance(cfg, Config):
        raise TypeError(f"cfg is {cfg!r}; pass a config, such as purerl.PPOConfig(env=...).")
    for name, value in hyperparameters(cfg).items():
        for shape in map(np.shape, jax.tree.leaves(value)):
            if shape:
                raise ValueError(
                    f"{name} has shape {shape}; give one number. To try several, use "
                    f"jax.vmap(lambda x: make_train(cfg.replace({name}=x))(key))."
                )
