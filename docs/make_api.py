"""Write api.md from the docstrings: `python docs/make_api.py`. An undescribed parameter raises."""

import inspect
import re
from pathlib import Path

import ripple_agents
import ripple_env
from ripple_agents.arena.findings import Gains, Pairing, PositionScore
from ripple_agents.policies.champions import Champion
from ripple_agents.study import kit
from ripple_agents.training.buffer import Minibatch, RolloutBuffer
from ripple_agents.training.onehot_policy import OneHotPolicy
from ripple_agents.training.optimiser import Soap
from ripple_agents.training.policy import RipplePolicy
from ripple_agents.training.run import TrainingRun
from ripple_agents.training.settings import (
    FIELDS,
    HYPERPARAMETER,
    MODEL,
    RUN,
    describe_default,
    names_in_groups,
)
from ripple_env.game.batch import Expansion
from ripple_env.sb3 import make_vec_env
from ripple_env.single import RippleEnv
from ripple_env.text_env import RippleTextEnv
from ripple_env.vector import RippleVectorEnv

INTRODUCTION = """# API reference

`python docs/make_api.py` writes this page from the docstrings. Methods that only implement the
interface of PettingZoo, SB3 or torch are left to those libraries' manuals. The names in the
extras are in [JAX and OpenSpiel](jax-and-openspiel.md).
"""
CONSTANTS = {
    "DISCARD": "put the held card on one's own pile",
    "DRAW_STOCK": "draw from the stock",
    "TAKE_PILE": "take the top of one's own pile; add k for the pile k seats to the left",
    "ACTION_NAMES": "the name of each action, of which 0 to 9 are the slots",
    "MOVE_FEATURES": "the name of each of the features that `move_features` gives",
}
IN_SUBMODULES = (
    Pairing,
    PositionScore,
    Gains,
    TrainingRun,
    Minibatch,
    RolloutBuffer,
    Expansion,
    RippleEnv,
    RippleVectorEnv,
    RippleTextEnv,
    make_vec_env,
    RipplePolicy,
    OneHotPolicy,
    Soap,
)
ONLY_THESE_METHODS = {
    ripple_env.raw_env: {"game", "state", "reset"},
    ripple_agents.RipplePPO: {
        "network",
        "hidden_size",
        "hidden",
        "extra_modules",
        "learn",
        "iterate",
        "compute_returns_and_advantage",
        "loss",
        "snapshot",
    },
    Minibatch: {"inputs"},
    RolloutBuffer: set(),
    kit.Step: set(),
    Soap: set(),
    Pairing: set(),
    RipplePolicy: set(),
}
SECTION = re.compile(r"\n\n(?:Args|Attributes):\n")


def entry(name, thing, level):
    """A heading, the signature, the description, and a table of parameters or attributes."""
    description, *listed = SECTION.split(inspect.cleandoc(thing.__doc__ or ""))
    assert description, f"{name} needs a docstring"
    rows = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", "".join(listed), re.MULTILINE)
    heading = name
    if inspect.isroutine(thing) or "\nArgs:" in inspect.cleandoc(thing.__doc__):
        parameters = [
            each.replace(annotation=each.empty)
            for each in inspect.signature(thing).parameters.values()
            if each.name != "self"
        ]
        names = [each.name for each in parameters]
        if thing is ripple_agents.RipplePPO:  # the settings have a table of their own
            names = [each for each in names if each not in FIELDS or each == "env"]
        assert [row[0] for row in rows] == names, f"{name}: {rows}"
        description = f"    {name}{inspect.Signature(parameters)}\n\n{description}"
    table = "".join(f"| `{key}` | {' '.join(text.split())} |\n" for key, text in rows)
    table = f"\n| name | meaning |\n|---|---|\n{table}" if rows else ""
    return f"\n{'#' * level} {heading}\n\n{description}\n{table}"


def entries(name, thing):
    yield entry(name, thing, 2)
    for member, value in vars(thing).items() if inspect.isclass(thing) else ():
        if member.startswith("_") or member not in ONLY_THESE_METHODS.get(thing, [member]):
            continue
        inherited = any(hasattr(base, member) for base in thing.__bases__)
        is_method = isinstance(value, property | classmethod) or inspect.isfunction(value)
        if is_method and (value.__doc__ or not inherited):
            yield entry(f"{thing.__name__}.{member}", getattr(thing, member), 3)


def constants(public):
    """The table of the public names that are not classes or functions."""
    rows = []
    for name, value in public.items():
        if not callable(value):
            shown = value if isinstance(value, int) else f"{len(value)} strings"
            rows.append(f"| `{name}` | {shown} | {CONSTANTS[name.rpartition('.')[2]]} |\n")
    return f"\n## Constants\n\n| name | value | meaning |\n|---|---|---|\n{''.join(rows)}"


def training_settings():
    """The tables of what `RipplePPO`, `train` and `ripple-train` take."""
    text = (
        "\n## Training settings\n\n`train` takes all of these, and the [rules](rules.md), as "
        "keywords. `ripple-train` takes them as flags, such as `--batch-size`, except for the "
        "optimiser and `command`. `RipplePPO` takes all but those of the run.\n"
    )
    for group in (HYPERPARAMETER, MODEL, RUN):
        text += f"\n| {group} | in SB3 | default | meaning |\n|---|---|---|---|\n"
        for name in names_in_groups(group):
            about = FIELDS[name].metadata
            sb3_name = f"`{about['sb3']}`" if about["sb3"] else ""
            text += f"| `{name}` | {sb3_name} | {describe_default(name)} | {about['meaning']} |\n"
    return text


def reference():
    public = {
        f"{package.__name__}.{name}": getattr(package, name)
        for package in (ripple_env, ripple_env.text, ripple_agents, kit)
        for name in package.__all__
        if name not in ("text", "VERSION")
    }
    public |= {f"{thing.__module__}.{thing.__name__}": thing for thing in IN_SUBMODULES}
    parts = [
        part for name, thing in public.items() if callable(thing) for part in entries(name, thing)
    ]
    champion = entry('load("champion").assess', Champion.assess, 2)
    return "".join([INTRODUCTION, constants(public), training_settings(), *parts, champion])


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference())
