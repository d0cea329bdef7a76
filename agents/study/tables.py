"""A study's tables and sentences, for the terminal, the page and a spreadsheet."""

from __future__ import annotations

import csv
import io
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..reports.tables import CSV_BOM, Block, Table, escape_for_csv, plus_minus
from . import statistics
from .findings import ALL_TASKS, CLOSE_MARGINS, MIN_BUDGET_SHARE, rankable_runs
from .ranking import ORDER, StudyReport, rank_beside, reference_runs
from .statistics import MIN_SEEDS

if TYPE_CHECKING:
    from .results import Study

STEPS_TO = (
    f"Steps from which the mean curve stays within {' / '.join(map(str, CLOSE_MARGINS))} points of "
    "champion-v0; a dash means that it never does. The time is that of learning, without the "
    "tests, and the references ran on other machines."
)
_FIGURES = ("score", "margin", "win_rate")
_SIMULATED = ("simulated_per_step", "simulated_per_move")


def remarks(shown: StudyReport) -> list[str]:
    """Return what a reader must know before trusting the table, such as failed or short runs."""
    study, rows = shown.study, [row for row in shown.summary.values() if row.algorithm in shown.own]
    notes = ["Interrupted: these are the runs that had finished."] if study.interrupted else []
    if any(row.score is not None and row.score_ci is None for row in rows):
        notes.append(f"Too few seeds: a figure from fewer than {MIN_SEEDS} has no interval.")
    failed = sum(run.error is not None for run in study.runs)
    if failed:
        notes.append(f"{failed} of {len(study.runs)} runs failed, and are left out of the figures.")
    usual = f"{study.steps:,} steps"
    overruns = Counter(
        (run.algorithm, run.limit_passed or usual) for run in study.runs if run.overran
    )
    for (algorithm, limit), ended in overruns.items():
        notes.append(
            f"{algorithm} ran past its budget of {limit} and was ended, in {ended} "
            "of its runs. Only what it had yielded by then counts."
        )
    for row in (row for row in rows if row.task == ALL_TASKS):
        if row.short_steps is not None:
            notes.append(
                f"{row.algorithm} has results far short of its budget, from under "
                f"{MIN_BUDGET_SHARE:.0%} of {study.steps:,} steps. It stopped early, or trained "
                "in environments that are not its task's, whose steps are not counted."
            )
        if row.breach is not None:
            notes.append(
                f"{row.algorithm} {row.breach}, which the task's protocol forbids. It is not "
                "ranked or compared where it did."
            )
        if row.score is None:
            notes.append(f"{row.algorithm} has no aggregate, since it lacks a score on some task.")
    return notes


def verdicts(shown: StudyReport) -> list[str]:
    """Say, for each task with several algorithms, which one leads and whether significantly."""
    sentences = []
    for task in shown.tasks:
        scores = {}
        for name in shown.ranked:
            runs = rankable_runs(shown.runs, name, task, shown.study.steps)
            if runs:
                scores[name] = [run.curve[-1]["score"] for run in runs]
        if len(scores) < 2:
            continue
        best, *others = sorted(scores, key=lambda name: -statistics.mean(scores[name]).value)
        leads = {name: statistics.leads(scores[best], scores[name]) for name in others}
        too_close = [name for name in others if leads[name] is False]
        too_few_seeds = [name for name in others if leads[name] is None]
        doubts = []
        if too_close:
            doubts.append(f"cannot be told apart from {', '.join(too_close)}")
        if len(scores[best]) < MIN_SEEDS:
            doubts.append("has too few seeds to say whether that is chance")
        elif too_few_seeds:
            names = ", ".join(too_few_seeds)
            doubts.append(f"is not shown to beat {names}, because they have too few seeds")
        verdict = f"but {', and '.join(doubts)}" if doubts else "and its lead is beyond chance"
        if doubts and any(leads.values()):
            verdict += ". Its lead over the rest is beyond chance"
        sentences.append(f"On {task}, {best}{caveat_suffix(shown, best, task)} is best, {verdict}.")
    return sentences


def caveat_suffix(shown: StudyReport, algorithm: str, task: str) -> str:
    """Return a row's caveat in brackets, to follow a name or a figure, or "" if it has none."""
    caveat = shown.caveat(algorithm, task)
    return f" ({caveat})" if caveat else ""


def steps_to_rows(shown: StudyReport) -> list[list[str]]:
    """Return a row for each ranked algorithm: its steps to near the champion, and its time."""

    def cell(name: str, task: str) -> str:
        return shown.steps_to(name, task) + caveat_suffix(shown, name, task)

    return [
        [name, *(cell(name, task) for task in shown.tasks), shown.times.get(name, "-")]
        for name in shown.ranked
    ]


def summarise(study: Study, references: Sequence[Study]) -> list[Block]:
    """Return a study's results as a summary: its tables, verdicts and remarks."""
    blocks: list[Block] = ["Interrupted: no run had finished."] if study.interrupted else []
    if study.runs:
        shown = rank_beside(study, references)
        blocks = [
            f"Margins against champion-v0 after {study.steps:,} steps, in points a round. "
            f"Intervals are 95%, over seeds.",
            ORDER,
            _figures_table(shown, shown.ranked, shown.tasks, "margin", "+.1f"),
            STEPS_TO,
            Table(["algorithm", *shown.tasks, "time per run"], steps_to_rows(shown), names=1),
            "The aggregate score, where 0 is random and 1 is as good as champion-v0:",
            _figures_table(shown, shown.ranked, [ALL_TASKS], "score", ".2f"),
        ]
        if shown.apart:
            blocks += [
                "The references had another budget, so nothing is compared with their margins:",
                _figures_table(shown, shown.apart, shown.tasks, "margin", "+.1f"),
            ]
        blocks += [*verdicts(shown), *remarks(shown)]
    reused = study.timings.get("reused_runs")
    if reused is not None:
        blocks.append(f"Reused {reused:,} saved runs, and made {study.timings['new_runs']:,}.")
    return blocks


def _figures_table(
    shown: StudyReport, algorithms: Sequence[str], tasks: Sequence[str], figure: str, spec: str
) -> Table:
    """Format one figure of `Summary`, such as "margin", by algorithm and task."""

    def cell(algorithm: str, task: str) -> str:
        row = vars(shown.summary[algorithm, task])
        return plus_minus(row[figure], row[f"{figure}_ci"], spec) + caveat_suffix(
            shown, algorithm, task
        )

    rows = [[name, *(cell(name, task) for task in tasks)] for name in algorithms]
    heading = ["algorithm", *map(shown.heading, tasks)]
    if figure == "margin" and any(map(shown.simulation, algorithms)):
        heading.append("simulated positions")
        for row in rows:
            row.append(shown.simulation(row[0]) or "none")
    return Table(heading, rows, names=1)


def csv_table(shown: StudyReport) -> str:
    """Return every row of the summary as CSV, including the references'."""
    text = io.StringIO()
    writer = csv.writer(text)
    ends = [f"{figure}{end}" for figure in _FIGURES for end in ("", "_low", "_high")]
    about = ["budget", "covers", "failed", "short_steps", *_SIMULATED]
    about += [f"steps_to_{points}" for points in CLOSE_MARGINS]
    about += ["breach"]
    writer.writerow([f"{CSV_BOM}algorithm", "task", "seeds", *ends, *about])
    for row in shown.summary.values():
        values = vars(row)
        figures = [(values[name], *(values[f"{name}_ci"] or (None, None))) for name in _FIGURES]
        budget = shown.study.steps if row.algorithm in shown.own else shown.reference_steps
        covers = " ".join(shown.tasks) if row.task == ALL_TASKS else row.task
        first = escape_for_csv(row.algorithm), row.task, row.seeds
        last = row.failed, row.short_steps, *(values[name] for name in _SIMULATED)
        steps = (row.steps_to or {}).values()
        writer.writerow([*first, *sum(figures, ()), budget, covers, *last, *steps, row.breach])
    return text.getvalue()


def curves_table(shown: StudyReport) -> str:
    """Return CSV with a row for each point of each curve, including the references'."""
    text = io.StringIO()
    writer = csv.writer(text)
    about = [f"{CSV_BOM}reference", "algorithm", "task", "budget", "seed", "failed"]
    writer.writerow([*about, "steps", "margin", "margin_low", "margin_high", "score", "win_rate"])
    study, by_budget = shown.study, reference_runs(shown.references, shown.tasks)
    shipped = [(1, budget, by_budget[budget]) for budget in sorted(by_budget)]
    for is_reference, budget, runs in [(0, study.steps, study.runs), *shipped]:
        for run in runs:
            first = is_reference, escape_for_csv(run.algorithm), run.task, budget, run.seed
            for point in run.curve:
                figures = point["margin"], *point["margin_ci"], point["score"], point["win_rate"]
                writer.writerow([*first, int(run.error is not None), point["steps"], *figures])
    return text.getvalue()
