"""Write a run's TensorBoard log. No background thread is used, so a full disk raises normally."""

import socket
import time
from numbers import Real
from pathlib import Path
from typing import Any

from stable_baselines3.common.logger import KVWriter, filter_excluded_keys
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer import event_file_writer
from tensorboard.summary.writer.record_writer import RecordWriter

from .folder import EVENT_FILES


def is_scalar(value: Any) -> bool:
    """Return whether a logged value is one number, and not text, a histogram or a picture."""
    return isinstance(value, Real) or getattr(value, "ndim", None) == 0


class EventLog(KVWriter):
    """An SB3 log writer that continues a run's TensorBoard log from `steps`.

    TensorBoard discards whatever earlier logs in the folder have after that step.
    """

    def __init__(self, folder: Path, steps: int) -> None:
        # TensorBoard's own writer starts the file, since that is what Weights & Biases watches for.
        now = time.time_ns()
        event_file_writer.EventFileWriter(str(folder), filename_suffix=f".{now}").close()
        # Readers sort the files by name. The default name has a process id, which could misorder
        # two files from the same second.
        name = EVENT_FILES.replace("*", f"{now // 10**9}.{socket.gethostname()}.t{now}")
        self._path = next(folder.glob(f"{EVENT_FILES}.{now}")).rename(folder / name)
        restart = SessionLog(status=SessionLog.START)
        self._append(Event(wall_time=time.time(), step=steps + 1, session_log=restart))

    def write(
        self, key_values: dict[str, Any], key_excluded: dict[str, Any], step: int = 0
    ) -> None:
        """Append the scalars among these values to the log."""
        values = [
            Summary.Value(tag=tag, simple_value=float(value))
            for tag, value in filter_excluded_keys(key_values, key_excluded, "tensorboard").items()
            if is_scalar(value)
        ]
        self._append(Event(wall_time=time.time(), step=step, summary=Summary(value=values)))

    def close(self) -> None:
        pass

    def _append(self, event: Event) -> None:
        """Append one record to the file. An error names the file."""
        try:
            with self._path.open("ab") as file:
                RecordWriter(file).write(event.SerializeToString())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from None
