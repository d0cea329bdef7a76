"""What the leader tells the other workers, who may be on machines without the run's folder."""

import io
import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from .folder import Checkpoint
from .run import Run
from .settings import Settings
from .team import Team


def brief(run: Run) -> None:
    """Send the leader's run to the others, and wait until each has built its own copy."""
    if run.team.size > 1:
        meta, arrays = run.state()
        members: dict[str, Any] = arrays
        np.savez(packed := io.BytesIO(), **members)
        run.team.leaders_bytes(json.dumps([asdict(run.settings), meta]).encode())
        run.team.leaders_bytes(packed.getvalue())
        run.team.gather("ready")


def briefed(team: Team, own_settings: Mapping[str, Any], trust: bool) -> Run:
    """The other side of `brief`. The settings in `own_settings` may differ between machines."""
    settings, meta = json.loads(team.leaders_bytes(b""))
    with np.load(io.BytesIO(team.leaders_bytes(b"")), allow_pickle=False) as arrays:
        checkpoint = Checkpoint.of(meta, arrays)
    run = Run(Path(), replace(Settings(**settings), **own_settings), [], checkpoint, trust, team)
    team.gather("ready")
    return run
