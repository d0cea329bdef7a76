"""`exploit`: train attackers against a policy, and measure the best one."""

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
from ..training.settings import MAX_AUTO_WORKERS
from ..user_code.errors import CodeFailed
from .curve import draw_curve
from .games import GAMES_FOLDER, AttackGames, time_one_move
from .responses import RECIPES, TrainingJob
from .results import PLAIN, Attacker, Exploit

DEFAULT_STEPS, MAX_STEPS, MAX_MINUTES = 5_000_000, 10**12, 10**6
EXPLOIT_FILE, ATTACKER_FILE, CURVE_FILE = "exploit.json", "attacker.npz", "curve.png"
VERDICT_FILE = "verdict.txt"
RUNS_FOLDER, REPLAYS_FOLDER = "attackers", "replays"
# Each attacker's games in the tournaments grow with the length, within limits.
_STEPS_PER_GAME, _GAMES_PER_MINUTE, _MIN_GAMES, _MAX_GAMES = 500, 2500, 240, 120_000
_CHOOSING_SHARE = 0.4  # of the games that measure
_FIRST_GAMES, _FIRST_SLOW_GAMES = 120, 12
_MOVES_PER_SEAT, _ROUNDS_PER_GAME = 40, 4  # roughly, in a round, and in a game to the target
_SECONDS_PER_MOVE = 15e-6  # what a tournament takes beside the policy; only for the first estimate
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
    """Find a lower bound on how many points per round an attacker can gain against a policy.

    It tries the champion as it is, a best response from the champion's weights, and one from
    scratch. It chooses the best on some deals, and measures it on others. If the policy fails, a
    `ValueError` names the cause. After that, or Ctrl-C or a kill, the same call can resume.

    Example:

        print(exploit("heuristic", out="attack", minutes=10))

    Args:
        policy: The policy to attack: any spec that a tournament takes, or in Python an object that
            can be pickled.
        out: The attack's folder, which gets the result, the best attacker, a curve and replays.
        steps: The length of training, shared among the attackers; 5,000,000 by default.
        minutes: That length in minutes instead. The tournaments take about a fifth as long again.
        workers: The number of processes; by default one for each core, up to 8.
        seed: The seed of the deals and the training.
        rules: By default, single rounds for two players. `rule_options` can change them.
        trust: Allow .zip and .pkl files, and runs of a user's network, which can run code.
        resume: Reuse the work in `out` even if the policy is your own code.
        changed: "keep" resumes even though the policy is seen to have changed.
        progress: A function that is called with the share that is done, and a note. The first note
            estimates the time.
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
    workers = min(usable_cores(), MAX_AUTO_WORKERS) if workers is None else workers
    backend = backends.out_of_process(workers, None)
    seed = check_int("seed", seed, 0, MAX_SEED)
    resume_options, preloaded = ResumeOptions.of(out, resume, changed), set(sys.modules)
    folder = ResumableFolder(expand_user(out), "exploit")
    champion = folder_champions(folder)[0]
    local = load_entrant(policy, trust, champion, with_hashes=True).with_own_instances()
    target = local.for_workers(preloaded)
    setup = {"rules": asdict(rules), "seed": seed, "steps": steps, "minutes": minutes}

    with contextlib.ExitStack() as stack:
        running = stack.enter_context(backend)
        stack.enter_context(folder.opened())
        folder.check_setup(setup, defaults={"rules": asdict(Rules())})
        attack = _Attack(target, rules, seed, folder, running, progress, resume_options)
        try:
            attack.play_first_games(setup | {"champion": champion})
            result = attack.run(steps, minutes, time_one_move(local, rules))
        except CodeFailed as error:
            folder.log_error(str(error), error.details)
            raise
        result.timings["seconds"] = time.monotonic() - started
        write_atomically(folder.folder / CURVE_FILE, draw_curve(result))
        write_atomically(folder.folder / VERDICT_FILE, f"{result.verdict()}\n")
        result.save(folder.folder / EXPLOIT_FILE)
    return result


class _Attack:
    """The stages of one attack, which resume from its folder."""

    def __init__(
        self,
        target: Entrant,
        rules: Rules,
        seed: int,
        folder: ResumableFolder,
        backend: backends.Backend,
        progress: Progress,
        resume_options: ResumeOptions,
    ) -> None:
        self._target, self._rules, self._seed = target, rules, seed
        self._folder, self._backend, self._progress = folder, backend, progress
        self._champion = folder_champions(folder)[0]
        self._plain_champion = replace(
            load_entrant(self._champion, with_hashes=True), label="the plain champion"
        )
        self._games = AttackGames(target, rules, seed, folder.folder, backend, resume_options)
        self._resume_options = resume_options

    def play_first_games(self, setup: Mapping[str, Any]) -> None:
        """Play a few games against the target before training.

        On a new attack, they find a broken policy early. On resuming, they detect a changed one.
        """
        games_folder = self._folder.folder / GAMES_FOLDER
        if "games" not in self._folder.setup:  # no work depends on them, so the policy may change
            self._folder.begin(setup)
            shutil.rmtree(games_folder, ignore_errors=True)
        elif self._resume_options.checks_for_changes and not any(
            games_folder.glob("first/kept/*.npz")
        ):
            self._resume_options.refuse("the games that identify its policy are gone")
        n_games = _FIRST_SLOW_GAMES if self._target.is_slow else _FIRST_GAMES
        first = self._games.play("first", [self._plain_champion], n_games, lambda *_: None)
        if "prompt" in first.versions and not (self._folder.folder / EXPLOIT_FILE).exists():
            check_prompt(first.versions["prompt"], self._resume_options)
        self._games.resume_options = replace(self._resume_options, is_requested=True, changed=KEEP)

    def run(self, steps: int | None, minutes: float | None, move_seconds: float) -> Exploit:
        """Train the attackers, choose the best, and measure them all.

        `move_seconds` is the time that the policy takes for a move.
        """
        if "games" not in self._folder.setup:
            self._folder.update_setup(**self._plan(steps, minutes, move_seconds))
        games, trainings = self._folder.setup["games"], self._training_jobs()
        reused = sum(training.saved_progress()["steps"] for training in trainings.values())
        remaining_share = 1 - self._trained_share(trainings)
        estimate = _format_duration(self._estimate_seconds(minutes, move_seconds, remaining_share))
        cores = "one core" if self._backend.workers == 1 else f"{self._backend.workers} cores"
        self._progress(0, f"This should take about {estimate}, on {cores}.")
        self._train(trainings)

        attackers = self._load_attackers(trainings)
        choice_margins = self._play_choosing_games(attackers, games)
        best = max(choice_margins, key=choice_margins.__getitem__)
        rest = [name for name in attackers if name != best]
        replays = self._folder.folder / REPLAYS_FOLDER
        measured = self._games.play(
            "measuring", [attackers[best]], games, self._stage_progress(0.3, 0.55), replays
        )
        others = self._games.play(
            "measuring-others",
            [attackers[name] for name in rest],
            games,
            self._stage_progress(0.55, 1),
        )
        pairings = dict(zip([best, *rest], [*measured.pairings, *others.pairings], strict=True))

        rows = {}
        for name, attacker in attackers.items():
            margin, *interval = corrected_margin(pairings[name])
            rows[name] = Attacker(name, margin, interval, choice_margins[name], steps=0, curve=[])
            if name in trainings:
                rows[name] = _add_training_curve(rows[name], trainings[name], attacker)
        self._save_attacker(attackers[best])
        return Exploit(
            policy=self._target.label,
            sha256=measured.policies[1]["sha256"],
            rules=asdict(self._rules),
            seed=self._seed,
            attacker=best,
            margin=rows[best].margin,
            margin_ci=rows[best].margin_ci,
            games=games,
            attackers=list(rows.values()),
            champion=self._champion,
            versions=measured.versions | software_versions("torch"),
            timings={"reused_steps": reused},
        )

    def _load_attackers(self, trainings: Mapping[str, TrainingJob]) -> dict[str, Entrant]:
        """Return the plain champion and each trained attacker, by name, ready for workers."""
        attackers = {PLAIN: self._plain_champion}
        for name, training in trainings.items():
            trained = load_entrant(training.folder, with_hashes=True)
            attackers[name] = replace(trained, label=f"the attacker {name}")
        return {name: attacker.for_workers(()) for name, attacker in attackers.items()}

    def _play_choosing_games(
        self, attackers: Mapping[str, Entrant], games: int
    ) -> dict[str, float]:
        """Return each attacker's margin on deals that are used only to choose the best one."""
        count = self._whole_deals(games * _CHOOSING_SHARE)
        results = self._games.play(
            "choosing", list(attackers.values()), count, self._stage_progress(0, 0.3)
        )
        margins = [corrected_margin(pairing)[0] for pairing in results.pairings]
        return dict(zip(attackers, margins, strict=True))

    def _plan(
        self, steps: int | None, minutes: float | None, move_seconds: float
    ) -> dict[str, Any]:
        """Decide each attacker's training length, and the number of games that measure it.

        The plan is saved, so that an attack that resumes on another machine keeps it.
        """
        if minutes is None:
            assert steps is not None
            lengths = {name: math.ceil(steps * recipe.share) for name, recipe in RECIPES.items()}
            rounds = steps / _STEPS_PER_GAME
        else:
            lengths = dict.fromkeys(RECIPES, minutes / self._training_waves)  # type: ignore[arg-type]
            slowness = max(1, move_seconds / _SECONDS_PER_MOVE)
            rounds = minutes * _GAMES_PER_MINUTE / slowness
        games = min(max(rounds / self._rounds_per_game, _MIN_GAMES), _MAX_GAMES)
        return {"lengths": lengths, "games": self._whole_deals(games)}

    @property
    def _training_waves(self) -> int:
        """How many attackers train one after another, with this many workers."""
        return math.ceil(len(RECIPES) / self._backend.workers)

    @property
    def _rounds_per_game(self) -> int:
        return self._rules.rounds or _ROUNDS_PER_GAME

    @property
    def _unit(self) -> str:
        """The unit of the attackers' lengths: "steps" or "minutes"."""
        return "steps" if self._folder.setup["minutes"] is None else "minutes"

    def _whole_deals(self, games: float) -> int:
        """Round a number of games up, so that each deal is played in every rotation."""
        return math.ceil(games / self._rules.players) * self._rules.players

    def _training_jobs(self) -> dict[str, TrainingJob]:
        """Return the job that trains each attacker, by name."""
        shared = asdict(self._rules) | {"workers": max(1, self._backend.workers // len(RECIPES))}
        trainings = {}
        for name, recipe in RECIPES.items():
            flags = shared | recipe.flags | {self._unit: self._folder.setup["lengths"][name]}
            flags["seed"] = derive_seed(self._seed, "attacker", name)
            flags["init"] = flags.get("init") and self._champion
            folder = self._folder.folder / RUNS_FOLDER / name.replace(" ", "-")
            trainings[name] = TrainingJob(folder.absolute(), flags, self._target)
        return trainings

    def _trained_shares(self, trainings: Mapping[str, TrainingJob]) -> dict[str, float]:
        """Return the share of its training that each attacker has finished."""
        shares = {}
        for name, training in trainings.items():
            progress = training.saved_progress()
            done = progress["steps"] if self._unit == "steps" else progress["seconds"] / 60
            shares[name] = min(1, done / self._folder.setup["lengths"][name])
        return shares

    def _trained_share(self, trainings: Mapping[str, TrainingJob]) -> float:
        return sum(self._trained_shares(trainings).values()) / len(trainings)

    def _estimate_seconds(
        self, minutes: float | None, move_seconds: float, remaining_share: float
    ) -> float:
        """Roughly forecast the remaining time, given the share of training that is still to do."""
        target_seconds, workers = (self._rules.players - 1) * move_seconds, self._backend.workers
        if minutes is None:
            lengths = self._folder.setup["lengths"]
            per_attacker = [
                lengths[name] * (recipe.seconds_per_step + target_seconds)
                for name, recipe in RECIPES.items()
            ]
            training = (
                sum(per_attacker) if workers == 1 else max(per_attacker) / (workers // len(RECIPES))
            )
        else:
            training = 60 * minutes
        games = self._folder.setup["games"] * (1 + _CHOOSING_SHARE) * (len(RECIPES) + 1)
        seconds_per_round = _MOVES_PER_SEAT * (
            target_seconds + self._rules.players * _SECONDS_PER_MOVE
        )
        return float(
            training * remaining_share + games * self._rounds_per_game * seconds_per_round / workers
        )

    def _train(self, trainings: Mapping[str, TrainingJob]) -> None:
        """Train the unfinished attackers, and report progress until they are done."""
        unfinished = [name for name, share in self._trained_shares(trainings).items() if share < 1]
        pending = {self._backend.submit(trainings[name]): name for name in unfinished}
        while pending:
            for future in self._backend.wait(pending):
                name = pending.pop(future)
                failure = self._backend.result(future)
                if failure:
                    raise CodeFailed(
                        f"the attacker {name} stopped as it trained against {self._target.label}: "
                        f"{failure[0]}. Its last checkpoint is saved",
                        details=failure[1],
                    )
            notes = [
                _describe_progress(name, training.saved_progress())
                for name, training in trainings.items()
            ]
            self._progress(_TRAINING_SHARE * self._trained_share(trainings), "; ".join(notes))

    def _stage_progress(self, start: float, stop: float) -> Callable[[int, int], None]:
        """Return a progress callback for a tournament that spans this share of their time."""

        def progress(done: int, total: int) -> None:
            share = start + (stop - start) * done / total
            note = "measuring the attackers" if start else "choosing the best attacker"
            self._progress(_TRAINING_SHARE + (1 - _TRAINING_SHARE) * share, note)

        return progress

    def _save_attacker(self, best: Entrant) -> None:
        """Save the best attacker as a policy file, even if it is the plain champion."""
        path = self._folder.folder / ATTACKER_FILE
        if best.version is None:
            write_atomically(path, best.sources.paths[0].read_bytes())
        else:
            network = NeuralPolicy(load(self._champion).weights_for(self._rules))
            network.save(path, [self._rules], {"copy_of": self._champion})


def _add_training_curve(result: Attacker, training: TrainingJob, attacker: Entrant) -> Attacker:
    """Return an attacker's result with its training steps and its learning curve filled in.

    `best_steps` is the step count of the checkpoint that was chosen as its best, which is
    `attacker`.
    """
    progress = training.saved_progress()
    points = [(record["steps"], *record["margins"][TARGET]) for record in progress["evaluations"]]
    curve = [
        {"steps": steps, "margin": margin, "margin_ci": interval}
        for steps, margin, *interval in points
    ]
    best_steps = read_meta(attacker.sources.paths[0])["provenance"]["steps"]
    return replace(result, steps=progress["steps"], curve=curve, best_steps=best_steps)


def _describe_progress(name: str, progress: Mapping[str, Any]) -> str:
    """Return a note with an attacker's steps and its latest margin."""
    margins = [f", {last['margins'][TARGET][0]:+.1f}" for last in progress["evaluations"][-1:]]
    return f"{name}: {progress['steps']:,} steps{''.join(margins)}"


def _format_duration(seconds: float) -> str:
    minutes = max(1, round(seconds / 60))
    if minutes > 120:
        return f"{minutes / 60:.1f} hours"
    return "1 minute" if minutes == 1 else f"{minutes} minutes"
