"""What a run tells its user as it goes: its progress, and any trouble that it has contained."""

import contextlib
import sys
import time
import warnings
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from purerl.ops.bad_numbers import KEPT_FACTOR, WILD_FACTOR, is_wild
from purerl.ops.metrics import counts_trouble

_SECONDS_A_LINE = 30.0
_LINE = "{n_fmt}/{total_fmt} steps, {rate_noinv_fmt}, {remaining} left{postfix}"


_DEBUG = "To stop at the first, train under jax.debug_nans(True)."


class Progress:
    """Steps are those of one seed. Call `compiling`, then `begin`, then `show`."""

    def __init__(self, total: int, shown: bool) -> None:
        self._total, self._shown = total, shown
        self._bar: Any = None
        self._is_compiling = False

    def compiling(self) -> None:
        if self._is_compiling or not self._shown:
            return
        self._is_compiling, in_notebook = True, "ipykernel" in sys.modules
        if self._bar is not None:
            self._bar.bar_format = "compiling"
            self._bar.refresh()
        elif in_notebook or sys.stderr.isatty():
            file = sys.stdout if in_notebook else sys.stderr  # Notebooks paint stderr red.
            self._bar = tqdm(
                total=self._total, file=file, bar_format="compiling", dynamic_ncols=True
            )
        else:
            _say("compiling")

    def begin(self, steps: int) -> None:
        """The speed is measured from here."""
        self._is_compiling = False
        self._first_steps = self._printed_steps = steps
        self._began = self._printed_at = time.perf_counter()

    def show(self, steps: int, returns: Any) -> None:
        """`returns` has the latest of each seed."""
        if not self._shown:
            return
        now = time.perf_counter()
        line = tqdm.format_meter(
            steps,
            self._total,
            now - self._began,
            initial=self._first_steps,
            unit=" steps",
            unit_scale=True,
            postfix=describe_returns(returns),
            bar_format=_LINE,
        )
        if self._bar is not None:
            self._bar.n, self._bar.bar_format = steps, "{percentage:3.0f}%|{bar:16}| " + line
            self._bar.refresh()
            return
        is_new_tenth = 10 * steps // self._total > 10 * self._printed_steps // self._total
        if is_new_tenth or now - self._printed_at > _SECONDS_A_LINE:
            self._printed_steps, self._printed_at = steps, now
            _say(line)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _say(line: str) -> None:
    # Ctrl-C also ends a `tee` that reads us, and the run must still be saved.
    with contextlib.suppress(OSError):
        print(line, file=sys.stderr, flush=True)


def describe_returns(returns: np.ndarray | None) -> str | None:
    if returns is None or not (known := returns[~np.isnan(returns)]).size:
        return None
    spread = f" ({known.min():.5g} to {known.max():.5g})" if len(known) > 1 else ""
    return f"return {known.mean():.5g}{spread}"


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
