"""A learned reward in front of PPO: a discriminator tells the policy from an expert."""

import copy
import dataclasses
import math
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

import jax
import jax.numpy as jnp

from purerl.agents.demonstrations import check_demonstrations
from purerl.agents.features import FeatureSource
from purerl.agents.ppo import PPOConfig
from purerl.core import checks, spaces
from purerl.core.agent import Agent, Metrics, TrainState
from purerl.core.config import Coefficient, Count, Flag, Fraction, Sizes
from purerl.core.env import EnvSpec
from purerl.core.rollout import RESET_ONLY, Rollout
from purerl.networks.deep_sets import DeepSets
from purerl.networks.mlp import MLP
from purerl.networks.roles import check_size, hidden_layers
from purerl.networks.views import MASK
from purerl.ops.chunks import mean_in_chunks
from purerl.ops.descent import Descent
from purerl.ops.finite import zero_nonfinite
from purerl.ops.lanes import lane_by_lane_on_cpu
from purerl.ops.moments import Moments
from purerl.ops.returns import discounted_count, discounted_sum
from purerl.ops.sets import deep_sets_on_batch

ROLE = "discriminator"
_BY_ROLE = "networks", "learning_rate", "optimizer"
_MAX_DEVIATIONS = 10.0


class ImitationConfig(PPOConfig):
    """The fields of the algorithms that learn a reward. They differ in its `judge` and `reward`.

    Attributes:
        demonstrations: The expert's rows: arrays, an .npz file, a `Rollout`, or `fn(key, n)`. None
            is the environment's own.
        task_reward_coef: The weight of the environment's reward.
        imitation_reward_coef: The weight of the learned reward.
        discriminator_steps: Its gradient steps in each iteration.
        discriminator_batch_size: The rows from each side in such a step. None is all the rollout's.
        discriminator_hidden_sizes: Its hidden layers.
        discriminator_row_sizes: Layers on each row of features that are a set, before their sum.
        discriminator_weight_decay: Times a parameter, it is added to that parameter's gradient.
        gradient_penalty_coef: The weight of its squared slope at the expert's rows. None is off.
        action_noise: The deviation of noise on the continuous actions that it sees, on both sides.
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
    action_noise: Coefficient = 0.0
    normalize_features: Flag = True
    actor_rate_decay: Fraction = 1.0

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
        self.cfg, self.spec = cfg, spec
        self.source = FeatureSource(spec, cfg.demonstrations)
        sizes, activation = cfg.discriminator_hidden_sizes, hidden_layers(cfg)[1]
        built_in: Any = MLP(sizes, activation, 1, initialization=cfg.initialization)
        if row_sizes := cfg.discriminator_row_sizes:
            built_in = DeepSets(row_sizes, sizes, 1, activation, cfg.initialization)
        self.module = cfg.networks.get(ROLE, built_in)
        self.as_input = partial(self.source.as_input, as_set=isinstance(self.module, DeepSets))
        own = {ROLE: _own(cfg.optimizer)}, {ROLE: _own(cfg.learning_rate)}
        self.descent = Descent(*own, cfg.max_grad_norm)

    def as_agent(self) -> Agent:
        return self.cfg._ppo(self.spec).replace(init=self.init, update=self.update)

    def init(self, key: jax.Array) -> TrainState:
        policy_key, own_key = jax.random.split(key)
        blank = self.as_input(spaces.zeros(self.source.spaces))

        def init_module(key: jax.Array) -> Any:
            logit, variables = self.module.init_with_output(key, blank)
            check_size(ROLE, logit, 1, "one logit")
            return {ROLE: dict(variables.get("params", {}))}

        params = lane_by_lane_on_cpu(init_module)(own_key)
        state = _with(self.cfg._ppo(self.spec).init(policy_key), params, self.descent.init(params))
        if self.cfg.normalize_features:
            state.normalizers["features"] = Moments.empty(blank.shape)
        return state

    def update(
        self, state: TrainState, rollout: Rollout, key: jax.Array
    ) -> tuple[TrainState, Metrics]:
        cfg = self.cfg
        noise_key, fit_key, policy_key = jax.random.split(key, 3)
        rows, valid = self.source.of_policy(rollout)
        if RESET_ONLY in rollout.extras:
            valid &= ~rollout[RESET_ONLY][..., None]
        flat = jax.tree.map(lambda x: x.reshape(valid.size, *x.shape[3:]), zero_nonfinite(rows))
        seen = self._inputs(flat, noise_key)

        state, metrics = self._fit(state, seen, valid.ravel(), fit_key)
        logits = self._logits(state.params, self._normalized(state, seen))
        by_step = jnp.where(valid, jax.vmap(cfg.reward)(logits).reshape(valid.shape), 0)
        # Not a plain product, so that a weight of zero hides even a NaN.
        task = jnp.where(cfg.task_reward_coef > 0, cfg.task_reward_coef * rollout.reward, 0)
        earned = discounted_sum(by_step, cfg.gamma)
        if "duration" in rollout.extras and not self.source.has_own:
            # One row stands for each step of its action, or short actions would earn more.
            earned *= discounted_count(rollout["duration"], cfg.gamma)
        reward = task + cfg.imitation_reward_coef * earned

        ppo = cfg._ppo(self.spec, cfg.actor_rate_decay ** jnp.float32(state.iteration))
        learned, ppo_metrics = ppo.update(
            _without(state), rollout.replace(reward=reward), policy_key
        )
        metrics["imitation_reward"] = by_step.sum() / jnp.maximum(valid.sum(), 1)
        metrics |= {name: jnp.float32(x) for name, x in self.spec.expert_metrics.items()}
        own = {ROLE: state.params[ROLE]}, {ROLE: state.opt_state[ROLE]}
        return _with(learned, *own), ppo_metrics | metrics | _unsafe_probability(rollout)

    def _fit(
        self, state: TrainState, seen: jax.Array, valid: jax.Array, key: jax.Array
    ) -> tuple[TrainState, Metrics]:
        cfg, size = self.cfg, self.cfg.discriminator_batch_size
        draw_key, expert_key, noise_key = jax.random.split(key, 3)
        weight = valid * len(valid) / jnp.maximum(valid.sum(dtype=jnp.float32), 1)
        if size is not None:
            chosen = jax.random.choice(
                draw_key, len(seen), (cfg.discriminator_steps * size,), p=weight
            )
            seen, weight = seen[chosen], jnp.float32(valid[chosen])
        expert = self._inputs(self.source.of_expert(expert_key, len(seen)), noise_key)
        if cfg.normalize_features:
            both = jnp.concatenate([seen, expert]), jnp.tile(weight > 0, 2)
            moments = state.normalizers["features"].update(*both)
            state = state.replace(normalizers=state.normalizers | {"features": moments})
        pairs = self._normalized(state, seen), self._normalized(state, expert), weight

        def loss(params: Any, step: jax.Array) -> tuple[jax.Array, Metrics]:
            batch = pairs
            if size is not None:
                batch = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:])[step], pairs)
            loss, terms = mean_in_chunks(self._terms, params, batch)
            squares = sum(jnp.vdot(x, x) for x in jax.tree.leaves(params))
            return loss + cfg.discriminator_weight_decay * squares / 2, terms

        own = {ROLE: state.params[ROLE]}, {ROLE: state.opt_state[ROLE]}
        params, opt_state, metrics = self.descent.run(
            loss, *own, jnp.arange(cfg.discriminator_steps)
        )
        return _with(state, params, opt_state), {f"{ROLE}_{name}": x for name, x in metrics.items()}

    def _terms(self, params: Any, pairs: tuple[jax.Array, ...]) -> tuple[jax.Array, Metrics]:
        cfg, (ours, theirs, weight) = self.cfg, pairs
        logits = partial(self._logits, params)
        loss = jax.vmap(cfg.judge)(logits(ours), logits(theirs))
        terms = {"loss": loss}
        if cfg.gradient_penalty_coef is not None:
            slopes = jax.grad(lambda x: logits(x).sum())(theirs)
            terms["gradient_penalty"] = (
                jnp.square(slopes).reshape(len(slopes), math.prod(slopes.shape[1:])).sum(1)
            )
            loss += cfg.gradient_penalty_coef * terms["gradient_penalty"]
        return jax.tree.map(lambda x: weight * x, (loss, terms))

    def _logits(self, params: Any, rows: jax.Array) -> jax.Array:
        logits: Any
        if type(self.module) is DeepSets:
            logits = deep_sets_on_batch(params[ROLE], self.module.activation, rows)
        else:
            logits = jax.vmap(partial(self.module.apply, {"params": params[ROLE]}))(rows)
        return logits.ravel().astype(jnp.float32)

    def _inputs(self, rows: Any, key: jax.Array) -> jax.Array:
        layout = self.source.spaces
        if isinstance(layout, dict) and isinstance(layout.get("action"), spaces.Box):
            noise = jax.random.normal(key, rows["action"].shape, jnp.float32)
            rows = rows | {"action": rows["action"] + self.cfg.action_noise * noise}
        return jax.vmap(self.as_input)(rows)

    def _normalized(self, state: TrainState, x: jax.Array) -> jax.Array:
        if not self.cfg.normalize_features:
            return x
        return jnp.clip(
            state.normalizers["features"].normalize(x), -_MAX_DEVIATIONS, _MAX_DEVIATIONS
        )


def _own(by_role: Any) -> Any:
    """Where a dict omits the discriminator, it follows the critic."""
    return by_role.get(ROLE, by_role.get("critic")) if isinstance(by_role, Mapping) else by_role


def _with(state: TrainState, params: Any, opt_state: Any) -> TrainState:
    return state.replace(params=state.params | params, opt_state=state.opt_state | opt_state)


def _without(state: TrainState) -> TrainState:
    params, opt_state = (
        {k: x for k, x in tree.items() if k != ROLE} for tree in (state.params, state.opt_state)
    )
    return state.replace(params=params, opt_state=opt_state)


def _unsafe_probability(rollout: Rollout) -> Metrics:
    """What the policy would give to the forbidden options, were there no mask."""
    obs, logits = rollout.obs, rollout.extras.get("actor_output")
    if not (isinstance(obs, Mapping) and MASK in obs) or logits is None or rollout.action.ndim > 2:
        return {}
    unsafe = jnp.where(obs[MASK], 0, jax.nn.softmax(logits.reshape(obs[MASK].shape))).sum(-1)
    return {"unsafe_probability": zero_nonfinite(unsafe).mean()}
