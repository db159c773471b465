"""Flax modules by role, built in or the user's. What every agent's networks have in common."""

from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from purerl.core import checks, spaces
from purerl.core.config import Config
from purerl.core.env import EnvSpec
from purerl.networks.inputs import network_input
from purerl.ops.lanes import lane_by_lane_on_cpu

Params = dict[str, Any]


class Networks:
    """The `built_in` modules, unless the config replaces them. An encoder feeds all the others."""

    def __init__(self, cfg: Config, spec: EnvSpec, built_in: Mapping[str, nn.Module]) -> None:
        known = ("encoder", *built_in)
        for role in cfg.networks:
            if role not in known:
                raise ValueError(
                    f"networks has the unknown role {role!r}. {checks.suggest(role, known)}"
                )
        if isinstance(spec.observation_space, Mapping) and "action_mask" in spec.observation_space:
            raise ValueError(
                f"The observation has an 'action_mask', which {type(cfg).__name__} does not apply; "
                "rename the entry, and set the forbidden logits to -inf in your own actor."
            )
        self.spec = spec
        self.modules: Mapping[str, nn.Module] = {**built_in, **cfg.networks}
        self.roles = tuple(role for role in known if role in self.modules)

    def init(self, key: jax.Array) -> Params:
        """Parameters by role. Refuses a module whose output does not fit."""
        return lane_by_lane_on_cpu(self._init)(key)

    def features(self, params: Params, obs_moments: Any, obs: Any) -> Any:
        """What the actor and the critic see of one raw observation."""
        x = network_input(self.spec.observation_space, obs_moments, obs)
        return self._apply("encoder", params["encoder"], x) if "encoder" in self.modules else x

    def _apply(self, role: str, params: Any, *inputs: Any) -> Any:
        return self.modules[role].apply({"params": params}, *inputs)

    def _init(self, key: jax.Array) -> Params:
        space = self.spec.observation_space
        x = network_input(space, None, spaces.zeros(space))
        params = {}
        for role, role_key in zip(self.roles, jax.random.split(key, len(self.roles)), strict=True):
            if role == "encoder":
                x, params[role] = self._init_module(role, role_key, x)
            else:
                params[role] = self._init_role(role, role_key, x)
        return params

    def _init_role(self, role: str, key: jax.Array, features: Any) -> Any:
        raise NotImplementedError

    def _init_module(self, role: str, key: jax.Array, *inputs: Any) -> tuple[Any, Params]:
        try:
            output, variables = self.modules[role].init_with_output(key, *inputs)
        except Exception as error:
            given = "one observation" + " and one action" * (len(inputs) - 1)
            shapes = ", ".join(str(jax.tree.map(jnp.shape, x)) for x in inputs)
            error.add_note(f"networks[{role!r}] is called on {given} with no batch axis: {shapes}.")
            raise
        if other := sorted(set(variables) - {"params"}):
            raise ValueError(
                f"networks[{role!r}] keeps {other[0]!r} beside its parameters, which nothing would "
                "update; use layers without such state, such as nn.LayerNorm for nn.BatchNorm."
            )
        return output, dict(variables.get("params", {}))


def hidden_layers(cfg: Config) -> tuple[tuple[int, ...], Callable[[jax.Array], jax.Array]]:
    activation = cfg.activation if callable(cfg.activation) else getattr(nn, cfg.activation)
    return cfg.hidden_sizes, activation


def check_size(role: str, output: Any, size: int, wanted: str) -> None:
    if not checks.is_array(output) or output.size != size:
        raise ValueError(
            f"networks[{role!r}] returns {describe(output)}; "
            f"return {wanted}, as from nn.Dense({size})."
        )


def describe(output: Any) -> str:
    if checks.is_array(output):
        return f"an array of shape {output.shape}"
    if hasattr(output, "event_shape"):
        return f"a {type(output).__name__} over shape {(*output.batch_shape, *output.event_shape)}"
    return f"a {type(output).__name__}"
