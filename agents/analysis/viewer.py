"""A game as the viewer's page needs it. The page holds no rules: it draws what is written here."""

from collections.abc import Sequence
from typing import Any

from ripple_env import Game, View
from ripple_env.core.cards import NO_CARD, POINTS, RANK_NAMES
from ripple_env.core.errors import BadValue
from ripple_env.game.records import appraise
from ripple_env.render.narration import ending, scored_view
from ripple_env.render.words import move_offer, move_story, status

from ..pages import render
from .review import MISTAKE, Note, review
from .values import ANALYST

MAX_MOVES = 5000


def page(game: Game, actions: Sequence[int], names: Sequence[str], first_number: int) -> str:
    """One self-contained page, which shows the actions from this position."""
    if len(actions) > MAX_MOVES:
        raise BadValue(
            f"a page holds at most {MAX_MOVES:,} moves, not {len(actions):,}: "
            "show a part, with --first and --last"
        )
    return render("game.html", viewer=viewer([film(game, actions, names, first_number)]))


def viewer(films: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """All the data of a page's viewer."""
    cards = [
        {"name": name, "free": not points} for name, points in zip(RANK_NAMES, POINTS, strict=True)
    ]
    return {
        "cards": cards,
        "faceDown": NO_CARD,
        "mistake": MISTAKE,
        "analyst": ANALYST,
        "films": films,
    }


def film(
    game: Game, actions: Sequence[int], names: Sequence[str], first_number: int
) -> dict[str, Any]:
    """A frame before each move, one for each round's scoring, and one for where the game stops."""
    frames, story, game = [], "", game.clone()
    for note in list(review(game, actions, first_number)):
        frames.append(_table(note.view, status(note.view, names), story) | _analysis(note, names))
        rounds = len(game.history)
        game.step(note.action)
        story = move_story(note.view, note.action, game, names)
        if len(game.history) > rounds:
            title = f"End of round {note.view.round + 1}"
            title += f". {ending(game, names)}" if game.is_over else ""
            scores = {"scores": game.history[-1].scores}
            frames.append(_table(scored_view(note.view, game), title, story) | scores)
            story = ""
    if not frames or "scores" not in frames[-1]:
        frames.append(_table(game.view(), status(game.view(), names), story))
    return {"names": names, "frames": frames, "title": "", "start": 0}


def loss_of(points: float) -> dict[str, Any]:
    """A frame's loss. Its text is made here, so that it is rounded once, and as everywhere else."""
    return {"loss": round(points, 2), "lossText": f"{points:.1f}"}


def _table(view: View, title: str, story: str) -> dict[str, Any]:
    seats = []
    for grid, pile, total in zip(view.grids, view.discards, view.totals, strict=True):
        _, pairs, links = appraise(grid, view.rules)
        marks = [
            "party" if links[max(column - 1, 0) : column + 1].any() else "pair" if paired else ""
            for column, paired in enumerate(pairs)
        ]
        top = pile[-1] if pile else None
        seats.append(
            {"grid": grid.tolist(), "marks": marks, "top": top, "pile": len(pile), "total": total}
        )
    return {
        "title": title,
        "story": story,
        "round": view.round,
        "mover": view.current_player,
        "closer": view.closer,
        "held": view.held,
        "stock": view.stock_size,
        "seats": seats,
    }


def _analysis(note: Note, names: Sequence[str]) -> dict[str, Any]:
    seat = note.view.seat
    moves = [
        {
            "text": move_offer(note.view, action, names),
            "value": round(float(values[seat]), 2),
            "played": action == note.action,
            "chosen": action == note.choice,
        }
        for action, values in sorted(note.values.items(), key=lambda each: -each[1][seat])
    ]
    return {
        "number": note.number,
        "moves": moves,
        "exact": note.exact,
        **loss_of(note.loss),
        "before": note.before.round(2).tolist(),
        "after": note.values[note.action].round(2).tolist(),
        "luck": note.luck.round(2).tolist(),
    }
