"""A policy and a state-value function: the networks of an on-policy agent."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from purerl.core import checks
from purerl.core.agent import TrainState
from purerl.core.config import Config
from purerl.core.env import EnvSpec
from purerl.core.families import OnPolicyConfig, PolicyConfig
from purerl.core.rollout import Rollout, Row, recorded
from purerl.core.spaces import ALIVE, Box, Discrete, Space
from purerl.core.standard_spaces import AMOUNTS, CHOICES, split_action
from purerl.fast.loops import in_pieces
from purerl.fast.next_values import next_values
from purerl.fast.switch import uses_cpu_tricks
from purerl.networks.distributions import (
    ActionDistribution,
    Categorical,
    FromDistrax,
    Gaussian,
    Joint,
    MultiCategorical,
    Squashed,
)
from purerl.networks.network import Params, check_size, describe
from purerl.networks.observations import Features, over_batch
from purerl.networks.roles import Networks
from purerl.ops.actions import forbid, from_env_units, to_env_units

# A squashing reaches its bounds only at infinity.
_NEARLY_1 = 0.999
_LEAST_PLAIN, _LEAST_BY_STATE = 1e-6, 1e-3  # Deviations, as in rsl_rl and in Brax.


@dataclasses.dataclass(frozen=True)
class Prediction:
    """What the networks make of one stored transition.

    Attributes:
        log_prob: Of the action that was taken.
        entropy: Of the policy.
        value: The critic's output, in its own units.
        distribution: The policy's, with `log_prob`, `entropy`, `mode` and `sample`. This and the
            two below are None in `Sample.old`, and after a JAX transformation.
        features: What the `actor` and the `critic` get from any encoder, and the action `mask`.
        networks: Bound to the parameters, so that a loss can `call` any of them.
    """

    log_prob: jax.Array
    entropy: jax.Array
    value: jax.Array
    distribution: Any = None
    features: Any = None
    networks: Any = None

    @property
    def params(self) -> Params:
        """All of the state's, by role. The gradient reaches those that are being trained."""
        return self.networks.params

    def replace(self, **fields: Any) -> "Prediction":
        return dataclasses.replace(self, **fields)


jax.tree_util.register_pytree_node(
    Prediction, lambda x: ((x.log_prob, x.entropy, x.value), None), lambda _, x: Prediction(*x)
)


class Sample(struct.PyTreeNode):
    """One stored transition, ready for a loss.

    Attributes:
        row: Its fields in the rollout.
        old: The prediction of the networks that collected it.
        advantage: Normalised over the rollout, if `normalize_advantages` is on.
        target: For the critic, in its own units.
    """

    row: Row
    old: Prediction
    advantage: jax.Array
    target: jax.Array


class Actor(Networks):
    """A stochastic policy for any action space.

    Args:
        cfg: The agent's config. A `PolicyConfig` gives the form of the Gaussian.
        spec: The environment's spaces.
        deviation: The standard deviation of continuous actions. None learns it.
        squash_mean: End the built-in actor with a tanh.
        initialization: Of the built-in actor, as for `MLP`.
    """

    def __init__(
        self,
        cfg: Config,
        spec: EnvSpec,
        *,
        deviation: Any = None,
        squash_mean: bool = False,
        initialization: str = "orthogonal",
    ) -> None:
        self._choices, self._box = split_action(spec.action_space)
        if self._choices and (squash_mean or (deviation is not None and self._box is None)):
            raise ValueError(
                f"The action space is {spec.action_space}; leave out fixed_deviation and "
                "squash_mean, which are for continuous actions."
            )
        super().__init__(cfg, spec)
        self._deviation, self._logits = deviation, sum(self._choices)
        policy = cfg if isinstance(cfg, PolicyConfig) else PolicyConfig
        self._initial, self._is_squashed = policy.initial_deviation, policy.squash_actions
        self._form = policy.deviation_form if self._box and deviation is None else None
        if self._is_squashed and not (self._box and self._box.bounded.all()):
            raise ValueError(
                f"squash_actions is on, and the action space is {spec.action_space}; it needs "
                "continuous actions with bounds."
            )
        amounts = math.prod(self._box.shape) if self._box else 0
        self._size = self._logits + amounts * (2 if self._form == "state" else 1)
        form = {"output_gain": 0.01, "initialization": initialization, "squashed": squash_mean}
        actor = self.mlp(self._size, **form)
        self.add("actor", actor, lambda features: (features.actor,), check=self._check_actor)

    def act(
        self, state: TrainState, memory: Any, row: Row, key: jax.Array, *, greedy: bool = False
    ) -> tuple[Any, Row]:
        """An agent's `act`. It records the actor's output and its draw, for the update."""

        def choose(bound: Actor, features: Features, key: jax.Array) -> Row:
            output = bound._look(features)
            policy = bound.policy(features, output)
            raw_action = policy.mode() if greedy else policy.sample(key)
            fields = {"actor_output": output} if checks.is_array(output) else {}
            if self._box is not None:
                fields["raw_action"] = raw_action
            return fields | {"action": self._action(policy, raw_action)}

        keys = jax.random.split(key, len(jax.tree.leaves(row["obs"])[0]))
        return self.for_each_env(choose, state, memory, row, keys)

    def policy(self, features: Features, output: Any = None) -> ActionDistribution:
        """`output` is the actor's where known: logits, means, both, or a user's distribution."""
        output = self.call("actor", features.actor) if output is None else output
        if not checks.is_array(output):
            if features.mask is None:
                return FromDistrax(output)
            output = output.logits
        if self._box is None:
            return self._categorical(output.ravel(), features.mask)
        if not self._choices:
            return self._gaussian(output.ravel(), self._box.shape)
        logits, means = jnp.split(output.ravel(), [self._logits])
        choices = self._categorical(logits, features.mask)
        return Joint({CHOICES: choices, AMOUNTS: self._gaussian(means, self._box.shape)})

    def log_prob(self, features: Features, action: Any) -> jax.Array:
        """Of an action in the environment's units, such as an expert's."""
        policy = self.policy(features)

        def as_draw(part: Space, x: jax.Array) -> jax.Array:
            if not isinstance(part, Box):
                return x
            x = from_env_units(part, x)
            if isinstance(policy, FromDistrax) and policy.bijectors:
                inside = jnp.clip(x, -_NEARLY_1, _NEARLY_1)
                return policy.unsquash(jnp.where(part.bounded, inside, x))
            return jnp.arctanh(jnp.clip(x, -_NEARLY_1, _NEARLY_1)) if self._is_squashed else x

        return policy.log_prob(jax.tree.map(as_draw, self.spec.action_space, action))

    def init(self, key: jax.Array) -> Params:
        return self._with_initial_deviation(super().init(key))

    def warm_start(self, state: TrainState) -> TrainState:
        """An agent's `warm_start`: a config's `initial_deviation` replaces the one it brings."""
        return state.replace(params=self._with_initial_deviation(state.params))

    def _with_initial_deviation(self, params: Params) -> Params:
        """A module that returns a distribution has its own."""
        first = {} if self._initial is None else self._deviation_params(self._initial)
        own = {name: x for name, x in first.items() if name in params["actor"]}
        return params | {"actor": params["actor"] | own}

    def _look(self, features: Features) -> Any:
        """The actor's output. A recurrent critic must see each observation too."""
        if "critic" in self.recurrent_roles:
            self.call("critic", features.critic)
        return self.call("actor", features.actor)

    def _action(self, policy: ActionDistribution, raw_action: Any) -> Any:
        def convert(part: Space, x: jax.Array) -> jax.Array:
            return to_env_units(part, x) if isinstance(part, Box) else x.astype(part.dtype)

        action = raw_action if self._box is None else policy.squash(raw_action)
        return jax.tree.map(convert, self.spec.action_space, action)

    def _categorical(self, logits: jax.Array, mask: jax.Array | None) -> ActionDistribution:
        if isinstance(self.spec.action_space, Discrete):
            return Categorical(forbid(logits, mask))
        edges = np.cumsum(self._choices)[:-1]
        masks = [None] * len(self._choices) if mask is None else jnp.split(mask, edges)
        allowed = map(forbid, jnp.split(logits, edges), masks)
        return MultiCategorical(tuple(map(Categorical, allowed)))

    def _gaussian(self, output: jax.Array, shape: tuple[int, ...]) -> ActionDistribution:
        mean, params = output[: math.prod(shape)].reshape(shape), self.params["actor"]
        if self._form == "log":
            log_deviation = params["log_deviation"]
        elif self._form == "plain":
            log_deviation = jnp.log(jnp.maximum(params["deviation"], _LEAST_PLAIN))
        elif self._form == "state":
            start = jax.lax.stop_gradient(params["deviation_offset"])
            deviation = jax.nn.softplus(output[mean.size :].reshape(shape) + start)
            log_deviation = jnp.log(deviation + _LEAST_BY_STATE)
        else:
            log_deviation = jnp.full(shape, jnp.log(self._deviation), jnp.float32)
        gaussian = Gaussian(mean, log_deviation)
        return Squashed(gaussian) if self._is_squashed else gaussian

    def _deviation_params(self, deviation: Any) -> Params:
        if self._box is None or self._form is None:
            return {}
        x = jnp.full(self._box.shape, deviation, jnp.float32)
        if self._form == "state":  # Among the parameters, so that a warm start keeps it.
            return {"deviation_offset": x + jnp.log(-jnp.expm1(-x))}
        return {"log_deviation": jnp.log(x)} if self._form == "log" else {"deviation": x}

    def _check_actor(self, output: Any) -> Params | None:
        returns, space = f"networks['actor'] returns {describe(output)}", self.spec.action_space
        if not self._fits(output):
            if not isinstance(space, Space):
                raise ValueError(
                    f"{returns}, and the action has choices and amounts; return {self._logits} "
                    f"logits and then {self._size - self._logits} means."
                )
            kind = "means" + " and deviations" * (self._form == "state") if self._box else "logits"
            raise ValueError(
                f"{returns}, and the action space is {space}; return {self._size} {kind} "
                "or a distrax distribution over one action."
            )
        if checks.is_array(output):
            return self._deviation_params(1)
        policy = FromDistrax(output)
        try:
            policy.entropy(policy.mode())
        except NotImplementedError as error:
            raise ValueError(
                f"{returns}; return a distribution that has an entropy and a mode, or a "
                f"transformation of one. {error}"
            ) from None
        if self.view.has_mask and np.size(getattr(output, "logits", ())) != self._size:
            raise ValueError(f"{returns}, which cannot be masked; return {self._size} logits.")
        is_set = self._form not in (None, "log") or self._is_squashed
        if self._deviation is not None or is_set:
            raise ValueError(
                f"{returns}, which has its own deviation; return means, or leave out "
                "fixed_deviation, deviation_form and squash_actions."
            )
        return None

    def _fits(self, output: Any) -> bool:
        if checks.is_array(output):
            return output.size == self._size
        space, choices = self.spec.action_space, set(self._choices)
        draw = output.sample(seed=jax.random.key(0)) if hasattr(output, "log_prob") else None
        return (
            draw is not None
            and isinstance(space, Space)
            and draw.shape == space.shape
            and jnp.issubdtype(draw.dtype, jnp.floating) == isinstance(space, Box)
            and choices <= {getattr(output, "num_categories", n) for n in choices}
        )


class ActorCritic(Actor):
    """An `Actor` and a critic of states. The value of several critics is their mean.

    `spectral_norm` is for the built-in critic, and `actor` has the other arguments of `Actor`.
    """

    cfg: OnPolicyConfig

    def __init__(
        self, cfg: OnPolicyConfig, spec: EnvSpec, *, spectral_norm: bool = False, **actor: Any
    ) -> None:
        super().__init__(cfg, spec, initialization=cfg.initialization, **actor)
        sizes = cfg.hidden_sizes if cfg.critic_hidden_sizes is None else cfg.critic_hidden_sizes
        form = {"initialization": cfg.initialization, "spectral_norm": spectral_norm}
        self.add(
            "critic",
            self.mlp(1, hidden_sizes=sizes, **form),
            ensemble=cfg.num_critics if cfg.num_critics > 1 else None,
            check=lambda output: check_size("critic", output, 1, "one number"),
        )
        if cfg.critic_epochs and ("encoder" in self.roles or self.recurrent_roles):
            raise ValueError(
                f"critic_epochs is {cfg.critic_epochs}, which trains the critic apart; "
                "use no encoder and no memory, or leave it out."
            )

    def predict(self, features: Features, row: Row, output: Any = None) -> Prediction:
        """Of one row of a rollout. With several critics, `value` has an entry for each."""
        policy = self.policy(features, output)
        action = recorded(row, "action" if self._box is None else "raw_action")
        scalars = policy.log_prob(action), policy.entropy(action)
        if self.spec.team and isinstance(obs := row["obs"], dict) and ALIVE in obs:
            # The critic still learns, so what the team earns later is credited to earlier actions.
            scalars = jax.tree.map(lambda x: jnp.where(obs[ALIVE], x, 0), scalars)
        return Prediction(*scalars, self._values(features), policy, features, self)

    def critic(self, state: TrainState, obs: Any) -> jax.Array:
        """Its output for one observation or a batch, each taken as an episode's first."""
        return over_batch(
            lambda obs: self.bind(state)._value(obs), self.spec.observation_space, obs
        )

    def recall(self, state: TrainState, rollout: Rollout) -> tuple[Prediction, jax.Array]:
        """For each row: the prediction of the networks that acted, and the critic at `next_obs`."""

        def predict(row: Row) -> Prediction:
            bound = self.as_it_acted(state, row)
            old = bound.predict(bound.features(row["obs"]), row, row.get("actor_output"))
            return Prediction(old.log_prob, old.entropy, _mean(old.value))

        def next_value(row: Row) -> jax.Array:
            bound = self.as_it_acted(state, row)
            if self.recurrent_roles:
                bound._look(bound.features(row["obs"]))
            return bound._value(row["next_obs"])

        def for_each(function: Callable[[Row], Any]) -> Any:
            over_time = jax.vmap(jax.vmap(function))
            return in_pieces(over_time, rollout.fields(), self.cfg.num_minibatches)

        old = for_each(predict)
        if self.recurrent_roles or not uses_cpu_tricks():
            return old, for_each(next_value)
        return old, next_values(self.critic, state, rollout, old.value)

    def _value(self, obs: Any) -> jax.Array:
        return _mean(self._values(self.features(obs)))

    def _values(self, features: Features) -> jax.Array:
        shape = () if self.cfg.num_critics == 1 else (self.cfg.num_critics,)
        return self.call("critic", features.critic).reshape(shape).astype(jnp.float32)


def _mean(values: jax.Array) -> jax.Array:
    return values.mean() if values.ndim else values
