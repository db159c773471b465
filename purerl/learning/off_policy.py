"""Learning from a replay buffer, with target networks.

A state keeps the buffer in `extras["replay"]`, and the targets in `params["target"]`, by role.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core import checks
from purerl.core.agent import WEIGHT, Metrics, TrainState, carried_weights
from purerl.core.env import EnvSpec
from purerl.core.families import OffPolicyConfig
from purerl.core.rollout import MEMORY, NO_REPLAY, Rollout, recorded
from purerl.core.spaces import Box
from purerl.fast.loops import only_if, repeat
from purerl.fast.packing import Apart
from purerl.learning.learner import PRIORITY, Learner
from purerl.learning.preprocessing import (
    reward_scale,
    screen,
    track_obs,
    track_rewards,
    with_largest_return,
    with_return_normalizers,
)
from purerl.networks.network import STATISTICS
from purerl.networks.roles import History
from purerl.ops.actions import from_env_units
from purerl.ops.frame_replay import FrameReplay
from purerl.ops.objectives import polyak
from purerl.ops.replay import Priorities, Replay, Transition

Learn = Callable[[TrainState, Transition, jax.Array, jax.Array], tuple[TrainState, Metrics]]


def with_replay(
    learner: Learner[Any], state: TrainState, targets: Sequence[str] = ()
) -> TrainState:
    """A fresh state with an empty buffer, and target networks for those roles.

    If there are any, an encoder gets one too.
    """
    cfg, networks = _config_of(learner), learner.networks
    replay = _layout(cfg, networks.spec)
    ring = replay.empty(networks.spec)
    if networks.recurrent_roles:
        ring[MEMORY] = networks.init_memory(replay.capacity)
    extras = {"replay": ring, "is_warm": jnp.bool_(False)}
    if cfg.prioritized:
        extras["priorities"] = Priorities.empty(replay.capacity)
    state = state.replace(extras=state.extras | extras)
    if cfg.normalize_reward:
        state = with_return_normalizers(state, cfg.num_envs, value=False, reward=True)
        state = with_largest_return(state, cfg.num_envs)
    if not targets:
        return state
    for role in set(targets) - {"encoder", *state.params}:
        raise ValueError(
            f"targets has {role!r}, which is no role. {checks.suggest(role, state.params)}"
        )
    roles = {*state.params.keys() & targets, *state.params.keys() & {"encoder"}}
    return state.replace(params=state.params | {"target": {x: state.params[x] for x in roles}})


def fit_replay(
    learner: Learner[Any], state: TrainState, learn: Learn, rollout: Rollout, key: jax.Array
) -> tuple[TrainState, Metrics]:
    """Stores the rollout, and after the warm-up calls `learn` on `gradient_steps` batches.

    `learn(state, batch, key, step) -> (state, metrics)` gets a batch of `Transition`, and the
    number of the step in the run, from 1. Counts among its metrics are summed, and the others
    averaged. For `prioritized` replay they must have each transition's error as "priority". The
    result gains `learning_rate` and `nonfinite_count`.
    """
    cfg, iteration = _config_of(learner), state.iteration
    rollout, valid, logged = screen(rollout)
    state = _stored(cfg, state, rollout, valid)
    state = track_rewards(state, rollout, valid, cfg.gamma ** rollout.extras.get("duration", 1))
    # The ring stays out of what the loop carries, which XLA may copy.
    ring, replay = state.extras["replay"], _layout(cfg, state.spec)
    state = state.replace(extras={k: v for k, v in state.extras.items() if k != "replay"})
    done = (iteration - _warm_up(cfg)).astype(jnp.uint32) * cfg.gradient_steps

    def step(state: TrainState, index: Any = 0) -> tuple[TrainState, Metrics]:
        draw_key, learn_key = jax.random.split(jax.random.fold_in(key, index))
        if cfg.prioritized:
            indices, importance = state.extras["priorities"].draw(
                draw_key, cfg.batch_size, jnp.minimum(cfg.importance_exponent, 1)
            )
        else:
            indices, importance = replay.draw(draw_key, cfg.batch_size, iteration), 1.0
        batch, last = replay.transitions(ring, indices, iteration, cfg.gamma, cfg.n_step)
        if MEMORY in ring:
            obs, before = (
                _history(replay, ring, x, iteration, cfg.history_length) for x in (indices, last)
            )
            batch = batch.replace(obs=obs, next_obs=_followed_by(before, batch.next_obs))
        batch = batch.replace(weight=batch.weight * importance)
        if cfg.normalize_reward:
            batch = batch.replace(reward=batch.reward / replay_reward_scale(cfg, state))
        state, metrics = learn(state, batch, learn_key, done + index + 1)
        error = (metrics := dict(metrics)).pop(PRIORITY, None)
        if cfg.prioritized:
            state = _reprioritized(cfg, state, indices, error, batch.valid)
        return state, _with_weights(metrics)

    steps = step if cfg.gradient_steps == 1 else partial(_averaged, step, cfg.gradient_steps)
    state, metrics = only_if(is_learning(cfg, state), steps, state, often=True)
    state = state.replace(extras=state.extras | {"replay": ring})
    return state, metrics | logged | {"learning_rate": learner.learning_rate}


def follow_targets(state: TrainState, tau: Any) -> TrainState:
    """Moves the target networks towards the online ones, with their batch statistics."""
    old = state.params["target"]
    moved = polyak(old, {role: state.params[role] for role in old}, tau)
    for role in (role for role in old if isinstance(old[role], dict) and STATISTICS in old[role]):
        # A constant among them may be infinite, as a mask is.
        kept = old[role][STATISTICS], moved[role][STATISTICS]
        moved[role][STATISTICS] = jax.tree.map(lambda x, y: jnp.where(jnp.isinf(x), x, y), *kept)
    return state.replace(params=state.params | {"target": moved})


def when(
    condition: Any, step: Callable[[TrainState], Any], state: TrainState, *, often: bool = False
) -> tuple[TrainState, Metrics]:
    """`step(state) -> (state, metrics)` if the condition holds. If not, its metrics weigh nothing.

    An accelerator waits for the host at each such test. If the step is due `often`, as a delayed
    actor's is, it is always computed there instead, and its result is kept only when due.
    """

    def weighted(state: TrainState) -> tuple[TrainState, Metrics]:
        state, metrics = step(state)
        return state, _with_weights(metrics)

    return only_if(condition, weighted, state, often=often)


def is_learning(cfg: OffPolicyConfig, state: TrainState) -> jax.Array:
    """Whether the warm-up is over."""
    return jnp.asarray(state.iteration >= _warm_up(cfg))


def replay_reward_scale(cfg: OffPolicyConfig, state: TrainState) -> Any:
    """What `normalize_reward` divides by: at least enough for a categorical head's range."""
    if "largest_return" not in state.normalizers:
        return 1.0
    largest, scale = state.normalizers["largest_return"], reward_scale(state)
    if cfg.critic_head == "categorical":
        bounds: Any = cfg.min_value, cfg.max_value
        scale = jnp.maximum(scale, largest / jnp.maximum(-bounds[0], bounds[1]))
    return jnp.where(largest > 0, scale, 1)  # Until a first reward, there is nothing to go by.


def _config_of(learner: Learner[Any]) -> OffPolicyConfig:
    if not isinstance(learner.cfg, OffPolicyConfig):
        name = type(learner.cfg).__name__
        raise TypeError(f"{name} has no fields for a replay buffer; base it on OffPolicyConfig.")
    return learner.cfg


def _layout(cfg: OffPolicyConfig, spec: EnvSpec) -> Replay:
    kind = FrameReplay if spec.frame_stack else Replay
    return kind(cfg._iterations_in(cfg.buffer_size), cfg.num_steps, cfg.num_envs)


def _warm_up(cfg: OffPolicyConfig) -> int:
    return min(cfg._iterations_in(cfg.learning_starts), 2**31 - 1)


def _stored(
    cfg: OffPolicyConfig, state: TrainState, rollout: Rollout, valid: jax.Array
) -> TrainState:
    if "replay" not in state.extras:
        raise ValueError("The state has no replay buffer; in init, pass it through with_replay.")
    if rollout.reward.shape != (cfg.num_steps, cfg.num_envs):
        raise ValueError(
            f"The rollout has shape {rollout.reward.shape}, and the replay takes "
            f"{(cfg.num_steps, cfg.num_envs)}; set num_steps and num_envs to match it."
        )
    if NO_REPLAY in rollout.extras:
        valid &= ~rollout[NO_REPLAY]
    rows, extras = rollout.fields() | {"valid": valid}, dict(state.extras)
    replay = _layout(cfg, state.spec)
    if isinstance(space := state.spec.action_space, Box):
        rows["action"] = from_env_units(space, rows["action"])
    rows |= {name: recorded(rows, name) for name in extras["replay"].keys() & {MEMORY}}
    extras["replay"] = replay.add(extras["replay"], rows, state.iteration)
    if cfg.prioritized:
        written = replay.start(state.iteration) + jnp.arange(valid.size, dtype=jnp.int32)
        extras["priorities"] = extras["priorities"].add(written)
    return track_obs(state, rollout.obs, valid).replace(extras=extras)


def _history(replay: Replay, ring: Any, indices: jax.Array, iteration: Any, length: int) -> History:
    rows, counts = replay.preceding(ring, indices, iteration, length)
    start = jnp.take_along_axis(rows, counts.argmax(1, keepdims=True), 1)[:, 0]
    memory = jax.tree.map(lambda x: x[start], ring[MEMORY])
    return History(memory, replay.observations(ring, rows), counts)


def _followed_by(history: History, obs: Any) -> History:
    longer = jax.tree.map(lambda x, y: jnp.concatenate([x, y[:, None]], 1), history.obs, obs)
    counts = jnp.pad(history.counts, [(0, 0), (0, 1)], constant_values=True)
    return History(history.memory, longer, counts)


def _reprioritized(
    cfg: OffPolicyConfig, state: TrainState, indices: jax.Array, error: Any, valid: jax.Array
) -> TrainState:
    if error is None:
        raise ValueError(
            f"prioritized is True, and {type(cfg).__name__} gives no errors; have its critic's "
            f"loss return each transition's among its metrics, as {PRIORITY!r}."
        )
    # A row whose loss overflows would otherwise be drawn into every batch.
    error = jnp.where(valid & jnp.isfinite(error * error), error, 0)
    priorities = state.extras["priorities"].update(indices, error, cfg.priority_exponent)
    return state.replace(extras=state.extras | {"priorities": priorities})


def _with_weights(metrics: Metrics) -> Metrics:
    """A mean with no weight of its own counts once in each step, and so not in the warm-up."""
    means = [name for name in metrics if not name.endswith(("_count", WEIGHT))]
    weighted = {name + WEIGHT: 1.0 for name in means} | metrics
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), weighted)


def _averaged(
    step: Callable[..., Any], count: int, state: TrainState
) -> tuple[TrainState, Metrics]:
    step = jax.jit(step)  # So that it is traced once, for its shapes and for the loop.

    def carried(state: TrainState) -> Any:
        return Apart((state.iteration, state.extras)), state.replace(iteration=None, extras={})

    def resumed(apart: Apart, state: TrainState) -> TrainState:
        return state.replace(iteration=apart.tree[0], extras=apart.tree[1])

    def add_step(index: jax.Array, loop: Any) -> Any:
        state, metrics = step(resumed(*loop[0]), index)
        weights = carried_weights(metrics)
        metrics |= {name: jnp.where(w != 0, w * metrics[name], 0) for name, w in weights.items()}
        return carried(state), jax.tree.map(jnp.add, loop[1], metrics)

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, state, jnp.uint32(0))[1])
    last, sums = repeat(np.uint32(count), count, add_step, (carried(state), zeros))
    skipped = sum(x for name, x in sums.items() if name.startswith("skipped_"))
    means = {
        name: jnp.where((w == 0) & (skipped > 0), jnp.nan, sums[name] / jnp.where(w > 0, w, 1))
        for name, w in carried_weights(sums).items()
        if not name.endswith("_count")
    }
    return resumed(*last), sums | means
