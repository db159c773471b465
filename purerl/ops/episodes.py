"""Episode returns and lengths, tallied from rollouts."""

import jax
import jax.numpy as jnp
from flax import struct

from purerl.core.agent import Metrics
from purerl.core.rollout import Rollout
from purerl.ops.finite import zero_nonfinite


class Episodes(struct.PyTreeNode):
    """Each array but the count has a last axis of two: return and length.

    Attributes:
        running: So far in each environment's current episode.
        total: Summed over the episodes that ended since the last report.
        count: How many those are.
        reported: The means in the last report.
    """

    running: jax.Array
    total: jax.Array
    count: jax.Array
    reported: jax.Array

    @classmethod
    def start(cls, num_envs: int) -> "Episodes":
        return cls(
            running=jnp.zeros((num_envs, 2), jnp.float32),
            total=jnp.zeros(2, jnp.float32),
            count=jnp.zeros((), jnp.float32),
            reported=jnp.full(2, jnp.nan, jnp.float32),
        )

    def add(self, rollout: Rollout) -> "Episodes":
        """Count the rollout's rows. A reward that is not finite counts as zero."""
        ended = rollout.terminated | rollout.truncated
        duration = rollout.extras.get("duration", jnp.ones_like(rollout.reward))
        gains = jnp.stack([zero_nonfinite(rollout.reward), duration], -1, dtype=jnp.float32)

        # Means need no episode told from the next: only where each environment's last one ended.
        time = jnp.arange(len(ended))[:, None]
        last_end = jnp.where(ended, time, -1).max(0)
        finished, any_ended = (time <= last_end)[..., None], (last_end >= 0)[..., None]
        closed = jnp.where(any_ended, self.running, 0.0) + jnp.where(finished, gains, 0.0).sum(0)
        running = jnp.where(any_ended, 0.0, self.running) + jnp.where(finished, 0.0, gains).sum(0)
        return self.replace(
            running=running,
            total=self.total + closed.sum(0),
            count=self.count + ended.sum(dtype=jnp.float32),
        )

    def report(self) -> tuple["Episodes", Metrics]:
        """The means since the last report, or that report's again if no episode has ended."""
        means = jnp.where(self.count > 0, self.total / jnp.maximum(self.count, 1), self.reported)
        metrics = {
            "episode_return": means[0],
            "episode_length": means[1],
            "episode_count": self.count,
        }
        zeros = jnp.zeros_like
        return self.replace(total=zeros(self.total), count=zeros(self.count), reported=means), metrics
