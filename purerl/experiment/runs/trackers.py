"""Copying a run's logs to Weights & Biases or MLflow. The run's folder stays the record."""

import hashlib
import importlib.util
import json
import math
import os
import queue
import re
import threading
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from purerl.core import checks
from purerl.training.driver import History

_PROJECT, _SECONDS_OF_SILENCE = "purerl", 60
_MOST_PARAMS, _LONGEST_PARAM = 100, 6000  # MLflow's limits, in a call and in characters.


class WandbRun:
    """`last_step` is the last that it holds from before."""

    def __init__(self, id: str, group: str, name: str, config: dict[str, Any]) -> None:
        import wandb

        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", _PROJECT),
            id=id,
            group=group,
            name=name,
            resume="allow",
            reinit="create_new",
            settings=wandb.Settings(console="off"),
        )
        self._run.config.update(config, allow_val_change=True)
        self.last_step = self._run.step - 1

    def log(self, step: int, metrics: dict[str, float]) -> None:
        self._run.log(metrics, step=step, commit=True)

    def finish(self, has_failed: bool) -> None:
        self._run.finish(int(has_failed))


class MlflowRun:
    def __init__(self, id: str, group: str, name: str, config: dict[str, Any]) -> None:
        import mlflow

        self._client, self._entities = (client := mlflow.MlflowClient()), mlflow.entities
        title = os.environ.get("MLFLOW_EXPERIMENT_NAME", _PROJECT)
        known = client.get_experiment_by_name(title)
        experiment = known.experiment_id if known else client.create_experiment(title)
        found = client.search_runs([experiment], f"tags.purerl_id = '{id}'")
        tags = {"purerl_id": id, "group": group}
        run = found[0] if found else client.create_run(experiment, tags=tags, run_name=name)
        self._id, self.last_step = run.info.run_id, run.data.metrics.get("timesteps", -1)
        client.update_run(self._id, "RUNNING")
        params = [  # A parameter cannot change, so a run that is made longer keeps its first.
            self._entities.Param(key, (x if isinstance(x, str) else json.dumps(x))[:_LONGEST_PARAM])
            for key, x in config.items()
            if key not in run.data.params
        ]
        for start in range(0, len(params), _MOST_PARAMS):
            client.log_batch(self._id, params=params[start : start + _MOST_PARAMS])

    def log(self, step: int, metrics: dict[str, float]) -> None:
        now = int(1000 * time.time())
        named = {re.sub(r"[^\w\-. /]", "_", name): x for name, x in metrics.items()}
        self._client.log_batch(
            self._id, [self._entities.Metric(*x, now, step) for x in named.items()]
        )

    def finish(self, has_failed: bool) -> None:
        self._client.set_terminated(self._id, "FAILED" if has_failed else "FINISHED")


TRACKERS: dict[str, Callable[..., Any]] = {"mlflow": MlflowRun, "wandb": WandbRun}


def checked_trackers(track: Any) -> tuple[str, ...]:
    if track is None:
        return ()
    names = checks.one_or_more("track", track, checks.one_of(*TRACKERS))
    for name in names:
        if importlib.util.find_spec(name) is None:
            raise ValueError(
                f"track has {name!r}, which is not installed; run `pip install {name}`."
            )
    return tuple(dict.fromkeys(names))


class Tracker:
    """A run for each seed in one service. It works on a thread, beside the training.

    After its first error it warns, and sends no more. Resuming sends what the service lacks.
    """

    def __init__(self, service: str, folder: Path, manifest: dict[str, Any]) -> None:
        self._service, self._folder = service, folder
        self._runs: list[Any] = []
        self._work: queue.SimpleQueue[History | bool] = queue.SimpleQueue()
        self._error: Exception | None = None
        self._sent, self._has_warned = 0, False
        # Not an executor's thread, for which a service that hangs would keep Python from ending.
        self._thread = threading.Thread(target=self._serve, args=[manifest], daemon=True)
        self._thread.start()

    def log(self, logs: History) -> None:
        self._work.put(logs)
        self._warn()

    def finish(self, has_failed: bool = False) -> None:
        """It waits for as long as the service takes what is left, so save the run first."""
        self._work.put(has_failed)
        before = None
        while self._thread.is_alive() and before != self._sent:
            before = self._sent
            self._thread.join(_SECONDS_OF_SILENCE)
        if self._thread.is_alive():
            self._error = self._error or TimeoutError(f"no answer in {_SECONDS_OF_SILENCE} s")
        self._warn()

    def _serve(self, manifest: dict[str, Any]) -> None:
        self._attempt(self._open, manifest)
        while isinstance(work := self._work.get(), History):
            if not self._error:
                self._attempt(self._log, work)
        for run in self._runs:
            self._attempt(run.finish, work)

    def _attempt(self, call: Callable[[Any], None], argument: Any) -> None:
        try:
            call(argument)
        except Exception as error:
            self._error = self._error or error
        self._sent += 1

    def _open(self, manifest: dict[str, Any]) -> None:
        folder = self._folder.resolve()
        group = (folder.parent if re.fullmatch(r"seed_\d+", folder.name) else folder).name
        # A run that began in format 1 has no id.
        run = manifest.get("run") or hashlib.sha256(os.fsencode(folder)).hexdigest()[:32]
        for seed in manifest["seeds"]:
            names, config = (f"{run}-{seed}", group, f"{group}, seed {seed}"), manifest["config"]
            self._runs.append(TRACKERS[self._service](*names, config | {"seed": seed}))
            self._sent += 1

    def _log(self, logs: History) -> None:
        for lane, run in enumerate(self._runs):
            for point, step in enumerate(logs.steps.tolist()):
                values = {name: float(x[lane, point]) for name, x in logs.metrics.items()}
                if step > run.last_step:
                    known = {name: x for name, x in values.items() if not math.isnan(x)}
                    run.log(step, known | {"timesteps": step})
                    self._sent += 1

    def _warn(self) -> None:
        if self._error and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{self._service} has failed, with {self._error!r}. {self._folder} still gets all "
                "logs and checkpoints; to send them later, resume the run with the same tracker.",
                stacklevel=1,
            )
