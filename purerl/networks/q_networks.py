"""Action values: of every discrete action at once, or of one continuous action with its actor."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from purerl.core import checks
from purerl.core.agent import TrainState
from purerl.core.config import Config
from purerl.core.env import EnvSpec
from purerl.core.spaces import Box, Discrete
from purerl.networks.distributions import ActionDistribution, FromDistrax, Gaussian, Squashed
from purerl.networks.inputs import batch_shape, over_batch
from purerl.networks.mlp import MLP, DuelingMLP
from purerl.networks.roles import Networks, Params, check_size, describe, hidden_layers
from purerl.networks.views import Features
from purerl.ops.actions import from_env_units
from purerl.ops.masks import forbid

_LOG_DEVIATION_RANGE = (-5.0, 2.0)


class QNetworks(Networks):
    """`q` and `greedy` take the features of one observation."""

    def __init__(self, cfg: Config, spec: EnvSpec, built_in: Mapping[str, MLP]) -> None:
        super().__init__(cfg, spec, built_in)
        for role in self.recurrent_roles:
            raise ValueError(
                f"networks[{role!r}] is recurrent, and {type(cfg).__name__} learns from single "
                "transitions; use PPOConfig or A2CConfig."
            )
        groups = {frozenset(self.view.entries(role)) for role in ("actor", "critic")}
        if {"encoder", "actor"} <= set(self.roles) and len(groups) > 1:
            raise ValueError(
                f"obs_groups is {dict(spec.obs_groups) | dict(cfg.obs_groups)}, and in "
                f"{type(cfg).__name__} only the critic trains the encoder; give both the same "
                "entries, or use no encoder."
            )

    def features(self, params: Params, obs_moments: Any, obs: Any) -> Features:
        return self.encode(params, None, self.view(obs_moments, obs))[1]

    def q(self, params: Params, features: Features, action: jax.Array) -> jax.Array:
        raise NotImplementedError

    def greedy(self, params: Params, features: Features) -> jax.Array:
        raise NotImplementedError

    def value(self, state: TrainState, obs: Any, action: Any = None) -> jax.Array:
        """An agent's `value`: the lowest critic's, of the action given or else the greedy one."""
        space: Any = self.spec.action_space
        params = state.params

        def value_of(obs: Any, action: Any) -> jax.Array:
            features = self.features(params, state.normalizers.get("obs"), obs)
            action = self.greedy(params, features) if action is None else action
            value = self.q(params, features, action).min()
            if isinstance(space, Discrete):
                return jnp.where((action >= 0) & (action < space.n), value, jnp.nan)
            return value

        if action is not None:
            shape = (*batch_shape(self.spec.observation_space, obs), *space.shape)
            if (action := jnp.asarray(action)).shape not in (shape, space.shape):
                raise ValueError(f"action has shape {action.shape}; for this obs, give {shape}.")
            action = from_env_units(space, action) if isinstance(space, Box) else action
            action = jnp.broadcast_to(action, shape)
        return over_batch(value_of, self.spec.observation_space, obs, action)


class DiscreteQ(QNetworks):
    """A critic that gives a value for each action. It acts, so it sees the actor's entries."""

    def __init__(
        self, cfg: Config, spec: EnvSpec, *, dueling: bool = False, layer_norm: bool = False
    ) -> None:
        if not isinstance(spec.action_space, Discrete):
            raise ValueError(
                f"The action space is {spec.action_space}, and {type(cfg).__name__} takes Discrete "
                "actions; use SACConfig or PPOConfig for a Box, or number the actions in a Wrapper."
            )
        self.size = spec.action_space.n
        module = DuelingMLP if dueling else MLP
        critic = module(
            *hidden_layers(cfg), self.size, initialization="lecun", layer_norm=layer_norm
        )
        if "critic" in cfg.obs_groups:
            raise ValueError(
                f"obs_groups has 'critic', and {type(cfg).__name__}'s one network also acts; "
                "name its entries under 'actor'."
            )
        super().__init__(cfg, spec, {"critic": critic})

    def q_values(self, params: Params, features: Features) -> jax.Array:
        """Minus infinity for a forbidden action."""
        return forbid(self._unmasked(params, features), features.mask)

    def q(self, params: Params, features: Features, action: jax.Array) -> jax.Array:
        # Not an index, whose gradient is a scatter.
        return jnp.where(jnp.arange(self.size) == action, self._unmasked(params, features), 0).sum()

    def greedy(self, params: Params, features: Features) -> jax.Array:
        return self.q_values(params, features).argmax().astype(jnp.int32)

    def _unmasked(self, params: Params, features: Features) -> jax.Array:
        return self._apply("critic", params["critic"], features.actor).ravel().astype(jnp.float32)

    def _init_role(self, role: str, key: jax.Array, features: Features) -> Params:
        output, params = self._init_module(role, key, features.actor)
        check_size(role, output, self.size, f"a value for each of the {self.size} actions")
        return params


class ContinuousQ(QNetworks):
    """A deterministic actor, and one critic or twins. Actions are on the [-1, 1] scale.

    The parameters of twins are stacked along a first axis.
    """

    def __init__(self, cfg: Config, spec: EnvSpec, *, twins: bool) -> None:
        space = spec.action_space
        if not isinstance(space, Box):
            raise ValueError(
                f"The action space is {space}, and {type(cfg).__name__} takes a Box; "
                "use PPOConfig, or for Discrete actions also DQNConfig or PQNConfig."
            )
        if not space.bounded.all():
            raise ValueError(
                f"The action space is {space}, and {type(cfg).__name__} needs finite bounds on "
                "every entry; set action_space = purerl.Box(low, high, shape) in a Wrapper, or "
                "for a simulator outside JAX, env_options={'action_bounds': (-1, 1)}."
            )
        self.shape, self.size, self.twins = space.shape, math.prod(space.shape), twins
        self._has_users_actor = "actor" in cfg.networks
        critic = MLP(*hidden_layers(cfg), 1, initialization="lecun")
        super().__init__(cfg, spec, {"actor": self._built_in_actor(cfg), "critic": critic})

    def q(self, params: Params, features: Features, action: jax.Array) -> jax.Array:
        """A vector with each critic's value."""
        critics = params["critic"]
        if not self.twins:
            return self._q(critics, features, action)[None]
        # Shared inputs would have XLA transpose between the first layer and the second.
        inputs = jax.tree.map(lambda x: jnp.broadcast_to(x, (2, *x.shape)), (features, action))
        return jax.vmap(self._q)(critics, *inputs)

    def first_q(self, params: Params, features: Features, action: jax.Array) -> jax.Array:
        critic = jax.tree.map(lambda x: x[0], params["critic"]) if self.twins else params["critic"]
        return self._q(critic, features, action)

    def greedy(self, params: Params, features: Features) -> jax.Array:
        return self.bounded_action(params, features)[0]

    def bounded_action(self, params: Params, features: Features) -> tuple[jax.Array, Any]:
        """The action, and the squared distance by which a user's actor overshot the bounds."""
        output = self._apply("actor", params["actor"], features.actor)
        output = output.reshape(self.shape).astype(jnp.float32)
        if not self._has_users_actor:
            return output, 0.0
        clipped = stop_gradient(jnp.clip(output, -1, 1))
        # The critic's gradient passes through the clip, or an actor beyond it would never return.
        return clipped + (output - stop_gradient(output)), jnp.square(output - clipped).sum()

    def _q(self, critic: Any, features: Features, action: jax.Array) -> jax.Array:
        value = self._apply("critic", critic, features.critic, action)
        return value.reshape(()).astype(jnp.float32)

    def _built_in_actor(self, cfg: Config) -> MLP:
        return MLP(*hidden_layers(cfg), self.size, initialization="lecun", squashed=True)

    def _init_role(self, role: str, key: jax.Array, features: Features) -> Params:
        def init_critic(key: jax.Array) -> Params:
            output, params = self._init_module(
                role, key, features.critic, jnp.zeros(self.shape, "float32")
            )
            check_size(role, output, 1, "one number")
            return params

        if role == "actor":
            return self._init_actor(key, features)
        return jax.lax.map(init_critic, jax.random.split(key)) if self.twins else init_critic(key)

    def _init_actor(self, key: jax.Array, features: Features) -> Params:
        output, params = self._init_module("actor", key, features.actor)
        check_size("actor", output, self.size, "an action in [-1, 1], by a tanh")
        return params


class SoftQ(ContinuousQ):
    """Twin critics, and an actor whose draws are squashed into [-1, 1]."""

    def __init__(self, cfg: Config, spec: EnvSpec) -> None:
        super().__init__(cfg, spec, twins=True)

    def policy(self, params: Params, features: Features) -> ActionDistribution:
        output = self._apply("actor", params["actor"], features.actor)
        if not checks.is_array(output):
            policy = FromDistrax(output)
            return policy if policy.bijectors else Squashed(policy)
        if output.size == self.size:
            mean, log_deviation = output.reshape(self.shape), params["actor"]["log_deviation"]
        else:
            mean, log_deviation = output.reshape(2, *self.shape)
        return Squashed(Gaussian(mean, jnp.clip(log_deviation, *_LOG_DEVIATION_RANGE)))

    def greedy(self, params: Params, features: Features) -> jax.Array:
        policy = self.policy(params, features)
        return policy.squash(policy.mode())

    def _built_in_actor(self, cfg: Config) -> MLP:
        return MLP(*hidden_layers(cfg), 2 * self.size, initialization="lecun")

    def _init_actor(self, key: jax.Array, features: Features) -> Params:
        output, params = self._init_module("actor", key, features.actor)
        if checks.is_array(output):
            fits = output.size in (self.size, 2 * self.size)
            if output.size == self.size:
                params["log_deviation"] = jnp.zeros(self.shape, jnp.float32)
        else:
            draw = output.sample(seed=key) if hasattr(output, "log_prob") else None
            fits = draw is not None and draw.shape == self.shape and draw.dtype.kind == "f"
        if not fits:
            raise ValueError(
                f"networks['actor'] returns {describe(output)}, and the action space is "
                f"{self.spec.action_space}; return {self.size} means, those followed by as many "
                "log-deviations, or a distrax distribution over one action."
            )
        return params
