"""A game as a small JSON file: its rules, seed and actions."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from ..core.checks import whole_number
from ..core.files import check_format, write_atomically
from ..core.rules import Rules, rules_from
from ..core.seeds import MAX_SEED
from .game import Game

FORMAT_VERSION = 1
MAX_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Replay:
    """A game, finished or not. `players` names the seats, if they have names."""

    rules: Rules
    seed: int
    actions: tuple[int, ...]
    deck: tuple[int, ...] = ()
    players: tuple[str, ...] = ()

    @classmethod
    def of(cls, game: Game, players: Sequence[str] = ()) -> Self:
        if game._actions is None:
            raise ValueError("a game from a view or a batch has no record of its earlier moves")
        replay = cls(game.rules, game.seed, tuple(game._actions), tuple(game._deck), tuple(players))
        replay._check_players()
        return replay

    def game(self) -> Game:
        """The game after its last action, ready to go on."""
        game = Game(self.rules, self.seed, self.deck)
        for number, action in enumerate(self.actions, 1):
            try:
                game.step(action)
            except (TypeError, ValueError) as error:
                raise ValueError(f"move {number}: {error}") from None
        return game

    def save(self, path: str | os.PathLike[str]) -> None:
        # The seed is text, because many JSON tools round a 64-bit number.
        values = {"format_version": FORMAT_VERSION, **asdict(self), "seed": str(self.seed)}
        lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in values.items())
        write_atomically(path, "{\n" + ",\n".join(lines) + "\n}\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a replay, and check every move of it."""
        with Path(path).open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise ValueError(f"{path} is past the limit of {MAX_BYTES // 2**20} MiB for a replay")
        try:
            values = json.loads(raw)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} is cut short or is not JSON: {error}") from None
        if not isinstance(values, dict):
            raise ValueError(f"{path} is not a replay: it holds no JSON object")
        check_format(path, values.get("format_version"), FORMAT_VERSION)
        values = {"deck": [], "players": [], **values}
        for key, kind in {"rules": dict, "actions": list, "deck": list, "players": list}.items():
            if not isinstance(values.get(key), kind):
                raise ValueError(
                    f"{path} is not a replay: {key!r} is missing or not a {kind.__name__}"
                )
        try:
            seed = values.get("seed")
            seed = int(seed) if isinstance(seed, str) and seed.isdecimal() else seed
            replay = cls(
                rules_from(values["rules"]),
                whole_number("seed", seed, 0, MAX_SEED),
                *(tuple(values[key]) for key in ("actions", "deck", "players")),
            )
            replay._check_players()
            replay.game()
        except (TypeError, ValueError) as error:
            raise ValueError(f"{path}: {error}") from None
        return replay

    def _check_players(self) -> None:
        names = [name for name in self.players if isinstance(name, str)]
        if self.players and not len(names) == len(self.players) == self.rules.players:
            raise ValueError(f"players must be {self.rules.players} names, or none")
