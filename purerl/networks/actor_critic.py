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
from purerl.core.spaces import Box, Discrete, Space
from purerl.core.standard_spaces import AMOUNTS, CHOICES, split_action
from purerl.networks.distributions import (
    ActionDistribution,
    Categorical,
    FromDistrax,
    Gaussian,
    Joint,
    MultiCategorical,
)
from purerl.networks.mlp import MLP
from purerl.networks.recurrent import RecurrentEncoder, is_recurrent
from purerl.networks.roles import Networks, Params, check_size, describe, hidden_layers
from purerl.networks.views import Features
from purerl.ops.actions import from_env_units, to_env_units
from purerl.ops.masks import forbid

# A squashing reaches its bounds only at infinity.
_NEARLY_1 = 0.999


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
        self._choices, self._box = split_action(spec.action_space)
        self._deviation, squashed = form or GaussianForm()
        if self._choices and (squashed or (self._deviation is not None and self._box is None)):
            raise ValueError(
                f"The action space is {spec.action_space}; leave out fixed_deviation and "
                "squash_mean, which are for continuous actions."
            )
        self._cell, self._logits = cell, sum(self._choices)
        self.output_size = self._logits + (math.prod(self._box.shape) if self._box else 0)
        actor = MLP(*hidden_layers(cfg), self.output_size, 0.01, critic.initialization)
        super().__init__(cfg, spec, {"actor": actor.clone(squashed=squashed), "critic": critic})

    @property
    def has_raw_actions(self) -> bool:
        """Whether a draw differs from the action that is made of it."""
        return self._box is not None

    def policy(
        self, params: Params, actor_output: Any, mask: jax.Array | None
    ) -> ActionDistribution:
        """`actor_output` is logits, means, logits and then means, or a user's distribution."""
        if not checks.is_array(actor_output):
            if mask is None:
                return FromDistrax(actor_output)
            actor_output = actor_output.logits
        if self._box is None:
            return self._categorical(actor_output.ravel(), mask)
        if not self._choices:
            return self._gaussian(params, actor_output.reshape(self._box.shape))
        logits, means = jnp.split(actor_output.ravel(), [self._logits])
        return Joint(
            {CHOICES: self._categorical(logits, mask), AMOUNTS: self._gaussian(params, means)}
        )

    def action(self, policy: ActionDistribution, raw_action: Any) -> Any:
        """A draw, in the units of the action space."""

        def convert(part: Space, x: jax.Array) -> jax.Array:
            return to_env_units(part, x) if isinstance(part, Box) else x.astype(part.dtype)

        action = policy.squash(raw_action) if self.has_raw_actions else raw_action
        return jax.tree.map(convert, self.spec.action_space, action)

    def raw_action(self, policy: ActionDistribution, action: Any) -> Any:
        """The draw that gives an action."""

        def convert(part: Space, x: jax.Array) -> jax.Array:
            if not isinstance(part, Box):
                return x
            x = from_env_units(part, x)
            if isinstance(policy, FromDistrax) and policy.bijectors:
                inside = jnp.clip(x, -_NEARLY_1, _NEARLY_1)
                return policy.unsquash(jnp.where(part.bounded, inside, x))
            return x

        return jax.tree.map(convert, self.spec.action_space, action)

    def value(self, params: Params, memory: Any, features: Features) -> tuple[Any, jax.Array]:
        memory, value = self.run("critic", params, memory, features.critic)
        return memory, value.reshape(()).astype(jnp.float32)

    def _categorical(self, logits: jax.Array, mask: jax.Array | None) -> ActionDistribution:
        if isinstance(self.spec.action_space, Discrete):
            return Categorical(forbid(logits, mask))
        edges = np.cumsum(self._choices)[:-1]
        masks = [None] * len(self._choices) if mask is None else jnp.split(mask, edges)
        allowed = map(forbid, jnp.split(logits, edges), masks)
        return MultiCategorical(tuple(map(Categorical, allowed)))

    def _gaussian(self, params: Params, mean: jax.Array) -> ActionDistribution:
        if self._deviation is None:
            return Gaussian(mean, params["actor"]["log_deviation"])
        return Gaussian(mean, jnp.full(mean.shape, jnp.log(self._deviation), jnp.float32))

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
        elif self._box is not None and checks.is_array(output):
            params["log_deviation"] = jnp.zeros(self._box.shape, jnp.float32)
        return params

    def _check_actor(self, output: Any, key: jax.Array) -> None:
        space = self.spec.action_space
        if checks.is_array(output):
            fits = output.size == self.output_size
        else:
            draw = output.sample(seed=key) if hasattr(output, "log_prob") else None
            fits = (
                draw is not None
                and isinstance(space, Space)
                and draw.shape == space.shape
                and jnp.issubdtype(draw.dtype, jnp.floating) == isinstance(space, Box)
                and set(self._choices)
                <= {getattr(output, "num_categories", n) for n in self._choices}
            )
        if not fits and not isinstance(space, Space):
            raise ValueError(
                f"networks['actor'] returns {describe(output)}, and the action has choices and "
                f"amounts; return {self._logits} logits and then "
                f"{self.output_size - self._logits} means."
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
