"""The data that the viewer, `pages/viewer.js`, draws. The page itself knows no rules."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ripple_env import Game, Phase, Replay, View
from ripple_env.core.cards import NO_CARD, POINTS, RANK_NAMES
from ripple_env.core.errors import RippleValueError
from ripple_env.game.records import analyse_grid
from ripple_env.game.words import describe_option, status_line
from ripple_env.render.how_to_play import describe_options, how_to_play
from ripple_env.render.narration import describe_ending, play_and_describe

from ..analysis.analyst import Analyst, untrained_rules_warning
from ..analysis.commentary import describe_verdict
from ..analysis.precision import Judgement, RolloutLoss, describe_precision, judge_move
from ..analysis.review import MoveReview, game_before, review
from .pages import render

MAX_MOVES = 5000


class ConfirmedMove(NamedTuple):
    """A move that a report has already confirmed. The viewer repeats the report's figures."""

    number: int
    loss: float
    rollouts: RolloutLoss


def render_game_page(analyst: Analyst, replay: Replay, names: Sequence[str], moves: range) -> str:
    """Return a self-contained HTML page that shows the actions with the indices `moves`."""
    if len(moves) > MAX_MOVES:
        raise RippleValueError(
            f"a page holds at most {MAX_MOVES:,} moves, not {len(moves):,}: "
            "show a part, with --first and --last"
        )
    return render(
        "game.html", viewer=viewer_data(analyst, [annotate_game(analyst, replay, names, moves)])
    )


def viewer_data(analyst: Analyst, games: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Return everything that a page's viewer needs, for games from `annotate_game`."""
    cards = [
        {"name": name, "free": not points} for name, points in zip(RANK_NAMES, POINTS, strict=True)
    ]
    return {
        "cards": cards,
        "faceDown": NO_CARD,
        "analyst": analyst.version,
        "games": games,
    }


def annotate_game(
    analyst: Analyst,
    replay: Replay,
    names: Sequence[str],
    moves: range,
    featured: ConfirmedMove | None = None,
) -> dict[str, Any]:
    """Return a part of a game as the viewer's frames, with the analysis of each move.

    There is a frame before each move, one for each round's scoring, and one where the game stops.
    """
    frames, story, game = [], "", game_before(replay, moves.start)
    actions = replay.actions[moves.start : moves.stop]
    for note in list(review(analyst, game, actions, moves.start + 1)):
        table = _table_frame(note.view, names, story)
        frames.append(table | _move_analysis(analyst, note, names, featured))
        story, scored = play_and_describe(game, note.action, names)
        if scored is not None:
            story += " No one has gone out by the turn limit." if scored.closer is None else ""
            title = _end_of_round_title(scored, game, names)
            frames.append(_table_frame(scored, names, story) | {"title": title, "scored": True})
            story = ""
        elif game.view().stock_size > note.view.stock_size:
            story += " The stock is empty, so the piles below their top cards are shuffled into it."
    if not frames or "scored" not in frames[-1]:
        frames.append(_table_frame(game.view(), names, story))
    if moves.stop < len(replay.actions):
        frames[-1]["story"] += (
            f" This part ends here, after move {moves.stop:,} of {len(replay.actions):,}."
        )
    elif not game.is_over:
        frames[-1]["story"] += " The replay stops here, before the end of the game."
    return {
        "names": names,
        "frames": frames,
        "title": "",
        "start": 0,
        "about": _describe_game(replay, moves),
        "rules": list(how_to_play(replay.rules).items()),
        "warning": untrained_rules_warning(analyst.version, replay.rules),
        "precision": describe_precision(analyst.version, replay.rules),
    }


def _describe_game(replay: Replay, moves: range) -> str:
    """Return a line with a game's rules and seed, and the range of moves that is shown."""
    rules = replay.rules
    length = f"to {rules.target} points"
    if rules.rounds is not None:
        length = "1 round" if rules.rounds == 1 else f"{rules.rounds} rounds"
    options = ", ".join(describe_options(rules)) or "the usual rules"
    shown = (
        f"Moves {moves.start + 1} to {moves.stop} of {len(replay.actions)}" if moves else "No moves"
    )
    return (
        f"{rules.players} players, {length}, {options}. "
        f"Seed {replay.seed}{(', with a stacked deck' if replay.deck else '')}. {shown}."
    )


def _end_of_round_title(scored: View, game: Game, names: Sequence[str]) -> str:
    """Return the title of a round's scoring frame, with the winner if the game is over."""
    title = f"End of round {scored.round + 1}"
    if not game.is_over:
        return title
    cut_off = bool(game._as_array().truncated[0])
    if cut_off:
        title += ", where max_rounds cuts the game off"
    return f"{title}. {describe_ending(game, names)}"


def _column_classes(is_pair: bool, joins_left: bool, joins_right: bool) -> str:
    """Return the CSS classes that mark a column as a pair, or as part of a Block Party."""
    if not (joins_left or joins_right):
        return "pair" if is_pair else ""
    return "party" + (" left" if joins_left else "") + (" right" if joins_right else "")


def _standing(view: View, scores: Sequence[int], names: Sequence[str]) -> dict[str, Any]:
    """Return the seats that lead, and a sentence about them.

    The totals decide. Until the first round is scored there are none, so the face-up cards do.
    """
    has_totals = view.round > 0 or view.phase == Phase.OVER
    points = view.totals if has_totals else scores
    basis = "" if has_totals else " on the face-up cards"
    lowest, runner_up = sorted(points)[:2]
    leaders = [seat for seat, value in enumerate(points) if value == lowest]
    if len(leaders) == len(points):
        return {"leaders": [], "standing": f"The players are level{basis}."}
    if len(leaders) > 1:
        sentence = f"{' and '.join(names[seat] for seat in leaders)} share the lead{basis}."
    else:
        sentence = f"{names[leaders[0]]} leads by {runner_up - lowest}{basis}."
    return {"leaders": leaders, "standing": sentence}


def _table_frame(view: View, names: Sequence[str], story: str) -> dict[str, Any]:
    """Return a frame that shows the table as a view sees it."""
    seats: list[dict[str, Any]] = []
    for grid, pile, total in zip(view.grids, view.discards, view.totals, strict=True):
        score, pairs, links = analyse_grid(grid, view.rules)
        seats.append(
            {
                "grid": grid.tolist(),
                "marks": list(map(_column_classes, pairs, [False, *links], [*links, False])),
                "top": pile[-1] if pile else None,
                "pile": len(pile),
                "score": score,
                "total": total,
            }
        )
    return {
        **_standing(view, [seat["score"] for seat in seats], names),
        "title": status_line(view, names),
        "story": story,
        "round": view.round,
        "mover": view.current_player,
        "closer": view.closer,
        "held": view.held,
        "stock": view.stock_size,
        "seats": seats,
    }


def _move_analysis(
    analyst: Analyst, note: MoveReview, names: Sequence[str], featured: ConfirmedMove | None
) -> dict[str, Any]:
    """Return what a frame adds about its move: every option's value, and the verdict."""
    if featured is not None and featured.number == note.number:
        loss, judgement = featured.loss, Judgement(True, featured.rollouts)
    else:
        loss, judgement = note.loss, judge_move(analyst, note)
    seat = note.view.seat
    moves = [
        {
            "text": describe_option(note.view, action, names),
            "value": round(float(values[seat]), 2),
            "played": action == note.action,
            "chosen": action == note.choice,
        }
        for action, values in sorted(note.values.items(), key=lambda item: -item[1][seat])
    ]
    return {
        "number": note.number,
        "moves": moves,
        "exact": note.exact,
        "verdict": describe_verdict(analyst.version, note, judgement, names, loss),
        "mistake": judgement.is_mistake,
        # By seat. `champion` minus `before` is unexplained: the critic corrects its own value.
        "before": note.before.round(3).tolist(),
        "champion": note.values[note.choice].round(3).tolist(),
        "after": note.values[note.action].round(3).tolist(),
        "luck": note.luck.round(3).tolist(),
    }
