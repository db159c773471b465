"""DDPG (Lillicrap et al. 2015, arXiv:1509.02971) and TD3 (Fujimoto et al. 2018, arXiv:1802.09477).

TD3 is DDPG with twin critics, noise on the target's action, and a delayed actor.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from purerl.parts import (
    Agent,
    Coefficient,
    ContinuousQ,
    Count,
    EnvSpec,
    Fraction,
    Learner,
    Metrics,
    OffPolicyConfig,
    Rollout,
    TrainState,
    Transition,
    correlated_noise,
    fit_replay,
    follow_targets,
    off_policy_agent,
    when,
    with_replay,
)


class DDPGConfig(OffPolicyConfig):
    """DDPG, for bounded continuous actions. It adds two fields to `OffPolicyConfig`'s.

    Attributes:
        exploration_noise: The noise's standard deviation, where the bounds are -1 and 1.
        noise_correlation: From one step to the next. 0 is white noise, and 1 - theta is
            Ornstein-Uhlenbeck.
    """

    exploration_noise: Coefficient = 0.2
    noise_correlation: Fraction = 0.85

    def next_noise(self, noise: jax.Array, key: jax.Array) -> jax.Array:
        """With no past, it starts at its full size, which a policy without memory needs."""
        draw = jax.random.normal(key, noise.shape, jnp.float32)
        return correlated_noise(noise, draw, jnp.where(noise == 0, 0, self.noise_correlation))

    def build(self, spec: EnvSpec) -> Agent:
        return deterministic_policy_gradient(ContinuousQ(self, spec))


class TD3Config(DDPGConfig):
    """TD3, for bounded continuous actions. It adds three fields to `DDPGConfig`'s.

    Attributes:
        target_noise: The standard deviation of the noise on the target's action, on that scale.
        target_noise_clip: The largest size of that noise.
        policy_delay: The critics' gradient steps for each update of the actor and the targets.
    """

    num_critics: Count = 2
    noise_correlation: Fraction = 0.0

    target_noise: Coefficient = 0.2
    target_noise_clip: Coefficient = 0.5
    policy_delay: Count = 2

    def smooth(self, action: jax.Array, key: jax.Array) -> jax.Array:
        noise = self.target_noise * jax.random.normal(key, action.shape, jnp.float32)
        limit = self.target_noise_clip
        return jnp.clip(action + jnp.clip(noise, -limit, limit), -1, 1)

    def build(self, spec: EnvSpec) -> Agent:
        networks = ContinuousQ(self, spec)
        return deterministic_policy_gradient(networks, self.smooth, self.policy_delay)


def deterministic_policy_gradient(
    networks: ContinuousQ,
    smooth: Callable[[jax.Array, jax.Array], jax.Array] = lambda action, key: action,
    policy_delay: int = 1,
    *,
    value: Callable[..., jax.Array] = ContinuousQ.first_q,
    has_target_actor: bool = True,
    **acting: Any,
) -> Agent:
    """The actor climbs `value(networks, features, action)`. `acting` is for `off_policy_agent`.

    The targets follow when the actor moves, or with no target actor, whenever the critics do.
    """
    cfg: Any = networks.cfg
    learner = Learner(networks)

    def init(key: jax.Array) -> TrainState:
        return with_replay(learner, learner.init(key), ["actor"] * has_target_actor + ["critic"])

    def explore(
        online: ContinuousQ, features: Any, key: jax.Array, _: TrainState, noise: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        noise = cfg.next_noise(noise, key)
        return online.greedy(features) + cfg.exploration_noise * noise, noise

    def actor_loss(new: ContinuousQ, row: Transition) -> tuple[jax.Array, Metrics]:
        features = new.features(row.obs)
        action, overshoot = new.action(features)
        loss = -value(new, features, action)
        return loss + overshoot, {"policy_loss": loss}

    def learn(
        state: TrainState, batch: Transition, key: jax.Array, step: jax.Array
    ) -> tuple[TrainState, Metrics]:
        target = networks.bind(state, target=True)

        def bellman_target(row: Transition, key: jax.Array) -> jax.Array:
            features = target.features(row.next_obs)
            next_q = target.lowest(features, smooth(target.greedy(features), key))
            return networks.head.target(row.reward, row.discount, next_q)

        targets = jax.vmap(bellman_target)(batch, jax.random.split(key, cfg.batch_size))
        state, of_critic = learner.descend(
            state, ["critic", "encoder"], ContinuousQ.critic_loss, batch, targets, key=key
        )

        def follow(state: TrainState) -> TrainState:
            # The targets stand still where the critics' step was skipped.
            return follow_targets(state, cfg.tau * of_critic["update_count"])

        def improve(state: TrainState) -> tuple[TrainState, Metrics]:
            state, metrics = learner.descend(state, "actor", actor_loss, batch, key=key)
            return follow(state) if has_target_actor else state, metrics

        is_due = policy_delay == 1 or step % policy_delay == 0
        state, of_actor = when(is_due, improve, state, often=True)
        return state if has_target_actor else follow(state), of_critic | of_actor

    def update(state: TrainState, rollout: Rollout, key: jax.Array) -> tuple[TrainState, Metrics]:
        state, metrics = fit_replay(learner, state, learn, rollout, key)
        return state, metrics | {"exploration_noise": jnp.asarray(cfg.exploration_noise)}

    plain: Any = {"explore": explore, "first_noise": jnp.zeros(networks.shape, jnp.float32)}
    return off_policy_agent(networks, init=init, update=update, **plain | acting)
