"""Learning from a task's symmetry (Mittal et al. 2024, arXiv:2403.04359; Yu et al. 2018)."""

from typing import Any

import jax
import jax.numpy as jnp

from purerl.core.spaces import Box
from purerl.learning.learner import Loss
from purerl.networks.actor_critic import ActorCritic, Sample
from purerl.networks.observations import Features
from purerl.ops.mirror import Mirror


def with_symmetry(networks: ActorCritic, loss: Loss) -> Loss:
    """`loss(networks, features, sample)` with the config's `mirror`, if it has one.

    A mirrored transition keeps the original's old log-probability, advantage and target. The
    metrics are the original's, and `mirror_error`: the mean square of `mean(M s) - M mean(s)`.
    """
    cfg = networks.cfg
    if cfg.mirror is None:
        return loss
    if networks.recurrent_roles:
        raise ValueError("mirror is set, and memory cannot be mirrored; use wrappers.History.")
    mirror = Mirror(cfg.mirror, networks.spec)
    is_continuous = isinstance(networks.spec.action_space, Box)

    def mean(bound: ActorCritic, features: Features) -> jax.Array:
        """Of discrete actions, their probabilities."""
        policy: Any = bound.policy(features)
        if is_continuous:
            return policy.squash(policy.mode())
        actions = jnp.arange(bound.spec.action_space.n)  # type: ignore[union-attr]
        return jnp.exp(jax.vmap(policy.log_prob)(actions))

    def symmetric(bound: ActorCritic, features: Features, sample: Sample, **named: Any) -> Any:
        total, metrics = loss(bound, features, sample, **named)
        row = sample.row
        image = {"obs": mirror.obs(row["obs"]), "action": mirror.action(row["action"])}
        mirrored = bound.features(image["obs"])
        if cfg.mirror_augment:
            image |= {"raw_action": mirror.draw(row["raw_action"])} if is_continuous else {}
            total = (total + loss(bound, mirrored, sample.replace(row=row | image), **named)[0]) / 2
        wanted = (mirror.draw if is_continuous else mirror.by_action)(mean(bound, features))
        error = jnp.square(mean(bound, mirrored) - jax.lax.stop_gradient(wanted)).mean()
        return total + cfg.mirror_loss_coef * error, metrics | {"mirror_error": error}

    return symmetric
