"""One pairing, played here and now: a tournament's bare bones, for use during training."""

from ripple_env import Rules
from ripple_env.policies.pool import Spec

from ..user_code.errors import CodeFailed
from .chunk import Chunk, FailedMove
from .entrants import Entrant, enter
from .findings import Pairing
from .match import play
from .schedule import Schedule
from .totals import Totals


def quick_pairing(
    policy: Spec | Entrant, opponent: Spec | Entrant, rules: Rules, games: int, seed: int
) -> Pairing:
    """The figures that `evaluate` would give for these two."""
    return pairing_with_moves(policy, opponent, rules, games, seed)[0]


def pairing_with_moves(
    policy: Spec | Entrant, opponent: Spec | Entrant, rules: Rules, games: int, seed: int
) -> tuple[Pairing, list[float]]:
    """`quick_pairing`, and the number of moves that each side made."""
    sides = [each if isinstance(each, Entrant) else enter(each) for each in (policy, opponent)]
    template = Chunk((), (), rules, seed, range(games))
    schedule = Schedule(sides, [(0, 1)], 1, template, mixed=False, suite=None)
    totals = Totals((0, 1), games, rules.players)
    for chunk in schedule.chunks(0, first_game=0):
        if isinstance(played := play(chunk), FailedMove):
            where = f"seed {played.seed}, seat {played.seat}, move {played.move}"
            cause = f"{sides[played.side].label} failed at {where}: {played.cause}"
            raise CodeFailed(cause, played.traceback, played.details)
        totals.add(chunk, played)
    return totals.pairing(0, 1, sides, template), totals.moves.tolist()


def corrected_margin(pairing: Pairing) -> list[float]:
    """The luck-corrected margin, and the two ends of its interval."""
    assert pairing.margin_corrected is not None and pairing.margin_corrected_ci is not None
    return [pairing.margin_corrected, *pairing.margin_corrected_ci]
