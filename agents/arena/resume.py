"""Check that the saved games in a tournament's folder are those of the policies given now."""

import math
import re
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ripple_env import text
from ripple_env.core.errors import RippleValueError

from ..jobs.backends import Backend
from ..policies.versions import CHAMPIONS, NEWEST_CHAMPION
from ..storage import migrations
from ..storage.folder import ResumableFolder, reporting_damage
from ..storage.paths import SETUP_FILE
from ..storage.provenance import software_versions
from ..storage.resuming import ResumeOptions
from ..user_code.errors import join_names, log_note_once
from ..user_code.sources import changed_sources
from .entrants import Entrant
from .match import ChunkJob
from .match_record import MatchRecord
from .referee import FailedMove
from .schedule import Chunk, Schedule

_TIMESTAMP = re.compile(r"\d[\d_.:T -]{6,}\d|\d{6,}|\d\d?:\d\d")
# On a machine that rounds differently, a close decision may change one game in this many.
_GAMES_PER_ROUNDING_CHANGE = 10
_REPEATS = 4  # replays must agree this often before a policy counts as changed


def folder_champions(folder: ResumableFolder | None) -> tuple[str, str]:
    """Return the versions that `champion` and the default analyst stand for in a folder."""
    if folder is None or not folder.setup:
        return NEWEST_CHAMPION, NEWEST_CHAMPION
    versions = migrations.tournament_champions(folder.setup)
    for version in versions:
        if version not in CHAMPIONS:
            raise RippleValueError(
                f"{folder.folder / SETUP_FILE} is damaged: {version!r} is not a champion"
            )
    return versions


def with_saved_labels(entrants: Sequence[Entrant], folder: ResumableFolder) -> list[Entrant]:
    """Give each entrant the folder's label for it, which may have another path or timestamp."""
    relabelled = list(entrants)
    with reporting_damage(folder.folder / SETUP_FILE):
        saved, hashes = list(folder.setup.get("policies", [])), folder.setup.get("hashes", {})
        unclaimed = [label for label in saved if label not in [other.label for other in entrants]]
        for position, entrant in enumerate(entrants):
            labels = [
                label for label in unclaimed if _is_same_policy(entrant, label, hashes.get(label))
            ]
            if labels and entrant.label not in saved:
                unclaimed.remove(labels[0])
                relabelled[position] = replace(entrant, label=labels[0])
                if entrant.has_user_code and entrant.spec is None and not entrant.is_from_file:
                    log_note_once(
                        f"{entrant.label} is taken to be {labels[0]}, of {folder.folder}."
                    )
    return relabelled


def _is_same_policy(entrant: Entrant, label: str, sha256: str | None) -> bool:
    """Return whether a saved label, with its saved hash, is another spelling of this entrant."""
    has_same_hash = sha256 is not None and sha256 == entrant.sha256
    if not entrant.has_user_code or entrant.is_from_file:
        return has_same_hash
    if entrant.spec is None:
        return _TIMESTAMP.sub("", label) == _TIMESTAMP.sub("", entrant.label)
    # The last two words are the name of the file or module, and the attribute.
    ours, theirs = (re.split(r"\.py:|[/\\.:]", name)[-2:] for name in (entrant.label, label))
    return ours == theirs or (has_same_hash and ours[-1] == theirs[-1])


def check_sources(
    entrants: Collection[Entrant], folder: ResumableFolder, options: ResumeOptions
) -> None:
    """Refuse to reuse these entrants' saved work without `--resume`, or if their code changed."""
    users = [entrant.label for entrant in entrants if entrant.has_user_code]
    if users:
        options.require_resume_flag(join_names(users))
    for entrant in entrants:
        with reporting_damage(folder.folder / SETUP_FILE):
            saved = migrations.policy_sources(folder.setup, entrant.label, entrant.is_from_file)
        check_unchanged(entrant.label, saved, entrant.sources.hashes, options)


def check_unchanged(
    label: str, saved: Mapping[str, str], now: Mapping[str, str], options: ResumeOptions
) -> None:
    """Refuse to resume if a policy's source hashes differ from the saved ones."""
    changed = changed_sources(saved, now) if options.checks_for_changes else []
    if changed:
        options.refuse(f"{label} has changed since its work was saved, in {join_names(changed)}")


def record_sources(entrants: Sequence[Entrant], folder: ResumableFolder) -> None:
    """Save the entrants' hashes as they are now, so that `--changed keep` is needed only once."""
    now = {entrant.label: entrant.sources.hashes for entrant in entrants}
    folder.update_setup(sources=folder.setup.get("sources", {}) | now)


def names_with_saved_work(folder: ResumableFolder) -> set[str]:
    """Return the matches or policies, as in "match0" or "policy0", that have any saved file."""
    return {name.partition("-")[0] for name in folder.names()}


def prompt_version(
    folder: ResumableFolder, options: ResumeOptions, has_saved: bool, asks_more: bool
) -> str:
    """Return the version of the prompt behind a folder's results, once this command has run.

    Moves that two versions have read are pooled only with `--changed keep`, and then both are
    named, as in "text-v0+text-v1".

    Args:
        folder: The folder of saved work.
        options: What the user has allowed.
        has_saved: Whether the folder holds moves of a text policy.
        asks_more: Whether this command will ask a model for more.
    """
    if not has_saved:
        return text.VERSION
    saved = str(folder.setup.get("prompt"))
    if not asks_more or saved.endswith(text.VERSION):
        return saved
    check_prompt(saved, options)
    return f"{saved}+{text.VERSION}"


def check_prompt(saved: str, options: ResumeOptions) -> None:
    """Refuse to add to replies that another version has read, unless the user has asked to."""
    if options.checks_for_changes and not saved.endswith(text.VERSION):
        options.refuse(
            f"its saved replies were read by {saved}, and new ones would be by {text.VERSION}",
            '`changed="keep"` to pool the two',
        )


def tournament_prompt(
    schedule: Schedule,
    records: Sequence[MatchRecord],
    folder: ResumableFolder,
    options: ResumeOptions,
) -> dict[str, str]:
    """Return a tournament's `prompt_version` as an entry for its setup, if it needs one."""
    with_text = [
        record
        for record, match in zip(records, schedule.matches, strict=True)
        if any(schedule.entrants[side].is_text for side in match)
    ]
    if not with_text:
        return {}
    has_saved = not names_with_saved_work(folder).isdisjoint(record.name for record in with_text)
    asks_more = not all(record.finished for record in with_text)
    return {"prompt": prompt_version(folder, options, has_saved, asks_more)}


def check_tournament(
    schedule: Schedule,
    records: Sequence[MatchRecord],
    folder: ResumableFolder,
    backend: Backend,
    options: ResumeOptions,
) -> None:
    """Check each policy that has saved work: first its sources, and then a few of its games."""
    started = names_with_saved_work(folder)
    matches = {
        number: [schedule.entrants[side] for side in match]
        for number, match in enumerate(schedule.matches)
        if records[number].name in started
    }
    entrants = {side.label: side for sides in matches.values() for side in sides}
    check_sources(entrants.values(), folder, options)
    # After `--changed keep`, the saved games may be of earlier code, so they tell nothing.
    if entrants and not options.checks_for_changes:
        folder.update_setup(has_kept_changes=True)
    if folder.setup.get("has_kept_changes"):
        return
    unchecked = {label for label, side in entrants.items() if not side.is_from_file}
    for number, sides in matches.items():
        labels = unchecked.intersection(side.label for side in sides)
        if labels and not any(side.is_text for side in sides):  # its calls may cost money
            unchecked -= labels
            saved = checksums(records[number].first_games())
            check_same_moves(next(schedule.chunks(number, 0)), saved, backend, options)


def checksums(games: Collection[bytes]) -> list[int]:
    """Return a checksum of each game's actions."""
    return [zlib.crc32(actions) for actions in games]


def replay_checksums(chunk: Chunk, backend: Backend) -> list[int]:
    """Play a chunk, and return the checksums of its first games, or none if a policy fails."""
    played = backend.result(backend.submit(ChunkJob(replace(chunk, luck=False, analyst=None))))
    return [] if isinstance(played, FailedMove) else checksums(played.actions.values())


def check_same_moves(
    chunk: Chunk, saved: Sequence[int], backend: Backend, options: ResumeOptions
) -> None:
    """Play a chunk's first games again, and refuse if they repeatably differ from the saved ones.

    A policy that fails, or that does not repeat its own moves, cannot be checked, and passes.
    """

    def matches_saved(games: Sequence[int]) -> bool:
        differing = sum(now != then for now, then in zip(games, saved, strict=False))
        return differing <= min(math.ceil(len(saved) / _GAMES_PER_ROUNDING_CHANGE), len(saved) - 1)

    first_games = replace(chunk, games=range(len(saved)))
    first = replay_checksums(first_games, backend)
    if matches_saved(first):
        return
    is_repeatable = all(
        replay_checksums(first_games, backend) == first for _ in range(_REPEATS - 1)
    )
    if is_repeatable and not matches_saved(
        replay_checksums(chunk, backend)
    ):  # the size of a batch may matter
        labels = join_names(side.label for side in chunk.sides if side.version is None)
        options.refuse(f"{labels} now makes different moves from those in its saved games")


def note_version_changes(folder: ResumableFolder, now: Mapping[str, str]) -> None:
    """Log a note if the saved games were played with other versions of any library."""
    before = folder.setup.get("versions", {})
    others = [f"{name} {old}" for name, old in before.items() if now.get(name, old) != old]
    if others:
        log_note_once(f"the first games in {folder.folder} were played with {join_names(others)}.")


def library_versions(entrants: Sequence[Entrant]) -> dict[str, str]:
    """Return the versions of Ripple, of its libraries, and of those that the policies import."""
    versions = software_versions("numpy", "numba", "scipy")
    for entrant in entrants:
        versions |= entrant.sources.versions
    return versions


def result_versions(entrants: Sequence[Entrant], folder: ResumableFolder | None) -> dict[str, str]:
    """Return the versions that results record: those of the libraries, and of any prompt."""
    versions = library_versions(entrants)
    if any(entrant.is_text for entrant in entrants):
        versions["prompt"] = folder.setup["prompt"] if folder else text.VERSION
    return versions
