"""Target networks."""

from typing import Any

import chex
import jax


def polyak(target: Any, online: Any, tau: chex.Numeric) -> Any:
    """`tau * online + (1 - tau) * target`, in a form that leaves an equal pair exactly equal."""
    return jax.tree.map(
        lambda old, new: (old + tau * (new - old)).astype(old.dtype), target, online
    )
