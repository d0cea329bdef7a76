"""Decide whether a call of `train` continues a saved run, and with which settings."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ripple_env.core.errors import RippleValueError

from ..storage.paths import RUN_FILE
from .folder import RunFolder
from .settings import (
    FIELDS,
    FINE_TUNING,
    PER_MACHINE,
    SAVED_NAMES,
    SIZES,
    Settings,
    first_difference,
)

_MAY_CHANGE = (*PER_MACHINE, "evaluate_every")


def folder_to_resume(requested: Settings, restarted: bool) -> Path | None:
    """Return the folder of the run that this call continues, or None for a new run.

    A folder whose run has other settings is refused, unless it is to be overwritten.
    """
    if requested.resume and requested.overwrite:
        raise RippleValueError("give `resume=` or `overwrite=True`, not both")
    if isinstance(requested.resume, Path):
        if requested.out and requested.out.resolve() != requested.resume.resolve():
            raise RippleValueError(
                "`resume=` continues a run in its own folder, so it takes no other `out=`"
            )
        if not (requested.resume / RUN_FILE).exists():
            raise RippleValueError(
                f"{requested.resume} is not a training run: it has no {RUN_FILE}"
            )
        folder = requested.resume
    elif (
        requested.out and RunFolder(requested.out).setup and (restarted or not requested.overwrite)
    ):
        folder = requested.out
    else:
        return None
    _check_same_run(requested, RunFolder(folder).read_info().settings)
    return folder


def resumed_settings(
    requested: Settings, saved: Settings, meta: Mapping[str, Any], repeated: bool
) -> Settings:
    """Return a saved run's settings, with this call's length, device and options.

    Args:
        requested: This call's settings.
        saved: The saved run's settings.
        meta: Its checkpoint's metadata.
        repeated: Whether a restart has repeated the last command, whose minutes were already added.
    """
    from_call = [name for name in FIELDS if name not in SAVED_NAMES]
    from_call += [name for name in _MAY_CHANGE if name in requested.given or not requested.resume]
    changes = {name: getattr(requested, name) for name in from_call}
    settings = replace(saved, given=requested.given, **changes)
    if not requested.resume:
        return settings
    if requested.minutes is not None and "minutes" in requested.given and not repeated:
        minutes_done = 0 if requested.resume is True else meta.get("seconds", 0) / 60
        return replace(settings, minutes=minutes_done + requested.minutes, steps=None)
    if requested.steps is None or requested.steps == saved.steps:
        return settings
    if requested.steps <= meta.get("steps", 0):
        raise RippleValueError(
            f"the run has made {meta['steps']} steps: `steps=` is the total, so give more"
        )
    return replace(settings, minutes=None, steps=requested.steps)


def _check_same_run(requested: Settings, saved: Settings) -> None:
    """Refuse unless this call's settings match the saved run's.

    With `resume`, only the settings that were given must match. Without it, the defaults must too.
    """
    requested_values, saved_values = requested.identity(), saved.identity()
    requested_values["encoding"] = requested.encoding or "features"
    if requested.resume:
        names = requested.given.keys() - {"steps", "minutes"}
    else:
        # A run keeps its own value of a default that depends on something, or that has changed.
        derived = {*SIZES, "value_weight", "sequence_length"}
        if "init" in requested.given:
            derived |= {*FINE_TUNING, "width", "encoding"}
        if "network" in requested.given:
            derived.add("encoding")
        names = requested_values.keys() - (derived - requested.given.keys())
    name = first_difference(requested_values, saved_values, names)
    if name is None:
        return
    if requested.resume:
        raise RippleValueError(
            f"cannot resume with `{name}={requested_values[name]}`: the run has "
            f"{saved_values[name]}"
        )
    advice = "use `resume=True`, `overwrite=True` or another `out=`"
    if requested.overwrite:
        advice = "this is a restart, which never overwrites, so start the job afresh"
    raise RippleValueError(
        f"{requested.out} already exists, and its run has `{name}={saved_values[name]}` where this "
        f"command has {requested_values[name]}: {advice}"
    )
