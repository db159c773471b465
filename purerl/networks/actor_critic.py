"""A policy and a state-value function: the networks of an on-policy agent."""

import math
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from purerl.core import checks
from purerl.core.config import Config
from purerl.core.env import EnvSpec
from purerl.core.spaces import Box, Discrete
from purerl.networks.distributions import (
    ActionDistribution,
    Categorical,
    FromDistrax,
    Gaussian,
    MultiCategorical,
)
from purerl.networks.mlp import MLP
from purerl.networks.recurrent import RecurrentEncoder, is_recurrent
from purerl.networks.roles import Networks, Params, check_size, describe, hidden_layers
from purerl.networks.views import Features, choices
from purerl.ops.masks import forbid


class GaussianForm(NamedTuple):
    """For continuous actions. A `deviation` of None is learned."""

    deviation: Any = None
    squash_mean: bool = False


class ActorCritic(Networks):
    """`cell` is the kind and the size of a built-in recurrent layer, if there is one."""

    def __init__(
        self,
        cfg: Config,
        spec: EnvSpec,
        critic: MLP,
        cell: tuple[str, int] | None,
        form: GaussianForm | None = None,
    ) -> None:
        self._choices, self._cell = choices(spec.action_space), cell
        self._deviation, squashed = form or GaussianForm()
        if self._choices and (squashed or self._deviation is not None):
            raise ValueError(
                f"The action space is {spec.action_space}; leave out fixed_deviation and "
                "squash_mean, which are for continuous actions."
            )
        self.output_size = sum(self._choices) or math.prod(spec.action_space.shape)
        actor = MLP(*hidden_layers(cfg), self.output_size, 0.01, critic.initialization)
        super().__init__(cfg, spec, {"actor": actor.clone(squashed=squashed), "critic": critic})

    def policy(
        self, params: Params, actor_output: Any, mask: jax.Array | None
    ) -> ActionDistribution:
        """`actor_output` is logits, means, or a user's distribution."""
        space = self.spec.action_space
        if not checks.is_array(actor_output):
            if mask is None:
                return FromDistrax(actor_output)
            actor_output = actor_output.logits
        if isinstance(space, Box):
            mean = actor_output.reshape(space.shape)
            if self._deviation is None:
                return Gaussian(mean, params["actor"]["log_deviation"])
            return Gaussian(mean, jnp.full(space.shape, jnp.log(self._deviation), jnp.float32))
        if isinstance(space, Discrete):
            return Categorical(forbid(actor_output.ravel(), mask))
        edges = np.cumsum(self._choices)[:-1]
        masks = [None] * len(self._choices) if mask is None else jnp.split(mask, edges)
        logits = map(forbid, jnp.split(actor_output.ravel(), edges), masks)
        return MultiCategorical(tuple(map(Categorical, logits)))

    def value(self, params: Params, memory: Any, features: Features) -> tuple[Any, jax.Array]:
        memory, value = self.run("critic", params, memory, features.critic)
        return memory, value.reshape(()).astype(jnp.float32)

    def _encoder(self, cfg: Config) -> nn.Module | None:
        encoder = super()._encoder(cfg)
        if self._cell is None:
            return encoder
        if encoder is not None and is_recurrent(encoder):
            raise ValueError("recurrent is set, and networks['encoder'] is recurrent; keep one.")
        return RecurrentEncoder(encoder, *self._cell, hidden_layers(cfg)[1], cfg.compute_dtype)

    def _init_role(self, role: str, key: jax.Array, features: Features) -> Params:
        output, params = self._init_module(role, key, getattr(features, role))
        if role == "critic":
            check_size(role, output, 1, "one number")
            return params
        self._check_actor(output, key)
        logits = output if checks.is_array(output) else getattr(output, "logits", ())
        if features.mask is not None and np.size(logits) != self.output_size:
            raise ValueError(
                f"networks['actor'] returns {describe(output)}, which cannot be masked; "
                f"return {self.output_size} logits."
            )
        if self._deviation is not None:
            if not checks.is_array(output):
                raise ValueError(
                    f"networks['actor'] returns {describe(output)}, which has its own deviation; "
                    "return means, or leave out fixed_deviation."
                )
        elif isinstance(self.spec.action_space, Box) and checks.is_array(output):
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
                and set(self._choices)
                <= {getattr(output, "num_categories", n) for n in self._choices}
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
