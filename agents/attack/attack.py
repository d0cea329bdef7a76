"""`exploit`: an attack from its arguments to its verdict."""

import contextlib
import math
import shutil
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any

from ripple_env import Rules
from ripple_env.core.checks import check_int
from ripple_env.core.errors import RippleValueError
from ripple_env.core.files import PathLike, expand_user, write_atomically
from ripple_env.core.rules import rules_from_kwargs
from ripple_env.core.seeds import MAX_SEED, derive_seed
from ripple_env.policies.pool import Spec

from ..arena.entrants import Entrant, load_entrant
from ..arena.match import corrected_margin
from ..arena.resume import check_prompt, folder_champions
from ..jobs import backends
from ..policies.loading import load
from ..policies.neural import NeuralPolicy
from ..storage.archive import read_meta
from ..storage.folder import ResumableFolder
from ..storage.migrations import TARGET
from ..storage.provenance import software_versions
from ..storage.resuming import KEEP, ResumeOptions
from ..training.launch import usable_cores
from ..training.settings import MOST_AUTOMATIC_WORKERS
from ..user_code.errors import CodeFailed
from .curve import draw_curve
from .games import GAMES_FOLDER, AttackGames, seconds_a_move
from .responses import RECIPES, Training
from .results import PLAIN, Attacker, Exploit

DEFAULT_STEPS, MAX_STEPS, MAX_MINUTES = 5_000_000, 10**12, 10**6
EXPLOIT_FILE, ATTACKER_FILE, CURVE_FILE = "exploit.json", "attacker.npz", "curve.png"
VERDICT_FILE = "verdict.txt"
RUNS_FOLDER, REPLAYS_FOLDER = "attackers", "replays"
# Each attacker's games in the tournaments grow with the length, within limits.
_STEPS_A_GAME, _GAMES_A_MINUTE, _FEWEST_GAMES, _MOST_GAMES = 500, 2500, 240, 120_000
_CHOOSING_SHARE = 0.4  # of the games that measure
_FIRST_GAMES, _FIRST_SLOW_GAMES = 120, 12
_MOVES_A_SEAT, _ROUNDS_A_GAME = 40, 4  # roughly, in a round, and in a game to the target
_SECONDS_A_MOVE = 15e-6  # what a tournament takes beside the policy; only for the first estimate
_TRAINING_SHARE = 0.85  # of the progress bar

Progress = Callable[[float, str], None]


def exploit(
    policy: Spec,
    *,
    out: PathLike,
    steps: int | None = None,
    minutes: float | None = None,
    workers: int | None = None,
    seed: int = 0,
    rules: Rules | None = None,
    trust: bool = False,
    resume: bool = False,
    changed: str | None = None,
    progress: Progress | None = None,
    **rule_options: object,
) -> Exploit:
    """Find a lower bound on how many points a round an attacker can gain against a policy.

    It tries the champion as it is, a best response from the champion's weights, and one from
    nothing. It chooses the best on some deals, and measures it on others. If the policy fails,
    a `ValueError` names the cause. After that, or Ctrl-C or a kill, the same call can resume.

    Args:
        policy: A spec, or a policy that can be pickled.
        out: The attack's folder.
        steps: The length of training, shared among the attackers; 5,000,000 by default.
        minutes: Or that length in minutes. The tournaments take about a fifth as long again.
        workers: The processes to use; by default, one a core, up to 8.
        seed: Decides the deals and the training.
        rules: By default, single rounds for two players. `rule_options` can change them.
        trust: Admit `.zip` and `.pkl` files, and runs of a user's network, which can run code.
        resume: Reuse the work in `out` even if the policy is your own code. Without this, that is
            refused.
        changed: "keep" resumes even though the policy is seen to have changed.
        progress: Is called with the share that is done, and a note. The first note gives the time.
        rule_options: Any fields of `Rules`, such as `players=6`. A `target` asks for whole games.
    """
    started, progress = time.monotonic(), progress or (lambda share, note: None)
    whole_games = rule_options.keys() & {"target", "max_rounds"}
    rules = rules or Rules(rounds=None if whole_games else 1)
    rules = rules_from_kwargs(asdict(rules) | rule_options)
    if steps is not None and minutes is not None:
        raise RippleValueError("give steps or minutes, not both")
    if minutes is None:
        steps = check_int("steps", DEFAULT_STEPS if steps is None else steps, 1, MAX_STEPS)
    elif not 0 < minutes <= MAX_MINUTES:
        raise RippleValueError(f"minutes must be above 0, and at most {MAX_MINUTES}, not {minutes}")
    workers = min(usable_cores(), MOST_AUTOMATIC_WORKERS) if workers is None else workers
    backend = backends.out_of_process(workers, None)
    seed = check_int("seed", seed, 0, MAX_SEED)
    reuse, preloaded = ResumeOptions.of(out, resume, changed), set(sys.modules)
    kept = ResumableFolder(expand_user(out), "exploit")
    champion = folder_champions(kept)[0]
    local = load_entrant(policy, trust, champion, with_hashes=True).with_own_instances()
    target = local.for_workers(preloaded)
    setup = {"rules": asdict(rules), "seed": seed, "steps": steps, "minutes": minutes}

    with contextlib.ExitStack() as stack:
        running = stack.enter_context(backend)
        stack.enter_context(kept.opened())
        kept.check_setup(setup, defaults={"rules": asdict(Rules())})
        attack = _Attack(target, rules, seed, kept, running, progress, reuse)
        try:
            attack.play_first_games(setup | {"champion": champion})
            found = attack.carry_out(steps, minutes, seconds_a_move(local, rules))
        except CodeFailed as error:
            kept.log_error(str(error), error.details)
            raise
        found.timings["seconds"] = time.monotonic() - started
        write_atomically(kept.folder / CURVE_FILE, draw_curve(found))
        write_atomically(kept.folder / VERDICT_FILE, f"{found.verdict()}\n")
        found.save(kept.folder / EXPLOIT_FILE)
    return found


class _Attack:
    def __init__(
        self,
        target: Entrant,
        rules: Rules,
        seed: int,
        kept: ResumableFolder,
        backend: backends.Backend,
        progress: Progress,
        reuse: ResumeOptions,
    ) -> None:
        self._target, self._rules, self._seed = target, rules, seed
        self._kept, self._backend, self._progress = kept, backend, progress
        self._champion = folder_champions(kept)[0]
        self._plain_champion = replace(
            load_entrant(self._champion, with_hashes=True), label="the plain champion"
        )
        self._table = AttackGames(target, rules, seed, kept.folder, backend, reuse)
        self._reuse = reuse

    def play_first_games(self, setup: Mapping[str, Any]) -> None:
        """They find a broken policy before any training. On resuming, they find a changed one."""
        games = self._kept.folder / GAMES_FOLDER
        if "games" not in self._kept.setup:  # no work rests on them, so the policy may be mended
            self._kept.begin(setup)
            shutil.rmtree(games, ignore_errors=True)
        elif self._reuse.checks_for_changes and not any(games.glob("first/kept/*.npz")):
            self._reuse.refuse("the games that tell which policy it is about are gone")
        few = _FIRST_SLOW_GAMES if self._target.is_slow else _FIRST_GAMES
        first = self._table.play("first", [self._plain_champion], few, lambda *_: None)
        if "prompt" in first.versions and not (self._kept.folder / EXPLOIT_FILE).exists():
            check_prompt(first.versions["prompt"], self._reuse)
        self._table.reuse = replace(self._reuse, is_requested=True, changed=KEEP)

    def carry_out(self, steps: int | None, minutes: float | None, pace: float) -> Exploit:
        """`pace` is the seconds that the policy takes for a move."""
        if "games" not in self._kept.setup:
            self._kept.update_setup(**self._plan(steps, minutes, pace))
        games, trainings = self._kept.setup["games"], self._trainings()
        reused = sum(training.so_far()["steps"] for training in trainings.values())
        left = 1 - self._trained_share(trainings)
        estimate = _in_words(self._seconds(minutes, pace, left))
        self._progress(0, f"This should take about {estimate}, on {self._backend.workers} cores.")
        self._train(trainings)

        attackers = {PLAIN: self._plain_champion} | {
            name: replace(
                load_entrant(value.folder, with_hashes=True), label=f"the attacker {name}"
            )
            for name, value in trainings.items()
        }
        attackers = {name: attacker.for_workers(()) for name, attacker in attackers.items()}
        entrants = list(attackers.values())
        choosing = self._table.play(
            "choosing", entrants, self._whole_deals(games * _CHOOSING_SHARE), self._stage(0, 0.3)
        )
        choice = {
            name: corrected_margin(pairing)[0]
            for name, pairing in zip(attackers, choosing.pairings, strict=True)
        }
        best = max(choice, key=choice.__getitem__)
        rest = [name for name in attackers if name != best]
        replays = self._kept.folder / REPLAYS_FOLDER
        measured = self._table.play(
            "measuring", [attackers[best]], games, self._stage(0.3, 0.55), replays
        )
        others = self._table.play(
            "measuring-others", [attackers[name] for name in rest], games, self._stage(0.55, 1)
        )
        pairings = dict(zip([best, *rest], [*measured.pairings, *others.pairings], strict=True))
        rows = {}
        for name, attacker in attackers.items():
            margin, *interval = corrected_margin(pairings[name])
            rows[name] = Attacker(name, margin, interval, choice[name], steps=0, curve=[])
            if name in trainings:
                rows[name] = _with_training(rows[name], trainings[name], attacker)
        self._save_attacker(attackers[best])
        return Exploit(
            self._target.label,
            measured.policies[1]["sha256"],
            asdict(self._rules),
            self._seed,
            best,
            rows[best].margin,
            rows[best].margin_ci,
            games,
            list(rows.values()),
            self._champion,
            measured.versions | software_versions("torch"),
            {"reused_steps": reused},
        )

    def _plan(self, steps: int | None, minutes: float | None, pace: float) -> dict[str, Any]:
        """Each attacker's length, and the games. They are kept, since the machine may change."""
        if minutes is None:
            assert steps is not None
            lengths = {name: math.ceil(steps * value.share) for name, value in RECIPES.items()}
            rounds = steps / _STEPS_A_GAME
        else:
            lengths = dict.fromkeys(RECIPES, minutes / self._turns)  # type: ignore[arg-type]
            slowness = max(1, pace / _SECONDS_A_MOVE)
            rounds = minutes * _GAMES_A_MINUTE / slowness
        games = min(max(rounds / self._rounds_a_game, _FEWEST_GAMES), _MOST_GAMES)
        return {"lengths": lengths, "games": self._whole_deals(games)}

    @property
    def _turns(self) -> int:
        """With fewer workers than attackers, they train one after another."""
        return -(-len(RECIPES) // self._backend.workers)

    @property
    def _rounds_a_game(self) -> int:
        return self._rules.rounds or _ROUNDS_A_GAME

    @property
    def _unit(self) -> str:
        return "steps" if self._kept.setup["minutes"] is None else "minutes"

    def _whole_deals(self, games: float) -> int:
        return math.ceil(games / self._rules.players) * self._rules.players

    def _trainings(self) -> dict[str, Training]:
        shared = asdict(self._rules) | {"workers": max(1, self._backend.workers // len(RECIPES))}
        trainings = {}
        for name, recipe in RECIPES.items():
            flags = shared | recipe.flags | {self._unit: self._kept.setup["lengths"][name]}
            flags["seed"] = derive_seed(self._seed, "attacker", name)
            flags["init"] = flags.get("init") and self._champion
            folder = self._kept.folder / RUNS_FOLDER / name.replace(" ", "-")
            trainings[name] = Training(folder.absolute(), flags, self._target)
        return trainings

    def _shares(self, trainings: Mapping[str, Training]) -> dict[str, float]:
        shares = {}
        for name, training in trainings.items():
            kept = training.so_far()
            done = kept["steps"] if self._unit == "steps" else kept["seconds"] / 60
            shares[name] = min(1, done / self._kept.setup["lengths"][name])
        return shares

    def _trained_share(self, trainings: Mapping[str, Training]) -> float:
        return sum(self._shares(trainings).values()) / len(trainings)

    def _seconds(self, minutes: float | None, pace: float, left: float) -> float:
        """A rough forecast, when `left` is the share of the training that is still to come."""
        theirs, workers = (self._rules.players - 1) * pace, self._backend.workers
        if minutes is None:
            lengths = self._kept.setup["lengths"]
            each = [lengths[name] * (it.seconds_a_step + theirs) for name, it in RECIPES.items()]
            training = sum(each) if workers == 1 else max(each) / (workers // len(RECIPES))
        else:
            training = 60 * minutes
        games = self._kept.setup["games"] * (1 + _CHOOSING_SHARE) * (len(RECIPES) + 1)
        a_round = _MOVES_A_SEAT * (theirs + self._rules.players * _SECONDS_A_MOVE)
        return float(training * left + games * self._rounds_a_game * a_round / workers)

    def _train(self, trainings: Mapping[str, Training]) -> None:
        unfinished = [name for name, share in self._shares(trainings).items() if share < 1]
        pending = {self._backend.submit(trainings[name]): name for name in unfinished}
        while pending:
            for future in self._backend.wait(pending):
                name = pending.pop(future)
                if failure := self._backend.result(future):
                    raise CodeFailed(
                        f"the attacker {name} stopped as it trained against {self._target.label}: "
                        f"{failure[0]}. Its last checkpoint stands",
                        details=failure[1],
                    )
            notes = [_latest(name, value.so_far()) for name, value in trainings.items()]
            self._progress(_TRAINING_SHARE * self._trained_share(trainings), "; ".join(notes))

    def _stage(self, start: float, stop: float) -> Callable[[int, int], None]:
        """The progress of one of the tournaments, which take this part of their time."""

        def progress(done: int, total: int) -> None:
            share = start + (stop - start) * done / total
            note = "measuring the attackers" if start else "choosing the best attacker"
            self._progress(_TRAINING_SHARE + (1 - _TRAINING_SHARE) * share, note)

        return progress

    def _save_attacker(self, best: Entrant) -> None:
        path = self._kept.folder / ATTACKER_FILE
        if best.version is None:
            write_atomically(path, best.sources.paths[0].read_bytes())
        else:
            network = NeuralPolicy(load(self._champion).weights_for(self._rules))
            network.save(path, [self._rules], {"copy_of": self._champion})


def _with_training(row: Attacker, training: Training, measured: Entrant) -> Attacker:
    """Add an attacker's learning curve, and the steps after which it had the measured weights."""
    kept = training.so_far()
    points = [(record["steps"], *record["margins"][TARGET]) for record in kept["evaluations"]]
    curve = [{"steps": at, "margin": margin, "margin_ci": ends} for at, margin, *ends in points]
    best_steps = read_meta(measured.sources.paths[0])["provenance"]["steps"]
    return replace(row, steps=kept["steps"], curve=curve, best_steps=best_steps)


def _latest(name: str, kept: Mapping[str, Any]) -> str:
    margins = [f", {last['margins'][TARGET][0]:+.1f}" for last in kept["evaluations"][-1:]]
    return f"{name}: {kept['steps']:,} steps{''.join(margins)}"


def _in_words(seconds: float) -> str:
    minutes = max(1, round(seconds / 60))
    return (
        f"{minutes / 60:.1f} hours"
        if minutes > 120
        else f"{minutes} minute{('s' if minutes > 1 else '')}"
    )
