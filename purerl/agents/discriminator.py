"""The network that tells a policy's rows from an expert's, and how it learns."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.agents.features import FeatureSource
from purerl.core import spaces
from purerl.core.agent import Metrics, TrainState
from purerl.core.debugging import uses_tricks
from purerl.core.env import EnvSpec
from purerl.core.rollout import RESET_ONLY, Rollout
from purerl.core.standard_spaces import split_action
from purerl.networks.deep_sets import DeepSets
from purerl.networks.mlp import MLP
from purerl.networks.precision import product_in
from purerl.networks.roles import check_size, hidden_layers
from purerl.ops.descent import Descent
from purerl.ops.finite import finite_rows, row_weights, zero_nonfinite
from purerl.ops.lanes import lane_by_lane_on_cpu
from purerl.ops.moments import Moments
from purerl.ops.replay import Replay
from purerl.ops.sets import deep_sets_on_batch

if TYPE_CHECKING:
    from purerl.agents.imitation import ImitationConfig

ROLE = "discriminator"


class Discriminator:
    def __init__(self, cfg: "ImitationConfig", spec: EnvSpec) -> None:
        self.cfg, self.source = cfg, FeatureSource(spec, cfg.demonstrations)
        self._amounts = split_action(spec.action_space)[1]
        sizes, activation = cfg.discriminator_hidden_sizes, hidden_layers(cfg)[1]
        built_in: Any = MLP(sizes, activation, 1, initialization=cfg.initialization)
        if row_sizes := cfg.discriminator_row_sizes:
            built_in = DeepSets(row_sizes, sizes, 1, activation, cfg.initialization)
        self._module = cfg.networks.get(ROLE, built_in.clone(compute_dtype=cfg.compute_dtype))
        self._as_input = partial(self.source.as_input, as_set=isinstance(self._module, DeepSets))
        own = {ROLE: _own(cfg.optimizer)}, {ROLE: _own(cfg.learning_rate)}
        self._descent = Descent(*own, cfg.max_grad_norm)
        width = cfg.num_envs * self.source.rows_an_action
        self._replay = Replay(
            -(-cfg._replay_size() // (cfg.num_steps * width)), cfg.num_steps, width
        )

    def add_to(self, state: TrainState, key: jax.Array) -> TrainState:
        # Only its shape: `vmap` may call `init_module` again, after this trace has ended.
        blank = jax.eval_shape(self._as_input, spaces.zeros(self.source.spaces))

        def init_module(key: jax.Array) -> Any:
            logit, variables = self._module.init_with_output(
                key, jnp.zeros(blank.shape, blank.dtype)
            )
            check_size(ROLE, logit, 1, "one logit")
            return {ROLE: dict(variables.get("params", {}))}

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

    def logits(self, state: TrainState, inputs: jax.Array) -> jax.Array:
        return self._logits(state.params, self._normalized(state, inputs))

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
            if size is None:
                return self.loss(params, *sides)
            batch = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:])[step], sides)
            return self.loss(params, *batch)

        params, opt_state, metrics = self._descent.run(
            loss, *_own_part(state), jnp.arange(cfg.discriminator_steps)
        )
        metrics = {f"{ROLE}_{name}": x for name, x in metrics.items()}
        return _with_roles(state, params, opt_state), metrics

    def loss(self, params: Any, ours: Any, theirs: jax.Array) -> tuple[jax.Array, Metrics]:
        """`ours` has `(rows, weights)` from the rollout, and perhaps from the replay."""
        loss, terms = jax.tree.map(jnp.mean, self._terms(params, ours, theirs))
        return loss + self.cfg._penalty(params), terms

    def _terms(self, params: Any, ours: Any, theirs: jax.Array) -> tuple[jax.Array, Metrics]:
        cfg = self.cfg
        expert, pull_back = jax.vjp(partial(self._logits, params), theirs)
        judged = [(self._logits(params, rows), weight) for rows, weight in ours]
        loss: Any = sum(weight * jax.vmap(cfg.judge)(x, expert) for x, weight in judged) / len(ours)
        policy, weight = judged[0]
        terms = {
            "loss": loss,
            "policy_accuracy": weight * (cfg._expert_side * policy < 0),
            "expert_accuracy": jnp.float32(cfg._expert_side * expert > 0),
        }
        if cfg.gradient_penalty_coef is not None:
            (slopes,) = pull_back(jnp.ones_like(expert))
            terms["gradient_penalty"] = weight * jnp.square(slopes).sum(range(1, slopes.ndim))
            loss += cfg.gradient_penalty_coef * terms["gradient_penalty"]
        return loss, terms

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
            logits = jax.vmap(partial(self._module.apply, {"params": params[ROLE]}))(rows)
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
