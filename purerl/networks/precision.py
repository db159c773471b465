"""Products in bfloat16 that take and give float32, so that nothing around them changes type."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

Product = Callable[..., jax.Array]


def product_in(compute_dtype: str, product: Product = jnp.matmul) -> Product:
    """In bfloat16, the first two arguments of `product` are rounded, and its sums are not."""
    if compute_dtype == "float32":
        return product

    def rounded(a: jax.Array, b: jax.Array, *rest: Any, **named: Any) -> jax.Array:
        @jax.custom_jvp
        def multiply(a: jax.Array, b: jax.Array) -> jax.Array:
            return product(a, b, *rest, **named, preferred_element_type=jnp.float32)

        # JAX's own rule would leave the gradient's products, two of every three, in float32.
        multiply.defjvps(
            lambda da, y, a, b: product(da, b, *rest, **named).astype(y.dtype),
            lambda db, y, a, b: product(a, db, *rest, **named).astype(y.dtype),
        )
        return multiply(a.astype(jnp.bfloat16), b.astype(jnp.bfloat16))

    return rounded
