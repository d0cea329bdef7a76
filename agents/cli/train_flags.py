"""The flags of `ripple-train`, and how they meet the settings of a run that is already there."""

import argparse
from dataclasses import replace
from typing import Any

from ..training.settings import (
    ENVS,
    FINE_TUNING,
    LOCAL,
    MOST_AUTOMATIC_WORKERS,
    MOST_WORKERS,
    TUNABLES,
    Settings,
    flag,
)
from .common import RULE_FLAGS, BadFlag, Parser, given, path

DEFAULT_MINUTES = 2.0
_PLAIN = (
    "players",
    "seed",
    "opponent",
    "init",
    "network",
    "encoding",
    "env",
    "device",
    *(each.name for each in TUNABLES),
)


def _workers(text: str) -> int | str:
    if text != "auto" and not (text.isdecimal() and 1 <= int(text) <= MOST_WORKERS):
        raise argparse.ArgumentTypeError(f"give 1 to {MOST_WORKERS}, or auto, not {text!r}")
    return text if text == "auto" else int(text)


def flags_parser(description: str) -> Parser:
    parser = Parser(description=description)
    length = parser.add_mutually_exclusive_group()
    length.add_argument(
        "--minutes", type=float, help="how long to train (2); with --resume, how much longer"
    )
    length.add_argument(
        "--steps", type=int, help="or the learner's steps in all, which repeats exactly"
    )
    parser.add_argument(
        "--out",
        type=path,
        metavar="DIR",
        help="the run's folder (runs/DATE-TIME); repeat the command to carry on",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the run that is in --out")
    parser.add_argument("--resume", type=path, metavar="DIR", help="carry on with this run")
    parser.add_argument("--seed", type=int, help="(0)")
    parser.add_argument(
        "--opponent", metavar="SPEC", help="a fixed opponent, in place of the league"
    )
    parser.add_argument(
        "--network", metavar="SPEC", help="train your own torch module: file.py:Net or module:Net"
    )
    parser.add_argument(
        "--encoding", help="which of our networks to train: features (the default), or onehot"
    )
    parser.add_argument("--init", metavar="SPEC", help="start from this network's weights")
    parser.add_argument("--env", choices=ENVS, help="aec goes through PettingZoo, slowly")
    parser.add_argument("--device", help="for torch: cpu (the default), cuda, mps or auto")
    parser.add_argument(
        "--workers",
        type=_workers,
        metavar="N",
        help="processes on this machine (1, or as many as a resumed run had), "
        f"or auto: one a core, up to {MOST_AUTOMATIC_WORKERS}",
    )
    parser.add_argument(
        "--rendezvous-timeout",
        type=float,
        default=60,
        metavar="SECONDS",
        help="how long to wait for the other workers at the start (60)",
    )
    parser.add_trust_flag()
    parser.add_changed_flag()
    parser.add_rule_flags(nargs="+", help="2 to 6 (2); several share out the games")
    tuning = parser.add_argument_group("tuning")
    for each in TUNABLES:
        with_init = f"; with --init, {FINE_TUNING[each.name]}" if each.name in FINE_TUNING else ""
        meaning = f"{each.metadata['help']} ({each.default}{with_init})"
        tuning.add_argument(flag(each.name), type=each.type, metavar="N", help=meaning)
    return parser


def settings_from(options: argparse.Namespace) -> Settings:
    rules = given(options, list(RULE_FLAGS))
    minutes = (
        DEFAULT_MINUTES if options.minutes is None and options.steps is None else options.minutes
    )
    chosen: dict[str, Any] = (FINE_TUNING if options.init else {}) | given(options, _PLAIN)
    settings = Settings(rules, minutes=minutes, steps=options.steps, **chosen)
    return settings.with_every_rule()


def resumed_settings(
    options: argparse.Namespace, old: Settings, done: dict[str, Any], repeated: bool
) -> Settings:
    """For `--resume`. A restart that has `repeated` the last command adds no more minutes."""
    if options.overwrite or (options.out and options.out.resolve() != options.resume.resolve()):
        raise BadFlag("--resume carries on in its own folder, so it takes no --out or --overwrite")
    asked, had = settings_from(options).by_flag(), old.by_flag()
    for name in had.keys() & map(flag, given(options, [*_PLAIN, *RULE_FLAGS])):
        if asked[name] != had[name]:
            raise BadFlag(f"cannot resume with {name} {asked[name]}: the run has {had[name]}")
    settings = replace(old, **given(options, LOCAL))
    if options.minutes is not None and not repeated:
        return replace(settings, minutes=done.get("seconds", 0) / 60 + options.minutes, steps=None)
    if options.steps in (None, old.steps):
        return settings
    if options.steps <= done.get("steps", 0):
        raise BadFlag(f"the run has made {done['steps']} steps: --steps is the total, so give more")
    return replace(settings, minutes=None, steps=options.steps)


def repeats_a_run(options: argparse.Namespace, restarted: bool) -> bool:
    """Is this the command of the run in --out? Another run there is refused, or overwritten."""
    from ..training import folder as files

    if not (options.out and files.holds_run(options.out)) or (options.overwrite and not restarted):
        return False
    asked, had = settings_from(options).by_flag(), files.read_run(options.out).settings.by_flag()
    if options.init and options.width is None:
        del asked["--width"]  # it comes from that network
    for name in FINE_TUNING if options.init else ():  # Ripple 0.3 had the usual defaults there too
        if getattr(options, name) is None and had[flag(name)] == getattr(Settings, name):
            del asked[flag(name)]
    if options.encoding is None:
        asked["--encoding"] = had["--encoding"] if options.init or options.network else "features"
    if other := next((name for name in asked if asked[name] != had[name]), None):
        advice = "use --resume, --overwrite or another --out"
        if options.overwrite:
            advice = "this is a restart, which never overwrites, so start the job afresh"
        raise BadFlag(
            f"{options.out} already exists, and its run has {other} {had[other]} where this "
            f"command has {asked[other]}: {advice}"
        )
    return True
