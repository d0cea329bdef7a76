"""Tell a saved game in words, analyse it, or draw it as a page or a GIF."""

import argparse
import contextlib
import itertools
from collections.abc import Sequence

from .common import BadFlag, Parser, path, run, say
from .play import display_name


def _parser() -> Parser:
    parser = Parser(description=__doc__)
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
    form.add_argument("--html", type=path, metavar="FILE", help="write a page with a viewer")
    form.add_argument("--gif", type=path, metavar="FILE", help="write a GIF instead")
    parser.add_analyst_flag()
    return parser


def _replay(options: argparse.Namespace) -> int:
    from ripple_env import Game, Replay
    from ripple_env.core.checks import whole_number
    from ripple_env.core.files import write_atomically
    from ripple_env.render.film import gif
    from ripple_env.render.narration import ending, play_and_tell
    from ripple_env.render.text import seats_text
    from ripple_env.render.words import seat_names

    from ..analysis.analyst import analyst_named, caveat
    from ..storage.paths import check_output

    if options.analyst and (options.gif or options.step):
        raise BadFlag("--analyst is for --analyse and --html")
    replay = Replay.load(options.file)
    names = seat_names(replay.rules.players, [display_name(seat) for seat in replay.players])
    moves = len(replay.actions)
    first = whole_number("--first", options.first, 1, max(moves, 1))
    last = moves if options.last is None else whole_number("--last", options.last, first, moves)
    game = Game(replay.rules, replay.seed, replay.deck)
    for action in replay.actions[: first - 1]:
        game.step(action)
    actions = replay.actions[first - 1 : last]

    if options.gif:
        check_output(options.gif, [options.file])
        write_atomically(options.gif, gif(game, actions, names))
        return 0
    if options.html:
        from ..analysis.viewer import page

        check_output(options.html, [options.file])
        write_atomically(
            options.html,
            page(analyst_named(options.analyst), replay, names, range(first - 1, last)),
        )
        return 0
    if options.analyse or options.analyst:
        from ..analysis.review import coaching, review

        analyst = analyst_named(options.analyst)
        heading = f"Points of margin, in the opinion of {analyst.version}."
        say(f"{heading} {caveat(analyst.version, replay.rules)}".strip())
        notes = review(analyst, game, actions, first)
        for number, in_round in itertools.groupby(notes, lambda note: note.view.round):
            kept = list(in_round)
            say(f"\nRound {number + 1}, moves {kept[0].number} to {kept[-1].number}")
            say("\n".join(coaching(kept, seat, names) for seat in range(len(names))))
        return 0
    with contextlib.suppress(EOFError):
        for number, action in enumerate(actions, first):
            if options.step:
                input(f"\n{seats_text(game.view(), names)}\n\nEnter for move {number} ")
            print(f"{number:4}. {play_and_tell(game, action, names)}")
    print(ending(game, names) if game.is_over else f"\n{seats_text(game.view(), names)}")
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    return run(_parser(), arguments, _replay)
