"""The value and reward normalisers: between reward units and the units that a critic learns in.

`normalizers` is the dict of that name in a `TrainState`. One that is off is absent from it.
"""

from typing import Any

import jax
import jax.numpy as jnp

from purerl.ops.moments import Moments


def reward_scale(normalizers: dict[str, Any]) -> Any:
    """What rewards are divided by: the spread of their running discounted sums."""
    if "reward" not in normalizers:
        return 1.0
    moments: Moments = normalizers["reward"]
    # Sums that hardly vary would otherwise blow the rewards up.
    return jnp.maximum(moments.deviation, jnp.abs(moments.mean) / 10)


def from_critic(normalizers: dict[str, Any], output: jax.Array) -> jax.Array:
    """A critic's output, in units of the scaled reward."""
    return normalizers["value"].denormalize(output) if "value" in normalizers else output


def to_critic(normalizers: dict[str, Any], value: jax.Array) -> jax.Array:
    return normalizers["value"].normalize(value) if "value" in normalizers else value
