"""An agent's metrics, gathered from one log point to the next."""

import jax
import jax.numpy as jnp
from flax import struct

from purerl.core.agent import Metrics
from purerl.ops.blanks import blank
from purerl.ops.shards import shard_count, sum_over_shards


class Tally(struct.PyTreeNode):
    """Weighted sums, and the weights of those metrics that have one. Tallies add leaf by leaf."""

    sums: Metrics
    weights: Metrics
    iterations: jax.Array

    @classmethod
    def of(cls, metrics: Metrics, weights: Metrics) -> "Tally":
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
