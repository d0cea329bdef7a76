"""A review's notes in words."""

from collections.abc import Sequence

from ripple_env import Game
from ripple_env.render.words import describe_option

from .analyst import Analyst
from .mistakes import FOR_THE_WIN, MISTAKE
from .precision import Judgement, is_loss_clear, judge
from .review import Note, review
from .rollouts import estimate, roll_out

_COSTLIEST = 3
_VISIBLE = 0.05  # points: a smaller loss prints as 0.0


def verdict(
    version: str, note: Note, judgement: Judgement, names: Sequence[str], loss: float
) -> str:
    """Say what a move cost. Another move is called better only if it is shown to be.

    `loss` is the figure to print. It is the note's own, unless a report has rounded it otherwise.
    """
    seat, move = note.view.seat, f"Move {note.number}"
    who, exactly = names[seat], ", exactly" if note.exact else ""
    played, chosen = (
        describe_option(note.view, each, names) for each in (note.action, note.choice)
    )
    if judgement.is_mistake:
        return (
            f"{move} loses {loss:.1f} points{exactly}. {who} {note.kind}: {played}. "
            f"Better: {chosen}.{_by_rollouts(judgement)}"
        )
    if note.kind == FOR_THE_WIN and is_loss_clear(version, note):
        return (
            f"{move} is no mistake: it gives up {loss:.1f} points for a better chance "
            f"of winning the game. {who}: {played}. For points: {chosen}."
        )
    if note.exact and loss >= _VISIBLE:
        return f"{move} loses {loss:.1f} points, exactly. {who}: {played}. Better: {chosen}."
    if not note.exact and note.action != note.choice:
        return _close_call(note, judgement, names)
    highest = max(note.values, key=lambda action: note.values[action][seat])
    if (gap := (note.values[highest] - note.values[note.action])[seat]) < MISTAKE:
        return f"{move} loses nothing{exactly}. {who}: {played}."
    is_for_the_win = note.view.rules.rounds is None and note.wins[highest] < note.wins[note.choice]
    why = (
        "but less likely to win the game" if is_for_the_win else "but only rollouts can settle that"
    )
    return (
        f"{move} is the champion's choice. {who}: {played}. "
        f"The critic finds another move {gap:.1f} points better, {why}."
    )


def _close_call(note: Note, judgement: Judgement, names: Sequence[str]) -> str:
    """For a move that differs from the champion's, and is not shown to be a mistake."""
    played, chosen = (
        describe_option(note.view, each, names) for each in (note.action, note.choice)
    )
    rollouts, finding = judgement.rollouts, "is too close to call"
    if rollouts is not None and rollouts.wins_more:
        finding = "is no mistake: it wins the game more often in rollouts"
    elif rollouts is not None and rollouts.loss[2] < 0:
        finding = "is no mistake: rollouts prefer it"
    return (
        f"Move {note.number} {finding}. {names[note.view.seat]}: {played}. "
        f"The champion's choice: {chosen}.{_by_rollouts(judgement)}"
    )


def _by_rollouts(judgement: Judgement) -> str:
    if judgement.rollouts is None:
        return ""
    return " Its loss in rollouts is {:z.1f} [{:z.1f}, {:z.1f}].".format(*judgement.rollouts.loss)


def coaching(analyst: Analyst, notes: Sequence[Note], seat: int, names: Sequence[str]) -> str:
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
    costly = sorted((note for note in own if note.loss >= MISTAKE), key=lambda note: -note.loss)
    shown = [note for note in costly if note.kind != FOR_THE_WIN][:_COSTLIEST]
    if not shown:
        lines.append(f"  No mistake cost {MISTAKE} points or more.")
    shown += [note for note in costly if note.kind == FOR_THE_WIN][:_COSTLIEST]
    for note in shown:
        judgement = judge(analyst, note)
        if not judgement.is_mistake:
            lines.append(f"  {verdict(analyst.version, note, judgement, names, note.loss)}")
            continue
        played, better = (
            describe_option(note.view, each, names) for each in (note.action, note.choice)
        )
        lines.append(
            f"  Move {note.number} cost {note.loss:.1f} ({note.kind}): {played}. Better: {better}."
        )
    return "\n".join(lines)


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
                describe_option(view, move, names),
                margin,
                "played" if move == action else gain,
                f"{wins[index].mean():.1%}",
                f"{note.values[move][view.seat]:+z.1f}",
            ]
        )
    return rows
