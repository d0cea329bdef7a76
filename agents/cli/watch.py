"""Play one game between any policies, and open it in the viewer."""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..jobs import stopping
from .common import FAILED, BadFlag, Parser, complain, given_rules, path, run, say


def _parser() -> Parser:
    parser = Parser(description=__doc__)
    parser.add_argument(
        "seats",
        nargs="+",
        metavar="SPEC",
        help="policies, in order of play. A single one meets the champion, and otherwise the last "
        "fills any other --players",
    )
    parser.add_argument("--seed", type=int, help="the same seed deals the same cards")
    parser.add_argument(
        "--html", type=path, metavar="FILE", help="write the page here, and open no browser"
    )
    parser.add_argument("--save", type=path, metavar="FILE", help="keep the game as a replay too")
    parser.add_analyst_flag()
    parser.add_trust_flag()
    parser.add_rule_flags()
    return parser


def _watch(options: argparse.Namespace) -> int:
    import webbrowser

    from ripple_env import Game, Replay
    from ripple_env.core.files import write_atomically
    from ripple_env.core.rules import rules_from_kwargs
    from ripple_env.game.game import ONLY_ROW
    from ripple_env.policies.seating import Referee, Seating
    from ripple_env.render.narration import describe_ending
    from ripple_env.render.words import seat_names

    from ..analysis.analyst import get_analyst
    from ..reports.viewer import MAX_MOVES, render_game_page
    from ..policies.loading import load
    from ..storage.paths import check_outputs
    from ..user_code.errors import describe_error

    seats = options.seats if len(options.seats) > 1 else [*options.seats, "champion"]
    rules = rules_from_kwargs({"players": len(seats)} | given_rules(options))
    if len(seats) > rules.players:
        raise BadFlag(f"{len(seats)} seats do not fit a game of {rules.players} players")
    seats += seats[-1:] * (rules.players - len(seats))
    file = options.html or Path(time.strftime("ripple-game-%Y%m%d-%H%M%S.html"))
    check_outputs({"page of a game": file, "replay": options.save}, map(Path, seats))

    analyst, game = get_analyst(options.analyst), Game(rules, options.seed)
    policies = [load(spec, trust=options.trust) for spec in seats]

    class SeatTracker(Referee):
        seat = 0  # whose policy was called last

        def call(self, row: int, seat: int, method: Any, *arguments: Any) -> Any:
            self.seat = int(seat)
            return method(*arguments)

    seating, moves, failure = Seating(1, rules.players, tracker := SeatTracker()), 0, None
    try:
        seating.start(game._as_array(), ONLY_ROW, policies, list(range(rules.players)))
        while not game.is_over and moves < MAX_MOVES:
            seating.note(game._as_array(), ONLY_ROW, action := seating.action(game))
            game.step(action)
            moves += 1
    except (Exception, SystemExit) as error:  # whatever a policy raises
        failure = describe_error(error)
    finally:  # after Ctrl-C too, since the moves so far may have been paid for
        with stopping.deferred():
            replay, names = Replay.of(game, seats), seat_names(rules.players, seats)
            if options.save:
                replay.save(options.save)
            say(f"Analysing {moves:,} moves, and rolling out the close calls.")
            write_atomically(file, render_game_page(analyst, replay, names, range(moves)))
        if not game.is_over and moves < MAX_MOVES:
            say(f"The game so far, with seed {replay.seed}, is in {file}")
    if failure is not None:
        where = f"in seat {tracker.seat}, at move {moves + 1}"
        complain(f"{seats[tracker.seat]} failed {where}: {failure}", failure.details)
        return FAILED
    say(
        describe_ending(game, names)
        if game.is_over
        else f"A page holds the first {MAX_MOVES:,} moves."
    )
    say(f"The game, with seed {replay.seed}, is in {file}")
    if not options.html:
        webbrowser.open(file.resolve().as_uri())
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    return run(_parser(), arguments, _watch)
