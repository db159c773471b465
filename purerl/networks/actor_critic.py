"""A policy and a state-value function: the networks of an on-policy agent."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from purerl.core import checks
from purerl.core.config import Config
from purerl.core.env import EnvSpec
from purerl.core.spaces import Box, Discrete
from purerl.networks.distributions import ActionDistribution, Categorical, FromDistrax, Gaussian
from purerl.networks.mlp import MLP
from purerl.networks.roles import Networks, Params, check_size, describe, hidden_layers


class ActorCritic(Networks):
    def __init__(self, cfg: Config, spec: EnvSpec) -> None:
        space = spec.action_space
        if not isinstance(space, Box | Discrete):
            raise ValueError(
                f"The action space is {space}, and {type(cfg).__name__} takes Discrete "
                "or Box actions; number the combinations in a Wrapper."
            )
        self.output_size = space.n if isinstance(space, Discrete) else math.prod(space.shape)
        actor = MLP(*hidden_layers(cfg), self.output_size, output_gain=0.01)
        super().__init__(cfg, spec, {"actor": actor, "critic": MLP(*hidden_layers(cfg), 1)})

    def actor_output(self, params: Params, features: Any) -> Any:
        """Logits, means, or a user's distribution."""
        return self._apply("actor", params["actor"], features)

    def policy(self, params: Params, actor_output: Any) -> ActionDistribution:
        space = self.spec.action_space
        if not checks.is_array(actor_output):
            return FromDistrax(actor_output)
        if isinstance(space, Box):
            return Gaussian(actor_output.reshape(space.shape), params["actor"]["log_deviation"])
        return Categorical(actor_output.ravel())

    def value(self, params: Params, features: Any) -> jax.Array:
        return self._apply("critic", params["critic"], features).reshape(()).astype(jnp.float32)

    def _init_role(self, role: str, key: jax.Array, features: Any) -> Params:
        output, params = self._init_module(role, key, features)
        if role == "critic":
            check_size(role, output, 1, "one number")
            return params
        self._check_actor(output, key)
        if isinstance(self.spec.action_space, Box) and checks.is_array(output):
            params["log_deviation"] = jnp.zeros(self.spec.action_space.shape, jnp.float32)
        return params

    def _check_actor(self, output: Any, key: jax.Array) -> None:
        space = self.spec.action_space
        if checks.is_array(output):
            fits = output.size == self.output_size
        else:
            draw = output.sample(seed=key) if hasattr(output, "log_prob") else None
            fits = (
                draw is not None
                and draw.shape == space.shape
                and jnp.issubdtype(draw.dtype, jnp.floating) == isinstance(space, Box)
                and getattr(output, "num_categories", self.output_size) == self.output_size
            )
        if not fits:
            raise ValueError(
                f"networks['actor'] returns {describe(output)}, and the action space is {space}; "
                f"return {self.output_size} {'means' if isinstance(space, Box) else 'logits'} "
                "or a distrax distribution over one action."
            )
        if not checks.is_array(output):
            policy = FromDistrax(output)
            try:
                policy.entropy(policy.mode())
            except NotImplementedError as error:
                raise ValueError(
                    f"networks['actor'] returns {describe(output)}; return a distribution that "
                    f"has an entropy and a mode, or a transformation of one. {error}"
                ) from None
