"""A review's notes in words."""

from collections.abc import Sequence

from ripple_env import Game
from ripple_env.render.words import move_offer

from .analyst import Analyst
from .mistakes import FOR_THE_WIN, MISTAKE
from .review import Note, review
from .rollouts import estimate, roll_out

_COSTLIEST = 3
_VISIBLE = 0.05  # points: a smaller loss prints as 0.0


def verdict(note: Note, names: Sequence[str], loss: float | None = None) -> str:
    """What a move cost, and what was better. `loss` is its figure, if one is shown elsewhere."""
    seat, loss = note.view.seat, note.loss if loss is None else loss
    who, exactly = names[seat], ", exactly" if note.exact else ""
    played, chosen = (move_offer(note.view, each, names) for each in (note.action, note.choice))
    if note.kind == FOR_THE_WIN:
        return (
            f"Move {note.number} is no mistake: it gives up {loss:.1f} points for a better chance "
            f"of winning the game. {who}: {played}. For points: {chosen}."
        )
    if loss >= _VISIBLE:
        who += f" {note.kind}" if note.is_mistake else ""
        return (
            f"Move {note.number} loses {loss:.1f} points{exactly}. "
            f"{who}: {played}. Better: {chosen}."
        )
    highest = max(note.values, key=lambda action: note.values[action][seat])
    if (gap := (note.values[highest] - note.values[note.action])[seat]) < MISTAKE:
        return f"Move {note.number} loses nothing{exactly}. {who}: {played}."
    is_for_the_win = note.view.rules.rounds is None and note.wins[highest] < note.wins[note.choice]
    why = (
        "but less likely to win the game"
        if is_for_the_win
        else "but the champion's policy disagrees, and only rollouts can settle it"
    )
    return (
        f"Move {note.number} is no worse than the champion's. {who}: {played}. "
        f"The critic finds another move {gap:.1f} points better, {why}."
    )


def coaching(notes: Sequence[Note], seat: int, names: Sequence[str]) -> str:
    """How a seat's margin adds up over the notes on one round, and its costliest moves."""
    own = [note for note in notes if note.view.seat == seat]
    moves = sum((note.values[note.action] - note.values[note.choice])[seat] for note in notes)
    lost = sum(note.loss for note in own)
    parts = {
        "its moves": -lost,
        "the others' moves": moves + lost,
        "the luck of the cards": sum(note.luck[seat] for note in notes),
        "unexplained": sum((note.values[note.choice] - note.before)[seat] for note in notes),
    }
    start = notes[0].before[seat]
    causes = [f"{name} {parts[name]:+z.1f}" for name in sorted(parts, key=lambda n: -abs(parts[n]))]
    lines = [
        f"{names[seat]}: the margin went from {start:+z.1f} to "
        f"{start + sum(parts.values()):+z.1f}: {', '.join(causes)}."
    ]
    own.sort(key=lambda note: -note.loss)
    for note in [note for note in own if note.is_mistake][:_COSTLIEST]:
        played, better = (move_offer(note.view, each, names) for each in (note.action, note.choice))
        lines.append(
            f"  Move {note.number} cost {note.loss:.1f} ({note.kind}): {played}. Better: {better}."
        )
    if len(lines) == 1:
        lines.append(f"  No mistake cost {MISTAKE} points or more.")
    gambles = [note for note in own if note.kind == FOR_THE_WIN][:_COSTLIEST]
    return "\n".join([*lines, *(f"  {verdict(note, names)}" for note in gambles)])


def rolled_out(
    analyst: Analyst, game: Game, action: int, names: Sequence[str], rollouts: int
) -> list[list[str]]:
    """A table, with its heading, of each legal move by rollouts and by the critic, best first."""
    (note,), view = review(analyst, game, [action]), game.view()
    margins, wins = roll_out(analyst, game._as_array(), view.legal_actions, rollouts, seed=0)
    played = view.legal_actions.index(action)
    rows = [["move", "margin", "beside the move played", "wins", "critic"]]
    for index in (-margins.mean(axis=1)).argsort(kind="stable"):
        move = view.legal_actions[index]
        margin, gain = (
            "{:+z.1f} [{:+z.1f}, {:+z.1f}]".format(*estimate(samples))
            for samples in (margins[index], margins[index] - margins[played])
        )
        rows.append(
            [
                move_offer(view, move, names),
                margin,
                "played" if move == action else gain,
                f"{wins[index].mean():.1%}",
                f"{note.values[move][view.seat]:+z.1f}",
            ]
        )
    return rows
