"""Behaviour cloning: the expert's actions, made likely by supervised learning."""

from typing import Annotated, Any

import jax
import jax.numpy as jnp

from purerl.agents.demonstrations import check_demonstrations, paths_of
from purerl.agents.features import FeatureSource
from purerl.core.agent import Agent, Metrics, TrainState
from purerl.core.config import Config, Count
from purerl.core.env import EnvSpec
from purerl.core.rollout import Rollout, Row
from purerl.networks import inputs
from purerl.networks.actor_critic import ActorCritic
from purerl.networks.mlp import MLP
from purerl.networks.roles import hidden_layers
from purerl.networks.views import MASK
from purerl.ops.descent import Descent


class BCConfig(Config):
    """Behaviour cloning. It steps the environment only to report returns, and ignores `gamma`.

    Attributes:
        demonstrations: The expert's observations and actions, as for GAIL.
        batch_size: Rows in a gradient step.
        gradient_steps: In each iteration.
    """

    total_timesteps: Count = 102_400
    num_envs: Count = 8

    demonstrations: Annotated[Any, check_demonstrations] = None
    batch_size: Count = 256
    gradient_steps: Count = 32

    _roles = ("actor",)

    def build(self, spec: EnvSpec) -> Agent:
        agent = _Cloning(self, spec)
        return Agent(init=agent.init, act=agent.act, update=agent.update, value=agent.value)

    def _files(self) -> Any:
        return super()._files(), paths_of(self.demonstrations)

    def _check_env(self, spec: EnvSpec) -> None:
        FeatureSource(spec, self.demonstrations, use_own=False).check()


class _Cloning:
    def __init__(self, cfg: BCConfig, spec: EnvSpec) -> None:
        self.cfg, self.spec = cfg, spec
        self.networks = ActorCritic(cfg, spec, MLP(*hidden_layers(cfg), 1), None)
        for role in (*self.networks.recurrent_roles, *cfg.networks.keys() & {"critic"}):
            raise ValueError(f"networks has {role!r}; cloning takes no critic and no memory.")
        self.networks.roles = tuple(role for role in self.networks.roles if role != "critic")
        self.descent = Descent.from_config(cfg, self.networks.roles)

    def init(self, key: jax.Array) -> TrainState:
        params = self.networks.init(key)
        normalizers = inputs.obs_normalizers(self.spec.observation_space, self.cfg.normalize_obs)
        return TrainState(self.spec, params, self.descent.init(params), normalizers)

    def act(
        self, state: TrainState, memory: None, row: Row, key: jax.Array, *, greedy: bool = False
    ) -> tuple[None, Row]:
        def act_once(obs: Any, key: jax.Array) -> Any:
            policy = self._policy(state, obs)
            return self.networks.action(policy, policy.mode() if greedy else policy.sample(key))

        keys = jax.random.split(key, len(jax.tree.leaves(row["obs"])[0]))
        return memory, {"action": jax.vmap(act_once)(row["obs"], keys)}

    def update(
        self, state: TrainState, rollout: Rollout, key: jax.Array
    ) -> tuple[TrainState, Metrics]:
        cfg, spec = self.cfg, self.spec
        shape = cfg.gradient_steps, cfg.batch_size
        source = FeatureSource(spec, cfg.demonstrations, use_own=False)
        rows = source.of_expert(key, cfg.gradient_steps * cfg.batch_size)
        obs, action = jax.tree.map(
            lambda x: x.reshape(*shape, *x.shape[1:]), (rows["obs"], rows["action"])
        )
        if isinstance(space := spec.observation_space, dict) and MASK in space:
            allowed = jax.tree.map(lambda part: jnp.ones((*shape, *part.shape), bool), space[MASK])
            obs = obs | {MASK: allowed}
        if cfg.normalize_obs:
            state = inputs.having_seen(state, obs, jnp.ones(shape, bool))

        def loss(params: Any, batch: tuple[Any, jax.Array]) -> tuple[jax.Array, Metrics]:
            def log_prob(obs: Any, action: Any) -> jax.Array:
                policy = self._policy(state.replace(params=params), obs)
                return policy.log_prob(self.networks.raw_action(policy, action))

            loss = -jax.vmap(log_prob)(*batch).mean()
            return loss, {"policy_loss": loss}

        own = {role: state.params[role] for role in self.networks.roles}
        params, opt_state, metrics = self.descent.run(loss, own, state.opt_state, (obs, action))
        state = state.replace(params=state.params | params, opt_state=state.opt_state | opt_state)
        return state, metrics | {"learning_rate": self.descent.rates["actor"]}

    def value(self, state: TrainState, obs: Any, action: Any = None) -> jax.Array:
        raise TypeError("Behaviour cloning learns no values; use purerl.evaluate.")

    def _policy(self, state: TrainState, obs: Any) -> Any:
        networks, params = self.networks, state.params
        _, features = networks.encode(
            params, None, networks.view(state.normalizers.get("obs"), obs)
        )
        _, output = networks.run("actor", params, None, features.actor)
        return networks.policy(params, output, features.mask)
