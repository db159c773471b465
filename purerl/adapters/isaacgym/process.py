"""Starting the worker, asking it, and reporting its death."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from purerl.adapters.isaacgym.wire import receive, send

_LAST_BYTES, _SECONDS_TO_EXIT = 4_000, 10


class WorkerProcess:
    def __init__(self, python: str) -> None:
        self._python, self._output = python, tempfile.TemporaryFile()  # noqa: SIM115
        (their_requests, requests), (answers, their_answers) = os.pipe(), os.pipe()
        self._requests, self._answers = os.fdopen(requests, "wb"), os.fdopen(answers, "rb")
        theirs = their_requests, their_answers
        try:
            self._process = subprocess.Popen(
                [python, "-u", Path(__file__).with_name("worker.py"), *map(str, theirs)],
                env=_activated(Path(python).absolute().parent),
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                pass_fds=theirs,
                start_new_session=True,  # Ctrl-C must not end it before the run is saved.
            )
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        self._is_awaited = False

    def ask(self, request: str, **arguments: Any) -> dict[str, Any]:
        if self._is_awaited or self._requests.closed:
            self.close()
            raise ChildProcessError("The Isaac Gym worker was closed or interrupted; make another.")
        self._is_awaited = True
        try:
            send(self._requests, request=request, **arguments)
            answer = receive(self._answers)
        except (EOFError, BrokenPipeError):
            self._stop()
            self._output.seek(max(self._output.seek(0, os.SEEK_END) - _LAST_BYTES, 0))
            last_output = self._output.read().decode(errors="replace").strip()
            self.close()
            raise ChildProcessError(
                f"The Isaac Gym worker, run by {self._python}, ended with status "
                f"{self._process.returncode}. That Python needs isaacgym and isaacgymenvs. "
                f"Its last output:\n{last_output}"
            ) from None
        self._is_awaited = False
        return answer

    def close(self) -> None:
        self._stop()
        self._output.close()

    def _stop(self) -> None:
        """The worker ends when its requests do."""
        with contextlib.suppress(BrokenPipeError):
            self._requests.close()
        self._answers.close()
        try:
            self._process.wait(_SECONDS_TO_EXIT)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def _activated(programs: Path) -> dict[str, str]:
    """Isaac Gym needs the `ninja` and the `libpython` of its interpreter's own environment."""
    first = {"PATH": programs, "LD_LIBRARY_PATH": programs.parent / "lib"}
    return dict(os.environ) | {
        name: os.pathsep.join(filter(None, [str(folder), os.environ.get(name)]))
        for name, folder in first.items()
    }
