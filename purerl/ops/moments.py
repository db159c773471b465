"""Running means and variances, for normalising observations, values and rewards."""

import jax
import jax.numpy as jnp
from flax import struct

from purerl.ops.shards import sum_over_shards

_EPSILON = 1e-8
_MAX_DEVIATIONS = 10.0

# An update that would multiply a variance by over the first of these adds only the second times it.
_WILD_GROWTH, _ALLOWED_GROWTH = 100.0, 8.0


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
        """Take in the valid rows, by the pooling formula of Chan, Golub and LeVeque.

        A wild value would flatten its feature for the rest of the run, so no update may raise a
        deviation much over tenfold. A true change of scale is followed within a few updates.
        """
        batch = Moments.of(data, valid)
        old = self._without_wild_start(batch, valid.size)
        count = old.count + batch.count
        share = batch.count / jnp.maximum(count, 1.0)
        shift = batch.mean - old.mean
        growth = share * ((1 - share) * shift * shift + batch.variance)
        # A feature that has been constant has no scale but its size.
        scale = jnp.where(old.variance > 0, old.variance + _EPSILON, jnp.maximum(old.mean**2, 1))
        is_wild = (growth > _WILD_GROWTH * scale) & (old.count > 0)
        allowed = jnp.where(is_wild, _ALLOWED_GROWTH * scale / jnp.where(is_wild, growth, 1), 1)
        mean = old.mean + share * shift * jnp.sqrt(allowed)
        variance = (1 - share) * old.variance + allowed * growth
        usable = jnp.isfinite(variance)  # Finite data can still overflow when squared.
        return Moments(
            mean=jnp.where(usable, mean, self.mean),
            variance=jnp.where(usable, variance, self.variance),
            count=count,
        )

    def _without_wild_start(self, batch: "Moments", rows: int) -> "Moments":
        """The first data had nothing to be judged by, so it is judged by what comes next."""
        ours, theirs = (jnp.square(x.mean) + x.variance for x in (self, batch))
        # A row or two may be small by chance, and each further update is another chance.
        factor = 1e4 if rows >= 4 else jnp.where(self.count <= 8, 1e6, 1e8)
        is_early = (self.count > 0) & (self.count <= jnp.maximum(4 * batch.count, 64))
        is_wild = is_early & (theirs > 0) & (ours > factor * theirs)
        return self.replace(
            mean=jnp.where(is_wild, batch.mean, self.mean),
            variance=jnp.where(is_wild, theirs, self.variance),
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
