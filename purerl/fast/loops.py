"""Loops in the form that suits the platform, which `jax.grad` can still go through.

A `lax.while_loop` works in place, where a `lax.cond` in a scan would copy the replay at each turn.
It has no reverse derivative, so under differentiation alone it becomes that scan. On an
accelerator, loops bundle their small arrays, and avoid tests that the host would have to fetch.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from purerl.fast.packing import Bundle
from purerl.fast.switch import is_eager, uses_accelerator_tricks

T = TypeVar("T")

# A matrix in a bundle must be copied out for a product, which pays only for one that is stored.
_CARRIED_MATRIX, _STORED_MATRIX = 64, 16_384


def scan(body: Callable[[T, Any], tuple[T, Any]], carry: T, xs: Any, **options: Any) -> Any:
    """`lax.scan`. Under `vmap`, all that it carries may become batched."""
    if not uses_accelerator_tricks():
        return jax.lax.scan(body, carry, xs, **options)
    carried, stored = Bundle(carry, _CARRIED_MATRIX), []

    def on_bundles(packed: Any, x: Any) -> Any:
        carry, y = body(carried.unpack(packed), x)
        stored.append(Bundle(y, _STORED_MATRIX))
        return carried.pack(carry), stored[-1].pack(y)

    packed, ys = jax.lax.scan(on_bundles, carried.pack(carry), xs, **options)
    return carried.unpack(packed), stored[-1].unpack(ys)


def in_pieces(function: Callable[[Any], T], rows: Any, pieces: int) -> T:
    """`function(rows)`, for one that treats each entry of the first axis alone.

    An accelerator takes them in at most `pieces` turns, to bound the memory of its activations.
    """
    length = len(jax.tree.leaves(rows)[0])
    pieces = max(n for n in range(1, min(pieces, length) + 1) if length % n == 0)
    if pieces == 1 or not uses_accelerator_tricks():
        return function(rows)
    rows = jax.tree.map(lambda x: x.reshape(pieces, length // pieces, *x.shape[1:]), rows)
    outputs = scan(lambda _, piece: (None, function(piece)), None, rows)[1]
    return jax.tree.map(lambda x: x.reshape(length, *x.shape[2:]), outputs)


def accumulate(term: jax.Array, decay: jax.Array, start: jax.Array, reverse: bool) -> jax.Array:
    """`total = term + decay * total` along the first axis. A decay of 0 also stops a NaN."""

    def add(total: jax.Array, term: jax.Array, decay: jax.Array) -> jax.Array:
        return term + decay * jnp.where((decay != 0) | jnp.isfinite(total), total, 0)

    decay = jnp.broadcast_to(decay, term.shape).astype(term.dtype)
    if not uses_accelerator_tricks():
        return jax.lax.scan(
            lambda x, row: (add(x, *row),) * 2, start, (term, decay), reverse=reverse
        )[1]

    def earlier(x: jax.Array, steps: int, edge: float) -> jax.Array:
        widths = (-steps, steps, 0) if reverse else (steps, -steps, 0)
        return jax.lax.pad(x, x.dtype.type(edge), [widths] + [(0, 0, 0)] * (x.ndim - 1))

    # Each pass doubles the steps that an entry spans (Hillis and Steele 1986).
    for power in range((len(term) - 1).bit_length()):
        term = add(earlier(term, 2**power, 0), term, decay)
        # Or XLA would fuse the passes, and compute the first ones again for each later one.
        term, decay = jax.lax.optimization_barrier((term, decay * earlier(decay, 2**power, 1)))
    return add(start, term, decay)


def while_at_most(turns: int, goes_on: Callable[[T], Any], body: Callable[[T], T], carry: T) -> T:
    """`lax.while_loop`, for one that is known to end within `turns`."""
    if is_eager():
        return jax.lax.while_loop(goes_on, body, carry)
    # What they close over must be an argument, for the derivative to see it.
    leaves, structure = jax.tree.flatten(jax.tree.map(_strong, carry))
    traced = [
        jax.make_jaxpr(lambda x, f=f: f(jax.tree.unflatten(structure, x)))(leaves)
        for f in (goes_on, body)
    ]

    def bound(constants: Any) -> tuple[Any, Any]:
        test, step = (x.jaxpr for x in traced)
        return (
            lambda x: jax.core.eval_jaxpr(test, constants[0], *x)[0],
            lambda x: jax.core.eval_jaxpr(step, constants[1], *x),
        )

    @jax.custom_jvp
    def loop(constants: Any, leaves: Any) -> Any:
        return jax.lax.while_loop(*bound(constants), leaves)

    def of_known_length(constants: Any, leaves: Any) -> Any:
        test, step = bound(constants)

        @jax.checkpoint  # Only what a turn begins with is kept for the way back.
        def turn(leaves: Any, _: None) -> tuple[Any, None]:
            return jax.lax.cond(test(leaves), step, lambda x: x, leaves), None

        return jax.lax.scan(turn, leaves, length=turns)[0]

    loop.defjvp(lambda primals, tangents: jax.jvp(of_known_length, primals, tangents))
    return jax.tree.unflatten(structure, loop([x.consts for x in traced], leaves))


def repeat(count: Any, at_most: int, body: Callable[[jax.Array, T], T], carry: T) -> T:
    """`lax.fori_loop(0, count, body, carry)`. Under `vmap`, only the index stays unbatched."""
    if uses_accelerator_tricks():
        bundle, plain = Bundle(carry, _CARRIED_MATRIX), body
        body, carry = lambda i, x: bundle.pack(plain(i, bundle.unpack(x))), bundle.pack(carry)
    _, carry = while_at_most(
        at_most,
        lambda loop: loop[0] < count,
        lambda loop: (loop[0] + 1, body(*loop)),
        (jnp.zeros((), jnp.result_type(count)), carry),
    )
    return bundle.unpack(carry) if uses_accelerator_tricks() else carry


def only_if(condition: Any, step: Callable[[Any], Any], carry: Any, *, often: bool = False) -> Any:
    """`step(carry) -> (carry, outputs)` if `condition` holds, and otherwise `carry` and zeros.

    An accelerator always computes a step that is due `often`, and chooses afterwards.
    """
    if condition is True:
        return step(carry)
    if often and uses_accelerator_tricks():
        stepped, outputs = step(carry)
        return jax.tree.map(
            lambda new, old: old if new is old else jnp.where(condition, new, old),
            (stepped, outputs),
            (carry, jax.tree.map(jnp.zeros_like, outputs)),
        )
    traced = jax.jit(step)
    zeros = jax.tree.map(jnp.zeros_like, traced.eval_shape(carry)[1])

    def turn(loop: Any) -> Any:
        return np.False_, traced(loop[1][0])

    start: Any = jnp.asarray(condition, bool), (carry, zeros)
    return while_at_most(1, lambda loop: loop[0], turn, start)[1]


def _strong(x: Any) -> Any:
    """A Python number's type would change in the first turn."""
    return jax.lax.convert_element_type(x, jnp.result_type(x)) if jax.typeof(x).weak_type else x
