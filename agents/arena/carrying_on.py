"""Making sure that the games in a tournament's folder are those of the policies now given."""

import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from typing import Any

from ripple_env import Rules
from ripple_env.core.errors import BadValue
from ripple_env.core.text import printable

from ..jobs import backends
from ..jobs.kept import SETUP_FILE, KeptWork
from ..policies.versions import FIRST_CHAMPION, NEWEST_CHAMPION
from ..user_code.fingerprint import Differences, Fingerprint, listed, warn_of_unknown
from .chunk import Chunk, FailedMove
from .entrants import Entrant
from .ledger import Ledger
from .match import ChunkJob
from .schedule import Schedule

_USUAL_SETUP = {"rules": asdict(Rules()), "analyst": FIRST_CHAMPION}
_SLOW_REPLAYS = 4  # games, where a policy has no batched form
_ADVICE = "Undo the change, or choose another --out"


def champions_of(setup: Mapping[str, Any]) -> tuple[str, str]:
    """What `champion` stands for in a folder with this setup, and its analyst, if none is named."""
    champion = setup.get("champion", FIRST_CHAMPION if setup else NEWEST_CHAMPION)
    return champion, setup.get("analyst", champion)


def continued(schedule: Schedule, kept: KeptWork) -> Schedule:
    """The schedule with the folder's labels, and with all that is known of its policies' files.

    It refuses a folder of another tournament, or of other code.
    """
    labels = kept.setup.get("policies", [])
    if len(labels) != len(schedule.entrants):
        kept.check(schedule.setup(), _USUAL_SETUP)
        return schedule
    try:
        found = [
            _compared(each, label, kept)
            for each, label in zip(schedule.entrants, labels, strict=True)
        ]
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise BadValue(f"{kept.folder / SETUP_FILE} is damaged ({error!r})") from None
    schedule = replace(schedule, entrants=[entrant for entrant, _ in found])
    kept.check(
        {key: each for key, each in schedule.setup().items() if key != "hashes"}, _USUAL_SETUP
    )
    for entrant, differences in found:
        if differences.changed:
            raise BadValue(
                f"{kept.folder} holds games of other code, with hashes that {entrant.label} no "
                f"longer has. This has changed: {listed(differences.changed)}. {_ADVICE}"
            )
    for entrant, differences in found:
        if differences.unknown:
            warn_of_unknown(entrant.label, differences.unknown)
    return schedule


def _compared(entrant: Entrant, label: str, kept: KeptWork) -> tuple[Entrant, Differences]:
    """The entrant takes the kept label if it is that policy, as after its folder has moved."""
    ours, stored = entrant.fingerprint, kept.setup.get("fingerprints", {}).get(label)
    if ours is not None and stored is not None:
        theirs = Fingerprint.from_json(stored, ours.root)
        differences = ours.since(theirs)
        entrant = replace(entrant, fingerprint=ours.including(theirs))
    else:
        differences = _since_first_format(entrant, kept.setup["hashes"][label])
    same_attribute = entrant.code is None or entrant.label.split(":")[-1] == label.split(":")[-1]
    if same_attribute and not differences.changed and (stored or not differences.unknown):
        entrant = replace(entrant, label=label)
    return entrant, differences


def _since_first_format(entrant: Entrant, sha256: str) -> Differences:
    """For a built-in policy, or a folder of Ripple 0.2, which has one hash for each policy."""
    if entrant.code is not None:
        ours, unknown = (
            hashlib.sha256(entrant.code.content).hexdigest(),
            ["what it imports and reads"],
        )
    elif entrant.version is None and not entrant.files:
        return Differences([], ["the object"])  # the hash of its pickle differed from run to run
    else:
        ours, unknown = str(entrant.sha256), []
    return Differences([] if ours == sha256 else [entrant.label], unknown)


def fingerprints_of(entrants: Sequence[Entrant]) -> dict[str, Any]:
    """The entry of `setup.json`."""
    return {each.label: each.fingerprint.as_json() for each in entrants if each.fingerprint}


def check_moves(
    schedule: Schedule, ledgers: Sequence[Ledger], kept: KeptWork, backend: backends.Backend
) -> None:
    """Play a few kept games of each user's policy again, for what a fingerprint cannot see."""
    # With nothing left to play, these few games are not worth a worker's start.
    here = all(each.finished for each in ledgers) and schedule.template.move_timeout is None
    checked: set[int] = set()
    by_users = [
        {entrant for entrant in match if schedule.entrants[entrant].runs_users_code}
        for match in schedule.matches
    ]
    for number in sorted(range(len(ledgers)), key=lambda number: len(by_users[number])):
        if not (games := ledgers[number].first_games()) or by_users[number] <= checked:
            continue
        labels = listed(
            schedule.entrants[each].label for each in sorted(by_users[number] - checked)
        )
        checked |= by_users[number]
        first = replace(next(schedule.chunks(number, 0)), luck=False, analyst=None)
        count = (
            min(len(games), _SLOW_REPLAYS) if any(side.slow for side in first.sides) else len(games)
        )
        few = replace(first, games=range(count))
        with backends.in_process() if here else nullcontext(backend) as quickest:
            if _player(quickest)(few) == games[:count]:
                continue
        play = _player(backend)
        if (again := play(few)) is None or again != play(few):
            warn_of_unknown(labels, ["its play, which is left to chance or has failed"])
        elif again != games[:count] and play(first) != games:  # its moves may depend on its batch
            raise BadValue(
                f"{kept.folder} holds games of other code: {labels} now makes other moves in them. "
                f"Has a setting changed, or a file that compiled code reads? {_ADVICE}"
            )


def _player(backend: backends.Backend) -> Callable[[Chunk], list[bytes] | None]:
    """What gives the actions of a chunk's first games, or None if a policy fails."""

    def play(chunk: Chunk) -> list[bytes] | None:
        played = backend.result(backend.submit(ChunkJob(chunk)))
        return None if isinstance(played, FailedMove) else list(played.actions.values())

    return play


def note_versions(kept: KeptWork, now: dict[str, str]) -> None:
    """Libraries are never refused, but a reader should know that the figures span two versions."""
    before = kept.setup.get("versions", {})
    if others := [f"{name} {old}" for name, old in before.items() if now.get(name, old) != old]:
        logging.getLogger("ripple_agents").warning(
            printable(f"Note: the first games in {kept.folder} were played with {listed(others)}.")
        )
