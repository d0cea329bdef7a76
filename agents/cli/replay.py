"""Tell a saved game in words, analyse it, or draw it as a page or a GIF."""

import argparse
import contextlib
import itertools
from collections.abc import Sequence

from .common import BadFlag, Parser, path, run, say
from .play import display_name

_ROLLOUTS = 1000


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
    form.add_argument(
        "--roll-out", type=int, metavar="MOVE", help="value this move's choices by playing on"
    )
    form.add_argument("--html", type=path, metavar="FILE", help="write a page with a viewer")
    form.add_argument("--gif", type=path, metavar="FILE", help="write a GIF instead")
    parser.add_argument(
        "--rollouts", type=int, metavar="N", help=f"of each choice, for --roll-out ({_ROLLOUTS:,})"
    )
    parser.add_analyst_flag()
    return parser


def _replay(options: argparse.Namespace) -> int:
    from ripple_env import Game, Replay
    from ripple_env.core.checks import check_int
    from ripple_env.core.files import write_atomically
    from ripple_env.render.film import make_gif
    from ripple_env.render.narration import describe_ending, play_and_narrate
    from ripple_env.render.text import seats_text
    from ripple_env.render.words import seat_names

    from ..analysis.analyst import get_analyst, untrained_rules_warning
    from ..storage.paths import check_outputs

    if options.analyst and (options.gif or options.step):
        raise BadFlag("--analyst is for --analyse, --roll-out and --html")
    if options.rollouts is not None and options.roll_out is None:
        raise BadFlag("--rollouts is for --roll-out")
    check_outputs({"GIF": options.gif, "page of a game": options.html}, [options.file])
    replay = Replay.load(options.file)
    names = seat_names(replay.rules.players, [display_name(seat) for seat in replay.players])
    moves = len(replay.actions)
    first = check_int("--first", options.first, 1, max(moves, 1))
    if options.roll_out is not None:
        if (first, options.last) != (1, None):
            raise BadFlag("--roll-out names its one move, so it takes no --first or --last")
        first = check_int("--roll-out", options.roll_out, 1, moves)
    last = moves if options.last is None else check_int("--last", options.last, first, moves)
    game = Game(replay.rules, replay.seed, replay.deck)
    for action in replay.actions[: first - 1]:
        game.step(action)
    actions = replay.actions[first - 1 : last]

    if options.roll_out is not None:
        from ..analysis.commentary import rollout_table
        from ..analysis.rollouts import MAX_ROLLOUTS
        from ..reports.tables import text_table

        rollouts = _ROLLOUTS if options.rollouts is None else options.rollouts
        rollouts = check_int("--rollouts", rollouts, 2, MAX_ROLLOUTS)
        analyst, who = get_analyst(options.analyst), names[game.view().seat]
        print(f"{seats_text(game.view(), names)}\n", flush=True)
        columns, *rows = rollout_table(analyst, game, actions[0], names, rollouts)
        say(
            f"Move {first}, by {who}, in points for the round, with 95% intervals. "
            f"{analyst.version} played on {rollouts:,} times in every seat."
        )
        print(text_table(columns, rows, names=1))
        return 0
    if options.gif:
        write_atomically(options.gif, make_gif(game, actions, names))
        return 0
    if options.html:
        from ..reports.viewer import render_game_page

        write_atomically(
            options.html,
            render_game_page(get_analyst(options.analyst), replay, names, range(first - 1, last)),
        )
        return 0
    if options.analyse or options.analyst:
        from ..analysis.commentary import summarise_round
        from ..analysis.precision import describe_precision
        from ..analysis.review import review

        analyst = get_analyst(options.analyst)
        heading = f"Points of margin, in the opinion of {analyst.version}."
        say(f"{heading} {untrained_rules_warning(analyst.version, replay.rules)}".strip())
        say(describe_precision(analyst.version, replay.rules))
        notes = review(analyst, game, actions, first)
        for number, in_round in itertools.groupby(notes, lambda note: note.view.round):
            kept = list(in_round)
            say(f"\nRound {number + 1}, moves {kept[0].number} to {kept[-1].number}")
            say(
                "\n".join(summarise_round(analyst, kept, seat, names) for seat in range(len(names)))
            )
        return 0
    with contextlib.suppress(EOFError):
        for number, action in enumerate(actions, first):
            if options.step:
                input(f"\n{seats_text(game.view(), names)}\n\nEnter for move {number} ")
            print(f"{number:4}. {play_and_narrate(game, action, names)}")
    print(describe_ending(game, names) if game.is_over else f"\n{seats_text(game.view(), names)}")
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    return run(_parser(), arguments, _replay)
