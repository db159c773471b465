"""Loops that stop early, and that `jax.grad` can still go through.

A `lax.while_loop` works in place, where a `lax.cond` in a scan would copy the replay at each turn.
It has no reverse derivative, so under differentiation alone it becomes that scan.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from purerl.fast.switch import is_eager

T = TypeVar("T")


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


def repeat(count: jax.Array, at_most: int, body: Callable[[jax.Array, T], T], carry: T) -> T:
    """`lax.fori_loop(0, count, body, carry)`."""
    return while_at_most(
        at_most,
        lambda loop: loop[0] < count,
        lambda loop: (loop[0] + 1, body(*loop)),
        (jnp.zeros_like(count), carry),
    )[1]


def only_if(
    condition: Any, step: Callable[[Any], Any], carry: Any, *, often: bool = False
) -> tuple[Any, Any]:
    """`step(carry) -> (carry, outputs)` if `condition` holds, and otherwise `carry` and zeros."""
    if condition is True:
        return step(carry)
    traced = jax.jit(step)
    zeros = jax.tree.map(jnp.zeros_like, traced.eval_shape(carry)[1])
    return repeat(jnp.int32(condition), 1, lambda _, loop: traced(loop[0]), (carry, zeros))


def _strong(x: Any) -> Any:
    """A Python number's type would change in the first turn."""
    return jax.lax.convert_element_type(x, jnp.result_type(x)) if jax.typeof(x).weak_type else x
