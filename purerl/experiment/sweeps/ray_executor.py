"""A Ray cluster as an executor for sweeps."""

import os
import socket
from collections.abc import Callable
from typing import Any

from purerl.core import checks
from purerl.core.config import Config

_SECONDS_TO_CONNECT = 10


class RayExecutor:
    """Runs each call as a Ray task, which Ray starts again if its worker is lost.

    Args:
        address: Of a running cluster's head, as "HOST:PORT", or "auto" on one of its nodes. It is
            not read if `ray.init` has made a connection. No cluster is started.
        options: Ray's, for each task, such as `num_cpus=4` or `num_gpus=1`. On a cluster with
            GPUs, a task gets its config's `num_devices` by default.
    """

    def __init__(self, address: str | None = None, **options: Any) -> None:
        try:
            import ray
        except ImportError:
            raise ValueError('Ray is not installed; run pip install "purerl[ray]".') from None
        if address is not None and not ray.is_initialized():
            _check_address(address)
            ray.init(address)
        if not ray.is_initialized():
            raise ValueError("address is None; give the head's HOST:PORT, or call ray.init first.")
        self._ray = ray
        self._chooses_gpus = "num_gpus" not in options and "GPU" in ray.cluster_resources()
        # A worker is kept for its compiled programs, but would also keep its first task's GPUs.
        has_gpus = self._chooses_gpus or bool(options.get("num_gpus"))
        self._call = ray.remote(**{"max_calls": int(has_gpus)} | options)(_call)

    def submit(self, function: Callable[..., Any], *args: Any) -> "_Task":
        gpus = max((x.num_devices for x in args if isinstance(x, Config)), default=1)
        call = self._call.options(num_gpus=gpus) if self._chooses_gpus else self._call
        return _Task(self._ray, call.remote(function, *args))


class _Task:
    def __init__(self, ray: Any, reference: Any) -> None:
        self._ray, self._reference = ray, reference

    def done(self) -> bool:
        return bool(self._ray.wait([self._reference], timeout=0, fetch_local=False)[0])

    def result(self) -> Any:
        return self._ray.get(self._reference)

    def cancel(self) -> None:
        self._ray.cancel(self._reference)


def _call(function: Callable[..., Any], *args: Any) -> Any:
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    # In the environment, which outlasts a function that Ray sends anew.
    if (first := os.environ.setdefault("PURERL_FIRST_GPUS", gpus)) != gpus:
        raise RuntimeError(
            f"Ray gives this task the GPUs {gpus!r}, in a worker that began with {first!r} and "
            "cannot change them; pass max_calls=1 to RayExecutor."
        )
    return function(*args)


def _check_address(address: Any) -> None:
    """Ray itself tries a wrong one for many minutes."""
    if address == "auto":
        return
    if (parts := checks.host_and_port(str(address).removeprefix("ray://"))) is None:
        raise ValueError(f"address is {address!r}; give the head's HOST:PORT, or 'auto'.")
    host, port = parts
    try:
        socket.create_connection((host.strip("[]"), port), _SECONDS_TO_CONNECT).close()
    except OSError as error:
        raise ConnectionError(
            f"No Ray cluster answers at {address}: {error}. Start one with `ray start --head`."
        ) from None
