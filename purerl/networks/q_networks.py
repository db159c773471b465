"""Action values: of every discrete action at once, or of one continuous action with its actor."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from purerl.core import checks
from purerl.core.agent import TrainState
from purerl.core.config import Config
from purerl.core.env import EnvSpec
from purerl.core.families import OffPolicyConfig
from purerl.core.spaces import Box, Discrete
from purerl.networks.architectures import BODIES, DropoutMLP
from purerl.networks.critic_heads import CategoricalHead, CriticHead, QuantileHead, ScalarHead
from purerl.networks.distributions import ActionDistribution, FromDistrax, Gaussian, Squashed
from purerl.networks.network import Params, check_size, describe
from purerl.networks.observations import Features, batch_shape, over_batch
from purerl.networks.roles import Networks
from purerl.ops.actions import forbid, from_env_units

_LOG_DEVIATION_RANGE = (-5.0, 2.0)


class QNetworks(Networks):
    """What `DiscreteQ` and `ContinuousQ` have in common. A continuous action is from -1 to 1.

    Attributes:
        head: The config's `critic_head`, or else a scalar one.
    """

    def __init__(self, cfg: Config, spec: EnvSpec) -> None:
        super().__init__(cfg, spec)
        self.head = _head_of(cfg)

    def outputs(self, features: Features, action: jax.Array) -> jax.Array:
        """Each critic's output for the action, as `[num_critics, *head.shape]`."""
        raise NotImplementedError

    def greedy(self, features: Features) -> jax.Array:
        """The action in evaluation."""
        raise NotImplementedError

    def q(self, features: Features, action: jax.Array) -> jax.Array:
        """Each critic's value of the action."""
        return self.head.mean(self.outputs(features, action))

    def mean_q(self, features: Features, action: jax.Array) -> jax.Array:
        """The mean of the critics' values."""
        return self.q(features, action).mean()

    def lowest_q(self, features: Features, action: jax.Array) -> jax.Array:
        """The lowest of the critics' values."""
        return self.head.mean(self.lowest(features, action))

    def lowest(self, features: Features, action: jax.Array, among: Any = None) -> jax.Array:
        """The output of the critic that values the action least, of all or `among` some."""
        outputs = self.outputs(features, action)
        return self.lowest_of(outputs if among is None else outputs[among])

    def lowest_of(self, outputs: jax.Array) -> jax.Array:
        """The one of the critics' outputs that has the lowest value."""
        if self.head.shape:
            return outputs[self.head.mean(outputs).argmin()]
        # Not `min`, whose gradient is NaN where XLA computes a value twice and rounds differently.
        return functools.reduce(lambda x, y: jnp.where((x <= y) | jnp.isnan(x), x, y), outputs)

    def outputs_now_and_next(self, transition: Any, next_action: jax.Array) -> jax.Array:
        """`outputs` before and after a `Transition`, as one batch with common statistics."""
        now = self.features(transition.obs), transition.action
        following = stop_gradient((self.features(transition.next_obs), next_action))
        both = jax.tree.map(lambda *pair: jnp.stack(pair), now, following)
        return self.together(type(self).outputs, *both)

    def critic_loss(
        self, transition: Any, target: jax.Array, outputs: Any = None
    ) -> tuple[jax.Array, dict[str, Any]]:
        """The head's loss on one `Transition`, times its `weight` and summed over the critics.

        `target` is from `head.target`, and `outputs` are the critics' if they are at hand. The
        metrics are `value_loss`, `q_value`, `q_target` and `priority`, so give those of another
        loss other names.
        """
        if jnp.ndim(target) != len(self.head.shape):
            raise ValueError(
                f"The target has shape {jnp.shape(target)}, and the critic's head is {self.head}; "
                "make it with networks.head.target."
            )
        if outputs is None:
            outputs = self.outputs(self.features(transition.obs), transition.action)
        loss = transition.weight * self.head.loss(outputs, target).sum()
        q, wanted = self.head.mean(outputs), self.head.target_mean(target)
        logged = {"value_loss": loss, "q_value": q.mean(), "q_target": wanted}
        return loss, logged | {"priority": jnp.abs(q - wanted).mean()}

    def value(self, state: TrainState, obs: Any, action: Any = None) -> jax.Array:
        """An agent's `value`: the lowest critic's, of the action given or else the greedy one."""
        space: Any = self.spec.action_space

        def value_of(obs: Any, action: Any) -> jax.Array:
            bound = self.bind(state)
            features = bound.features(obs)
            action = bound.greedy(features) if action is None else action
            value = bound.q(features, action).min()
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

    def _built_in(self, role: str, size: int, **fields: Any) -> Any:
        """The config's architecture. `fields` are those of `MLP`."""
        cfg, is_critic = self.cfg, role == "critic"
        if not isinstance(cfg, OffPolicyConfig):
            return self.mlp(size, **fields)
        sizes = cfg.critic_hidden_sizes if is_critic else None
        sizes = cfg.hidden_sizes if sizes is None else sizes
        head = self.mlp(size, hidden_sizes=(), **fields)
        if cfg.architecture != "mlp":
            return BODIES[cfg.architecture](sizes, head)
        if is_critic and cfg.critic_dropout is not None:
            return DropoutMLP(sizes, head, cfg.critic_dropout, cfg.critic_layer_norm)
        layer_norm = head.layer_norm or (is_critic and cfg.critic_layer_norm)
        return head.clone(hidden_sizes=sizes, layer_norm=layer_norm)

    def _add_critic(
        self, module: Any, inputs: Callable[[Features], Any], actions: int, wanted: str
    ) -> None:
        def check(output: Any) -> None:
            each = f", as {self.head.shape[0]} outputs" if self.head.shape else ""
            check_size("critic", output, actions * math.prod(self.head.shape), wanted + each)

        count = self.cfg.num_critics
        self.add("critic", module, inputs, ensemble=count if count > 1 else None, check=check)
        for role in set(self.recurrent_roles) - {"encoder"}:
            raise ValueError(
                f"networks[{role!r}] is recurrent, and {type(self.cfg).__name__} keeps memory in "
                "its encoder alone; set recurrent='gru', or make networks['encoder'] recurrent."
            )


class DiscreteQ(QNetworks):
    """A critic with an output for each action. It acts, so it sees the actor's entries.

    `fields` are for the built-in `MLP`, such as `dueling` and `layer_norm`.
    """

    def __init__(self, cfg: Config, spec: EnvSpec, *, dueling: bool = False, **fields: Any) -> None:
        if not isinstance(spec.action_space, Discrete):
            raise ValueError(
                f"The action space is {spec.action_space}, and {type(cfg).__name__} takes Discrete "
                "actions; use SACConfig or PPOConfig for a Box, or number the actions in a Wrapper."
            )
        if "critic" in cfg.obs_groups:
            raise ValueError(
                f"obs_groups has 'critic', and {type(cfg).__name__}'s one network also acts; "
                "name its entries under 'actor'."
            )
        super().__init__(cfg, spec)
        self.size, each = spec.action_space.n, math.prod(self.head.shape)
        critic = self._built_in("critic", self.size * each, dueling=each * dueling, **fields)
        wanted = f"a value for each of the {self.size} actions"
        self._add_critic(critic, lambda features: (features.actor,), self.size, wanted)

    def q_values(self, features: Features) -> jax.Array:
        """For each action, the lowest critic's value. Minus infinity forbids it."""
        return forbid(self.head.mean(self._by_action(features)).min(0), features.mask)

    def outputs(self, features: Features, action: jax.Array) -> jax.Array:
        # Not an index, whose gradient is a scatter.
        is_taken = (jnp.arange(self.size) == action).reshape(-1, *[1] * len(self.head.shape))
        return jnp.where(is_taken, self._by_action(features), 0).sum(1)

    def greedy(self, features: Features) -> jax.Array:
        return self.q_values(features).argmax().astype(jnp.int32)

    def _by_action(self, features: Features) -> jax.Array:
        output = self.call("critic", features.actor)
        return output.reshape(self.cfg.num_critics, self.size, *self.head.shape).astype(jnp.float32)


class ContinuousQ(QNetworks):
    """An actor, and critics of an observation and an action.

    A `stochastic` actor has a `policy` whose draws are squashed by a tanh. Any other has one
    `action`. `fields` are for the built-in actor's `MLP`, such as `output_gain`.
    """

    def __init__(
        self, cfg: Config, spec: EnvSpec, *, stochastic: bool = False, **fields: Any
    ) -> None:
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
        super().__init__(cfg, spec)
        groups = {frozenset(self.view.entries(role)) for role in ("actor", "critic")}
        if "encoder" in self.roles and len(groups) > 1:
            raise ValueError(
                f"obs_groups is {dict(spec.obs_groups) | dict(cfg.obs_groups)}, and in "
                f"{type(cfg).__name__} only the critic trains the encoder; give both the same "
                "entries, or use no encoder."
            )
        self.shape, self.size, self._is_stochastic = space.shape, math.prod(space.shape), stochastic
        actor = self._built_in(
            "actor", self.size * (1 + stochastic), squashed=not stochastic, **fields
        )
        self.add("actor", actor, lambda features: (features.actor,), check=self._check_actor)
        self._add_critic(
            self._built_in("critic", math.prod(self.head.shape)),
            lambda features: (features.critic, jnp.zeros(self.shape, "float32")),
            1,
            "one number",
        )

    def outputs(self, features: Features, action: jax.Array) -> jax.Array:
        output = self.call("critic", features.critic, action)
        return output.reshape(self.cfg.num_critics, *self.head.shape).astype(jnp.float32)

    def first_q(self, features: Features, action: jax.Array) -> jax.Array:
        """The first critic's value, without computing the others'."""
        output = self.by_role["critic"].first(self.params["critic"], features.critic, action)
        return self.head.mean(output.reshape(self.head.shape).astype(jnp.float32))

    def greedy(self, features: Features) -> jax.Array:
        if not self._is_stochastic:
            return self.action(features)[0]
        policy = self.policy(features)
        return policy.squash(policy.mode())

    def action(self, features: Features) -> tuple[jax.Array, Any]:
        """The action, and the squared distance by which a user's actor overshot the bounds."""
        output = self.call("actor", features.actor).reshape(self.shape).astype(jnp.float32)
        if "actor" not in self.cfg.networks:
            return output, 0.0
        clipped = stop_gradient(jnp.clip(output, -1, 1))
        # The critic's gradient passes through the clip, or an actor beyond it would never return.
        return clipped + (output - stop_gradient(output)), jnp.square(output - clipped).sum()

    def policy(self, features: Features) -> ActionDistribution:
        """Of a stochastic actor. `squash` turns its draws into actions."""
        if not self._is_stochastic:
            raise ValueError(
                "This actor has no distribution; make ContinuousQ with stochastic=True."
            )
        output = self.call("actor", features.actor)
        if not checks.is_array(output):
            policy = FromDistrax(output)
            return policy if policy.bijectors else Squashed(policy)
        if output.size == self.size:
            mean, log_deviation = output.reshape(self.shape), self.params["actor"]["log_deviation"]
        else:
            mean, log_deviation = output.reshape(2, *self.shape)
        return Squashed(Gaussian(mean, jnp.clip(log_deviation, *_LOG_DEVIATION_RANGE)))

    def draw(self, features: Features, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """An action from `policy` and its log-probability, both differentiable."""
        policy = self.policy(features)
        raw_action = policy.sample(key)
        return policy.squash(raw_action), policy.log_prob(raw_action)

    def _check_actor(self, output: Any) -> Params | None:
        if not self._is_stochastic:
            check_size("actor", output, self.size, "an action in [-1, 1], by a tanh")
            return None
        if checks.is_array(output):
            if output.size == self.size:
                return {"log_deviation": jnp.zeros(self.shape, jnp.float32)}
            fits = output.size == 2 * self.size
        else:
            draw = output.sample(seed=jax.random.key(0)) if hasattr(output, "log_prob") else None
            fits = draw is not None and draw.shape == self.shape and draw.dtype.kind == "f"
        if not fits:
            raise ValueError(
                f"networks['actor'] returns {describe(output)}, and the action space is "
                f"{self.spec.action_space}; return {self.size} means, those followed by as many "
                "log-deviations, or a distrax distribution over one action."
            )
        return None


def _head_of(cfg: Config) -> CriticHead:
    if not isinstance(cfg, OffPolicyConfig) or cfg.critic_head == "scalar":
        return ScalarHead()
    if cfg.critic_head == "quantile":
        return QuantileHead(cfg.num_atoms)
    return CategoricalHead(cfg.num_atoms, cfg.min_value, cfg.max_value)
