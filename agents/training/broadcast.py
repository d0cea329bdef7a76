"""What the leader tells the other workers, who may be on machines without the run's folder."""

import io
import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from .folder import Checkpoint, Recorded
from .group import ProcessGroup
from .run import Run
from .settings import Settings
from .start import Named


def send_run(run: Run) -> None:
    """Send the leader's run to the others, and wait until each has built its own copy."""
    if run.group.size > 1:
        meta, arrays = run.state()
        members: dict[str, Any] = arrays
        np.savez(packed := io.BytesIO(), **members)
        run.group.broadcast_bytes(json.dumps([asdict(run.settings), meta]).encode())
        run.group.broadcast_bytes(packed.getvalue())
        run.group.all_gather("ready")


def receive_run(group: ProcessGroup, own_settings: Mapping[str, Any], named: Named) -> Run:
    """The other side of `send_run`. The settings in `own_settings` may differ between machines."""
    settings, meta = json.loads(group.broadcast_bytes(b""))
    with np.load(io.BytesIO(group.broadcast_bytes(b"")), allow_pickle=False) as arrays:
        checkpoint = Checkpoint.of(meta, arrays)
    recorded = Recorded(replace(Settings(**settings), **own_settings), [], group.size, None)
    run = Run(Path(), recorded, named._replace(init=None), checkpoint, group)
    group.all_gather("ready")
    return run
