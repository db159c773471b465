"""Claiming the folder of a run or a sweep, so that nothing else writes to it or is lost in it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock
import jax

from purerl.experiment import disk
from purerl.experiment.folders import RUN, SWEEP
from purerl.training.processes import are_several

_LOCK = ".lock"


@contextlib.contextmanager
def claimed(folder: Path, manifest: str) -> Iterator[None]:
    """Keeps other processes out. The folder must be empty or have this manifest."""
    if are_several() and jax.process_index():  # Orbax would save no arrays, and say nothing.
        raise ValueError(
            f"Only process 0 of jax.distributed can write {folder}; set num_devices above 1 for "
            "one joint run, or start separate runs without jax.distributed."
        )
    if _is_occupied(folder) and not (folder / manifest).exists():
        kind = manifest.removesuffix(".json")
        raise FileExistsError(f"{folder} exists and is not a {kind}; choose a new or empty folder.")
    lock = filelock.FileLock(folder / _LOCK, blocking=False)
    with disk.writing(folder), contextlib.suppress(filelock.Timeout):
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    if not lock.is_locked:
        raise BlockingIOError(
            f"{folder} is in use by another process; wait for it, or choose another folder."
        )
    try:
        yield
    finally:
        lock.release()


def _is_occupied(folder: Path) -> bool:
    """What a process leaves if it dies before writing its manifest does not count."""
    leftovers = (_LOCK, RUN + disk.PARTIAL, SWEEP + disk.PARTIAL)
    return folder.is_file() or any(path.name not in leftovers for path in folder.glob("*"))
