"""Show a saved game in words, analyse it, or draw it as a page or a GIF."""

import argparse
import contextlib
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .common import UsageError, print_line, run_command
from .parser import Parser, path
from .play import display_name

if TYPE_CHECKING:
    from ripple_env import Game

_ROLLOUTS = 1000


def _parser() -> Parser:
    parser = Parser(__doc__)
    parser.add_argument("file", type=path, help="a replay")
    parser.add_argument("--first", type=int, default=1, metavar="MOVE", help="start at this move")
    parser.add_argument("--last", type=int, metavar="MOVE", help="stop after this move")
    form = parser.add_mutually_exclusive_group()
    form.add_argument(
        "--step", action="store_true", help="show the table, and wait for Enter, at each move"
    )
    form.add_argument(
        "--analyse", action="store_true", help="give each round's costliest moves, and the luck"
    )
    form.add_argument(
        "--roll-out", type=int, metavar="MOVE", help="value each option at this move by rollouts"
    )
    form.add_argument("--html", type=path, metavar="FILE", help="write a page with a viewer")
    form.add_argument("--gif", type=path, metavar="FILE", help="write a GIF instead")
    parser.add_argument(
        "--rollouts",
        type=int,
        metavar="N",
        help=f"rollouts of each option, for --roll-out ({_ROLLOUTS:,})",
    )
    parser.add_option(
        "analyst", function="ripple_agents.analysis.values:move_values", metavar="VERSION"
    )
    return parser


def _replay(options: argparse.Namespace) -> int:
    """Load the replay, and show the chosen moves in the form that the flags ask for."""
    from ripple_env import Replay
    from ripple_env.core.files import write_atomically
    from ripple_env.game.words import seat_names
    from ripple_env.render.film import make_gif

    from ..analysis.analyst import get_analyst
    from ..analysis.review import game_before
    from ..reports.viewer import render_game_page
    from ..storage.paths import check_outputs

    if options.analyst and (options.gif or options.step):
        raise UsageError("--analyst is for --analyse, --roll-out and --html")
    if options.rollouts is not None and options.roll_out is None:
        raise UsageError("--rollouts is for --roll-out")
    check_outputs({"GIF": options.gif, "page of a game": options.html}, [options.file])
    replay = Replay.load(options.file)
    names = seat_names(replay.rules.players, [display_name(seat) for seat in replay.players])
    first, last = _choose_moves(options, len(replay.actions))
    game, actions = game_before(replay, first - 1), replay.actions[first - 1 : last]

    if options.roll_out is not None:
        _print_rollouts(options, game, actions[0], names)
    elif options.gif:
        write_atomically(options.gif, make_gif(game, actions, names))
    elif options.html:
        page = render_game_page(get_analyst(options.analyst), replay, names, range(first - 1, last))
        write_atomically(options.html, page)
    elif options.analyse or options.analyst:
        _print_analysis(options.analyst, game, actions, first, names)
    else:
        _print_moves(game, actions, first, names, wait=options.step)
    return 0


def _choose_moves(options: argparse.Namespace, n_moves: int) -> tuple[int, int]:
    """Return the numbers, from 1, of the first and the last move to show."""
    from ripple_env.core.checks import check_int

    first = check_int("--first", options.first, 1, max(n_moves, 1))
    if options.roll_out is not None:
        if (first, options.last) != (1, None):
            raise UsageError("--roll-out names its one move, so it takes no --first or --last")
        first = check_int("--roll-out", options.roll_out, 1, n_moves)
    last = n_moves if options.last is None else check_int("--last", options.last, first, n_moves)
    return first, last


def _print_rollouts(
    options: argparse.Namespace, game: "Game", played: int, names: Sequence[str]
) -> None:
    """Print the table, and the value by rollouts of each option that the mover had."""
    from ripple_env.core.checks import check_int
    from ripple_env.render.text import seats_text

    from ..analysis.analyst import get_analyst
    from ..analysis.commentary import rollout_table
    from ..analysis.rollouts import MAX_ROLLOUTS
    from ..reports.tables import text_table

    rollouts = _ROLLOUTS if options.rollouts is None else options.rollouts
    rollouts = check_int("--rollouts", rollouts, 2, MAX_ROLLOUTS)
    analyst, mover = get_analyst(options.analyst), names[game.current_player]
    print(f"{seats_text(game.view(), names)}\n", flush=True)
    columns, *rows = rollout_table(analyst, game, played, names, rollouts)
    print_line(
        f"Move {options.roll_out}, by {mover}, in points for the round, with 95% intervals. "
        f"{analyst.version} played {rollouts:,} rollouts of each option, in every seat."
    )
    print(text_table(columns, rows, names=1))


def _print_analysis(
    version: str | None, game: "Game", actions: Sequence[int], first: int, names: Sequence[str]
) -> None:
    """Print, for each round and seat, how its margin came about and its costliest moves."""
    from ..analysis.analyst import get_analyst, untrained_rules_warning
    from ..analysis.commentary import summarise_round
    from ..analysis.precision import describe_precision
    from ..analysis.review import review

    analyst = get_analyst(version)
    heading = f"Points of margin, in the opinion of {analyst.version}."
    print_line(f"{heading} {untrained_rules_warning(analyst.version, game.rules)}".strip())
    print_line(describe_precision(analyst.version, game.rules))
    by_round = itertools.groupby(
        review(analyst, game, actions, first), lambda move: move.view.round
    )
    for number, group in by_round:
        moves = list(group)
        print_line(f"\nRound {number + 1}, moves {moves[0].number} to {moves[-1].number}")
        for seat in range(len(names)):
            print_line(summarise_round(analyst, moves, seat, names))


def _print_moves(
    game: "Game", actions: Sequence[int], first: int, names: Sequence[str], wait: bool
) -> None:
    """Print each move in words. With `wait`, show the table and wait for Enter before each."""
    from ripple_env.render.narration import describe_ending, play_and_narrate
    from ripple_env.render.text import seats_text

    with contextlib.suppress(EOFError):
        for number, action in enumerate(actions, first):
            if wait:
                input(f"\n{seats_text(game.view(), names)}\n\nEnter for move {number} ")
            print(f"{number:4}. {play_and_narrate(game, action, names)}")
    print(describe_ending(game, names) if game.is_over else f"\n{seats_text(game.view(), names)}")


def main(arguments: Sequence[str] | None = None) -> int:
    return run_command(_parser(), arguments, _replay)
