"""An agent's metrics, gathered from one log point to the next."""

import jax
import jax.numpy as jnp
from flax import struct

from purerl.core.agent import Metrics


class Tally(struct.PyTreeNode):
    """Weighted sums, and the weights of those metrics that have one. Tallies add leaf by leaf."""

    sums: Metrics
    weights: Metrics
    iterations: jax.Array

    @classmethod
    def of(cls, metrics: Metrics, weights: Metrics) -> "Tally":
        sums = {name: x * weights[name] if name in weights else x for name, x in metrics.items()}
        sums, weights = jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), (sums, dict(weights)))
        return cls(sums, weights, iterations=jnp.ones((), jnp.int32))

    def report(self) -> Metrics:
        """Counts as sums, and the rest as means. A mean of nothing is 0."""

        def mean(name: str) -> jax.Array:
            weight = self.weights.get(name, self.iterations)
            return self.sums[name] / jnp.where(weight > 0, weight, 1)

        return {name: x if name.endswith("_count") else mean(name) for name, x in self.sums.items()}
