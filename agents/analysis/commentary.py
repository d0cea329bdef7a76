"""Put the reviews of moves into words."""

from collections.abc import Sequence

from ripple_env import Game
from ripple_env.game.words import describe_option

from .analyst import Analyst
from .mistakes import FOR_THE_WIN, MIN_MISTAKE_POINTS
from .precision import Judgement, is_loss_clear, judge_move
from .review import MoveReview, review
from .rollouts import mean_with_interval, roll_out

_MAX_MOVES_SHOWN = 3
_MIN_VISIBLE_LOSS = 0.05  # points: a smaller loss prints as 0.0


def describe_verdict(
    version: str, note: MoveReview, judgement: Judgement, names: Sequence[str], loss: float
) -> str:
    """Say what a move cost. Another move is called better only if that has been shown.

    `loss` is the figure to print. It is the review's own, unless a report has rounded it otherwise.
    """
    seat, move = note.view.seat, f"Move {note.number}"
    who, exactly = names[seat], ", exactly" if note.exact else ""
    played, chosen = (
        describe_option(note.view, option, names) for option in (note.action, note.choice)
    )
    if judgement.is_mistake:
        return (
            f"{move} loses {loss:.1f} points{exactly}. {who} {note.kind}: {played}. "
            f"Better: {chosen}.{_describe_rollouts(judgement)}"
        )
    if note.kind == FOR_THE_WIN and is_loss_clear(version, note):
        return (
            f"{move} is not a mistake: it gives up {loss:.1f} points for a better chance "
            f"of winning the game. {who}: {played}. For points: {chosen}."
        )
    if note.exact and loss >= _MIN_VISIBLE_LOSS:
        return f"{move} loses {loss:.1f} points, exactly. {who}: {played}. Better: {chosen}."
    if not note.exact and note.action != note.choice:
        return _describe_close_call(note, judgement, names)
    highest = max(note.values, key=lambda action: note.values[action][seat])
    gap = (note.values[highest] - note.values[note.action])[seat]
    if gap < MIN_MISTAKE_POINTS:
        return f"{move} loses nothing{exactly}. {who}: {played}."
    is_for_the_win = note.view.rules.rounds is None and note.wins[highest] < note.wins[note.choice]
    why = (
        "but less likely to win the game" if is_for_the_win else "but only rollouts can settle that"
    )
    return (
        f"{move} is the champion's choice. {who}: {played}. "
        f"The critic finds another move {gap:.1f} points better, {why}."
    )


def _describe_close_call(note: MoveReview, judgement: Judgement, names: Sequence[str]) -> str:
    """Describe a move that differs from the champion's, but is not shown to be a mistake."""
    played, chosen = (
        describe_option(note.view, option, names) for option in (note.action, note.choice)
    )
    rollouts, finding = judgement.rollouts, "is too close to call"
    if rollouts is not None and rollouts.wins_more:
        finding = "is not a mistake: it wins the game more often in rollouts"
    elif rollouts is not None and rollouts.loss[2] < 0:
        finding = "is not a mistake: rollouts prefer it"
    return (
        f"Move {note.number} {finding}. {names[note.view.seat]}: {played}. "
        f"The champion's choice: {chosen}.{_describe_rollouts(judgement)}"
    )


def _describe_rollouts(judgement: Judgement) -> str:
    """Return a sentence with the move's loss in rollouts, or "" if there were none."""
    if judgement.rollouts is None:
        return ""
    return " Its loss in rollouts is {:z.1f} [{:z.1f}, {:z.1f}].".format(*judgement.rollouts.loss)


def summarise_round(
    analyst: Analyst, notes: Sequence[MoveReview], seat: int, names: Sequence[str]
) -> str:
    """Explain a seat's margin over one round's reviews, and list its costliest moves."""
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
    costly = sorted(
        (note for note in own if note.loss >= MIN_MISTAKE_POINTS), key=lambda note: -note.loss
    )
    shown = [note for note in costly if note.kind != FOR_THE_WIN][:_MAX_MOVES_SHOWN]
    if not shown:
        lines.append(f"  No mistake cost {MIN_MISTAKE_POINTS} points or more.")
    shown += [note for note in costly if note.kind == FOR_THE_WIN][:_MAX_MOVES_SHOWN]
    for note in shown:
        judgement = judge_move(analyst, note)
        if not judgement.is_mistake:
            lines.append(
                f"  {describe_verdict(analyst.version, note, judgement, names, note.loss)}"
            )
            continue
        played, better = (
            describe_option(note.view, option, names) for option in (note.action, note.choice)
        )
        lines.append(
            f"  Move {note.number} cost {note.loss:.1f} ({note.kind}): {played}. Better: {better}."
        )
    return "\n".join(lines)


def rollout_table(
    analyst: Analyst, game: Game, action: int, names: Sequence[str], rollouts: int
) -> list[list[str]]:
    """Return a heading and a row for each legal move, valued by rollouts and by the critic."""
    (note,), view = review(analyst, game, [action]), game.view()
    margins, wins = roll_out(analyst, game._as_array(), view.legal_actions, rollouts, seed=0)
    played = view.legal_actions.index(action)
    rows = [["move", "margin", "gain over the move played", "wins", "critic"]]
    for index in (-margins.mean(axis=1)).argsort(kind="stable"):
        move = view.legal_actions[index]
        margin, gain = (
            "{:+z.1f} [{:+z.1f}, {:+z.1f}]".format(*mean_with_interval(samples))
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
