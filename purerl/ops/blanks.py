"""The value of a metric that has none yet, and what `jax.debug_nans` changes about metrics.

That option stops at any NaN among a compiled program's results. Under it, a blank is minus
infinity until it reaches the host, and any trouble that training has contained becomes a NaN.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core.agent import Metrics


def blank() -> np.float32:
    return np.float32(-np.inf if jax.debug_nans.value else np.nan)


def counts_trouble(name: str) -> bool:
    return name.endswith("_count") and ("skipped_" in name or name == "nonfinite_count")


def with_trouble_exposed(metrics: Metrics) -> Metrics:
    if not jax.debug_nans.value:
        return metrics
    counts = {name: x for name, x in metrics.items() if counts_trouble(name)}
    return metrics | {name: jnp.where(x > 0, np.nan, x) for name, x in counts.items()}


def with_blanks_as_nan(metrics: dict[str, Any]) -> dict[str, Any]:
    """For metrics on the host."""
    if not jax.debug_nans.value:
        return metrics
    return {name: np.where(np.isneginf(x), np.float32(np.nan), x) for name, x in metrics.items()}
