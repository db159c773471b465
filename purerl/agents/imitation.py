"""A learned reward in front of PPO: a discriminator tells the policy from an expert."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp

from purerl.agents.demonstrations import check_demonstrations, paths_of
from purerl.agents.discriminator import ROLE, Discriminator, as_it_stood
from purerl.agents.features import FeatureSource
from purerl.agents.ppo import PPOConfig
from purerl.core import checks
from purerl.core.agent import Agent, Metrics, TrainState
from purerl.core.config import Coefficient, Count, Flag, Fraction, Sizes
from purerl.core.env import EnvSpec
from purerl.core.rollout import Rollout
from purerl.networks.views import MASK
from purerl.ops.norms import sum_of_squares
from purerl.ops.returns import discounted_count, discounted_sum

_BY_ROLE = "networks", "learning_rate", "optimizer"
_LONGEST_HORIZON = 1000  # In steps, for a gamma of 1 or nearly so.


class ImitationConfig(PPOConfig):
    """The fields of the algorithms that learn a reward. They differ in its `judge` and `reward`.

    Attributes:
        demonstrations: The expert's rows: arrays, episodes, files, a `Rollout`, or `fn(key, n)`.
            None is the environment's own.
        task_reward_coef: The weight of the environment's reward.
        imitation_reward_coef: The weight of the learned reward.
        discriminator_steps: Its gradient steps in each iteration.
        discriminator_batch_size: The rows from each side in such a step. None is all the rollout's.
        discriminator_hidden_sizes: Its hidden layers.
        discriminator_row_sizes: Layers on each row of features that are a set, before their sum.
        discriminator_weight_decay: Times a parameter, it is added to that parameter's gradient.
        gradient_penalty_coef: The weight of its squared slope at the expert's rows. None is off.
        action_noise: The deviation of noise on the continuous actions that it sees, on both sides.
            A number is in the environment's units. None is a quarter of each entry's range.
        normalize_features: Standardise what it sees by the running moments of both sides.
        actor_rate_decay: The factor on the actor's learning rate after each iteration.
    """

    demonstrations: Annotated[Any, check_demonstrations] = None
    task_reward_coef: Coefficient = 0.0
    imitation_reward_coef: Coefficient = 1.0
    discriminator_steps: Count = 8
    discriminator_batch_size: Annotated[int | None, checks.optional(checks.count)] = 256
    discriminator_hidden_sizes: Sizes = (64, 64)
    discriminator_row_sizes: Sizes = ()
    discriminator_weight_decay: Coefficient = 0.0
    gradient_penalty_coef: Annotated[float | None, checks.optional(checks.non_negative)] = None
    action_noise: Annotated[float | None, checks.optional(checks.non_negative)] = None
    normalize_features: Flag = True
    actor_rate_decay: Fraction = 1.0

    _roles = "actor", "critic", ROLE

    _expert_side: ClassVar[int] = -1  # The sign of the logit on the expert's rows.
    _rewards_before_fitting: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        known = "actor", "critic", "encoder", ROLE
        for name in _BY_ROLE:
            for role in getattr(self, name) if isinstance(getattr(self, name), Mapping) else ():
                if role not in known:
                    raise ValueError(
                        f"{name} has the unknown role {role!r}. {checks.suggest(role, known)}"
                    )

    def judge(self, policy_logit: jax.Array, expert_logit: jax.Array) -> jax.Array:
        """The discriminator's loss on one row from each side."""
        raise NotImplementedError(f"Give {type(self).__name__} a judge, or use purerl.GAILConfig.")

    def reward(self, logit: jax.Array) -> jax.Array:
        """For one simulator step of the policy."""
        raise NotImplementedError(f"Give {type(self).__name__} a reward, or use purerl.GAILConfig.")

    def build(self, spec: EnvSpec) -> Agent:
        return _Imitation(self, spec).as_agent()

    def _penalty(self, params: Any) -> Any:
        """On the discriminator's parameters."""
        return self.discriminator_weight_decay * sum_of_squares(params) / 2

    def _repeats_last_reward(self) -> bool:
        """Whether a terminated episode goes on earning what its last row did."""
        return False

    def _replay_size(self) -> int:
        return 0

    def _reads_env_demonstrations(self) -> bool:
        return self.demonstrations is None

    def _files(self) -> Any:
        return super()._files(), paths_of(self.demonstrations)

    def _check_env(self, spec: EnvSpec) -> None:
        FeatureSource(spec, self.demonstrations).check()

    def _ppo(self, spec: EnvSpec, actor_rate_factor: Any = 1.0) -> Agent:
        """The agent behind the learned reward, which knows nothing of the discriminator."""
        cfg = copy.copy(self)
        for name in _BY_ROLE:
            if isinstance(by_role := getattr(self, name), Mapping):
                vars(cfg)[name] = {role: x for role, x in by_role.items() if role != ROLE}
        agent = cfg._agent(spec)
        rates = agent.descent.rates
        decayed = {**rates, "actor": rates["actor"] * actor_rate_factor}
        agent.descent = dataclasses.replace(agent.descent, rates=decayed)
        return agent.as_agent()


class _Imitation:
    def __init__(self, cfg: ImitationConfig, spec: EnvSpec) -> None:
        self.cfg, self.spec, self.discriminator = cfg, spec, Discriminator(cfg, spec)

    def as_agent(self) -> Agent:
        return self.cfg._ppo(self.spec).replace(init=self.init, update=self.update)

    def init(self, key: jax.Array) -> TrainState:
        policy_key, own_key = jax.random.split(key)
        return self.discriminator.add_to(self.cfg._ppo(self.spec).init(policy_key), own_key)

    def update(
        self, state: TrainState, rollout: Rollout, key: jax.Array
    ) -> tuple[TrainState, Metrics]:
        cfg, discriminator = self.cfg, self.discriminator
        noise_key, fit_key, policy_key = jax.random.split(key, 3)
        seen, valid = discriminator.inputs_from(rollout, noise_key)
        fitted, metrics = discriminator.fit(state, rollout, seen, valid, fit_key)
        judging = as_it_stood(state, fitted) if cfg._rewards_before_fitting else fitted
        logits = discriminator.logits(judging, seen)
        by_step = jnp.where(valid, jax.vmap(cfg.reward)(logits).reshape(valid.shape), 0)

        ppo = cfg._ppo(self.spec, cfg.actor_rate_decay ** jnp.float32(state.iteration))
        rewarded = rollout.replace(reward=self._mixed(rollout, by_step, valid))
        learned, ppo_metrics = ppo.update(fitted, rewarded, policy_key)
        metrics["imitation_reward"] = by_step.mean(where=valid)
        metrics |= {name: jnp.float32(x) for name, x in self.spec.expert_metrics.items()}
        metrics |= _unsafe_probability(rollout)
        return learned, ppo_metrics | metrics

    def _mixed(self, rollout: Rollout, by_step: jax.Array, valid: jax.Array) -> jax.Array:
        cfg = self.cfg
        earned = discounted_sum(by_step, cfg.gamma)
        if "duration" in rollout.extras and not self.discriminator.source.has_own:
            # One row stands for each step of its action, or short actions would earn more.
            earned *= discounted_count(rollout["duration"], cfg.gamma)
        if cfg._repeats_last_reward():
            earned += _after_the_end(rollout, by_step, valid, cfg.gamma)
        # A step that cannot be judged has not earned 0. As a NaN, PPO counts it and leaves it out.
        earned = jnp.where(self.discriminator.source.nonfinite_steps(rollout), jnp.nan, earned)
        # Not a plain product, so that a weight of zero hides even a NaN.
        task = jnp.where(cfg.task_reward_coef > 0, cfg.task_reward_coef * rollout.reward, 0)
        return task + cfg.imitation_reward_coef * earned


def _after_the_end(rollout: Rollout, by_step: jax.Array, valid: jax.Array, gamma: Any) -> jax.Array:
    """An end like the expert's is then worth as much as going on like it, and another is not."""
    is_last = valid & (valid.cumsum(-1) == valid.sum(-1, keepdims=True))
    horizon = 1 / jnp.maximum(1 - gamma, 1 / _LONGEST_HORIZON)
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
