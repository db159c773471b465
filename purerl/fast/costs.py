"""What a reset will cost, judged from its traced program."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core as jex

from purerl.fast.packing import size_in_bytes
from purerl.fast.switch import uses_accelerator_tricks

# A loop of unknown length is taken to turn this often.
_TURNS = 8
# MinAtar's resets have up to 1,100 operations, and a physics engine's 6,000 or more.
_DEAR_OPERATIONS, _DEAR_BYTES = 2_000, 512


def is_worth_skipping(reset: Callable[[jax.Array], Any], key: jax.Array, state: Any) -> bool:
    """Whether a reset costs more than asking if it is due, for which an accelerator must wait."""
    if size_in_bytes(state) >= _DEAR_BYTES and not uses_accelerator_tricks():
        return True
    with jax.disable_jit(False):  # Otherwise every loop would be unrolled.
        return _operations(jax.make_jaxpr(reset)(key).jaxpr) >= _DEAR_OPERATIONS


def _operations(jaxpr: jex.Jaxpr) -> int:
    """Those that one call runs. On an accelerator, some tens of them make a kernel."""

    def of(equation: jex.JaxprEqn) -> int:
        inner = sum(map(_operations, jex.jaxprs_in_params(equation.params)))
        turns = {"scan": equation.params.get("length", 1), "while": _TURNS}
        return turns.get(equation.primitive.name, 1) * inner or 1

    return sum(map(of, jaxpr.eqns))
