"""An optimiser for the length of one loop of gradient steps: a user's, or our Adam."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax

from purerl.ops.packing import Packing

_B1, _B2, _EPSILON = 0.9, 0.999, 1e-8

# Of both moments. Beyond this, copying into one vector costs more than the kernels that it saves.
MAX_PACKED_BYTES = 256 * 1024


@dataclasses.dataclass
class OptaxSteps:
    """Any optax optimiser. It sees whole trees, as masks and layer-wise rates need."""

    optimizer: optax.GradientTransformation
    start: Any

    def gather(self, grads: Any) -> Any:
        return grads

    def update(self, grads: Any, carry: Any, params: Any, step: jax.Array) -> tuple[Any, Any]:
        return self.optimizer.update(grads, carry, params)

    def finish(self, carry: Any) -> Any:
        return carry


class AdamSteps:
    """`optax.adam(rate)` for `num_steps` steps, with the same state before and after.

    In between, the moments are one vector and the bias corrections a table. That leaves few
    enough kernels for XLA to keep a step on one CPU thread; handing over costs more than it gains.
    """

    def __init__(self, rate: Any, state: Any, num_steps: int) -> None:
        self._rate, self._state, self._num_steps = rate, state, num_steps
        adam = state[0]
        self._packing = Packing(adam.mu)
        self.start = self._packing.pack(adam.mu), self._packing.pack(adam.nu)
        counts = adam.count + jnp.arange(1, num_steps + 1, dtype=jnp.float32)[:, None]
        self._corrections = 1 / (1 - jnp.array([_B1, _B2], jnp.float32) ** counts)

    def gather(self, grads: Any) -> Any:
        return self._packing.pack(grads)

    def update(self, grads: Any, carry: Any, params: Any, step: jax.Array) -> tuple[Any, Any]:
        mu = optax.tree.update_moment(grads, carry[0], _B1, 1)
        nu = optax.tree.update_moment(grads, carry[1], _B2, 2)
        first, second = self._corrections[step]
        updates = jax.tree.map(
            lambda m, v: -self._rate * (first * m) / (jnp.sqrt(second * v) + _EPSILON), mu, nu
        )
        return self._packing.unpack(updates), (mu, nu)

    def finish(self, carry: Any) -> Any:
        adam, *rest = self._state
        mu, nu = map(self._packing.unpack, carry)
        count = jnp.minimum(adam.count, 2**31 - 1 - self._num_steps) + self._num_steps
        return (adam._replace(count=count, mu=mu, nu=nu), *rest)
