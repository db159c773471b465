"""FlashSAC: SAC whose weights, features and returns all stay within bounds."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.agents.sac import CRITIC, SoftConfig, soft_actor_critic
from purerl.parts import (
    Agent,
    ContinuousQ,
    Count,
    EnvSpec,
    Flag,
    Fraction,
    Learner,
    OptionalNumber,
    Sizes,
    TrainState,
    Transition,
)

_ENTRY_ENTROPY = math.log(2 * math.pi * math.e * 0.15**2) / 2  # That of a deviation of 0.15.


class FlashSACConfig(SoftConfig):
    """FlashSAC, for bounded continuous actions. It adds one field to `SoftConfig`'s.

    An `initial_temperature` of None is 0.01, and a `target_entropy` of None is that of a Gaussian
    with a deviation of 0.15.

    Attributes:
        max_noise_steps: A draw of noise is held for k steps up to this, with a chance of k⁻².
    """

    hidden_sizes: Sizes = (32,)
    normalize_obs: Flag = False
    architecture: str = "flash"
    normalize_reward: Flag = True
    critic_head: str = "categorical"
    num_atoms: int = 101
    min_value: OptionalNumber = -5.0
    max_value: OptionalNumber = 5.0
    tau: Fraction = 0.01
    policy_delay: Count = 2

    max_noise_steps: Count = 16

    def build(self, spec: EnvSpec) -> Agent:
        networks = ContinuousQ(self, spec, stochastic=True)

        # Every network in training sees this step and the next as one batch, as in CrossQ.
        def soft_target(target: ContinuousQ, row: Transition, action: Any, bonus: Any) -> jax.Array:
            next_q = target.lowest_of(target.outputs_now_and_next(row, action)[1])
            return target.head.target(row.reward, row.discount, next_q, bonus)

        def loss(new: ContinuousQ, row: Transition, action: jax.Array, target: jax.Array) -> Any:
            return new.critic_loss(row, target, new.outputs_now_and_next(row, action)[0])

        def fit_critics(
            learner: Learner, state: TrainState, batch: Any, ahead: Any, key: Any
        ) -> Any:
            targets = learner.targets_in_training(
                state, "critic", soft_target, batch, *ahead, key=key
            )
            return learner.descend(state, CRITIC, loss, batch, ahead[0], targets, key=key)

        def draw(new: ContinuousQ, features: Any, row: Transition, key: jax.Array) -> Any:
            both = jax.tree.map(lambda *x: jnp.stack(x), features, new.features(row.next_obs))
            actions, log_probs = new.together(lambda bound, x: bound.draw(x, key), both)
            return actions[0], log_probs[0]

        def explore(online: ContinuousQ, features: Any, key: Any, _: TrainState, held: Any) -> Any:
            """A draw is held by keeping the seed that it is made from."""
            seed_key, steps_key = jax.random.split(key)
            logits = -2 * np.log(np.arange(1, self.max_noise_steps + 1, dtype=np.float32))
            steps_left = jnp.uint32(jax.random.categorical(steps_key, logits))
            new = jnp.stack([jax.random.bits(seed_key, (), jnp.uint32), steps_left])
            held = jnp.where(held[1] > 0, held - np.array([0, 1], np.uint32), new)
            return online.draw(features, jax.random.key(held[0]))[0], held

        start: Any = {"temperature": 0.01, "first_noise": jnp.zeros(2, jnp.uint32)}
        return soft_actor_critic(
            networks, fit_critics, draw=draw, explore=explore, entry_entropy=_ENTRY_ENTROPY, **start
        )
