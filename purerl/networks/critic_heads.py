"""What a critic's output means: one value, or a distribution of returns.

Each head has the same parts. `shape` is that of the output for one action. `mean(output)` is its
value. `target(reward, discount, next_output, bonus)` is what to learn from one transition, where
`bonus` is added to the next value, as SAC's entropy is. `loss(output, target)` keeps any leading
axes of `output`, such as an ensemble's.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax


@dataclasses.dataclass(frozen=True)
class ScalarHead:
    """One number, learned by its squared error."""

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    def mean(self, output: jax.Array) -> jax.Array:
        return output

    def target(self, reward: Any, discount: Any, next_output: Any, bonus: Any = 0.0) -> jax.Array:
        return reward + discount * (next_output + bonus)

    def loss(self, output: jax.Array, target: jax.Array) -> jax.Array:
        return jnp.square(output - target)

    def target_mean(self, target: jax.Array) -> jax.Array:
        return target


@dataclasses.dataclass(frozen=True)
class CategoricalHead:
    """Logits over `size` evenly spaced returns (Bellemare et al. 2017, arXiv:1707.06887)."""

    size: int
    low: Any
    high: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    @property
    def atoms(self) -> jax.Array:
        return jnp.linspace(self.low, self.high, self.size, dtype=jnp.float32)

    def mean(self, output: jax.Array) -> jax.Array:
        return jax.nn.softmax(output) @ self.atoms

    def target(self, reward: Any, discount: Any, next_output: Any, bonus: Any = 0.0) -> jax.Array:
        """Each atom moves by the Bellman update, and its mass goes to the two nearest ones."""
        moved = jnp.clip(reward + discount * (self.atoms + bonus), self.low, self.high)
        place = (moved - self.low) * ((self.size - 1) / (self.high - self.low))
        below = jnp.clip(place.astype(jnp.int32), 0, self.size - 2)
        mass = jax.nn.softmax(next_output).astype(place.dtype)
        share_above = jnp.minimum(place - below, 1)
        label = jnp.zeros_like(mass).at[below].add(mass * (1 - share_above))
        return label.at[below + 1].add(mass * share_above)

    def loss(self, output: jax.Array, target: jax.Array) -> jax.Array:
        return -jax.nn.log_softmax(output) @ target

    def target_mean(self, target: jax.Array) -> jax.Array:
        return target @ self.atoms


@dataclasses.dataclass(frozen=True)
class QuantileHead:
    """`size` evenly spaced quantiles of the return (Dabney et al. 2018, arXiv:1710.10044)."""

    size: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    def mean(self, output: jax.Array) -> jax.Array:
        return output.mean(-1)

    def target(self, reward: Any, discount: Any, next_output: Any, bonus: Any = 0.0) -> jax.Array:
        """Samples of the return. There may be any number of them."""
        return reward + discount * (next_output + bonus)

    def loss(self, output: jax.Array, target: jax.Array) -> jax.Array:
        """The Huber loss of each pair, weighted by the quantile's level. Quantiles are summed."""
        levels = (jnp.arange(self.size, dtype=jnp.float32)[:, None] + 0.5) / self.size
        errors = target - output[..., None]
        return (jnp.abs(levels - (errors < 0)) * optax.huber_loss(errors)).mean(-1).sum(-1)

    def target_mean(self, target: jax.Array) -> jax.Array:
        return target.mean(-1)


CriticHead = ScalarHead | CategoricalHead | QuantileHead
