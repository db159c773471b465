"""Episode returns and lengths, and the environment's own metrics, tallied from rollouts."""

import jax
import jax.numpy as jnp
from flax import struct

from purerl.core.agent import Metrics
from purerl.core.rollout import METRICS, RESET_ONLY, Rollout
from purerl.ops.blanks import blank
from purerl.ops.shards import sum_over_shards


class Episodes(struct.PyTreeNode):
    """A running tally.

    Attributes:
        running: The return and the length so far of each environment's current episode.
        total: The returns, the lengths and the number of the episodes since the last report.
        reported: The mean return and length in the last report. The length is 0 until there is one.
    """

    running: jax.Array
    total: jax.Array
    reported: jax.Array

    @classmethod
    def start(cls, num_envs: int) -> "Episodes":
        return cls(
            running=jnp.zeros((num_envs, 2), jnp.float32),
            total=jnp.zeros(3, jnp.float32),
            reported=jnp.zeros(2, jnp.float32),
        )

    def add(self, rollout: Rollout) -> "Episodes":
        """Count the rollout's rows. A reward that is NaN makes its own episode's return NaN."""
        ended = rollout.terminated | rollout.truncated
        duration = rollout.extras.get("duration", jnp.ones_like(rollout.reward))
        if RESET_ONLY in rollout.extras:
            duration = jnp.where(rollout[RESET_ONLY], 0, duration)
        gains = jnp.stack([rollout.reward, duration], -1, dtype=jnp.float32)

        # Not `running_returns`, whose product by zero would carry a NaN into the next episode.
        def add_row(
            running: jax.Array, row: tuple[jax.Array, jax.Array]
        ) -> tuple[jax.Array, jax.Array]:
            sums = running + row[0]
            return jnp.where(row[1], 0.0, sums), sums

        running, sums = jax.lax.scan(add_row, self.running, (gains, ended[..., None]))
        with_count = jnp.pad(sums, [(0, 0), (0, 0), (0, 1)], constant_values=1)
        closed = jnp.where(ended[..., None], with_count, 0)
        return self.replace(running=running, total=self.total + closed.sum((0, 1)))

    def report(self) -> tuple["Episodes", Metrics]:
        """The means since the last report, or that report's again if no episode has ended."""
        *totals, count = sum_over_shards(self.total)
        # One by one: XLA would multiply a vector by the reciprocal, and report 500 as 500.00003.
        means = jnp.stack([total / jnp.maximum(count, 1) for total in totals])
        means = jnp.where(count > 0, means, self.reported)
        shown = jnp.where(means[1] > 0, means, blank())
        metrics = {"episode_return": shown[0], "episode_length": shown[1], "episode_count": count}
        return self.replace(total=jnp.zeros_like(self.total), reported=means), metrics


def env_metrics(rollout: Rollout) -> tuple[Metrics, Metrics]:
    """The means of each of its `TimeStep.metrics`, and the weights of those at episodes' ends."""
    ended = rollout.terminated | rollout.truncated
    metrics, weights, count = {}, {}, ended.sum(dtype=jnp.float32)
    for name, values in rollout.extras.get(METRICS, {}).items():
        metrics[f"env/{name}"] = values.mean()
        metrics[f"env/final/{name}"] = jnp.where(ended, values, 0).sum() / jnp.maximum(count, 1)
        weights[f"env/final/{name}"] = count
    return metrics, weights
