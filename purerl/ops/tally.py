"""An agent's metrics, gathered from one log point to the next."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from purerl.core import checks
from purerl.core.agent import WEIGHT, Metrics
from purerl.ops.blanks import blank
from purerl.ops.shards import shard_count, sum_over_shards

_MAX_ENTRIES = 100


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
