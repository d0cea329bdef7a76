"""Read the manual's code blocks, and run its shell commands with small budgets."""

import glob
import importlib
import re
import shlex
import shutil
import tomllib

from helpers import ROOT
from markdown_it import MarkdownIt

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# The pages that tell the reader to save one of their Python blocks, and under which names.
SAVED_AS = {"networks.md": ["my_net.py"], "studies.md": ["my_algo.py", "my_planner.py"]}
MY_AGENT = """
class Agent:
    encoding = "cards"

    def act_batch(self, observations):
        return observations["action_mask"].argmax(axis=1)
"""
_SET_UP_COMMANDS = (["python", "-m", "venv", ".venv"], [".", ".venv/bin/activate"])
_LAUNCHERS = {"train.py": "ripple-train", "evaluate.py": "ripple-evaluate"}


def code_blocks(page):
    """Each block's language and text. An indented block has the language ""."""
    tokens = MarkdownIt().parse(page.read_text())
    return [(token.info, token.content) for token in tokens if token.tag == "code"]


def run_shell_block(code):
    """Run each of Ripple's commands in this process, and check the other lines."""
    variables = {"SLURM_ARRAY_TASK_ID": "7"}
    for line in code.replace("\\\n", " ").splitlines():
        line = re.sub(r"\$(\w+)", lambda match: variables[match[1]], line)
        words = shlex.split(line, comments=True)
        if words and "=" in words[0]:
            name, value = words[0].split("=", 1)
            variables[name] = value
        elif words and words not in _SET_UP_COMMANDS:
            _run([path for word in words for path in _expand(word)])


def _expand(word):
    return glob.glob(word) if "*" in word else [word]  # noqa: PTH207


def _run(words):
    match words:
        case ["make", target]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text()
        case ["pip", "install", *_, requirement]:
            extras = re.findall(r"\w+", requirement)
            assert set(extras) <= PROJECT["optional-dependencies"].keys()
        case ["export", *settings]:
            import numba

            for setting in settings:
                assert hasattr(numba.config, setting.partition("=")[0].removeprefix("NUMBA_"))
        case ["cp", source, target]:
            shutil.copy(ROOT / source, target)
        case ["exec", *command]:
            _run(command)
        case ["torchrun", *_]:  # test_workers.py runs torchrun itself
            _run(["python", *words[words.index("train.py") :]])
        case ["python", "-m", "ripple_agents.training.champion" as recipe, *flags]:
            importlib.import_module(f"{recipe}.__main__").main([*flags, "--positions=1"])
        case ["python", launcher, *flags]:
            _run([_LAUNCHERS[launcher], *flags])
        case [command, *flags]:
            module = PROJECT["scripts"][command].partition(":")[0]
            assert importlib.import_module(module).main(_shorten(command, flags)) == 0, words


def _shorten(command, flags):
    """The same flags, with a tiny budget. The last value of a flag is the one that counts."""
    length = "--minutes=0.001" if "--minutes" in flags else "--steps=256"
    workers = ["--workers=1"] if "--workers" in flags else []
    if command == "ripple-train":
        sizes = [] if "--resume" in flags else ["--games=12", "--rollout=128", "--batch-size=64"]
        return [*flags, length, *sizes, *workers]
    if command == "ripple-evaluate":
        suite = flags[flags.index("--suite") + 1] if "--suite" in flags else None
        sizes = {None: ["--games=12"], "v0": [], "positions-v0": ["--positions=4"]}
        return [*flags, *sizes.get(suite, ["--games=2"]), *workers]
    if command == "ripple-study" and "--merge" not in flags:
        task = "duel" if "self-play" in flags else "round"
        return [*flags, "--steps=8192", "--seeds=1", f"--tasks={task}", *workers]
    if command == "ripple-exploit":
        return [*flags, length, "--workers=1", "--turn-limit=2"]
    if command == "ripple-watch":
        return [*flags, "--rounds=1"]
    if "--roll-out" in flags:
        return [*flags, "--rollouts=4"]
    return flags
