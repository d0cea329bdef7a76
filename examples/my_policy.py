"""A policy of one's own, benchmarked. Or: python evaluate.py examples/my_policy.py:Pairs"""

import ripple_agents
from ripple_env import DISCARD, DRAW_STOCK, TAKE_PILE, Phase, View

FACE_DOWN = -1


class Pairs:
    """Makes a pair when it can, and otherwise opens a new column."""

    def act(self, view: View) -> int:
        grid = view.grids[view.seat].ravel().tolist()
        partners = grid[5:] + grid[:5]

        def pairing_slots(card: int | None) -> list[int]:
            return [slot for slot in range(10) if partners[slot] == card != grid[slot]]

        if view.phase == Phase.FLIP:
            return view.legal_actions[0]
        if view.phase == Phase.DRAW:
            for steps in range(view.rules.players):
                pile = view.discards[(view.seat + steps) % view.rules.players]
                if pile and pairing_slots(pile[-1]):
                    return TAKE_PILE + steps
            return DRAW_STOCK
        new_columns = [slot for slot in range(10) if grid[slot] == partners[slot] == FACE_DOWN]
        wishes = [*pairing_slots(view.held), *new_columns, DISCARD]
        return next(action for action in wishes if action in view.legal_actions)


if __name__ == "__main__":
    print(ripple_agents.evaluate(Pairs(), "greedy", games=200))
