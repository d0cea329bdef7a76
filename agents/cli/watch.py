"""Play one game between any policies, and open it in the viewer."""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..jobs import stopping
from .common import FAILED, UsageError, print_error, print_line, run_command
from .parser import Parser, given_rules, path


def _parser() -> Parser:
    parser = Parser(__doc__)
    parser.add_argument(
        "seats",
        nargs="+",
        metavar="SPEC",
        help="policies, in order of play. A single one plays the champion. The last one "
        "fills any further seats of --players",
    )
    parser.add_argument("--seed", type=int, help="the same seed deals the same cards")
    parser.add_argument(
        "--html", type=path, metavar="FILE", help="write the page here, and open no browser"
    )
    parser.add_argument("--save", type=path, metavar="FILE", help="save the game as a replay too")
    parser.add_option(
        "analyst", function="ripple_agents.analysis.values:move_values", metavar="VERSION"
    )
    parser.add_option("trust", function="ripple_agents.policies.loading:load")
    parser.add_rule_options()
    return parser


def _watch(options: argparse.Namespace) -> int:
    """Play the game, and write its page even if a policy fails or the user interrupts."""
    import webbrowser

    from ripple_env import Game, Replay
    from ripple_env.core.files import write_atomically
    from ripple_env.core.rules import rules_from_kwargs
    from ripple_env.game.game import ONLY_ROW
    from ripple_env.game.words import seat_names
    from ripple_env.policies.seating import Referee, Seating
    from ripple_env.render.narration import describe_ending

    from ..analysis.analyst import get_analyst
    from ..policies.loading import load
    from ..reports.viewer import MAX_MOVES, render_game_page
    from ..storage.paths import check_outputs
    from ..user_code.errors import describe_error

    seats = options.seats if len(options.seats) > 1 else [*options.seats, "champion"]
    rules = rules_from_kwargs({"players": len(seats)} | given_rules(options))
    if len(seats) > rules.players:
        raise UsageError(f"{len(seats)} seats do not fit a game of {rules.players} players")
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

    tracker = SeatTracker()
    seating = Seating(1, rules.players, tracker)
    moves, failure = 0, None
    try:
        seating.start(game._as_array(), ONLY_ROW, policies, list(range(rules.players)))
        while not game.is_over and moves < MAX_MOVES:
            action = seating.action(game)
            seating.note(game._as_array(), ONLY_ROW, action)
            game.step(action)
            moves += 1
    except (Exception, SystemExit) as error:  # whatever a policy raises
        failure = describe_error(error)
    finally:  # after Ctrl-C too, since the moves so far may have been paid for
        with stopping.deferred():
            replay, names = Replay.of(game, seats), seat_names(rules.players, seats)
            if options.save:
                replay.save(options.save)
            print_line(f"Analysing {moves:,} moves, and rolling out the close calls.")
            write_atomically(file, render_game_page(analyst, replay, names, range(moves)))
        if not game.is_over and moves < MAX_MOVES:
            print_line(f"The game so far, with seed {replay.seed}, is in {file}")
    if failure is not None:
        where = f"in seat {tracker.seat}, at move {moves + 1}"
        print_error(f"{seats[tracker.seat]} failed {where}: {failure}", failure.details)
        return FAILED
    print_line(
        describe_ending(game, names)
        if game.is_over
        else f"A page holds the first {MAX_MOVES:,} moves."
    )
    print_line(f"The game, with seed {replay.seed}, is in {file}")
    if not options.html and not webbrowser.open(file.resolve().as_uri()):
        print_line("No browser could be opened here. Open that file in one, on any computer.")
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    return run_command(_parser(), arguments, _watch)
