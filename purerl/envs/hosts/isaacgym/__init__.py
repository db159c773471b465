"""Isaac Gym preview 4, which needs Python 3.8 and so runs in a worker process."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from purerl.core import checks
from purerl.core.env import HostEnv, TimeStep
from purerl.core.rollout import NO_REPLAY, RESET_ONLY
from purerl.core.spaces import Box
from purerl.envs.hosts import spaces
from purerl.envs.hosts.infos import TaskLog, motion_extras, motion_spec
from purerl.envs.hosts.isaacgym.wire import receive, send
from purerl.envs.hosts.launching import chosen_device, share_gpu
from purerl.envs.suites.options import check_options, keywords

# Not an option, since options are stored in run folders, and a file must not choose a program.
_PYTHON = "PURERL_ISAACGYM_PYTHON"


_LAST_BYTES, _SECONDS_TO_EXIT = 4_000, 10


def from_name(name: str, options: Mapping[str, Any]) -> HostEnv:
    check_options(f"isaacgym/{name}", options, keywords(IsaacGymEnv, skip=1))
    return IsaacGymEnv(name, **options)


class IsaacGymEnv(HostEnv):
    def __init__(
        self,
        task: str,
        num_envs: int = 1,
        device: str = "cuda:0",
        headless: bool = True,
        seed: int = 0,
        action_bounds: Any = None,
    ) -> None:
        self.num_envs, seed = checks.count("num_envs", num_envs), checks.whole(0)("seed", seed)
        bounds = None if action_bounds is None else spaces.check_bounds(action_bounds)
        if not task.isidentifier():  # Hydra would read more into it.
            raise ValueError(f"Isaac Gym has no task {task!r}; use a name such as 'Ant'.")
        if (python := shutil.which(os.environ.get(_PYTHON, ""))) is None:
            raise ValueError(
                f"{_PYTHON} is {os.environ.get(_PYTHON)!r}; set it to a Python 3.8 in which you "
                "have installed Isaac Gym preview 4, from NVIDIA's site, and IsaacGymEnvs."
            )
        share_gpu(device := chosen_device(device))

        self._worker, self._log = WorkerProcess(python), TaskLog()
        found = self._worker.ask(
            "launch", task=task, num_envs=self.num_envs, device=device, headless=headless, seed=seed
        )
        self._groups = groups = found["groups"]
        self.observation_space = {name: Box(-np.inf, np.inf, groups[name]) for name in groups}
        self.obs_groups = {"actor": "obs", "critic": "states" if "states" in groups else "obs"}
        low, high = bounds or (-found["clip"], found["clip"])
        self.action_space = Box(low, high, found["actions"])
        if found["features"]:
            self.extras = motion_spec(found["features"])

    def reset(self, seed: int) -> Any:
        return self._worker.ask("reset", seed=seed)

    def step(self, action: jax.Array) -> tuple[Any, TimeStep]:
        answer = self._worker.ask("step", action=np.asarray(action, np.float32))
        final = {name: answer[f"final_{name}"] for name in self._groups}
        following = {name: answer.get(name, final[name]) for name in self._groups}
        self._log.add(answer["log"])
        terminated, extras = answer["terminated"], {RESET_ONLY: answer["reset_only"]}
        if self.extras:
            extras |= motion_extras(answer["features"], ~answer["reset_only"])
        truncated = answer["ended"] & ~terminated
        if answer["lacks_final"]:
            extras[NO_REPLAY] = truncated
        metrics = dict(zip(answer["metric_names"], answer["metrics"], strict=True))
        outcome = answer["reward"], terminated, truncated
        return following, TimeStep(final, *outcome, extras, metrics=metrics)

    def set_step_count(self, steps: int) -> None:
        self._worker.ask("set_step_count", steps=steps)

    def metrics(self) -> Mapping[str, float]:
        return self._log.report()

    def demonstrations(self, key: jax.Array, n: int) -> jax.Array:
        """`n` reference motions of an AMP task, laid out as its features are."""
        if not self.extras:
            raise ValueError("This task has no reference motions; use an AMP task.")
        seed, count = int(jax.random.bits(key, dtype=np.uint32)), checks.count("n", n)
        return jax.device_put(self._worker.ask("demonstrations", seed=seed, count=count)["motions"])

    def close(self) -> None:
        self._worker.close()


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
