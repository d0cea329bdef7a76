"""`Study`: the results of a study, and the reference results that ship with Ripple."""

import functools
import gzip
import json
import reprlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ripple_env.core.files import PathLike

from ..reports.tables import summary_html, summary_text
from ..storage import json_files
from .findings import Comparison, Run, Summary
from .ranking import StudyReport, rank_beside
from .tables import summarise

FORMAT_VERSION = 1
_LISTS: dict[str, type] = {"runs": Run, "summary": Summary, "comparisons": Comparison}
_REFERENCES = Path(__file__).with_name("references")  # each is a study.json in gzip


@dataclass(frozen=True)
class Study:
    """The results of `run_study`. Printing them gives a table.

    Args:
        steps: Each run's budget.
        tasks: The registered id of each task that has a run, by its short name.
        runs: Every run, with its curve.
        summary: For each algorithm, one row for each task, and one for "all".
        comparisons: The probability of improvement, of each algorithm over each other one, and over
            each reference that had the same budget.
        versions: Each set of versions, of Ripple and the libraries, that made a run.
        interrupted: Whether it was stopped before every run had ended.
        timings: For each run, the wall time in all and in tests, and the CPU time of its learning.
            Also `reused_runs`. Only this varies between repeats.
    """

    steps: int
    tasks: dict[str, str]
    runs: list[Run]
    summary: list[Summary]
    comparisons: list[Comparison]
    versions: list[dict[str, str]]
    interrupted: bool
    timings: dict[str, Any]

    def save(self, path: PathLike) -> None:
        """Write the study as JSON.

        Args:
            path: The file.
        """
        json_files.write_json(path, FORMAT_VERSION, json_files.to_json(self))

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a `study.json`.

        Args:
            path: The file.
        """
        return json_files.load_dataclass(cls, path, FORMAT_VERSION, "study", **_LISTS)

    def __str__(self) -> str:
        return summary_text(summarise(self, references()))

    def __repr__(self) -> str:
        algorithms = reprlib.repr(list(dict.fromkeys(run.algorithm for run in self.runs)))
        return (
            f"<Study of {algorithms} on {list(self.tasks)}: {len(self.runs):,} runs of "
            f"{self.steps:,} steps>"
        )

    def _repr_html_(self) -> str:
        return summary_html(summarise(self, references()))


@functools.cache
def references() -> list[Study]:
    """Load the shipped studies of the reference algorithms, once in each process."""
    files = (gzip.decompress(path.read_bytes()) for path in sorted(_REFERENCES.glob("*.json.gz")))
    return [json_files.from_json(Study, json.loads(file), **_LISTS) for file in files]


def with_references(study: Study) -> StudyReport:
    """Rank a study's algorithms beside the shipped references, for its tables and figures."""
    return rank_beside(study, references())
