"""Play Ripple in the terminal, against any policies or with other people at one keyboard."""

import argparse
import itertools
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..jobs import stopping
from .common import UsageError, print_line, run_command
from .parser import Parser, given_rules, path

if TYPE_CHECKING:
    from ripple_env import Game

HUMAN = "human"


def _parser() -> Parser:
    parser = Parser(__doc__)
    parser.add_argument(
        "seats",
        nargs="*",
        metavar="SEAT",
        help="human, human:NAME or a policy, in order of play (human champion). If none is human, "
        "you take seat 0. The last policy fills any further seats of --players",
    )
    parser.add_argument("--seed", type=int, help="the same seed deals the same cards")
    parser.add_argument(
        "--resume", type=path, metavar="FILE", help="continue the game in this replay"
    )
    parser.add_argument("--save", type=path, metavar="FILE", help="save the game here as a replay")
    parser.add_option("trust", function="ripple_agents.policies.loading:load")
    parser.add_rule_options()
    return parser


def is_human(seat: str) -> bool:
    return seat.partition(":")[0].lower() == HUMAN


def display_name(seat: str) -> str:
    """Return the name to show for a seat: NAME for "human:NAME", or else the policy's spec."""
    return (seat.partition(":")[2].strip() or "Human") if is_human(seat) else seat


def _fill_seats(seats: Sequence[str], players: int | None) -> list[str]:
    """Return a spec for every seat. A human is added if there is none, and then policies."""
    seats = list(seats) if any(map(is_human, seats)) else [HUMAN, *seats]
    players = max(2, len(seats)) if players is None else players
    if len(seats) > players:
        raise UsageError(f"{len(seats)} seats do not fit a game of {players} players")
    filler = ["champion", *(seat for seat in seats if not is_human(seat))][-1]
    return seats + [filler] * (players - len(seats))


def _start_or_resume(options: argparse.Namespace) -> tuple["Game", list[str]]:
    """Return a new or a resumed game, and the spec of each of its seats."""
    from ripple_env import Game, Replay, Rules

    from ..policies.loading import version_of

    rules = given_rules(options)
    if options.resume is None:
        seats = _fill_seats(options.seats, Rules(**rules).players if "players" in rules else None)
        rules["players"] = len(seats)
        return Game(Rules(**rules), options.seed), seats
    if rules or options.seed is not None:
        raise UsageError("--resume takes the rules and the seed from the replay")
    replay = Replay.load(options.resume)
    seats = options.seats or list(replay.players)
    if not options.seats:
        # A file may name a built-in policy, but only the user may name code to run.
        if not all(is_human(seat) or version_of(seat) for seat in seats):
            raise UsageError(f"give this game's seats again, to confirm them: {' '.join(seats)}")
        if seats and not any(map(is_human, seats)):
            seats = [HUMAN, *seats[1:]]
    return replay.game(), _fill_seats(seats, replay.rules.players)


def _review_round(game: "Game", people: Sequence[int], names: Sequence[str]) -> str:
    """Return the analysis of the round that has just ended, for the seats in `people`."""
    from ripple_env import Replay

    from ..analysis.analyst import get_analyst, untrained_rules_warning
    from ..analysis.commentary import summarise_round
    from ..analysis.precision import describe_precision
    from ..analysis.review import review_last_round

    analyst = get_analyst()
    reviews = review_last_round(analyst, Replay.of(game))
    lines = [summarise_round(analyst, reviews, seat, names) for seat in people]
    lines.append(describe_precision(analyst.version, game.rules))
    lines.append(untrained_rules_warning(analyst.version, game.rules))
    return "\n".join(lines).strip()


def _play(options: argparse.Namespace) -> int:
    """Play until the game ends or the person quits. An unfinished game is always saved."""
    import shlex

    from ripple_env import Replay
    from ripple_env.core.files import check_writable
    from ripple_env.core.text import escape_unprintable
    from ripple_env.game.game import ONLY_ROW
    from ripple_env.game.words import seat_names
    from ripple_env.policies.seating import NO_POLICY, Seating
    from ripple_env.render.narration import describe_ending, play_and_narrate

    from ..policies.loading import load
    from ..storage.paths import check_outputs
    from .prompt import HELP, ask_person

    game, seats = _start_or_resume(options)
    dated = Path(time.strftime("ripple-game-%Y%m%d-%H%M%S.json"))
    file = options.save or options.resume or dated
    if options.resume and file.exists() and file.samefile(options.resume):
        check_writable(file)
    else:
        check_outputs({"replay": file})
    names = seat_names(len(seats), [display_name(seat) for seat in seats])
    # A user's object is loaded only once, so `Seating` copies it for each seat if it has memory.
    policies = [load(spec, trust=options.trust) for spec in seats if not is_human(spec)]
    numbers = itertools.count()
    seating = Seating(1, len(seats))
    chosen = [NO_POLICY if is_human(spec) else next(numbers) for spec in seats]
    seating.start(game._as_array(), ONLY_ROW, policies, chosen)
    people = [seat for seat, spec in enumerate(seats) if is_human(spec)]

    try:
        print(f"Ripple: the lowest total wins. Type rules to learn how to play.\n{HELP}")
        while not game.is_over:
            action = (
                ask_person(game, names) if game.current_player in people else seating.action(game)
            )
            seating.note(game._as_array(), ONLY_ROW, action)
            rounds = len(game.history)
            print(play_and_narrate(game, action, names))
            if len(game.history) > rounds:
                print(_review_round(game, people, names), end="\n\n")
        print(describe_ending(game, names))
    except EOFError:
        pass
    finally:
        if not game.is_over or options.save or options.resume:
            with stopping.deferred():
                Replay.of(game, seats).save(file)
                command = "ripple-replay" if game.is_over else "ripple-play --resume"
                where = escape_unprintable(shlex.quote(str(file)))
                print_line(f"\nSaved. To see or continue it: {command} {where}")
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    return run_command(_parser(), arguments, _play)
