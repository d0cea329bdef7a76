"""A game as a small JSON file: its rules, seed and actions."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Self

from ..core.checks import check_int
from ..core.errors import RippleValueError
from ..core.files import check_format_version, expand_user, write_atomically
from ..core.rules import Rules, rules_from_kwargs
from ..core.seeds import MAX_SEED
from .game import Game

FORMAT_VERSION = 1
MAX_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Replay:
    """The record of a game, finished or not.

    Example:

        Replay.of(game).save("game.json")
        game = Replay.load("game.json").game()

    Args:
        rules: The game's rules.
        seed: The game's seed.
        actions: Every move so far.
        deck: The ranks that stacked the first round, if any did.
        players: A name for each seat, or none.
    """

    rules: Rules
    seed: int
    actions: tuple[int, ...]
    deck: tuple[int, ...] = ()
    players: tuple[str, ...] = ()

    @classmethod
    def of(cls, game: Game, players: Sequence[str] = ()) -> Self:
        """Return the replay of a game so far.

        Args:
            game: One that has been played from its first deal, with no forced card.
            players: A name for each seat, or none.
        """
        if game._actions is None:
            raise RippleValueError(
                "Cannot make a replay: the game has no record of its deal. It comes from a view "
                "or a batch, or one of its cards was forced."
            )
        replay = cls(game.rules, game.seed, tuple(game._actions), tuple(game._deck), tuple(players))
        replay._check_players()
        return replay

    def game(self) -> Game:
        """Play the actions again, and return the game, ready to continue."""
        game = Game(self.rules, self.seed, self.deck)
        for number, action in enumerate(self.actions, 1):
            try:
                game.step(action)
            except (TypeError, ValueError) as error:
                raise RippleValueError(f"move {number}: {error}") from None
        return game

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the replay as JSON.

        Args:
            path: The file.
        """
        # The seed is text, because many JSON tools round a 64-bit number.
        values = {
            "format_version": FORMAT_VERSION,
            **vars(self),
            "rules": asdict(self.rules),
            "seed": str(self.seed),
        }
        lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in values.items())
        text = "{\n" + ",\n".join(lines) + "\n}\n"
        _check_size(path, len(text))
        write_atomically(path, text)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a replay, and check every move of it.

        Args:
            path: The file.
        """
        with expand_user(path).open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
        _check_size(path, len(raw))
        try:
            values = json.loads(raw)
        except (ValueError, RecursionError) as error:
            raise RippleValueError(f"{path} is cut short or is not JSON: {error}") from None
        if not isinstance(values, dict):
            raise RippleValueError(f"{path} is not a replay: it holds no JSON object")
        check_format_version(path, values.get("format_version"), FORMAT_VERSION)
        values = {"deck": [], "players": [], **values}
        for key, kind in {"rules": dict, "actions": list, "deck": list, "players": list}.items():
            if not isinstance(values.get(key), kind):
                raise RippleValueError(
                    f"{path} is not a replay: {key!r} is missing or not a {kind.__name__}"
                )
        try:
            seed = values.get("seed")
            seed = int(seed) if isinstance(seed, str) and seed.isdecimal() else seed
            replay = cls(
                rules_from_kwargs(values["rules"]),
                check_int("seed", seed, 0, MAX_SEED),
                *(tuple(values[key]) for key in ("actions", "deck", "players")),
            )
            replay._check_players()
            replay.game()
        except (TypeError, ValueError) as error:
            raise RippleValueError(f"{path}: {error}") from None
        return replay

    def _check_players(self) -> None:
        """Check that `players` is empty, or has a name for each seat."""
        names = [name for name in self.players if isinstance(name, str)]
        if self.players and not len(names) == len(self.players) == self.rules.players:
            raise RippleValueError(f"players must be {self.rules.players} names, or none")


def _check_size(path: object, size: int) -> None:
    if size > MAX_BYTES:
        raise RippleValueError(
            f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB for a replay"
        )
