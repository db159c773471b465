"""Closing Isaac Lab's app with the job's status. Isaac Sim ends the process as it closes."""

import atexit
import contextlib
import ctypes
import sys
import threading
from typing import Any

_MONITOR = 4  # An id in `sys.monitoring` that no kind of tool has reserved.
_unwound: list[BaseException] = []


class App:
    """What was launched for a task, and is closed after it or as Python exits."""

    def __init__(self, launched: contextlib.ExitStack) -> None:
        self._launched = launched
        atexit.register(self.close)
        if "omni.kit.app" in sys.modules:
            watch_for_exit()

    def close(self) -> None:
        atexit.unregister(self.close)
        error = sys.exception()
        if not threading.main_thread().is_alive() and (error := exit_in_progress()) is None:
            # Python may be exiting with a status that it does not tell, so the app must stay open,
            # even as the interpreter frees its objects.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._launched.pop_all()))
        flush_output()
        self._launched.__exit__(error and type(error), error, error and error.__traceback__)  # type: ignore[arg-type]


def exit_in_progress() -> SystemExit | None:
    """In an exit hook. Python has shown any error by then, so only its status is left to give."""
    if (error := getattr(sys, "last_value", None)) is not None:
        return SystemExit(130 if isinstance(error, KeyboardInterrupt) else 1)
    return next((error for error in _unwound if isinstance(error, SystemExit)), None)


def watch_for_exit() -> None:
    """Python keeps no record of a `sys.exit`, for which Isaac Sim's hook would give status 0."""

    def note(code: Any, offset: int, error: BaseException) -> None:
        is_outermost = sys._getframe(1).f_back is None
        if is_outermost and threading.current_thread() is threading.main_thread():
            _unwound[:] = [error]

    monitoring: Any = getattr(sys, "monitoring", None)  # From 3.12, which Isaac Sim needs.
    if monitoring and monitoring.get_tool(_MONITOR) is None:
        monitoring.use_tool_id(_MONITOR, "purerl")
        monitoring.register_callback(_MONITOR, monitoring.events.PY_UNWIND, note)
        monitoring.set_events(_MONITOR, monitoring.events.PY_UNWIND)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
