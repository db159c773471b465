"""Proximal Policy Optimization (Schulman et al. 2017, arXiv:1707.06347)."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from purerl.parts import (
    ActorCritic,
    Agent,
    EnvSpec,
    Learner,
    Limit,
    Metrics,
    OnPolicyConfig,
    Pace,
    Positive,
    Prediction,
    Rollout,
    Sample,
    TrainState,
    clipped_surrogate,
    explained_variance,
    from_critic,
    generalized_advantages,
    reward_scale,
    screen,
    standardize,
    track_obs,
    track_rewards,
    track_targets,
    value_error,
    with_return_normalizers,
    with_symmetry,
)


class PPOConfig(OnPolicyConfig):
    """PPO, for discrete and continuous actions. It adds two fields to `OnPolicyConfig`'s.

    Attributes:
        clip_ratio: How far from 1 the probability ratio may go and still gain.
        clip_value: How far the critic's output may move in an iteration and still gain, in its
            own units. None is off.
    """

    clip_ratio: Positive = 0.2
    clip_value: Limit = None

    def loss(self, new: Prediction, sample: Sample) -> tuple[jax.Array, Metrics]:
        """The loss of one transition, and metrics. Both are averaged over minibatches."""
        ratio = jnp.exp(new.log_prob - sample.old.log_prob)
        policy_loss = clipped_surrogate(ratio, sample.advantage, self.clip_ratio)
        value_loss = value_error(new.value, sample.old.value, sample.target, self.clip_value)
        loss = policy_loss + self.value_coef * value_loss - self.entropy_coef * new.entropy
        return loss, {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "clip_fraction": jnp.abs(ratio - 1) > self.clip_ratio,
        }

    def build(self, spec: EnvSpec) -> Agent:
        return policy_gradient(Learner(ActorCritic(self, spec)), self.loss)


def policy_gradient(learner: Learner[ActorCritic], loss: Callable[..., Any]) -> Agent:
    """PPO's agent, for any `loss(new, sample)`: estimate advantages, then fit over epochs."""
    networks, cfg = learner.networks, learner.networks.cfg

    def init(key: jax.Array) -> TrainState:
        state = learner.init(key).replace(extras={"rate_factor": jnp.ones((), jnp.float32)})
        return with_return_normalizers(
            state, cfg.num_envs, value=cfg.normalize_value, reward=cfg.normalize_reward
        )

    def update(state: TrainState, rollout: Rollout, key: jax.Array) -> tuple[TrainState, Metrics]:
        rollout, valid, logged = screen(rollout)
        discount = cfg.gamma ** rollout.extras.get("duration", 1)
        state = track_rewards(state, rollout, valid, discount)

        old, next_value = networks.recall(state, rollout)
        value = from_critic(state, old.value)
        advantage = generalized_advantages(
            # A row that is left out ends its episode with no surprise, so nothing leaks from it.
            reward=jnp.where(valid, rollout.reward / reward_scale(state), value),
            value=value,
            next_value=from_critic(state, next_value),
            terminated=rollout.terminated | ~valid,
            truncated=rollout.truncated,
            discount=discount,
            gae_lambda=cfg.gae_lambda,
        )
        logged["explained_variance"] = explained_variance(advantage, value + advantage, valid)
        state, target = track_targets(state, value + advantage, valid)
        if cfg.normalize_advantages:
            advantage = standardize(advantage, valid)
        if networks.has_training_mode:  # Otherwise dropout alone would move the ratio from 1.
            log_prob = learner.rehearse(state, _log_prob, rollout, rollout.fields(), key)
            old = old.replace(log_prob=log_prob)

        samples = Sample(rollout.fields(), old, advantage, target)
        # Without desired_kl, critic_warmup or mirror, Pace and with_symmetry change nothing.
        pace = Pace(learner, state)
        fit = partial(
            pace.learner.fit_epochs, rollout=rollout, valid=valid, samples=samples, key=key
        )
        objective = with_symmetry(networks, partial(sample_loss, pace))
        state, metrics = pace.finish(*optimize(state, fit, objective))
        # Last, so that the losses see each observation as the policy did when it acted.
        return track_obs(state, rollout.obs, valid & pace.actor_learns), metrics | logged

    def optimize(
        state: TrainState, fit: Callable[..., Any], objective: Callable[..., Any]
    ) -> tuple[TrainState, Metrics]:
        if cfg.critic_epochs is None:
            return fit(state, objective)
        of_critic = partial(objective, held=("log_prob", "entropy"))
        state, first = fit(state, of_critic, roles="critic", epochs=cfg.critic_epochs)
        others = [role for role in networks.roles if role != "critic"]
        state, metrics = fit(state, partial(objective, held=("value",)), roles=others)
        metrics["skipped_update_count"] += first["skipped_update_count"]
        return state, metrics | {name: first[name] for name in first.keys() & {"value_loss"}}

    def sample_loss(
        pace: Pace, bound: ActorCritic, features: Any, sample: Sample, held: tuple[str, ...] = ()
    ) -> tuple[jax.Array, Metrics]:
        """What is `held` keeps its old value, so that its network need not run."""
        new = bound.predict(features, sample.row)
        new = new.replace(**{name: getattr(sample.old, name) for name in held})
        if new.value.ndim:  # Each critic of an ensemble learns the target by itself.
            each = jax.vmap(lambda value: loss(new.replace(value=value), sample))(new.value)
            total, terms = jax.tree.map(partial(jnp.mean, axis=0), each)
        else:
            total, terms = loss(new, sample)
        return total, {"entropy": new.entropy, **pace.divergences(new, sample), **terms}

    def value(state: TrainState, obs: Any, action: Any = None) -> jax.Array:
        return from_critic(state, networks.critic(state, obs)) * reward_scale(state)

    return Agent(
        init=init,
        act=networks.act,
        update=update,
        value=value,
        init_memory=networks.init_memory,
        warm_start=networks.warm_start,
    )


def _log_prob(bound: ActorCritic, features: Any, row: dict[str, Any]) -> jax.Array:
    return bound.predict(features, row).log_prob
