"""Checking that the games in a tournament's folder are those of the policies now given."""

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
from ..storage.resuming import ResumeOptions
from ..user_code.errors import join_names, log_note_once
from ..user_code.sources import changed_sources
from .chunk import Chunk, FailedMove
from .entrants import Entrant
from .match import ChunkJob
from .match_record import MatchRecord
from .schedule import Schedule

_TIMESTAMP = re.compile(r"\d[\d_.:T -]{6,}\d|\d{6,}|\d\d?:\d\d")
# On a machine that rounds differently, a close decision may change one game in this many.
_GAMES_PER_ROUNDING = 10
_REPLAYS = 4  # that must agree with each other, before a policy is said to have changed


def champions_of(kept: ResumableFolder | None) -> tuple[str, str]:
    """What `champion` stands for in a folder, and its analyst, if none is named."""
    if kept is None or not kept.setup:
        return NEWEST_CHAMPION, NEWEST_CHAMPION
    champion = kept.setup.get("champion", migrations.FIRST_CHAMPION)
    for name in (names := (champion, kept.setup.get("analyst", champion))):
        if name not in CHAMPIONS:
            raise RippleValueError(
                f"{kept.folder / SETUP_FILE} is damaged: {name!r} is no champion"
            )
    return names


def with_saved_labels(entrants: Sequence[Entrant], kept: ResumableFolder) -> list[Entrant]:
    """Give each entrant the folder's label for it, which may have another path or timestamp."""
    relabelled = list(entrants)
    with reporting_damage(kept.folder / SETUP_FILE):
        saved, hashes = list(kept.setup.get("policies", [])), kept.setup.get("hashes", {})
        unclaimed = [label for label in saved if label not in [one.label for one in entrants]]
        for position, entrant in enumerate(entrants):
            labels = [label for label in unclaimed if _is_named(entrant, label, hashes.get(label))]
            if labels and entrant.label not in saved:
                unclaimed.remove(labels[0])
                relabelled[position] = replace(entrant, label=labels[0])
                if entrant.has_user_code and entrant.spec is None and not entrant.is_from_file:
                    log_note_once(f"{entrant.label} is taken to be {labels[0]}, of {kept.folder}.")
    return relabelled


def _is_named(entrant: Entrant, label: str, sha256: str | None) -> bool:
    """Is a saved label, which has this hash, another way to write the entrant's own?"""
    has_same_hash = sha256 is not None and sha256 == entrant.sha256
    if not entrant.has_user_code or entrant.is_from_file:
        return has_same_hash
    if entrant.spec is None:
        return _TIMESTAMP.sub("", label) == _TIMESTAMP.sub("", entrant.label)
    # The last two words are the name of the file or module, and the attribute.
    ours, theirs = (re.split(r"\.py:|[/\\.:]", name)[-2:] for name in (entrant.label, label))
    return ours == theirs or (has_same_hash and ours[-1] == theirs[-1])


def check_sources(
    entrants: Collection[Entrant], kept: ResumableFolder, reuse: ResumeOptions
) -> None:
    """Refuse to reuse these entrants' saved work if it was not asked for, or they have changed."""
    if users := [entrant.label for entrant in entrants if entrant.has_user_code]:
        reuse.require_resume_flag(join_names(users))
    for entrant in entrants:
        with reporting_damage(kept.folder / SETUP_FILE):
            saved = migrations.policy_sources(kept.setup, entrant.label, entrant.is_from_file)
        check_unchanged(entrant.label, saved, entrant.sources.hashes, reuse)


def check_unchanged(
    label: str, saved: Mapping[str, str], now: Mapping[str, str], reuse: ResumeOptions
) -> None:
    if reuse.checks_for_changes and (changed := changed_sources(saved, now)):
        reuse.refuse(f"{label} has changed since its work was saved, in {join_names(changed)}")


def record_sources(entrants: Sequence[Entrant], kept: ResumableFolder) -> None:
    """Save the entrants' hashes as they are now, so that `--changed keep` is needed only once."""
    now = {entrant.label: entrant.sources.hashes for entrant in entrants}
    kept.update_setup(sources=kept.setup.get("sources", {}) | now)


def with_saved_work(kept: ResumableFolder) -> set[str]:
    """The matches or policies, as in "match0" or "policy0", of which the folder holds anything."""
    return {name.partition("-")[0] for name in kept.names()}


def prompt_version(
    kept: ResumableFolder, reuse: ResumeOptions, has_saved: bool, asks_more: bool
) -> str:
    """The version of the prompt and parser behind a folder's results, once this command has run.

    Moves that two versions have read are pooled only with `--changed keep`, and then both are
    named, as in "text-v0+text-v1".

    Args:
        kept: The folder.
        reuse: What the user has allowed.
        has_saved: Whether the folder holds moves of a text policy.
        asks_more: Whether this command will ask a model for more.
    """
    if not has_saved:
        return text.VERSION
    saved = str(kept.setup.get("prompt"))
    if not asks_more or saved.endswith(text.VERSION):
        return saved
    check_prompt(saved, reuse)
    return f"{saved}+{text.VERSION}"


def check_prompt(saved: str, reuse: ResumeOptions) -> None:
    """Refuse to add to replies that another version has read, unless the user has asked to."""
    if reuse.checks_for_changes and not saved.endswith(text.VERSION):
        reuse.refuse(
            f"its saved replies were read by {saved}, and new ones would be by {text.VERSION}",
            "--changed keep to pool the two",
        )


def tournament_prompt(
    schedule: Schedule, records: Sequence[MatchRecord], kept: ResumableFolder, reuse: ResumeOptions
) -> dict[str, str]:
    """The `prompt_version` of a tournament, as an entry for its setup; none if it needs none."""
    with_text = [
        record
        for record, match in zip(records, schedule.matches, strict=True)
        if any(schedule.entrants[side].is_text for side in match)
    ]
    if not with_text:
        return {}
    has_saved = not with_saved_work(kept).isdisjoint(record.name for record in with_text)
    asks_more = not all(record.finished for record in with_text)
    return {"prompt": prompt_version(kept, reuse, has_saved, asks_more)}


def check_tournament(
    schedule: Schedule,
    records: Sequence[MatchRecord],
    kept: ResumableFolder,
    backend: Backend,
    reuse: ResumeOptions,
) -> None:
    """Check the policies that have saved games, or saved moves of a text policy."""
    begun = with_saved_work(kept)
    matches = {
        number: [schedule.entrants[side] for side in match]
        for number, match in enumerate(schedule.matches)
        if records[number].name in begun
    }
    entrants = {side.label: side for sides in matches.values() for side in sides}
    check_sources(entrants.values(), kept, reuse)
    # After `--changed keep`, the saved games may be of earlier code, so they tell nothing.
    if entrants and not reuse.checks_for_changes:
        kept.update_setup(has_kept_changes=True)
    if kept.setup.get("has_kept_changes"):
        return
    unchecked = {label for label, side in entrants.items() if not side.is_from_file}
    for number, sides in matches.items():
        labels = unchecked.intersection(side.label for side in sides)
        if labels and not any(side.is_text for side in sides):  # its calls may cost money
            unchecked -= labels
            saved = checksums(records[number].first_games())
            check_moves(next(schedule.chunks(number, 0)), saved, backend, reuse)


def checksums(games: Collection[bytes]) -> list[int]:
    return [zlib.crc32(actions) for actions in games]


def replayed(chunk: Chunk, backend: Backend) -> list[int]:
    """Play a chunk, and return the checksums of its first games; none if a policy fails."""
    played = backend.result(backend.submit(ChunkJob(replace(chunk, luck=False, analyst=None))))
    return [] if isinstance(played, FailedMove) else checksums(played.actions.values())


def check_moves(chunk: Chunk, saved: Sequence[int], backend: Backend, reuse: ResumeOptions) -> None:
    """Play a chunk's first games again, and refuse if they steadily differ from the saved ones.

    A policy that fails, or that does not repeat its own moves, cannot be checked, and passes.
    """

    def fits(games: Sequence[int]) -> bool:
        differing = sum(now != then for now, then in zip(games, saved, strict=False))
        return differing <= min(-(-len(saved) // _GAMES_PER_ROUNDING), len(saved) - 1)

    few = replace(chunk, games=range(len(saved)))
    if fits(first := replayed(few, backend)):
        return
    is_steady = all(replayed(few, backend) == first for _ in range(_REPLAYS - 1))
    if is_steady and not fits(replayed(chunk, backend)):  # the size of a batch may matter
        labels = join_names(side.label for side in chunk.sides if side.version is None)
        reuse.refuse(f"{labels} now makes other moves than in its saved games")


def note_versions(kept: ResumableFolder, now: Mapping[str, str]) -> None:
    """Libraries are never refused, but a reader should know that the figures span two versions."""
    before = kept.setup.get("versions", {})
    if others := [f"{name} {old}" for name, old in before.items() if now.get(name, old) != old]:
        log_note_once(f"the first games in {kept.folder} were played with {join_names(others)}.")
