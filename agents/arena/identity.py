"""Telling whether a policy is the one that some kept work is about: by its files, and its moves."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ripple_env import Rules
from ripple_env.core.errors import BadValue, Refusal

from ..jobs import backends
from ..storage.provenance import round_alike
from ..user_code.fingerprint import NEWLY_READ, Fingerprint, listed
from .chunk import Chunk, FailedMove, Played
from .entrants import Entrant, enter
from .match import ChunkJob

KEEP = "keep"
_PROBE_GAMES, _SLOW_PROBE_GAMES, _PROBE_SEED = 48, 12, 20261229
_TEXT_PROBE_GAMES, _TEXT_PROBE_TURNS = 4, 2  # about 30 calls
# On a machine that rounds otherwise, a close decision may change one game in this many.
_GAMES_PER_ROUNDING = 10


class OtherCode(BadValue):
    """Kept work is of other code than this command's, or there is no telling."""

    def __init__(self, folder: object, cause: str) -> None:
        super().__init__(
            f"{folder} may hold the work of other code: {cause}. Undo the change, or choose "
            "another --out to do the work again. If it plays as it did, add --changed keep"
        )


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Within this, stored values of the wrong form are a refusal."""
    try:
        yield
    except Refusal:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise BadValue(f"{path} is damaged ({error!r})") from None


def checksums(games: Sequence[bytes]) -> list[int]:
    return [zlib.crc32(actions) for actions in games]


def check_files(label: str, ours: Fingerprint, kept: Fingerprint, folder: object) -> None:
    if changed := ours.since(kept).changed:
        raise OtherCode(folder, f"of {label}, this has changed: {listed(changed)}")


def check_moves(
    chunk: Chunk,
    games: Sequence[int],
    rounding: Mapping[str, str],
    fingerprints: Mapping[int, Fingerprint],
    backend: backends.Backend,
    folder: object,
) -> None:
    """Play a chunk's first games again, and refuse unless they have these checksums.

    `fingerprints` has the kept one of each side that has any.
    """
    labels = listed(side.label for side in chunk.sides if side.version is None or not fingerprints)
    chunk = replace(chunk, luck=False, analyst=None)
    for games_played in dict.fromkeys([range(len(games)), chunk.games]):  # a batch may matter
        played = backend.result(backend.submit(ChunkJob(replace(chunk, games=games_played))))
        if isinstance(played, FailedMove):
            error = OtherCode(folder, f"{labels} now fails in its kept games, since {played.cause}")
            vars(error)["traceback"] = played.traceback
            raise error
        again = checksums(list(played.actions.values()))
        differing = sum(ours != theirs for ours, theirs in zip(again, games, strict=False))
        exact = round_alike(played.rounding, rounding)
        if differing <= (0 if exact else -(-len(games) // _GAMES_PER_ROUNDING)) < len(games):
            break
    else:
        raise OtherCode(
            folder,
            f"{labels} now makes other moves in its kept games, so a variable or a file that it "
            "depends on has changed, or else it plays by unseeded chance",
        )
    for side, kept in fingerprints.items():
        label, ours = chunk.sides[side].label, chunk.sides[side].fingerprint
        assert ours is not None
        changed, unread, _ = ours.after(played.reads[side]).since(kept)
        if changed := [name for name in changed if not name.endswith(NEWLY_READ)]:
            raise OtherCode(folder, f"of {label}, this has changed: {listed(changed)}")
        if unread:
            raise OtherCode(folder, f"there is no telling whether {listed(unread)} is as it was")


def identity_of(entrant: Entrant, rules: Rules, backend: backends.Backend) -> dict[str, Any]:
    """JSON for `check_identity`: the fingerprint, and the moves in a few fixed games."""
    played = backend.result(backend.submit(ChunkJob(_probe(entrant, rules))))
    identity: dict[str, Any] = {"version": entrant.version, "games": [], "rounding": {}}
    fingerprint = entrant.fingerprint
    if isinstance(played, Played):  # if it fails, so will the work, which then says why
        identity["games"] = checksums(list(played.actions.values()))
        identity["rounding"] = played.rounding
        fingerprint = fingerprint and fingerprint.after(played.reads[0])
    return identity | {"fingerprint": fingerprint and fingerprint.as_json()}


def check_identity(
    entrant: Entrant,
    rules: Rules,
    identity: Mapping[str, Any],
    backend: backends.Backend,
    folder: object,
) -> None:
    ours, kept = entrant.fingerprint, {}
    with reading(folder):
        version, games, rounding = identity["version"], identity["games"], identity["rounding"]
        if ours is not None and identity["fingerprint"] is not None:
            kept = {0: ours.of_kept_work(identity["fingerprint"])}
    if version != entrant.version:
        raise OtherCode(
            folder, f"it is about {version or 'a policy of yours'}, not {entrant.label}"
        )
    if ours is not None and kept:
        check_files(entrant.label, ours, kept[0], folder)
    if not games:
        raise OtherCode(folder, f"{entrant.label} failed in the games that were to identify it")
    check_moves(_probe(entrant, rules), games, rounding, kept, backend, folder)


def _probe(entrant: Entrant, rules: Rules) -> Chunk:
    games = _SLOW_PROBE_GAMES if entrant.slow else _PROBE_GAMES
    lineup = tuple(min(seat, 1) for seat in range(rules.players))
    sides, one_round = (entrant, enter("greedy")), replace(rules, rounds=1)
    if entrant.is_text:
        games, one_round = _TEXT_PROBE_GAMES, replace(one_round, turn_limit=_TEXT_PROBE_TURNS)
    return Chunk(sides, lineup, one_round, _PROBE_SEED, range(games), luck=False, replays=games)
