"""A tanh that is quicker on a CPU than XLA's, and as exact."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

# A minimax fit of tanh(x) = x P(x^2) / Q(x^2), highest power first. Beyond it, float32 has only 1.
_FITTED_UP_TO = 7.9
_P = (1.54896358e-08, 2.20669431e-05, 0.0035816433, 0.134528587, 1.0)
_Q = (8.62371945e-07, 0.000342798428, 0.0262023387, 0.467861885, 1.0)


def tanh(x: jax.Array) -> jax.Array:
    """`jnp.tanh`, within 5e-7."""
    return _rational(x) if jax.default_backend() == "cpu" and x.dtype == "float32" else jnp.tanh(x)


@jax.custom_jvp
@jax.jit
def _rational(x: jax.Array) -> jax.Array:
    x = jnp.clip(x, -_FITTED_UP_TO, _FITTED_UP_TO)
    return x * _polynomial(_P, x * x) / _polynomial(_Q, x * x)


def _polynomial(coefficients: tuple[Any, ...], x: jax.Array) -> jax.Array:
    return functools.reduce(lambda total, coefficient: total * x + coefficient, coefficients)


_rational.defjvps(lambda dx, y, x: dx * (1 - y * y))
