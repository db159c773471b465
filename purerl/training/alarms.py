"""Saying aloud what a run has contained, and would otherwise only have counted."""

import warnings
from typing import Any

import jax
import numpy as np

from purerl.ops.blanks import counts_trouble
from purerl.ops.wild_rewards import KEPT_FACTOR, WILD_FACTOR, is_wild

_DEBUG = "To stop at the first, train under jax.debug_nans(True)."


class Alarms:
    """Each is raised once in a run."""

    def __init__(self) -> None:
        self._raised: set[str] = set()

    def check(self, metrics: dict[str, Any]) -> None:
        """The metrics are on the host, in arrays of one shape."""
        spoilt = []
        for name, values in metrics.items():
            if counts_trouble(name) or name == "outside_space_count":
                is_bad = ~(values == 0)
            else:
                is_bad = ~np.isfinite(values) & (name.endswith("loss") and "env/" not in name)
            if is_bad.any():
                steps = int(np.min(metrics["timesteps"][is_bad]))
                spoilt.append((name, f"By step {steps:,}, {_trouble(name)} ({name})."))
        if spoilt and jax.debug_nans.value:
            raise FloatingPointError(" ".join(text for _, text in spoilt))
        # A skipped step also spoils its loss, which is no further news.
        counted = [pair for pair in spoilt if pair[0].endswith("_count")]
        for name, text in counted or spoilt[:1]:
            if name not in self._raised:
                self._raised.add(name)
                warnings.warn(f"{text} {_advice(name)}", RuntimeWarning, stacklevel=4)


def check_largest_rewards(largest: np.ndarray) -> None:
    """`largest` is `[..., 2]`, from the end of one or more runs."""
    for first, second in np.reshape(largest, (-1, 2)):
        if is_wild(first, second):
            warnings.warn(
                f"One reward had the size {first:.3g}, over {WILD_FACTOR:,} times any other's, and "
                f"was learned from as {KEPT_FACTOR * second:.3g}. If it is a glitch, mend the "
                "environment; if not, train until it is paid again.",
                RuntimeWarning,
                stacklevel=4,
            )
            return


def _trouble(name: str) -> str:
    if name == "outside_space_count":
        return "the environment has given a category that its observation_space lacks"
    if name == "nonfinite_count":
        return "the environment has given an observation or a reward that is NaN or infinite"
    if name.endswith("_count"):
        return "a gradient has been NaN or infinite, and its step was skipped"
    return "a loss has been NaN or infinite"


def _advice(name: str) -> str:
    if name == "outside_space_count":
        return "The networks cannot tell such categories apart; declare the whole space."
    if name == "nonfinite_count":
        return f"Such transitions are left out of learning. {_DEBUG}"
    return f"Check the loss and the networks, or lower learning_rate. {_DEBUG}"
