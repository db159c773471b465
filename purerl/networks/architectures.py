"""Bodies that may stand in a plain MLP's place, each from the paper that needs it."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from purerl.networks.mlp import MLP, flattened, layer_product
from purerl.networks.network import Params, batch_mean

_WIDENING = 4  # Inside a residual block.


class _Body(nn.Module):
    """`head` is the last layer, as an `MLP` with no hidden ones. Its other fields hold for all."""

    sizes: tuple[int, ...]
    head: MLP

    def _linear(self, size: int, x: jax.Array, init: Any = None, bias: bool = True) -> jax.Array:
        init = init or nn.initializers.lecun_normal()
        return Linear(size, init, bias, self.head.compute_dtype)(x)


class DropoutMLP(_Body):
    """DroQ's critic (Hiraoka et al. 2022, arXiv:2110.02034)."""

    rate: Any = 0.01
    layer_norm: bool = True

    @nn.compact
    def __call__(self, *inputs: Any, train: bool) -> jax.Array:
        x = flattened(inputs)
        for size in self.sizes:
            x = self._linear(size, x)
            if train:  # Not nn.Dropout, whose rate cannot be traced.
                is_kept = jax.random.bernoulli(self.make_rng("dropout"), 1 - self.rate, x.shape)
                x = jnp.where(is_kept, x / (1 - self.rate), 0)
            x = self.head.activation(nn.LayerNorm()(x) if self.layer_norm else x)
        return self.head(x)


class RenormalizedMLP(_Body):
    """CrossQ's networks: batch renormalisation of the input and after each activation."""

    @nn.compact
    def __call__(self, *inputs: Any, train: bool) -> jax.Array:
        def renormalized(x: jax.Array) -> jax.Array:
            return BatchNorm(epsilon=1e-3, renormalize_after=100_000)(x, train)

        x = renormalized(flattened(inputs))
        for size in self.sizes:
            x = renormalized(self.head.activation(self._linear(size, x)))
        return self.head(x)


class Simba(_Body):
    """A residual block for each of the equal `sizes` (Lee et al. 2025, arXiv:2410.09754)."""

    @nn.compact
    def __call__(self, *inputs: Any) -> jax.Array:
        x, he = self._linear(self.sizes[0], flattened(inputs)), nn.initializers.he_normal()
        for size in self.sizes:
            inner = self.head.activation(self._linear(_WIDENING * size, nn.LayerNorm()(x), he))
            x += self._linear(size, inner, he)
        return self.head(nn.LayerNorm()(x))


class Flash(_Body):
    """FlashSAC's networks: residual blocks, batch normalisation and weights of fixed length."""

    @nn.compact
    def __call__(self, *inputs: Any, train: bool) -> jax.Array:
        def layer(size: int, x: jax.Array) -> jax.Array:
            return self.head.activation(BatchNorm()(self._linear(size, x, bias=False), train))

        x = self._linear(self.sizes[0], BatchNorm()(flattened(inputs), train), bias=False)
        for size in self.sizes:
            x += layer(size, layer(_WIDENING * size, x))
        return self.head(nn.RMSNorm()(x))

    @nn.nowrap
    def constrain(self, params: Params) -> Params:
        """Each unit's weights get length 1, and each norm's scale and bias together √width."""
        if "kernel" in params:
            length = jnp.linalg.norm(params["kernel"], axis=-2, keepdims=True)
            return params | {"kernel": params["kernel"] / length}
        if "scale" in params:
            mean_square = sum(jnp.square(x).mean(-1, keepdims=True) for x in params.values())
            return {name: x * jax.lax.rsqrt(mean_square) for name, x in params.items()}
        return {k: self.constrain(x) if isinstance(x, dict) else x for k, x in params.items()}


BODIES = {"batch_renorm": RenormalizedMLP, "flash": Flash, "simba": Simba}


class Linear(nn.Module):
    """`nn.Dense`, with the products of `MLP`."""

    size: int
    kernel_init: Callable[..., jax.Array]
    use_bias: bool
    compute_dtype: str

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.param("kernel", self.kernel_init, (len(x), self.size), jnp.float32)
        y = layer_product(self.compute_dtype)(x, kernel)
        if not self.use_bias:
            return y
        return y + self.param("bias", nn.initializers.zeros, self.size, jnp.float32)


class BatchNorm(nn.Module):
    """Of one sample. After `renormalize_after` steps, as in Ioffe 2017 (arXiv:1702.03275).

    Training then gives what the running statistics would, within limits, and its gradient still
    goes through the batch's.
    """

    epsilon: float = 1e-5
    momentum: float = 0.99
    renormalize_after: int | None = None

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        mean = self.variable("batch_stats", "mean", jnp.zeros, len(x), jnp.float32)
        variance = self.variable("batch_stats", "variance", jnp.ones, len(x), jnp.float32)
        steps = self.variable("batch_stats", "steps", jnp.zeros, (), jnp.float32)
        scale = self.param("scale", nn.initializers.ones, len(x), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, len(x), jnp.float32)
        deviation = jnp.sqrt(variance.value + self.epsilon)
        if not train:
            return (x - mean.value) * (scale / deviation) + bias

        own_mean = batch_mean(x)
        own_variance = batch_mean(jnp.square(x - own_mean))
        own_deviation = jnp.sqrt(own_variance + self.epsilon)
        if self.renormalize_after is not None:
            is_on = steps.value >= self.renormalize_after
            ratio = jnp.where(is_on, jnp.clip(own_deviation / deviation, 1 / 3, 3), 1)
            shift = jnp.where(is_on, jnp.clip((own_mean - mean.value) / deviation, -5, 5), 0)
            scale, bias = scale * stop_gradient(ratio), bias + scale * stop_gradient(shift)
        mean.value += (1 - self.momentum) * (own_mean - mean.value)
        variance.value += (1 - self.momentum) * (own_variance - variance.value)
        steps.value += 1
        return (x - own_mean) * (scale / own_deviation) + bias
