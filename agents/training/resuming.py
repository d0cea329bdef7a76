"""How a call of `train` meets a run that is already in its folder."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ripple_env.core.errors import RippleValueError

from ..storage.paths import RUN_FILE
from .folder import RunFolder
from .settings import (
    DECLARED,
    FINE_TUNING,
    LOCAL,
    SAVED,
    SIZES,
    Settings,
    first_difference,
    flag,
)

_MAY_CHANGE = (*LOCAL, "evaluate_every")


def folder_to_resume(asked: Settings, restarted: bool) -> Path | None:
    """Return the folder of the run that this call continues, or None for a new run.

    A folder whose run has other settings is refused, unless it is to be overwritten.
    """
    if asked.resume and asked.overwrite:
        raise RippleValueError("give --resume or --overwrite, not both")
    if isinstance(asked.resume, Path):
        if asked.out and asked.out.resolve() != asked.resume.resolve():
            raise RippleValueError(
                "--resume DIR goes on in its own folder, so it takes no other --out"
            )
        if not (asked.resume / RUN_FILE).exists():
            raise RippleValueError(f"{asked.resume} is not a training run: it has no {RUN_FILE}")
        folder = asked.resume
    elif asked.out and RunFolder(asked.out).setup and (restarted or not asked.overwrite):
        folder = asked.out
    else:
        return None
    _check_same_run(asked, RunFolder(folder).recorded().settings)
    return folder


def resumed_settings(
    asked: Settings, saved: Settings, done: Mapping[str, Any], repeated: bool
) -> Settings:
    """Return a saved run's settings, with this call's length, device and options.

    Args:
        asked: This call's settings.
        saved: The run's.
        done: Its checkpoint's metadata.
        repeated: A restart has repeated the last command, whose `--minutes` are added already.
    """
    from_call = [name for name in DECLARED if name not in SAVED]
    from_call += [name for name in _MAY_CHANGE if name in asked.given or not asked.resume]
    changes = {name: getattr(asked, name) for name in from_call}
    settings = replace(saved, given=asked.given, **changes)
    if not asked.resume:
        return settings
    if asked.minutes is not None and "minutes" in asked.given and not repeated:
        so_far = 0 if asked.resume is True else done.get("seconds", 0) / 60
        return replace(settings, minutes=so_far + asked.minutes, steps=None)
    if asked.steps is None or asked.steps == saved.steps:
        return settings
    if asked.steps <= done.get("steps", 0):
        raise RippleValueError(
            f"the run has made {done['steps']} steps: --steps is the total, so give more"
        )
    return replace(settings, minutes=None, steps=asked.steps)


def _check_same_run(asked: Settings, saved: Settings) -> None:
    """With `--resume`, what is given must match the run. Without it, the defaults must too."""
    ours, theirs = asked.identity(), saved.identity()
    ours["encoding"] = asked.encoding or "features"
    if asked.resume:
        names = asked.given.keys() - {"steps", "minutes"}
    else:
        # A run keeps its own value of a default that depends on something, or that has changed.
        derived = {*SIZES, "value_weight", "sequence_length"}
        if "init" in asked.given:
            derived |= {*FINE_TUNING, "width", "encoding"}
        if "network" in asked.given:
            derived.add("encoding")
        names = ours.keys() - (derived - asked.given.keys())
    name = first_difference(ours, theirs, names)
    if name is None:
        return
    if asked.resume:
        raise RippleValueError(
            f"cannot resume with {flag(name)} {ours[name]}: the run has {theirs[name]}"
        )
    advice = "use --resume, --overwrite or another --out"
    if asked.overwrite:
        advice = "this is a restart, which never overwrites, so start the job afresh"
    raise RippleValueError(
        f"{asked.out} already exists, and its run has {flag(name)} {theirs[name]} where this "
        f"command has {ours[name]}: {advice}"
    )
