"""A text policy's decisions in one job: counted, and kept so that none is paid for twice."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ripple_env import View, text
from ripple_env.core.seeds import derive_seed

from ..policies.text import Decision, TextPolicy
from ..storage.archive import read_archive, write_archive

_KIND = "decisions"


class Journal:
    """With a `path`, it starts from the decisions that are there, and `save` adds the new ones."""

    def __init__(self, path: Path | None) -> None:
        self.calls = self.fallbacks = 0
        self._path, self._saved = path, 0
        self._decisions: dict[int, Decision] = {}
        self._met: Counter[str] = Counter()
        if path is not None and path.exists():
            rows = read_archive(path, _KIND).arrays[_KIND].tolist()
            self._decisions = {key: Decision(*decision) for key, *decision in rows}
            self._saved = len(rows)

    def __len__(self) -> int:
        return len(self._decisions)

    def actions(self, policy: TextPolicy, views: Sequence[View]) -> list[int]:
        keys = [self._key(view) for view in views]
        new = {
            key: view for key, view in zip(keys, views, strict=True) if key not in self._decisions
        }
        self._decisions.update(zip(new, policy._decide(list(new.values())), strict=True))
        decisions = [self._decisions[key] for key in keys]
        self.calls += sum(decision.calls for decision in decisions)
        self.fallbacks += sum(decision.fell_back for decision in decisions)
        return [decision.action for decision in decisions]

    def save(self) -> None:
        if self._path is not None and len(self._decisions) > self._saved:
            rows = [(key, *decision) for key, decision in self._decisions.items()]
            write_archive(self._path, _KIND, {}, {_KIND: np.array(rows, np.uint64)})
            self._saved = len(rows)

    def _key(self, view: View) -> int:
        """Openings repeat, and a model that samples is asked afresh each time."""
        self._met[position := text.describe(view)] += 1
        return derive_seed(self._met[position], position)


class Journalled:
    """A text policy that plays through a journal."""

    def __init__(self, policy: Any, journal: Journal) -> None:
        self._policy, self._journal = policy, journal

    def act(self, view: View) -> int:
        return self._act_on_views([view])[0]

    def _act_on_views(self, views: Sequence[View]) -> list[int]:
        return self._journal.actions(self._policy, views)
