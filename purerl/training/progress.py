"""Progress: one line that updates in a terminal or a notebook, and plain lines elsewhere."""

import contextlib
import sys
import time
from typing import Any

import numpy as np
from tqdm import tqdm

_SECONDS_A_LINE = 30.0
_LINE = "{n_fmt}/{total_fmt} steps, {rate_noinv_fmt}, {remaining} left{postfix}"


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
