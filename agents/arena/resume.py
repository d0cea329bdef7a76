"""Making sure that the games in a tournament's folder are those of the policies now given."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from typing import Any

from ripple_env import Rules
from ripple_env.core.errors import BadValue
from ripple_env.core.text import printable

from ..jobs import backends
from ..policies.versions import CHAMPIONS, NEWEST_CHAMPION
from ..storage.folder import ResumableFolder
from ..storage.migrations import FIRST_CHAMPION
from ..storage.paths import SETUP_FILE
from ..user_code.files import content_hash
from ..user_code.fingerprint import Fingerprint, listed
from . import identity
from .entrants import Entrant
from .match_record import MatchRecord
from .schedule import Schedule

_USUAL_SETUP = {"rules": asdict(Rules()), "analyst": FIRST_CHAMPION}


def champions_of(kept: ResumableFolder | None) -> tuple[str, str]:
    """What `champion` stands for in a folder, and its analyst, if none is named."""
    if kept is None or not kept.setup:
        return NEWEST_CHAMPION, NEWEST_CHAMPION
    champion = kept.setup.get("champion", FIRST_CHAMPION)
    for name in (names := (champion, kept.setup.get("analyst", champion))):
        if name not in CHAMPIONS:
            raise BadValue(f"{kept.folder / SETUP_FILE} is damaged: {name!r} is no champion")
    return names


def with_kept_labels(schedule: Schedule, kept: ResumableFolder) -> Schedule:
    """The schedule with the folder's labels. It refuses a folder of another tournament."""
    with identity.reading(kept.folder / SETUP_FILE):
        if len(labels := kept.setup.get("policies", [])) == len(schedule.entrants):
            pairs = zip(schedule.entrants, labels, strict=True)
            schedule = replace(schedule, entrants=[_relabelled(*pair, kept) for pair in pairs])
    setup = {key: value for key, value in schedule.setup().items() if key != "hashes"}
    kept.check(setup, _USUAL_SETUP)
    return schedule


def _relabelled(entrant: Entrant, label: str, kept: ResumableFolder) -> Entrant:
    """An entrant takes the kept label if it is that policy, as after its folder has moved."""
    if entrant.code is not None and entrant.label.split(":")[-1] != label.split(":")[-1]:
        return entrant
    if (theirs := _kept_fingerprint(entrant, label, kept)) and entrant.fingerprint:
        is_same = not entrant.fingerprint.since(theirs).changed
    else:
        is_same = kept.setup["hashes"][label] == _first_hash(entrant)
    return replace(entrant, label=label) if is_same else entrant


def _kept_fingerprint(entrant: Entrant, label: str, kept: ResumableFolder) -> Fingerprint | None:
    with identity.reading(kept.folder / SETUP_FILE):
        stored = kept.setup.get("fingerprints", {}).get(label)
        return entrant.fingerprint.of_kept_work(stored) if entrant.fingerprint and stored else None


def _first_hash(entrant: Entrant) -> str | None:
    """All that is kept of a built-in policy, and all that Ripple 0.2 kept of any."""
    file = entrant.code and entrant.code.file
    return content_hash(str(file)) if file else entrant.sha256


def checked(
    schedule: Schedule,
    records: Sequence[MatchRecord],
    kept: ResumableFolder,
    backend: backends.Backend,
) -> Schedule:
    """Refuse other code. The result has all that is known of the policies' files."""
    if not kept.setup:
        return schedule
    theirs, hashes = dict[int, Fingerprint](), kept.setup["hashes"]
    for number, entrant in enumerate(schedule.entrants):
        if (found := _kept_fingerprint(entrant, entrant.label, kept)) and entrant.fingerprint:
            identity.check_files(entrant.label, entrant.fingerprint, found, kept.folder)
            theirs[number] = found
        elif (entrant.version or entrant.files) and hashes[entrant.label] != _first_hash(entrant):
            raise identity.OtherCode(kept.folder, f"this has changed: {entrant.label}")

    # With nothing left to play, a few games are not worth a worker's start, unless they may crash.
    is_safe = (
        not any(entrant.runs_users_code for entrant in schedule.entrants) or not backend.workers
    )
    here = is_safe and all(record.finished for record in records)
    unchecked = {number for number, each in enumerate(schedule.entrants) if not each.is_text}
    for number, match in enumerate(schedule.matches):
        if (games := records[number].first_games()) and unchecked & set(match):
            unchecked -= set(match)
            # A text policy's moves come from its journal here, and `check_texts` tests it.
            sides = {
                side: theirs[each]
                for side, each in enumerate(match)
                if each in theirs and not schedule.entrants[each].is_text
            }
            with backends.in_process() if here else nullcontext(backend) as quickest:
                identity.check_moves(
                    next(schedule.chunks(number, 0)),
                    identity.checksums(games),
                    records[number].rounding,
                    sides,
                    quickest,
                    kept.folder,
                )
    entrants = list(schedule.entrants)
    for number, found in theirs.items():
        ours = entrants[number].fingerprint
        entrants[number] = replace(entrants[number], fingerprint=ours and ours.including(found))
    return replace(schedule, entrants=entrants)


def check_texts(
    entrants: Sequence[Entrant],
    rules: Rules,
    kept: ResumableFolder,
    backend: backends.Backend,
    changed: str | None,
) -> None:
    """Tell text policies by a few moves, since playing kept games again would be paid for."""
    probes = dict(kept.setup.get("probes", {}))
    for entrant in entrants:
        if not entrant.is_text:
            continue
        if entrant.label not in probes or not kept.names():
            probes[entrant.label] = identity.identity_of(entrant, rules, backend)
        elif changed != identity.KEEP:
            identity.check_identity(entrant, rules, probes[entrant.label], backend, kept.folder)
    if probes:
        kept.amend(probes=probes)


def fingerprints_of(entrants: Sequence[Entrant]) -> dict[str, Any]:
    """The entry of `setup.json`."""
    return {
        entrant.label: entrant.fingerprint.as_json() for entrant in entrants if entrant.fingerprint
    }


def note_versions(kept: ResumableFolder, now: Mapping[str, str]) -> None:
    """Libraries are never refused, but a reader should know that the figures span two versions."""
    before = kept.setup.get("versions", {})
    if others := [f"{name} {old}" for name, old in before.items() if now.get(name, old) != old]:
        logging.getLogger("ripple_agents").warning(
            printable(f"Note: the first games in {kept.folder} were played with {listed(others)}.")
        )
