"""On-policy actor-critic: estimate advantages, then descend a loss over shuffled minibatches."""

from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from purerl.agents.minibatches import fit_minibatches
from purerl.agents.samples import Prediction, Sample
from purerl.agents.value_scale import from_critic, reward_scale, to_critic
from purerl.core import checks
from purerl.core.agent import Agent, Metrics, TrainState
from purerl.core.rollout import Rollout, Row
from purerl.networks import inputs
from purerl.networks.actor_critic import ActorCritic
from purerl.networks.views import Features
from purerl.ops.descent import Descent
from purerl.ops.finite import valid_transitions, zero_nonfinite, zero_rows
from purerl.ops.lanes import for_each_row
from purerl.ops.losses import approximate_kl
from purerl.ops.moments import Moments
from purerl.ops.next_values import next_values
from purerl.ops.returns import generalized_advantages, running_returns

if TYPE_CHECKING:
    from purerl.agents.on_policy import OnPolicyConfig

MEMORY = "agent_memory"
"""The field in which a recurrent agent records its memory before each row."""


class PolicyGradientAgent:
    def __init__(self, cfg: "OnPolicyConfig", networks: ActorCritic) -> None:
        self.cfg, self.networks, self.spec = cfg, networks, networks.spec
        self.descent = Descent.from_config(cfg, networks.roles)

    def as_agent(self) -> Agent:
        return Agent(init=self.init, act=self.act, update=self.update, value=self.value)

    def init(self, key: jax.Array) -> TrainState:
        cfg, params = self.cfg, self.networks.init(key)
        normalizers = inputs.obs_normalizers(self.spec.observation_space, cfg.normalize_obs)
        extras = {"rate_factor": jnp.ones((), jnp.float32)}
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
        self, state: TrainState, memory: Any, row: Row, key: jax.Array, *, greedy: bool = False
    ) -> tuple[Any, Row]:
        def act_once(memory: Any, obs: Any, key: jax.Array) -> tuple[Any, Row]:
            memory, features, output = self._look(state, memory, obs)
            policy = self.networks.policy(state.params, output, features.mask)
            raw_action = policy.mode() if greedy else policy.sample(key)
            fields = {"actor_output": output} if checks.is_array(output) else {}
            if self.networks.has_raw_actions:
                fields["raw_action"] = raw_action
            return memory, fields | {"action": self.networks.action(policy, raw_action)}

        num_envs = len(jax.tree.leaves(row["obs"])[0])
        return for_each_row(act_once)(memory, row["obs"], jax.random.split(key, num_envs))

    def value(self, state: TrainState, obs: Any, action: Any = None) -> jax.Array:
        output = self._critic(state, obs)
        return from_critic(state.normalizers, output) * reward_scale(state.normalizers)

    def update(
        self, state: TrainState, rollout: Rollout, key: jax.Array
    ) -> tuple[TrainState, Metrics]:
        valid, nonfinite_count = valid_transitions(rollout)
        rollout = _cleaned(rollout, valid)

        state, samples, explained_variance = self._estimate(state, rollout, valid)
        state, metrics = self._optimize(state, samples, valid, key)
        # Last, so that the losses see each observation as the policy did when it acted.
        if self.cfg.normalize_obs:
            state = inputs.having_seen(state, rollout.obs, valid)
        return state, metrics | {
            "explained_variance": explained_variance,
            "nonfinite_count": nonfinite_count,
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
            old = self._predict_row(state, row, row.get("actor_output"))
            return Prediction(old.log_prob, old.entropy, old.value)

        old = jax.vmap(jax.vmap(recall))(rollout.fields())
        value = from_critic(normalizers, old.value)
        next_value = self._next_values(state, rollout, old.value)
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
        fit = partial(fit_minibatches, cfg, descent, samples=samples, valid=valid, key=key)
        if cfg.critic_epochs is None:
            state, metrics = fit(
                self._terms, state, as_sequences=bool(self.networks.recurrent_roles)
            )
        else:
            state, of_critic = fit(
                self._critic_terms, state, role="critic", epochs=cfg.critic_epochs
            )
            state, metrics = fit(self._actor_terms, state, role="actor")
            metrics["skipped_update_count"] += of_critic.pop("skipped_update_count")
            metrics |= {name: of_critic[name] for name in of_critic.keys() & {"value_loss"}}
        metrics["learning_rate"] = descent.rates["actor"]
        extras = dict(state.extras)
        if cfg.desired_kl is not None:
            kl_share = metrics["approx_kl"] / cfg.desired_kl
            extras["rate_factor"] = _adapt_rate(extras["rate_factor"], kl_share)
        return state.replace(extras=extras), metrics

    def _terms(self, state: TrainState, sample: Sample) -> Metrics:
        return self._judge(self._predict_row(state, sample.row), sample)

    def _actor_terms(self, state: TrainState, sample: Sample) -> Metrics:
        new = self._predict_row(state, sample.row)
        return self._judge(new.replace(value=sample.old.value), sample)

    def _critic_terms(self, state: TrainState, sample: Sample) -> Metrics:
        new = self._predict_row(state, sample.row)
        new = new.replace(log_prob=sample.old.log_prob, entropy=sample.old.entropy)
        terms = self._judge(new, sample)
        return {name: terms[name] for name in terms.keys() & {"loss", "value_loss"}}

    def _judge(self, new: Prediction, sample: Sample) -> Metrics:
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

    def _look(self, state: TrainState, memory: Any, obs: Any) -> tuple[Any, Features, Any]:
        """The memory after one observation, its features, and the actor's output."""
        memory, features = self._encode(state, memory, obs)
        memory, output = self.networks.run("actor", state.params, memory, features.actor)
        if "critic" in self.networks.recurrent_roles:
            memory, _ = self.networks.value(state.params, memory, features)
        return memory, features, output

    def _predict_row(self, state: TrainState, row: Row, actor_output: Any = None) -> Prediction:
        memory = self._recorded(row, MEMORY) if self.networks.recurrent_roles else None
        memory, features = self._encode(state, memory, row["obs"])
        return self._predict(state, memory, features, row, actor_output)[1]

    def _predict(
        self, state: TrainState, memory: Any, features: Features, row: Row, output: Any = None
    ) -> tuple[Any, Prediction]:
        """`output` is the actor's, where that is known."""
        if output is None:
            memory, output = self.networks.run("actor", state.params, memory, features.actor)
        policy = self.networks.policy(state.params, output, features.mask)
        memory, value = self.networks.value(state.params, memory, features)
        action = self._recorded(row, "raw_action" if self.networks.has_raw_actions else "action")
        scalars = policy.log_prob(action), policy.entropy(action), value
        return memory, Prediction(*scalars, policy, features, state.params)

    def _next_values(self, state: TrainState, rollout: Rollout, value: jax.Array) -> jax.Array:
        return next_values(self._critic, state, rollout, value)

    def _critic(self, state: TrainState, obs: Any) -> jax.Array:
        critic = partial(self._value_of, state, self.networks.first_memory())
        return inputs.over_batch(critic, self.spec.observation_space, obs)

    def _value_of(self, state: TrainState, memory: Any, obs: Any) -> jax.Array:
        return self.networks.value(state.params, *self._encode(state, memory, obs))[1]

    def _encode(self, state: TrainState, memory: Any, obs: Any) -> tuple[Any, Features]:
        seen = self.networks.view(state.normalizers.get("obs"), obs)
        return self.networks.encode(state.params, memory, seen)

    @staticmethod
    def _recorded(row: Row, name: str) -> Any:
        if name not in row:
            raise ValueError(
                f"The rollout has no {name!r}; collect it with this agent's act, as in "
                "chain(partial(agent.act, state), EnvBatch(env, num_envs))."
            )
        return row[name]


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
