"""Modules with dropout and batch statistics, in linen and in nnx."""

from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from flax import nnx


class Linen(nn.Module):
    """The first layer sees the raw input, so its running mean is known."""

    size: int
    rate: float = 0.0

    @nn.compact
    def __call__(self, *inputs, train):
        x = nn.BatchNorm(not train, momentum=0.5, name="norm")(jnp.concatenate(inputs))
        x = nn.Dropout(self.rate, deterministic=not train)(nn.tanh(nn.Dense(8)(x)))
        return nn.Dense(self.size)(x)


class Nnx(nnx.Module):
    def __init__(self, inputs, size, rate=0.0, *, rngs):
        self.norm = nnx.BatchNorm(inputs, momentum=0.5, rngs=rngs)
        self.layers = nnx.List([nnx.Linear(inputs, 8, rngs=rngs), nnx.Linear(8, size, rngs=rngs)])
        self.dropout = nnx.Dropout(rate, rngs=rngs)

    def __call__(self, *inputs):
        x = self.layers[0](self.norm(jnp.concatenate(inputs)))
        return self.layers[1](self.dropout(nnx.tanh(x)))


KINDS = {
    "linen": lambda inputs, size, rate=0.0: Linen(size, rate),
    "nnx": lambda *sizes: partial(Nnx, *sizes),
    "made": lambda *sizes: Nnx(*sizes, rngs=nnx.Rngs(0)),
}


def running_mean(params):
    statistics = params["statistics_"]
    return statistics.get("batch_stats", statistics)["norm"]["mean"]
