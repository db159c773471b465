"""Flax modules by role, built in or the user's. What every agent's networks have in common."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from purerl.core import checks, spaces
from purerl.core.config import Config
from purerl.core.env import EnvSpec
from purerl.networks.cnn import CNN
from purerl.networks.mlp import MLP
from purerl.networks.recurrent import first_memory, is_recurrent
from purerl.networks.views import Features, View
from purerl.ops.lanes import lane_by_lane_on_cpu

Params = dict[str, Any]


class Networks:
    """The `built_in` modules, unless the config replaces them. An encoder feeds all the others.

    Memory is a dict with an entry for each recurrent role, or None if there is none.
    """

    def __init__(self, cfg: Config, spec: EnvSpec, built_in: Mapping[str, MLP]) -> None:
        known = ("encoder", *built_in)
        for role in cfg.networks:
            if role not in known:
                raise ValueError(
                    f"networks has the unknown role {role!r}. {checks.suggest(role, known)}"
                )
        self.spec, self.view = spec, View(cfg, spec)
        own = {role: mlp.clone(compute_dtype=cfg.compute_dtype) for role, mlp in built_in.items()}
        self.modules: dict[str, nn.Module] = {**own, **cfg.networks}
        if (encoder := self._encoder(cfg)) is not None:
            self.modules["encoder"] = encoder
        self.roles = tuple(role for role in known if role in self.modules)
        self.recurrent_roles = tuple(r for r in self.roles if is_recurrent(self.modules[r]))

    def init(self, key: jax.Array) -> Params:
        """Parameters by role. Refuses a module whose output does not fit."""
        return lane_by_lane_on_cpu(self._init)(key)

    def first_memory(self) -> Any:
        """Of one environment, as its episode begins."""
        if not self.recurrent_roles:
            return None
        seen = features = self._blank_view()
        if "encoder" in self.modules and self.recurrent_roles != ("encoder",):
            init = partial(self._init_module, "encoder")
            features = self.view.encoded(
                seen, jax.eval_shape(init, jax.random.key(0), seen.actor)[0]
            )
        inputs = {"encoder": seen.actor, "actor": features.actor, "critic": features.critic}
        return {
            role: first_memory(self.modules[role], inputs[role]) for role in self.recurrent_roles
        }

    def encode(self, params: Params, memory: Any, seen: Features) -> tuple[Any, Features]:
        if "encoder" not in self.modules:
            return memory, seen
        memory, encoding = self.run("encoder", params, memory, seen.actor)
        return memory, self.view.encoded(seen, encoding)

    def run(self, role: str, params: Params, memory: Any, x: Any) -> tuple[Any, Any]:
        if role not in self.recurrent_roles:
            return memory, self._apply(role, params[role], x)
        own_memory, output = self._apply(role, params[role], memory[role], x)
        return memory | {role: own_memory}, output

    def _encoder(self, cfg: Config) -> nn.Module | None:
        if cfg.conv_layers and "encoder" in cfg.networks:
            raise ValueError("conv_layers and networks['encoder'] are both set; keep one.")
        if cfg.conv_layers:
            return CNN(cfg.conv_layers, hidden_layers(cfg)[1], cfg.compute_dtype, cfg.image_layout)
        return cfg.networks.get("encoder")

    def _apply(self, role: str, params: Any, *inputs: Any) -> Any:
        return self.modules[role].apply({"params": params}, *inputs)

    def _blank_view(self) -> Features:
        return self.view(None, spaces.zeros(self.spec.observation_space))

    def _init(self, key: jax.Array) -> Params:
        features, params = self._blank_view(), {}
        for role, role_key in zip(self.roles, jax.random.split(key, len(self.roles)), strict=True):
            if role == "encoder":
                encoding, params[role] = self._init_module(role, role_key, features.actor)
                features = self.view.encoded(features, encoding)
            else:
                params[role] = self._init_role(role, role_key, features)
        return params

    def _init_role(self, role: str, key: jax.Array, features: Features) -> Any:
        raise NotImplementedError

    def _init_module(self, role: str, key: jax.Array, *inputs: Any) -> tuple[Any, Params]:
        module = self.modules[role]
        try:
            memory = [first_memory(module, inputs[0])] if role in self.recurrent_roles else []
            output, variables = module.init_with_output(key, *memory, *inputs)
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
        if memory:
            output = _without_memory(role, output, memory[0])
        return output, dict(variables.get("params", {}))


def _without_memory(role: str, output: Any, memory: Any) -> Any:
    def form(tree: Any) -> Any:
        return jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", tree)

    if not (isinstance(output, tuple) and len(output) == 2 and form(output[0]) == form(memory)):
        raise ValueError(
            f"networks[{role!r}] has initialize_carry, so it must return `memory, output`, "
            f"with a memory like the first, which is {form(memory)}."
        )
    return output[1]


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
