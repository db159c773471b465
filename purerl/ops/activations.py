"""Activation functions by name."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

Activation = Callable[[jax.Array], jax.Array]


def activation_of(activation: str | Activation) -> Activation:
    if callable(activation):
        return activation
    return tanh if activation == "tanh" else getattr(jax.nn, activation)


tanh = jnp.tanh
