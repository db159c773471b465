"""An actor and a critic, built in or the user's, behind one interface."""

import math
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from purerl.core import checks, spaces
from purerl.core.config import Config
from purerl.core.env import EnvSpec
from purerl.core.spaces import Box, Discrete
from purerl.networks.distributions import ActionDistribution, Categorical, FromDistrax, Gaussian
from purerl.networks.inputs import network_input
from purerl.networks.mlp import MLP
from purerl.ops.lanes import lane_by_lane_on_cpu

_ROLES = ("encoder", "actor", "critic")


class ActorCritic:
    """The networks of an on-policy agent. An encoder, if there is one, feeds both others."""

    def __init__(self, cfg: Config, spec: EnvSpec) -> None:
        for role in cfg.networks:
            if role not in _ROLES:
                raise ValueError(
                    f"networks has the unknown role {role!r}. {checks.suggest(role, _ROLES)}"
                )
        if not isinstance(spec.action_space, Box | Discrete):
            raise ValueError(
                f"The action space is {spec.action_space}, and {type(cfg).__name__} takes Discrete "
                "or Box actions; number the combinations in a Wrapper."
            )
        if isinstance(spec.observation_space, Mapping) and "action_mask" in spec.observation_space:
            raise ValueError(
                f"The observation has an 'action_mask', which {type(cfg).__name__} does not apply; "
                "rename the entry, and set the forbidden logits to -inf in your own actor."
            )
        self.spec = spec
        activation = cfg.activation if callable(cfg.activation) else getattr(nn, cfg.activation)
        space, layers = spec.action_space, (cfg.hidden_sizes, activation)
        self.output_size = space.n if isinstance(space, Discrete) else math.prod(space.shape)
        self.modules: Mapping[str, nn.Module] = {
            "actor": MLP(*layers, self.output_size, output_gain=0.01),
            "critic": MLP(*layers, 1),
            **cfg.networks,
        }
        self.roles = tuple(role for role in _ROLES if role in self.modules)

    def init(self, key: jax.Array) -> dict[str, Any]:
        """Parameters by role. Refuses a module whose output does not fit."""
        return lane_by_lane_on_cpu(self._init)(key)

    def __call__(
        self, params: dict[str, Any], obs_moments: Any, obs: Any
    ) -> tuple[ActionDistribution, jax.Array]:
        """The policy and the critic's output for one raw observation."""
        x = self._features(params, obs_moments, obs)
        return self._policy(params, x), self._value(params, x)

    def policy(self, params: dict[str, Any], obs_moments: Any, obs: Any) -> ActionDistribution:
        return self._policy(params, self._features(params, obs_moments, obs))

    def value(self, params: dict[str, Any], obs_moments: Any, obs: Any) -> jax.Array:
        return self._value(params, self._features(params, obs_moments, obs))

    def _features(self, params: dict[str, Any], obs_moments: Any, obs: Any) -> Any:
        x = network_input(self.spec.observation_space, obs_moments, obs)
        return self._apply("encoder", params, x) if "encoder" in self.modules else x

    def _policy(self, params: dict[str, Any], x: Any) -> ActionDistribution:
        output, space = self._apply("actor", params, x), self.spec.action_space
        if not checks.is_array(output):
            return FromDistrax(output)
        if isinstance(space, Box):
            return Gaussian(output.reshape(space.shape), params["actor"]["log_deviation"])
        return Categorical(output.ravel())

    def _value(self, params: dict[str, Any], x: Any) -> jax.Array:
        return self._apply("critic", params, x).reshape(()).astype(jnp.float32)

    def _apply(self, role: str, params: dict[str, Any], x: Any) -> Any:
        return self.modules[role].apply({"params": params[role]}, x)

    def _init(self, key: jax.Array) -> dict[str, Any]:
        space = self.spec.observation_space
        x = network_input(space, None, spaces.zeros(space))
        params, outputs = {}, {}
        for role, role_key in zip(self.roles, jax.random.split(key, len(self.roles)), strict=True):
            outputs[role], params[role] = _init_module(role, self.modules[role], role_key, x)
            x = outputs.get("encoder", x)

        self._check_actor(outputs["actor"], key)
        if not checks.is_array(outputs["critic"]) or outputs["critic"].size != 1:
            raise ValueError(
                f"networks['critic'] returns {_describe(outputs['critic'])}; "
                "return one number, as from nn.Dense(1)."
            )
        if isinstance(self.spec.action_space, Box) and checks.is_array(outputs["actor"]):
            params["actor"]["log_deviation"] = jnp.zeros(self.spec.action_space.shape, jnp.float32)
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
                f"networks['actor'] returns {_describe(output)}, and the action space is {space}; "
                f"return {self.output_size} {'means' if isinstance(space, Box) else 'logits'} "
                "or a distrax distribution over one action."
            )
        if not checks.is_array(output):
            policy = FromDistrax(output)
            try:
                policy.entropy(policy.mode())
            except NotImplementedError as error:
                raise ValueError(
                    f"networks['actor'] returns {_describe(output)}; return a distribution that "
                    f"has an entropy and a mode, or a transformation of one. {error}"
                ) from None


def _init_module(role: str, module: nn.Module, key: jax.Array, x: Any) -> tuple[Any, Any]:
    try:
        output, variables = module.init_with_output(key, x)
    except Exception as error:
        error.add_note(
            f"networks[{role!r}] is called on one observation with no batch axis: "
            f"{jax.tree.map(jnp.shape, x)}."
        )
        raise
    if other := sorted(set(variables) - {"params"}):
        raise ValueError(
            f"networks[{role!r}] keeps {other[0]!r} beside its parameters, which nothing would "
            "update; use layers without such state, such as nn.LayerNorm for nn.BatchNorm."
        )
    return output, dict(variables.get("params", {}))


def _describe(output: Any) -> str:
    if checks.is_array(output):
        return f"an array of shape {output.shape}"
    if hasattr(output, "event_shape"):
        return f"a {type(output).__name__} over shape {(*output.batch_shape, *output.event_shape)}"
    return f"a {type(output).__name__}"
