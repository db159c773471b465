"""Adam and the norm of a gradient, in fewer kernels than optax takes."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import optax

from purerl.fast.packing import Packing, size_in_bytes
from purerl.fast.switch import uses_accelerator_tricks, uses_cpu_tricks, uses_tricks

_B1, _B2, _EPSILON = 0.9, 0.999, 1e-8

# Of both moments. Beyond this, copying into one vector costs more than the kernels that it saves.
_PACKED_ON_CPU = 256 * 1024
# Entries. An accelerator leaves larger arrays in place, since with many seeds memory is its limit.
_PACKED_ARRAY = 2048
_MANY_ROWS = 1024


def is_worth_packing(state: Any) -> bool:
    return not uses_cpu_tricks() or size_in_bytes(state) <= _PACKED_ON_CPU


def summed_apart(grads: Any, rows: int) -> Any:
    """The gradients, with each bias's sum over a large batch in a kernel of its own.

    On a GPU, XLA may move it into the kernel that packs it, where one thread adds all the rows.
    """
    if rows < _MANY_ROWS or not uses_accelerator_tricks():
        return grads
    return jax.tree.map(lambda x: jax.lax.optimization_barrier(x) if x.ndim < 2 else x, grads)


def sum_of_squares(tree: Any) -> Any:
    if not uses_tricks():
        return sum(jnp.square(x).sum() for x in jax.tree.leaves(tree))
    # The barrier keeps a matrix flat. XLA would sum it in padded tiles, which is slow.
    flat = [
        jax.lax.optimization_barrier(x.ravel()) if x.ndim > 1 else x for x in jax.tree.leaves(tree)
    ]
    return sum(jnp.vdot(x, x) for x in flat)


@jax.custom_jvp
def root(x: jax.Array) -> jax.Array:
    """`sqrt`, with a slope of 0 at 0. A meta-gradient meets that wherever a gradient is zero."""
    return jnp.sqrt(x)


root.defjvps(lambda dx, y, x: dx * jnp.where(y > 0, 0.5 / jnp.where(y > 0, y, 1), 0))


def adam(rate: Any, is_taken: Any = True) -> optax.GradientTransformation:
    """`optax.adam(rate)`, with one division for each parameter where that has three.

    A step that is not taken must have a gradient of zero, and then moves nothing. Choosing between
    the new arrays and the old would cost a twentieth of a gradient step.
    """

    def update(grads: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        before, *rest = state
        count = optax.safe_increment(before.count)
        moments = before.mu, before.nu
        updates, (mu, nu) = _adam_step(rate, _corrections(count), grads, *moments, is_taken)
        count = jnp.where(is_taken, count, before.count)
        return updates, (before._replace(count=count, mu=mu, nu=nu), *rest)

    return optax.GradientTransformation(optax.adam(rate).init, update)


def _corrections(count: jax.Array) -> jax.Array:
    return 1 / (1 - jnp.array([_B1, _B2], jnp.float32) ** jnp.float32(count)[..., None])


def _adam_step(
    rate: Any, corrections: jax.Array, grads: Any, mu: Any, nu: Any, is_taken: Any = True
) -> tuple[Any, Any]:
    decay1: Any = _B1
    decay2: Any = _B2
    if is_taken is not True:
        decay1, decay2, rate = (jnp.where(is_taken, *x) for x in ((_B1, 1), (_B2, 1), (rate, 0)))
    mu = jax.tree.map(lambda g, m: (1 - _B1) * g + decay1 * m, grads, mu)
    nu = jax.tree.map(lambda g, v: (1 - _B2) * g**2 + decay2 * v, grads, nu)
    first, second = corrections
    updates = jax.tree.map(lambda m, v: -rate * (first * m) / (root(second * v) + _EPSILON), mu, nu)
    return updates, (mu, nu)


@dataclasses.dataclass
class OptaxSteps:
    """Any optax optimiser. It sees whole trees, as masks and layer-wise rates need."""

    optimizer: optax.GradientTransformation
    start: Any

    def gather(self, grads: Any) -> Any:
        return grads

    def update(self, grads: Any, carry: Any, params: Any, step: jax.Array) -> tuple[Any, Any]:
        return self.optimizer.update(grads, carry, params)

    def finish(self, carry: Any, taken: jax.Array) -> Any:
        return carry


class AdamSteps:
    """`optax.adam(rate)` for up to `num_steps` steps, with the same state before and after.

    In between, the moments are one vector and the bias corrections a table. That leaves few
    enough kernels for XLA to keep a step on one CPU thread; handing over costs more than it gains.
    """

    def __init__(self, rate: Any, state: Any, num_steps: int) -> None:
        self._rate, self._state, self._num_steps = rate, state, num_steps
        adam = state[0]
        self._packing = Packing(adam.mu, math.inf if uses_cpu_tricks() else _PACKED_ARRAY)
        self.start = self._packing.pack(adam.mu), self._packing.pack(adam.nu)
        self._corrections = _corrections(adam.count + jnp.arange(1, num_steps + 1, dtype="float32"))

    def gather(self, grads: Any) -> Any:
        return self._packing.pack(grads)

    def update(self, grads: Any, carry: Any, params: Any, step: jax.Array) -> tuple[Any, Any]:
        updates, carry = _adam_step(self._rate, self._corrections[step], grads, *carry)
        return self._packing.unpack(updates), carry

    def finish(self, carry: Any, taken: jax.Array) -> Any:
        adam, *rest = self._state
        mu, nu = map(self._packing.unpack, carry)
        count = jnp.minimum(adam.count, 2**31 - 1 - self._num_steps) + taken.astype(jnp.int32)
        return (adam._replace(count=count, mu=mu, nu=nu), *rest)
