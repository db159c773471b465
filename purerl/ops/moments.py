"""Running means and variances, for normalising observations, values and rewards."""

import jax
import jax.numpy as jnp
from flax import struct

from purerl.ops.shards import sum_over_shards

_EPSILON = 1e-8
_MAX_DEVIATIONS = 10.0


class Moments(struct.PyTreeNode):
    """The mean and variance of each feature. The count is a float, since it outgrows an int32."""

    mean: jax.Array
    variance: jax.Array
    count: jax.Array

    @classmethod
    def empty(cls, shape: tuple[int, ...] = ()) -> "Moments":
        """Normalises nothing, and has no weight against the first data."""
        zeros = jnp.zeros(shape, jnp.float32)
        return cls(mean=zeros, variance=zeros + 1, count=jnp.zeros((), jnp.float32))

    @classmethod
    def of(cls, data: jax.Array, valid: jax.Array) -> "Moments":
        """Of the valid rows in all shards. `valid` has the leading axes of `data`, all pooled."""
        axes, data = tuple(range(valid.ndim)), data.astype(jnp.float32)
        own_count = valid.sum(dtype=jnp.float32)
        valid = jnp.expand_dims(valid, range(valid.ndim, data.ndim))

        def total(x: jax.Array) -> jax.Array:
            return jnp.where(valid, x, 0.0).sum(axes)

        count, rough_total = sum_over_shards((own_count, total(data)))
        rough_mean = rough_total / jnp.maximum(count, 1.0)
        # The second pass takes back what float32 lost in the first, far from zero.
        offset = data - rough_mean
        totals = sum_over_shards((total(offset), total(jnp.square(offset))))
        correction, mean_square = (x / jnp.maximum(count, 1.0) for x in totals)
        variance = jnp.maximum(mean_square - jnp.square(correction), 0.0)
        return cls(mean=rough_mean + correction, variance=variance, count=count)

    def update(self, data: jax.Array, valid: jax.Array) -> "Moments":
        """Take in the valid rows, by the pooling formula of Chan, Golub and LeVeque."""
        batch = Moments.of(data, valid)
        count = self.count + batch.count
        share = batch.count / jnp.maximum(count, 1.0)
        shift = batch.mean - self.mean
        mean = self.mean + share * shift
        variance = (1 - share) * (self.variance + share * shift * shift) + share * batch.variance
        usable = jnp.isfinite(variance)  # Finite data can still overflow when squared.
        return Moments(
            mean=jnp.where(usable, mean, self.mean),
            variance=jnp.where(usable, variance, self.variance),
            count=count,
        )

    @property
    def deviation(self) -> jax.Array:
        return jnp.sqrt(self.variance + _EPSILON)

    def normalize(self, x: jax.Array) -> jax.Array:
        return (x - self.mean) / self.deviation

    def as_input(self, x: jax.Array) -> jax.Array:
        """Normalised and bounded, since a feature may move after having been constant."""
        return jnp.clip(self.normalize(x), -_MAX_DEVIATIONS, _MAX_DEVIATIONS)

    def denormalize(self, x: jax.Array) -> jax.Array:
        return x * self.deviation + self.mean
