"""A study's results: its findings, with their JSON file and their text."""

from typing import Self

from ripple_env.core.files import PathLike

from ..storage import json_files
from .findings import LISTS, StudyFindings
from .tables import terminal_text

FORMAT_VERSION = 1


class Study(StudyFindings):
    """What `run_study` found. Printing it gives the table.

    Args:
        steps: The budget.
        tasks: The registered id of each task that has a run, by its short name.
        runs: Every run, with its curve.
        summary: For each algorithm, one row for each task, and one for "all".
        comparisons: The probability of improvement, of each algorithm over each other one, and over
            each reference that had the same budget.
        versions: Of Ripple and the libraries, for each set of them that made a run.
        interrupted: Whether it was stopped before every run had ended.
        timings: For each run, the wall time in all and in tests, and the CPU time of its learning.
            Also `reused_runs`. Only this varies between repeats.
    """

    def save(self, path: PathLike) -> None:
        """Write it as JSON.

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
        return json_files.load_dataclass(cls, path, FORMAT_VERSION, "study", **LISTS)

    def __str__(self) -> str:
        return terminal_text(self)
