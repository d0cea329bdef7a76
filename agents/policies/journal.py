"""A record of a text policy's decisions in one job, so that none is paid for twice."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ripple_env import View, text
from ripple_env.core.seeds import derive_seed

from ..storage.archive import read_archive, write_archive
from .text import Decision, TextPolicy

_KIND = "decisions"


class Journal:
    """Counts a text policy's calls, and remembers its decisions.

    With a `path`, it starts from the decisions that are saved there, and `save` adds the new ones.
    """

    def __init__(self, path: Path | None) -> None:
        self.calls = self.fallbacks = 0
        self._path, self._saved = path, 0
        self._decisions: dict[int, Decision] = {}
        self._times_seen: Counter[str] = Counter()
        if path is not None and path.exists():
            rows = read_archive(path, _KIND).arrays[_KIND].tolist()
            self._decisions = {key: Decision(*decision) for key, *decision in rows}
            self._saved = len(rows)

    def __len__(self) -> int:
        return len(self._decisions)

    def actions(self, policy: TextPolicy, views: Sequence[View]) -> list[int]:
        """Return an action for each view, and ask the policy only about those not yet decided."""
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
        """Write the journal to its file, if it has one and has grown."""
        if self._path is not None and len(self._decisions) > self._saved:
            rows = [(key, *decision) for key, decision in self._decisions.items()]
            write_archive(self._path, _KIND, {}, {_KIND: np.array(rows, np.uint64)})
            self._saved = len(rows)

    def _key(self, view: View) -> int:
        """Return a key for this occurrence of a position, since a repeated one is asked again."""
        position = text.describe(view)
        self._times_seen[position] += 1
        return derive_seed(self._times_seen[position], position)


class JournalledPolicy:
    """A text policy whose decisions go through a journal."""

    def __init__(self, policy: Any, journal: Journal) -> None:
        self._policy, self._journal = policy, journal

    def act(self, view: View) -> int:
        return self._act_on_views([view])[0]

    def _act_on_views(self, views: Sequence[View]) -> list[int]:
        return self._journal.actions(self._policy, views)
