"""Putting off SIGINT and SIGTERM until the run has been saved."""

import signal
import threading
from typing import Any, Self

from purerl.training.processes import Team


class DeferredSignals:
    """Within a `with`, a first signal is only noted, and raised at the end. A second acts at once.

    Attributes:
        received: The signal's number, or None.
    """

    def __enter__(self) -> Self:
        self.received: int | None = None
        # Only the main thread gets signals.
        in_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
        self._earlier = {number: signal.signal(number, self._note) for number in numbers}
        return self

    def __exit__(self, error_type: Any, *_: object) -> None:
        self._put_back()
        if self.received is not None and error_type is None:
            is_interrupt = self.received == signal.SIGINT
            raise KeyboardInterrupt if is_interrupt else SystemExit(128 + self.received)

    def in_any_process(self, team: Team) -> bool:
        """Whether there has been one. If so, it will be raised in all."""
        if number := team.highest(self.received or 0):
            self.received = number
        return bool(number)

    def _note(self, number: int, frame: Any) -> None:
        self.received = number
        self._put_back()

    def _put_back(self) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
