"""On-policy actor-critic: estimate advantages, then descend a loss over shuffled minibatches."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from purerl.agents.minibatches import MinibatchConfig, fit_minibatches
from purerl.agents.value_scale import from_critic, reward_scale, to_critic
from purerl.core import checks
from purerl.core.agent import Agent, Metrics, TrainState
from purerl.core.config import Coefficient, Flag, Fraction, Limit
from purerl.core.env import EnvSpec
from purerl.core.rollout import Rollout, Row
from purerl.core.spaces import Box
from purerl.networks import inputs
from purerl.networks.actor_critic import ActorCritic
from purerl.ops.actions import to_env_units
from purerl.ops.descent import Descent
from purerl.ops.finite import finite_transitions, zero_nonfinite, zero_rows
from purerl.ops.losses import approximate_kl
from purerl.ops.moments import Moments
from purerl.ops.next_values import next_values
from purerl.ops.returns import generalized_advantages, running_returns


class Prediction(struct.PyTreeNode):
    """What the networks make of one stored transition.

    Attributes:
        log_prob: Of the action that was taken.
        entropy: Of the policy.
        value: The critic's output, in its own units.
    """

    log_prob: jax.Array
    entropy: jax.Array
    value: jax.Array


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


class OnPolicyConfig(MinibatchConfig):
    """The fields of the on-policy algorithms, which differ only in their `loss`.

    Attributes:
        gae_lambda: From one-step advantages at 0 to whole returns at 1.
        entropy_coef: The weight of the policy's entropy.
        value_coef: The weight of the critic's plain squared error.
        normalize_advantages: Standardise the advantages of each rollout.
        normalize_value: Have the critic learn standardised returns.
        normalize_reward: Divide rewards by the spread of their discounted sums.
        desired_kl: Adapt the learning rate to keep each iteration's KL near this. None is off.
    """

    gae_lambda: Fraction = 0.95
    entropy_coef: Coefficient = 0.0
    value_coef: Coefficient = 0.5
    normalize_advantages: Flag = True
    normalize_value: Flag = True
    normalize_reward: Flag = False
    desired_kl: Limit = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.normalize_advantages and self.num_envs * self.num_steps == 1:
            raise ValueError(
                "num_envs * num_steps is 1, and a lone advantage normalises to 0; "
                "raise either, or set normalize_advantages=False."
            )

    def loss(self, new: Prediction, sample: Sample) -> tuple[jax.Array, Metrics]:
        """The loss of one transition, and scalars to log. Both are averaged over minibatches."""
        raise NotImplementedError(f"Give {type(self).__name__} a loss, or use purerl.PPOConfig.")

    def build(self, spec: EnvSpec) -> Agent:
        agent = _OnPolicyAgent(self, spec)
        return Agent(init=agent.init, act=agent.act, update=agent.update, value=agent.value)


class _OnPolicyAgent:
    def __init__(self, cfg: OnPolicyConfig, spec: EnvSpec) -> None:
        self.cfg, self.spec = cfg, spec
        self.networks = ActorCritic(cfg, spec)
        self.descent = Descent.from_config(cfg, self.networks.roles)

    def init(self, key: jax.Array) -> TrainState:
        cfg, params = self.cfg, self.networks.init(key)
        normalizers, extras = {}, {"rate_factor": jnp.ones((), jnp.float32)}
        if cfg.normalize_obs:
            normalizers["obs"] = inputs.empty_moments(self.spec.observation_space)
        if cfg.normalize_value:
            normalizers["value"] = Moments.empty()
        if cfg.normalize_reward:
            normalizers["reward"] = Moments.empty()
            extras["running_return"] = jnp.zeros(cfg.num_envs, jnp.float32)
        return TrainState(
            spec=self.spec,
            params=params,
            opt_state=self.descent.init(params),
            normalizers=normalizers,
            extras=extras,
        )

    def act(
        self, state: TrainState, memory: None, row: Row, key: jax.Array, *, greedy: bool = False
    ) -> tuple[None, Row]:
        space = self.spec.action_space

        def act_once(obs: Any, key: jax.Array) -> Row:
            output = self.networks.actor_output(state.params, self._features(state, obs))
            policy = self.networks.policy(state.params, output)
            raw_action = policy.mode() if greedy else policy.sample(key)
            fields = {"actor_output": output} if checks.is_array(output) else {}
            if not isinstance(space, Box):
                return fields | {"action": raw_action.astype(space.dtype)}
            action = to_env_units(space, policy.squash(raw_action))
            return fields | {"action": action, "raw_action": raw_action}

        num_envs = len(jax.tree.leaves(row["obs"])[0])
        return memory, jax.vmap(act_once)(row["obs"], jax.random.split(key, num_envs))

    def value(self, state: TrainState, obs: Any, action: Any = None) -> jax.Array:
        output = self._critic(state, obs)
        return from_critic(state.normalizers, output) * reward_scale(state.normalizers)

    def update(
        self, state: TrainState, rollout: Rollout, key: jax.Array
    ) -> tuple[TrainState, Metrics]:
        valid = finite_transitions(rollout)
        rollout = _cleaned(rollout, valid)

        state, samples, explained_variance = self._estimate(state, rollout, valid)
        state, metrics = self._optimize(state, samples, valid, key)
        if self.cfg.normalize_obs:
            # Last, so that the losses see each observation as the policy did when it acted.
            moments = inputs.update_moments(
                self.spec.observation_space, state.normalizers["obs"], rollout.obs, valid
            )
            state = state.replace(normalizers=state.normalizers | {"obs": moments})
        return state, metrics | {
            "explained_variance": explained_variance,
            "nonfinite_count": valid.size - valid.sum(dtype=jnp.float32),
        }

    def _estimate(
        self, state: TrainState, rollout: Rollout, valid: jax.Array
    ) -> tuple[TrainState, Sample, jax.Array]:
        """Advantages and targets, with the value and reward normalisers brought up to date."""
        cfg, normalizers, extras = self.cfg, dict(state.normalizers), dict(state.extras)
        discount = cfg.gamma ** rollout.extras.get("duration", 1)
        if cfg.normalize_reward:
            ended = rollout.terminated | rollout.truncated
            extras["running_return"], sums = running_returns(
                extras["running_return"], rollout.reward, ended, discount
            )
            normalizers["reward"] = normalizers["reward"].update(sums, valid)

        def recall(row: Row) -> Prediction:
            return self._predict(state, row, row.get("actor_output"))

        old = jax.vmap(jax.vmap(recall))(rollout.fields())
        value = from_critic(normalizers, old.value)
        next_value = next_values(self._critic, state, rollout, old.value)
        advantage = generalized_advantages(
            # An invalid row ends its episode with no surprise, so nothing leaks from it.
            reward=jnp.where(valid, rollout.reward / reward_scale(normalizers), value),
            value=value,
            next_value=from_critic(normalizers, next_value),
            terminated=rollout.terminated | ~valid,
            truncated=rollout.truncated,
            discount=discount,
            gae_lambda=cfg.gae_lambda,
        )
        target = value + advantage

        of_advantage, of_target = Moments.of(advantage, valid), Moments.of(target, valid)
        explained_variance = 1 - jnp.square(of_advantage.deviation / of_target.deviation)
        if cfg.normalize_advantages:
            advantage = of_advantage.normalize(advantage)
        if cfg.normalize_value:
            normalizers["value"] = normalizers["value"].update(target, valid)
        samples = Sample(rollout.fields(), old, advantage, to_critic(normalizers, target))
        return state.replace(normalizers=normalizers, extras=extras), samples, explained_variance

    def _optimize(
        self, state: TrainState, samples: Sample, valid: jax.Array, key: jax.Array
    ) -> tuple[TrainState, Metrics]:
        cfg = self.cfg
        descent = self.descent.scaled(
            1.0 if cfg.desired_kl is None else state.extras["rate_factor"]
        )
        state, metrics = fit_minibatches(cfg, descent, self._terms, state, samples, valid, key)
        metrics["learning_rate"] = descent.rates["actor"]
        extras = dict(state.extras)
        if cfg.desired_kl is not None:
            kl_share = metrics["approx_kl"] / cfg.desired_kl
            extras["rate_factor"] = _adapt_rate(extras["rate_factor"], kl_share)
        return state.replace(extras=extras), metrics

    def _terms(self, state: TrainState, sample: Sample) -> Metrics:
        new = self._predict(state, sample.row)
        loss, logged = self.cfg.loss(new, sample)
        kl = approximate_kl(new.log_prob - sample.old.log_prob)
        terms = {"entropy": new.entropy, "approx_kl": kl, **logged, "loss": loss}
        for name, term in terms.items():
            if jnp.shape(term):
                raise ValueError(
                    f"{type(self.cfg).__name__}.loss gives {name!r} the shape {jnp.shape(term)}; "
                    "it sees one transition, so return scalars."
                )
        return {name: jnp.asarray(term, jnp.float32) for name, term in terms.items()}

    def _predict(self, state: TrainState, row: Row, actor_output: Any = None) -> Prediction:
        features = self._features(state, row["obs"])
        if actor_output is None:
            actor_output = self.networks.actor_output(state.params, features)
        policy = self.networks.policy(state.params, actor_output)
        value = self.networks.value(state.params, features)
        name = "raw_action" if isinstance(self.spec.action_space, Box) else "action"
        if name not in row:
            raise ValueError(
                f"The rollout has no {name!r}; collect it with this agent's act, as in "
                "chain(partial(agent.act, state), EnvBatch(env, num_envs))."
            )
        return Prediction(policy.log_prob(row[name]), policy.entropy(row[name]), value)

    def _critic(self, state: TrainState, obs: Any) -> jax.Array:
        def critic(obs: Any) -> jax.Array:
            return self.networks.value(state.params, self._features(state, obs))

        return inputs.over_batch(critic, self.spec.observation_space, obs)

    def _features(self, state: TrainState, obs: Any) -> Any:
        return self.networks.features(state.params, state.normalizers.get("obs"), obs)


def _cleaned(rollout: Rollout, valid: jax.Array) -> Rollout:
    fields = zero_nonfinite(rollout.fields())
    # These go by row: a logit of minus infinity in a valid one forbids its action.
    for name in sorted({"reward", "actor_output"} & fields.keys()):
        fields[name] = zero_rows(rollout[name], ~valid)
    return Rollout.from_fields(fields)


def _adapt_rate(factor: jax.Array, kl_share: jax.Array) -> jax.Array:
    """Slow down beyond twice the desired KL, and speed up below half of it."""
    change = jnp.where(kl_share > 2, 1 / 1.5, jnp.where(kl_share < 0.5, 1.5, 1.0))
    return jnp.clip(factor * change, 0.01, 10.0)
