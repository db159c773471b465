"""The network that tells a policy's rows from an expert's, and how it learns."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.agents.imitation.features import DemonstrationsConfig, FeatureSource
from purerl.agents.ppo import PPOConfig
from purerl.core import checks, spaces
from purerl.core.agent import Metrics, TrainState
from purerl.core.config import Coefficient, Count, Flag, Fraction, Sizes
from purerl.core.env import EnvSpec
from purerl.core.rollout import RESET_ONLY, Rollout
from purerl.core.standard_spaces import split_action
from purerl.fast.adam import sum_of_squares
from purerl.fast.layers import deep_sets_on_batch
from purerl.fast.switch import uses_tricks
from purerl.fast.vmap_rules import lane_by_lane_on_cpu
from purerl.learning.descent import Descent
from purerl.networks.deep_sets import DeepSets
from purerl.networks.mlp import MLP, product_in
from purerl.networks.network import (
    STATISTICS,
    Network,
    batch_axes,
    check_size,
    over_samples,
    weights_of,
)
from purerl.networks.roles import activation_of
from purerl.ops.bad_numbers import finite_rows, row_weights, zero_nonfinite
from purerl.ops.moments import Moments
from purerl.ops.replay import Replay

ROLE = "discriminator"


class ImitationConfig(PPOConfig, DemonstrationsConfig):
    """The fields of the algorithms that learn a reward, and train PPO on it.

    Attributes:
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

    roles = "actor", "critic", ROLE


class Discriminator:
    """`judge(policy_logit, expert_logit)` is its loss on one row from each side.

    Args:
        expert_side: The sign of the logit on the expert's rows.
        penalty: A further loss on its weights.
        buffer_size: The past rows of the policy that it also learns from.
    """

    def __init__(
        self,
        cfg: ImitationConfig,
        spec: EnvSpec,
        judge: Callable[[jax.Array, jax.Array], jax.Array],
        *,
        expert_side: int,
        penalty: Callable[[Any], Any] = lambda weights: 0.0,
        buffer_size: int = 0,
    ) -> None:
        self.cfg, self.source = cfg, FeatureSource(spec, cfg.demonstrations)
        self._judge, self._expert_side, self._penalty = judge, expert_side, penalty
        self._amounts = split_action(spec.action_space)[1]
        sizes, activation = cfg.discriminator_hidden_sizes, activation_of(cfg)
        built_in: Any = MLP(sizes, activation, 1, initialization=cfg.initialization)
        if row_sizes := cfg.discriminator_row_sizes:
            built_in = DeepSets(row_sizes, sizes, 1, activation, cfg.initialization)
        self._module = cfg.networks.get(ROLE, built_in.clone(compute_dtype=cfg.compute_dtype))
        self._network = Network(ROLE, self._module)
        if self._network.is_recurrent:
            raise ValueError(f"networks[{ROLE!r}] is recurrent; it judges each step by itself.")
        self._as_input = partial(self.source.as_input, as_set=isinstance(self._module, DeepSets))
        own = {ROLE: _own(cfg.optimizer)}, {ROLE: _own(cfg.learning_rate)}
        self._descent = Descent(*own, cfg.max_grad_norm)
        width = cfg.num_envs * self.source.rows_an_action
        self._replay = Replay(-(-buffer_size // (cfg.num_steps * width)), cfg.num_steps, width)

    def add_to(self, state: TrainState, key: jax.Array) -> TrainState:
        # Only its shape: `vmap` may call `init_module` again, after this trace has ended.
        blank = jax.eval_shape(self._as_input, spaces.zeros(self.source.spaces))

        def init_module(key: jax.Array) -> Any:
            logit, params = self._network.init(key, jnp.zeros(blank.shape, blank.dtype))
            check_size(ROLE, logit, 1, "one logit")
            return {ROLE: params}

        params = lane_by_lane_on_cpu(init_module)(key)
        state = _with_roles(state, params, self._descent.init(params))
        if self.cfg.normalize_features:
            state.normalizers["features"] = Moments.empty(blank.shape)
        if capacity := self._replay.capacity:
            rows = jnp.zeros((capacity, *blank.shape), jnp.float32)
            state.extras["replay"] = {"inputs": rows, "valid": jnp.zeros(capacity, bool)}
        return state

    def inputs_from(self, rollout: Rollout, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The policy's rows, not yet normalised, and as `[T, N, K]` which of them are real."""
        rows, valid = self.source.of_policy(rollout)
        if RESET_ONLY in rollout.extras:
            valid &= ~rollout[RESET_ONLY][..., None]
        flat = jax.tree.map(lambda x: x.reshape(valid.size, *x.shape[3:]), zero_nonfinite(rows))
        return self._inputs(flat, key), valid

    def rewards(
        self, state: TrainState, seen: jax.Array, valid: jax.Array, reward: Callable[..., Any]
    ) -> jax.Array:
        """`reward(logit)` for the rows from `inputs_from`, as `[T, N, K]`."""
        logits = self._logits(state.params, self._normalized(state, seen))
        return jnp.where(valid, jax.vmap(reward)(logits).reshape(valid.shape), 0)

    def fit(
        self, state: TrainState, rollout: Rollout, seen: jax.Array, valid: jax.Array, key: jax.Array
    ) -> tuple[TrainState, Metrics]:
        cfg, size = self.cfg, self.cfg.discriminator_batch_size
        draw_key, expert_key, noise_key = jax.random.split(key, 3)
        state, valid = self._remember(state, seen, valid.ravel()), valid.ravel()
        if size is not None:
            count = cfg.discriminator_steps * size
            chosen = jax.random.choice(draw_key, len(seen), (count,), p=jnp.float32(valid))
            seen, valid = seen[chosen], valid[chosen]
        weight = row_weights(valid)  # NaN if no row is valid, which skips the steps.
        expert = self._inputs(self.source.of_expert(expert_key, len(seen), rollout), noise_key)
        if cfg.normalize_features:
            both = jnp.concatenate([seen, expert])
            is_sound = jnp.tile(valid & finite_rows(expert, valid.shape), 2)
            moments = state.normalizers["features"].update(zero_nonfinite(both), is_sound)
            state = state.replace(normalizers=state.normalizers | {"features": moments})

        ours = [(seen, weight)]
        if self._replay.capacity:
            ring = state.extras["replay"]
            past = self._replay.draw(jax.random.fold_in(draw_key, 1), len(seen), state.iteration)
            ours.append((ring["inputs"][past], jnp.float32(ring["valid"][past])))
        sides = [(self._normalized(state, x), w) for x, w in ours], self._normalized(state, expert)

        def loss(params: Any, step: jax.Array) -> tuple[jax.Array, Metrics]:
            step_key = jax.random.fold_in(jax.random.fold_in(draw_key, 2), step)
            batch = sides
            if size is not None:
                batch = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:])[step], sides)
            return self.loss(params, batch[0], batch[1], step_key)

        params, opt_state, metrics = self._descent.run(
            loss, *_own_part(state), jnp.arange(cfg.discriminator_steps)
        )
        metrics = {f"{ROLE}_{name}": x for name, x in metrics.items()}
        return _with_roles(state, params, opt_state), metrics

    def loss(
        self, params: Any, ours: Any, theirs: jax.Array, key: Any = None
    ) -> tuple[jax.Array, Metrics]:
        """`ours` has `(rows, weights)` from the rollout, and perhaps from the replay."""
        cfg, (rows, weights) = self.cfg, zip(*ours, strict=True)
        expert, pull_back, (policies, statistics) = jax.vjp(
            partial(self._in_training, params, key, rows), theirs, has_aux=True
        )
        judged = (
            w * jax.vmap(self._judge)(x, expert) for x, w in zip(policies, weights, strict=True)
        )
        loss: Any = sum(judged) / len(ours)
        terms = {
            "loss": loss,
            "policy_accuracy": weights[0] * (self._expert_side * policies[0] < 0),
            "expert_accuracy": jnp.float32(self._expert_side * expert > 0),
        }
        if cfg.gradient_penalty_coef is not None:
            if statistics:  # Through the batch's own statistics, the rows' slopes would cancel.
                pull_back = jax.vjp(partial(self._logits, params), theirs)[1]
            (slopes,) = pull_back(jnp.ones_like(expert))
            terms["gradient_penalty"] = weights[0] * jnp.square(slopes).sum(range(1, slopes.ndim))
            loss += cfg.gradient_penalty_coef * terms["gradient_penalty"]
        loss, terms = jax.tree.map(jnp.mean, (loss, terms))
        own = weights_of(params[ROLE])
        penalty = cfg.discriminator_weight_decay * sum_of_squares(own) / 2 + self._penalty(own)
        return loss + penalty, terms | ({STATISTICS: {ROLE: statistics}} if statistics else {})

    def _in_training(self, params: Any, key: Any, ours: Any, theirs: jax.Array) -> Any:
        """The expert's logits, and then the policy's and any new statistics."""
        if not self._network.has_training_mode:
            return self._logits(params, theirs), ([self._logits(params, x) for x in ours], None)

        def of_row(row: jax.Array, key: jax.Array) -> tuple[jax.Array, Any]:
            logit, own = self._network.train(params[ROLE], key, batch_axes(), row)
            return logit.reshape(()).astype(jnp.float32), own.get(STATISTICS)

        # As one batch, or its statistics alone would tell the sides apart.
        rows = jnp.concatenate([theirs, *ours])
        logits, statistics = over_samples(of_row, rows, jax.random.split(key, len(rows)))
        expert, *policies = jnp.split(logits, 1 + len(ours))
        return expert, (policies, statistics)

    def _remember(self, state: TrainState, seen: jax.Array, valid: jax.Array) -> TrainState:
        if not self._replay.capacity:
            return state
        rows = {"inputs": seen, "valid": valid}
        ring = self._replay.add(state.extras["replay"], rows, state.iteration)
        return state.replace(extras=state.extras | {"replay": ring})

    def _logits(self, params: Any, rows: jax.Array) -> jax.Array:
        logits: Any
        if type(self._module) is DeepSets and uses_tricks():
            product = product_in(self._module.compute_dtype)
            logits = deep_sets_on_batch(params[ROLE], self._module.activation, rows, product)
        else:
            logits = jax.vmap(partial(self._network, params[ROLE]))(rows)
        return logits.ravel().astype(jnp.float32)

    def _inputs(self, rows: Any, key: jax.Array) -> jax.Array:
        def with_noise(part: spaces.Space, x: jax.Array) -> jax.Array:
            if not isinstance(part, spaces.Box):
                return x
            return x + self._noise_deviation(part) * jax.random.normal(key, x.shape, jnp.float32)

        if isinstance(layout := self.source.spaces, dict) and "action" in layout:
            rows = rows | {"action": jax.tree.map(with_noise, layout["action"], rows["action"])}
        return jax.vmap(self._as_input)(rows)

    def _noise_deviation(self, seen: spaces.Box) -> Any:
        if self.cfg.action_noise is not None:
            return self.cfg.action_noise
        if self._amounts is None or self._amounts.shape != seen.shape:
            return 0.0  # A feature that is not the policy's action, and has no known range.
        # To a policy, an entry with no bounds spans -1 to 1.
        box = self._amounts
        low, high = np.where(box.bounded, box.low, -1), np.where(box.bounded, box.high, 1)
        return np.float32(high - low) / 4

    def _normalized(self, state: TrainState, x: jax.Array) -> jax.Array:
        return state.normalizers["features"].as_input(x) if self.cfg.normalize_features else x


def as_it_stood(before: TrainState, fitted: TrainState) -> TrainState:
    """`before`, but a normaliser that had seen nothing would let the features' units through."""
    if (old := before.normalizers.get("features")) is None:
        return before
    moments = jax.tree.map(partial(jnp.where, old.count > 0), old, fitted.normalizers["features"])
    return before.replace(normalizers=before.normalizers | {"features": moments})


def _own_part(state: TrainState) -> tuple[Any, Any]:
    return {ROLE: state.params[ROLE]}, {ROLE: state.opt_state[ROLE]}


def _with_roles(state: TrainState, params: Any, opt_state: Any) -> TrainState:
    return state.replace(params=state.params | params, opt_state=state.opt_state | opt_state)


def _own(by_role: Any) -> Any:
    """Where a dict omits the discriminator, it follows the critic."""
    return by_role.get(ROLE, by_role.get("critic")) if isinstance(by_role, Mapping) else by_role
