"""TensorBoard events, in a folder for each seed.

tensorboardX's own writer needs a thread and an open file for each seed, and hides a full disk.
"""

import struct
import time
from pathlib import Path
from typing import Any

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from purerl.experiment import disk
from purerl.training.pacing import History


class EventFiles:
    """New files, which tell TensorBoard to forget what earlier ones logged after `steps`."""

    def __init__(self, folder: Path, seeds: list[int], steps: int) -> None:
        name = f"events.out.tfevents.{time.time():.6f}"
        self._paths = [folder / "tensorboard" / f"seed_{seed}" / name for seed in seeds]
        restart = _record(step=steps + 1, session_log=SessionLog(status=SessionLog.START))
        for path in self._paths:
            with disk.writing(path):
                path.parent.mkdir(parents=True, exist_ok=True)
            disk.append(path, _record(file_version="brain.Event:2") + restart)

    def append(self, logs: History) -> None:
        metrics = {name: x.tolist() for name, x in logs.metrics.items() if name != "timesteps"}
        for lane, path in enumerate(self._paths):
            records = []
            for point, steps in enumerate(logs.steps.tolist()):
                values = [{"tag": n, "simple_value": x[lane][point]} for n, x in metrics.items()]
                records.append(_record(step=steps, summary=Summary(value=values)))
            disk.append(path, b"".join(records))


def _record(**fields: Any) -> bytes:
    """An event in the TFRecord framing: its length and its bytes, each with a checksum."""
    event = Event(wall_time=time.time(), **fields).SerializeToString()
    parts = struct.pack("<Q", len(event)), event
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
