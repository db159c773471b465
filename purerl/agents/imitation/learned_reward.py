"""A learned reward in front of PPO: a discriminator tells the policy from an expert."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from purerl.agents.imitation.discriminator import Discriminator
from purerl.agents.ppo import policy_gradient
from purerl.core import checks
from purerl.core.agent import Agent, Metrics, TrainState
from purerl.core.rollout import BONUS, Rollout
from purerl.core.spaces import MASK
from purerl.learning.learner import Learner
from purerl.learning.preprocessing import LONGEST_HORIZON
from purerl.networks.actor_critic import ActorCritic
from purerl.ops.objectives import discounted_count, discounted_sum


def with_learned_reward(
    networks: ActorCritic,
    discriminator: Discriminator,
    fit_and_reward: Callable[..., tuple[TrainState, jax.Array, Metrics]],
    *,
    repeats_last_reward: bool = False,
) -> Agent:
    """PPO on a mix of the task's reward and the discriminator's.

    `fit_and_reward(state, rollout, seen, valid, key) -> (state, rewards, metrics)` gets the
    policy's rows from `discriminator.inputs_from`, and gives a reward for each. With
    `repeats_last_reward`, an episode that terminates goes on earning what its last row did.
    """
    cfg, learner, source = discriminator.cfg, Learner(networks), discriminator.source
    ppo = policy_gradient(learner, cfg.loss)

    def init(key: jax.Array) -> TrainState:
        policy_key, own_key = jax.random.split(key)
        return discriminator.add_to(ppo.init(policy_key), own_key)

    def update(state: TrainState, rollout: Rollout, key: jax.Array) -> tuple[TrainState, Metrics]:
        noise_key, fit_key, policy_key = jax.random.split(key, 3)
        seen, valid = discriminator.inputs_from(rollout, noise_key)
        state, by_step, metrics = fit_and_reward(state, rollout, seen, valid, fit_key)

        slowed = learner.scaled(cfg.actor_rate_decay ** jnp.float32(state.iteration), "actor")
        rewarded = rollout.replace(reward=mixed(rollout, by_step, valid))
        state, of_ppo = policy_gradient(slowed, cfg.loss).update(state, rewarded, policy_key)
        metrics["imitation_reward"] = by_step.mean(where=valid)
        metrics |= {name: jnp.float32(x) for name, x in networks.spec.expert_metrics.items()}
        return state, of_ppo | metrics | _unsafe_probability(rollout)

    def mixed(rollout: Rollout, by_step: jax.Array, valid: jax.Array) -> jax.Array:
        earned = discounted_sum(by_step, cfg.gamma)
        if "duration" in rollout.extras and not source.has_own:
            # One row stands for each step of its action, or short actions would earn more.
            earned *= discounted_count(rollout["duration"], cfg.gamma)
        if repeats_last_reward:
            earned += _after_the_end(rollout, by_step, valid, cfg.gamma)
        # A step that cannot be judged has not earned 0. As a NaN, PPO counts it and leaves it out.
        earned = jnp.where(source.nonfinite_steps(rollout), jnp.nan, earned)
        # Not a plain product, so that a weight of zero hides even a NaN.
        bonus = rollout.extras.get(BONUS, 0)
        task = cfg.task_reward_coef * (rollout.reward - bonus)
        return (
            jnp.where(cfg.task_reward_coef > 0, task, 0)
            + bonus
            + cfg.imitation_reward_coef * earned
        )

    return ppo.replace(init=init, update=update)


def _after_the_end(rollout: Rollout, by_step: jax.Array, valid: jax.Array, gamma: Any) -> jax.Array:
    """An end like the expert's is then worth as much as going on like it, and another is not."""
    is_last = valid & (valid.cumsum(-1) == valid.sum(-1, keepdims=True))
    horizon = 1 / jnp.maximum(1 - gamma, 1 / LONGEST_HORIZON)
    weight = gamma ** rollout.extras.get("duration", 1) * horizon
    return jnp.where(rollout.terminated, weight * by_step.sum(-1, where=is_last), 0)


def _unsafe_probability(rollout: Rollout) -> Metrics:
    """What the policy would give to the forbidden options, were there no mask."""
    obs, logits = rollout.obs, rollout.extras.get("actor_output")
    is_one_choice = checks.is_array(rollout.action) and rollout.action.ndim <= 2
    if not (isinstance(obs, Mapping) and MASK in obs and is_one_choice) or logits is None:
        return {}
    [mask] = jax.tree.leaves(obs[MASK])
    unsafe = jnp.where(mask, 0, jax.nn.softmax(logits.reshape(mask.shape))).sum(-1)
    return {"unsafe_probability": jnp.nanmean(unsafe)}
