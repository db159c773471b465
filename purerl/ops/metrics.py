"""Metrics from one log point to the next: the agent's, the episodes' and the environment's."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from purerl.core import checks
from purerl.core.agent import WEIGHT, Metrics
from purerl.core.rollout import METRICS, RESET_ONLY, Rollout
from purerl.ops.objectives import running_returns
from purerl.ops.shards import shard_count, sum_over_shards

_MAX_ENTRIES = 100


def blank() -> np.float32:
    """The value of a metric that has none yet.

    `jax.debug_nans` stops at any NaN among a program's results. Under it, a blank is minus infinity
    until it reaches the host, and any trouble that training has contained becomes a NaN.
    """
    return np.float32(-np.inf if jax.debug_nans.value else np.nan)


def counts_trouble(name: str) -> bool:
    return name.endswith("_count") and ("skipped_" in name or name == "nonfinite_count")


def with_trouble_exposed(metrics: Metrics) -> Metrics:
    if not jax.debug_nans.value:
        return metrics
    counts = {name: x for name, x in metrics.items() if counts_trouble(name)}
    return metrics | {name: jnp.where(x > 0, np.nan, x) for name, x in counts.items()}


def with_blanks_as_nan(metrics: dict[str, Any]) -> dict[str, Any]:
    """For metrics on the host."""
    if not jax.debug_nans.value:
        return metrics
    return {name: np.where(np.isneginf(x), np.float32(np.nan), x) for name, x in metrics.items()}


class Tally(struct.PyTreeNode):
    """Weighted sums, and the weights of those metrics that have one. Tallies add leaf by leaf."""

    sums: Metrics
    weights: Metrics
    iterations: jax.Array

    @classmethod
    def of(cls, metrics: Metrics, weights: Metrics) -> "Tally":
        logged = {name: x for name, x in metrics.items() if not name.endswith(WEIGHT)}
        metrics, weights = as_scalars(logged, weights)
        sums = {
            name: jnp.where(weights[name] != 0, x * weights[name], 0) if name in weights else x
            for name, x in metrics.items()
        }
        sums, weights = jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), (sums, dict(weights)))
        return cls(sums, weights, iterations=jnp.ones((), jnp.int32))

    def report(self) -> Metrics:
        """Counts as sums, and the rest as means, over all shards.

        An agent's mean of nothing is 0, as in a warm-up, unless that is because steps were skipped.
        """
        whole = sum_over_shards(self)
        skipped = sum(x for name, x in whole.sums.items() if name.startswith("skipped_"))

        def reported(name: str, total: jax.Array) -> jax.Array:
            weight = whole.weights.get(name, whole.iterations)
            mean = total / jnp.where(weight > 0, weight, 1)
            if name.startswith("env/"):
                return jnp.where(weight > 0, mean, blank())
            if name.endswith("update_count"):  # Each shard has counted the same steps.
                return total / shard_count()
            if name.endswith("_count"):
                return total
            return jnp.where((weight == 0) & (skipped > 0), jnp.nan, mean)

        return {name: reported(name, total) for name, total in whole.sums.items()}


def as_scalars(metrics: Metrics, weights: Metrics) -> tuple[Metrics, Metrics]:
    """Each entry of an array is a metric of its own, as `q/0`, or for a count as `q/0_count`."""
    scalars, own_weights = {}, {}
    for name, value in metrics.items():
        is_numeric = checks.is_array(value) or isinstance(value, int | float)
        if not is_numeric or jnp.size(value) > _MAX_ENTRIES:
            found = f"of shape {value.shape}" if is_numeric else f"a {type(value).__name__}"
            raise ValueError(
                f"The update's metric {name!r} is {found}; give a number, or an array of at most "
                f"{_MAX_ENTRIES} entries."
            )
        suffix = next((x for x in ("_update_count", "_count") if name.endswith(x)), "")
        for index in np.ndindex(jnp.shape(value)):
            own = "/".join([name.removesuffix(suffix), *map(str, index)]) + suffix
            scalars[own] = jnp.asarray(value)[index]
            if name in weights:
                own_weights[own] = jnp.broadcast_to(weights[name], jnp.shape(value))[index]
    return scalars, own_weights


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

        running, sums = running_returns(self.running, gains, ended[..., None], 1.0)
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
