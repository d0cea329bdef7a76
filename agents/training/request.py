"""What one call of `train` asks for, and how that meets a run that is already there."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ripple_env.core.errors import BadValue

from ..storage.paths import RUN_FILE
from ..storage.resuming import Reuse
from .folder import RunFolder
from .settings import DEFAULT_MINUTES, FINE_TUNING, LOCAL, SIZES, Settings, flag


@dataclass(frozen=True)
class Request:
    flags: dict[str, Any]  # the settings that were given. A spec among them may be an object
    out: Path | None = None
    resume: Path | bool = False  # a folder, or True for the run in `out` if there is one
    overwrite: bool = False
    trust: bool = False
    changed: str | None = None
    optimizer_class: Any = None
    optimizer_kwargs: Mapping[str, Any] | None = None
    command: str = ""

    def settings(self, workers: int = 1) -> Settings:
        """Those of a new run."""
        has_length = self.flags.keys() & {"steps", "minutes"}
        settings = Settings.of(
            self.flags if has_length else {"minutes": DEFAULT_MINUTES, **self.flags}
        )
        return settings.fitted(self.flags, workers=workers)

    def reuse(self, folder: Path) -> Reuse:
        return Reuse.of(folder, bool(self.resume), self.changed)

    def folder_to_resume(self, restarted: bool) -> Path | None:
        """`--resume`'s, or `--out` if this is its run's command. Another run there is refused."""
        if self.resume and self.overwrite:
            raise BadValue("give --resume or --overwrite, not both")
        if isinstance(self.resume, Path):
            if self.out and self.out.resolve() != self.resume.resolve():
                raise BadValue("--resume DIR goes on in its own folder, so it takes no other --out")
            if not (self.resume / RUN_FILE).exists():
                raise BadValue(f"{self.resume} is not a training run: it has no {RUN_FILE}")
            return self.resume
        if (
            not self.out
            or not (folder := RunFolder(self.out)).setup
            or (self.overwrite and not restarted)
        ):
            return None
        if self.resume:
            return self.out
        asked, had = self.settings().by_flag(), folder.recorded().settings.by_flag()
        # A stored run keeps its own value of any default that depends on something, or has changed.
        derived = [
            *SIZES,
            "value_weight",
            *((*FINE_TUNING, "width") if "init" in self.flags else ()),
        ]
        if "encoding" not in self.flags:
            asked["--encoding"] = (
                had["--encoding"] if self.flags.keys() & {"init", "network"} else "features"
            )
        for name in set(derived) - self.flags.keys():
            del asked[flag(name)]
        if other := next((name for name in asked if asked[name] != had[name]), None):
            advice = "use --resume, --overwrite or another --out"
            if self.overwrite:
                advice = "this is a restart, which never overwrites, so start the job afresh"
            raise BadValue(
                f"{self.out} already exists, and its run has {other} {had[other]} where this "
                f"command has {asked[other]}: {advice}"
            )
        return self.out

    def resumed_settings(self, old: Settings, done: Mapping[str, Any], repeated: bool) -> Settings:
        """`--resume DIR --minutes` adds time, unless a restart has `repeated` the last command."""
        asked = self.settings()
        free = (
            self.flags.keys() & {*LOCAL, "evaluate_every"}
            if self.resume
            else {*LOCAL, "evaluate_every"}
        )
        settings = replace(old, **{name: getattr(asked, name) for name in free})
        if not self.resume:
            return settings
        ours, had = asked.by_flag(), old.by_flag()
        for name in had.keys() & map(flag, self.flags.keys() - {"steps", "minutes"}):
            if ours[name] != had[name]:
                raise BadValue(f"cannot resume with {name} {ours[name]}: the run has {had[name]}")
        if asked.minutes is not None and "minutes" in self.flags and not repeated:
            so_far = 0 if self.resume is True else done.get("seconds", 0) / 60
            return replace(settings, minutes=so_far + asked.minutes, steps=None)
        if asked.steps is None or asked.steps == old.steps:
            return settings
        if asked.steps <= done.get("steps", 0):
            raise BadValue(
                f"the run has made {done['steps']} steps: --steps is the total, so give more"
            )
        return replace(settings, minutes=None, steps=asked.steps)
