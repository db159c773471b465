"""Options: actions that are plans of several steps (Sutton, Precup and Singh 1999)."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from purerl.core import checks
from purerl.core.env import Env, TimeStep, Wrapper
from purerl.core.rollout import (
    FEATURES,
    FEATURES_VALID,
    PLAIN_OBS,
    STEP_REWARDS,
    TRAINING_REWARD,
    TRAINING_TERMINATED,
)
from purerl.core.spaces import MASK, Box, Discrete, Space, array_dtype
from purerl.envs.contract import checked


class OptionsState(struct.PyTreeNode):
    """`option` is the last choice, or -1, and `allowed` the mask under which it was made.

    `nudge` is 0, and is added to the first step's reward; see `step_through_wrappers`.
    """

    inner: Any
    time: jax.Array
    mask: jax.Array
    option: jax.Array
    allowed: jax.Array
    nudge: jax.Array


class OptionsWrapper(Wrapper):
    """The agent chooses among plans, which a subclass gives with `plan` and judges with `is_safe`.

    A plan is fixed when it is chosen, and ends early with its episode. Rewards and extras add up
    over its steps, and targets discount by step. To say how safe a plan is, give `safety_margin`
    in place of `is_safe`.

    Args:
        lengths: The steps of each option.
        masked: Forbid the options that are not safe. If none is, only the first of those with the
            best margin is allowed. The observation becomes a dict, with "action_mask" beside "obs"
            or its own entries.
        show_margins: With a mask, the observation also has each option's "margins".
        abort: With a mask, end an option when the rest of its plan is no longer safe.
        noise: The deviation of noise on each continuous action. Plans are judged without it.
    """

    def __init__(
        self,
        env: Env,
        lengths: Sequence[int],
        *,
        masked: bool = False,
        show_margins: bool = False,
        abort: bool = True,
        noise: Any = 0.0,
    ) -> None:
        super().__init__(env)
        self.env = inner = checked(env)
        self.lengths = checks.sequence_of(checks.count, "[5, 5, 10]")("lengths", lengths)
        if not self.lengths or inner.spec.has_duration:
            raise ValueError("Give lengths one or more options, and an env whose steps are single.")
        if inner.spec.team:
            raise ValueError("env is a team's, whose agents step together; use one with one agent.")
        if not isinstance(inner.action_space, Space):
            raise ValueError(f"env has the actions {inner.action_space}; a plan needs one array.")
        self._masked, self._noise = (
            checks.flag("masked", masked),
            checks.non_negative("noise", noise),
        )
        self._abort = checks.flag("abort", abort) and masked
        self.action_space = Discrete(len(self.lengths))
        mask_space = Box(0, 1, (len(self.lengths),), bool)
        self._show_margins = checks.flag("show_margins", show_margins) and masked
        self._spaces = inner.observation_space, mask_space

    @cached_property
    def observation_space(self) -> Any:  # type: ignore[override]
        """Not known until a subclass has set what its `safety_margin` needs."""
        margins = None
        if self._show_margins:
            shapes = jax.eval_shape(
                lambda key: self._judge(self.env.reset(key)[0]), jax.random.key(0)
            )
            margins = Box(-np.inf, np.inf, shapes[1].shape)
        return self._observe(*self._spaces, margins)

    def plan(self, state: Any, option: jax.Array) -> jax.Array:
        """From the inner state, `max(lengths)` actions. Those beyond its length are not taken."""
        raise NotImplementedError(f"Give {type(self).__name__} a plan(state, option) -> actions.")

    def is_safe(self, state: Any, actions: jax.Array, length: jax.Array) -> jax.Array:
        """Whether to take the first `length` of those actions from that inner state."""
        raise NotImplementedError(f"Give {type(self).__name__} an is_safe(state, actions, length).")

    def safety_margin(self, state: Any, actions: jax.Array, length: jax.Array) -> jax.Array:
        """Negative if they are not safe. Of several, as for ways to go on, the greatest counts."""
        return jnp.where(self.is_safe(state, actions, length), 0.0, -1.0)

    def reset(self, key: jax.Array) -> tuple[OptionsState, Any]:
        return self.begin(*self.env.reset(key))

    def begin(self, inner: Any, obs: Any) -> tuple[OptionsState, Any]:
        """`reset`, from a state and an observation of the inner environment."""
        mask, margins = self._judge(inner)
        state = OptionsState(inner, jnp.int32(0), mask, jnp.int32(-1), mask, jnp.float32(0))
        return state, self._observe(obs, mask, margins)

    def step(
        self, key: jax.Array, state: OptionsState, action: jax.Array
    ) -> tuple[OptionsState, TimeStep]:
        plan, length = self._plan(state.inner, action), jnp.asarray(self.lengths)[action]
        noise_key, steps_key = jax.random.split(key)

        def take(loop: tuple[Any, TimeStep, jax.Array], row: tuple[jax.Array, ...]) -> Any:
            (inner, _, running), (index, action, key) = loop, row
            inner, step = self.env.step(key, inner, action)
            if self.max_episode_steps is not None:
                at_limit = state.time + index + 1 >= self.max_episode_steps
                step = step.replace(truncated=step.truncated | at_limit)
            goes_on = ~step.terminated & ~step.truncated & (index + 1 < length)
            if self._abort:
                rest = jnp.roll(plan, -index - 1, 0), length - index - 1
                goes_on &= jnp.max(self.safety_margin(inner, *rest)) >= 0
            new = inner, step.replace(extras={}), goes_on
            gains = jax.tree.map(
                lambda x: jnp.where(running, x, 0).astype(x.dtype), (step.reward, step.extras)
            )
            return jax.tree.map(lambda *pair: jnp.where(running, *pair), new, loop), (
                running,
                *gains,
            )

        shapes = jax.eval_shape(self.env.step, key, state.inner, plan[0])[1].replace(extras={})
        start = state.inner, jax.tree.map(jnp.zeros_like, shapes), jnp.bool_(True)
        rows = (
            jnp.arange(len(plan)),
            self._noisy(plan, noise_key),
            jax.random.split(steps_key, len(plan)),
        )
        (inner, last, _), (taken, rewards, extras) = jax.lax.scan(take, start, rows)

        (mask, margins), duration = self._judge(inner), taken.sum(dtype=jnp.int32)
        rewards = jnp.where(rows[0] == 0, rewards + state.nudge, rewards)
        after = OptionsState(inner, state.time + duration, mask, action, state.mask, jnp.float32(0))
        learned = extras.get(TRAINING_REWARD, rewards)
        return after, last.replace(
            obs=self._observe(last.obs, mask, margins),
            reward=rewards.sum(),
            extras={name: _joined(name, x) for name, x in extras.items()} | {STEP_REWARDS: learned},
            duration=duration,
        )

    def __getattr__(self, name: str) -> Any:
        found = super().__getattr__(name)
        if name == "render":
            return lambda state: found(state.inner)
        if name == "render_html":
            return lambda states: found([state.inner for state in states])
        return found

    def _plan(self, inner: Any, option: jax.Array) -> jax.Array:
        plan = jnp.asarray(self.plan(inner, option))
        space: Any = self.env.action_space
        if plan.shape != (shape := (max(self.lengths), *space.shape)):
            raise ValueError(
                f"{type(self).__name__}.plan gives shape {plan.shape}; give {shape}, "
                "which is an action for each step of the longest option."
            )
        return plan.astype(array_dtype(space))

    def _noisy(self, plan: jax.Array, key: jax.Array) -> jax.Array:
        if not isinstance(space := self.env.action_space, Box) or plan.dtype.kind in "biu":
            return plan
        noise = self._noise * jax.random.normal(key, plan.shape, plan.dtype)
        return jnp.clip(plan + noise, space.low, space.high).astype(plan.dtype)

    def _judge(self, inner: Any) -> tuple[jax.Array, Any]:
        """The mask, and the margins behind it."""
        options = jnp.arange(len(self.lengths), dtype=jnp.int32)
        if not self._masked:
            return options >= 0, None

        def margin(option: jax.Array, length: jax.Array) -> jax.Array:
            return jnp.float32(self.safety_margin(inner, self._plan(inner, option), length))

        margins = jax.vmap(margin)(options, jnp.asarray(self.lengths))
        best = margins.reshape(len(options), -1).max(1)
        best = jnp.where(jnp.isnan(best), -jnp.inf, best)
        return (best >= 0) | (options == best.argmax()), margins

    def _observe(self, obs: Any, mask: Any, margins: Any) -> Any:
        if not self._masked:
            return obs
        added = {MASK: mask} | ({"margins": margins} if self._show_margins else {})
        return {**(obs if isinstance(obs, Mapping) else {"obs": obs}), **added}


def step_through_wrappers(
    env: Env, key: jax.Array, state: Any, action: Any
) -> tuple[Any, TimeStep]:
    """`env.step`, with `step_rewards` scaled as any wrappers around the options scale the reward.

    Their factor is the derivative of their reward by the options' own.
    """

    def is_options(node: Any) -> bool:
        return isinstance(node, OptionsState)

    if not any(map(is_options, jax.tree.leaves(state, is_options))):
        return env.step(key, state, action)

    def rewards(nudge: jax.Array) -> tuple[Any, Any]:
        nudged = jax.tree.map(
            lambda x: x.replace(nudge=nudge) if is_options(x) else x, state, is_leaf=is_options
        )
        after, step = env.step(key, nudged, action)
        return (step.reward, jnp.sum(step.extras.get(STEP_REWARDS, 0.0))), (after, step)

    _, (whole, parts), (after, step) = jax.jvp(rewards, [jnp.float32(0)], [jnp.float32(1)], True)
    if STEP_REWARDS not in step.extras:
        return after, step
    factor = jnp.where(
        (parts != 0) & jnp.isfinite(whole), whole / jnp.where(parts != 0, parts, 1), 1
    )
    return after, step.replace(
        extras=step.extras | {STEP_REWARDS: factor * step.extras[STEP_REWARDS]}
    )


def _joined(name: str, by_step: Any) -> Any:
    """Features stay apart, one for each simulator step. Anything else adds up."""
    if name in (FEATURES, FEATURES_VALID):
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), by_step)
    if name == TRAINING_TERMINATED:
        return by_step.any(0)
    return jax.tree.map(lambda x: x[0] if name == PLAIN_OBS else x.sum(0), by_step)
