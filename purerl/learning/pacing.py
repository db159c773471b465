"""How fast an on-policy agent learns: by the KL divergence, and after a critic's warm-up."""

from typing import Any

import jax
import jax.numpy as jnp

from purerl.core.agent import Metrics, TrainState
from purerl.learning.descent import RATE_FACTOR
from purerl.learning.learner import Learner
from purerl.networks.actor_critic import ActorCritic, Prediction, Sample
from purerl.ops.objectives import approximate_kl

_STEP = 1.5
_FACTORS, _RATES = (0.01, 10), (1e-5, 1e-2)  # The bounds by iteration, and rsl_rl's by minibatch.
_ROUNDING = 1e-7  # Before the first step, the divergence is 0 but for this.


class Pace:
    """One iteration's learning rates, from the config's `desired_kl` and `critic_warmup`.

    Args:
        learner: With the config's own rates.
        state: As it acted, with the extra "rate_factor".

    Attributes:
        learner: With this iteration's rates.
        actor_learns: False while the critic warms up.
    """

    def __init__(self, learner: Learner[ActorCritic], state: TrainState) -> None:
        self._networks, self._cfg, self._before = learner.networks, learner.networks.cfg, state
        cfg, self._factor = self._cfg, state.extras[RATE_FACTOR]
        self._desired_kl: Any = cfg.desired_kl
        self._by_minibatch = cfg.desired_kl is not None and cfg.adapt_rate_by == "minibatch"
        if cfg.desired_kl is not None:
            learner = learner.scaled(self._factor)
        self._rate, self._held = learner.learning_rate, []
        self.actor_learns: Any = True
        if cfg.critic_warmup:
            self.actor_learns = state.iteration >= cfg._iterations_in(cfg.critic_warmup)
            self._held = [role for role in self._networks.roles if role != "critic"]
            learner = learner.scaled(jnp.float32(self.actor_learns), *self._held)
        self.learner = learner.adapting(self._after_minibatch) if self._by_minibatch else learner

    def divergences(self, new: Prediction, sample: Sample) -> Metrics:
        """For a loss's metrics: `approx_kl`, and `kl` where the rate goes by that."""
        estimate = approximate_kl(new.log_prob - sample.old.log_prob)
        if not self._by_minibatch:
            return {"approx_kl": estimate}
        kl, output = estimate, sample.row.get("actor_output")
        if output is not None and not self._networks.has_training_mode:
            old = self._networks.bind(self._before).policy(new.features, output)
            kl = old.divergence(new.distribution) if hasattr(old, "divergence") else estimate
        return {"approx_kl": estimate, "kl": kl}

    def finish(self, state: TrainState, metrics: Metrics) -> tuple[TrainState, Metrics]:
        """After the gradient steps. The metrics gain `learning_rate`."""
        factor, metrics = self._factor, metrics | {"learning_rate": self._rate}
        if self._by_minibatch:
            metrics["learning_rate"] *= metrics[RATE_FACTOR]
            factor *= metrics.pop(RATE_FACTOR)
        elif self._cfg.desired_kl is not None:
            factor = jnp.clip(factor * self._change(metrics["approx_kl"]), *_FACTORS)
        # A rate of 0 would leave running statistics to move.
        held = jax.tree.map(
            lambda new, old: jnp.where(self.actor_learns, new, old),
            *({role: x.params[role] for role in self._held} for x in (state, self._before)),
        )
        extras = state.extras | {RATE_FACTOR: factor}
        return state.replace(params=state.params | held, extras=extras), metrics

    def _change(self, kl: jax.Array) -> jax.Array:
        """Slow down beyond twice the desired KL, and speed up below half of it."""
        share = jnp.where(self.actor_learns, kl / self._desired_kl, 1)
        return jnp.where(share > 2, 1 / _STEP, jnp.where(share < 0.5, _STEP, 1.0))

    def _after_minibatch(self, factor: jax.Array, means: Metrics) -> jax.Array:
        change = jnp.where(means["kl"] > _ROUNDING, self._change(means["kl"]), 1.0)
        low, high = (rate / jnp.maximum(self._rate, 1e-12) for rate in _RATES)
        return jnp.clip(factor * change, jnp.minimum(low, factor), jnp.maximum(high, factor))
