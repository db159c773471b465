"""Keeping a failed save to the one error that it raises.

Each thread of orbax also logs that error, and each write that was under way then finds its event
loop closed. Some of both come after the save has returned.
"""

import contextlib
import logging
import sys
from collections.abc import Iterator
from typing import Any

from purerl.experiment.disk import PARTIAL


@contextlib.contextmanager
def without_tracebacks() -> Iterator[None]:
    def is_not_of_orbax(record: logging.LogRecord) -> bool:
        return not (record.exc_info and "orbax" in record.pathname)

    def hook(unraisable: Any) -> None:
        is_late_write = unraisable.object is None and "loop is closed" in str(unraisable.exc_value)
        if not is_late_write:
            earlier_hook(unraisable)

    for name in ("absl", "asyncio"):
        logging.getLogger(name).addFilter(_is_of_another_write)
    logging.getLogger("absl").addFilter(is_not_of_orbax)
    earlier_hook, sys.unraisablehook = sys.unraisablehook, hook
    try:
        yield
        sys.unraisablehook = earlier_hook  # After a failure it stays, for the late ones.
    finally:
        logging.getLogger("absl").removeFilter(is_not_of_orbax)


def _is_of_another_write(record: logging.LogRecord) -> bool:
    return not (record.exc_info and PARTIAL in f"{record.getMessage()} {record.exc_info[1]}")
