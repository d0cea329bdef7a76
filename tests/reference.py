"""The rules in plain Python, to check the engine against. It borrows only the engine's shuffles."""

import functools
from collections import Counter
from itertools import groupby

POINTS = [0, 1, 2, 3, 4, 5, 6, 0, 8, 9, 10, 0, 10, 10]


def kind(card, rules):
    return POINTS[card] if rules.match_by == "points" else card


def score(grid, rules, face_down=0):
    """None in `grid` is a face-down card, worth `face_down` and matching nothing."""
    kinds = POINTS if rules.match_by == "points" else range(len(POINTS))
    total, pairs = 0, []
    for top, bottom in zip(grid[:5], grid[5:], strict=True):
        if top is not None and bottom is not None and kinds[top] == kinds[bottom]:
            pairs.append(kinds[top] if rules.block_party == "same" else "pair")
        else:
            pairs.append(None)
            total += face_down if top is None else POINTS[top]
            total += face_down if bottom is None else POINTS[bottom]
    return total - block_party_bonus(tuple(pairs), rules.five_pair_bonus)


@functools.cache
def block_party_bonus(pairs, five_pair_bonus):
    bonus = {1: 0, 2: 20, 3: 40, 4: 60, 5: five_pair_bonus}
    return sum(bonus[len(list(run))] for key, run in groupby(pairs) if key is not None)


class Reference:
    def __init__(self, rules, shuffled):
        """`shuffled()` gives the engine's grids and its stock, top first."""
        self.rules, self.shuffled, self.n = rules, shuffled, rules.players
        self.totals, self.history, self.round = [0] * self.n, [], 0
        self.seen = Counter()  # what the game has reached
        self.deal()

    def deal(self):
        self.grids, self.stock = self.shuffled()
        decks = 2 if self.n <= 4 else 3
        full = {rank: decks * (4 if rank else 2) for rank in range(14)}
        assert Counter(self.stock + [card for grid in self.grids for card in grid]) == full
        self.up = [[False] * 10 for _ in range(self.n)]
        self.piles = [[] for _ in range(self.n)]
        self.mover, self.phase = self.round % self.n, "FLIP"
        self.held = self.closer = None
        self.turns, self.reshuffled, self.from_stock = 0, False, False

    def ripple_slots(self):
        grid, up = self.grids[self.mover], self.up[self.mover]
        held = kind(self.held, self.rules)
        return [
            s
            for s in range(10)
            if not up[s] and up[s - 5] and kind(grid[s - 5], self.rules) == held
        ]

    def legal(self):
        if self.phase == "FLIP":
            return [slot for slot in range(10) if not self.up[self.mover][slot]]
        if self.phase == "DRAW":
            return [11] + [12 + k for k in range(self.n) if self.piles[(self.mover + k) % self.n]]
        if self.phase == "PLACE":
            return list(range(11))
        return [*self.ripple_slots(), 10] if self.phase == "RIPPLE" else []

    def step(self, action):
        grid, up = self.grids[self.mover], self.up[self.mover]
        self.from_stock = action == 11
        if self.phase == "FLIP":
            up[action] = True
            if sum(up) == 3:
                self.mover = (self.mover + 1) % self.n
            if all(sum(each) == 3 for each in self.up):
                self.phase = "DRAW"
        elif self.phase == "DRAW":
            pile = self.piles[(self.mover + action - 12) % self.n]
            self.held = self.stock.pop(0) if action == 11 else pile.pop()
            self.phase, self.chain = "PLACE", 0
        elif action == 10:
            self.end_turn()
        else:
            starts = action in self.ripple_slots() or (
                self.rules.ripple_start == "any" and not up[action]
            )
            grid[action], self.held, up[action] = self.held, grid[action], True
            self.chain += 1
            self.seen["long ripple"] += self.chain == 3
            if starts and self.ripple_slots():
                self.phase = "RIPPLE"
            else:
                self.end_turn()

    def end_turn(self):
        self.piles[self.mover].append(self.held)
        self.held, self.turns = None, self.turns + 1
        if self.closer is not None:
            self.last_turns -= 1
        elif all(self.up[self.mover]):
            self.closer, self.last_turns = self.mover, self.n - 1
        if self.closer is None and self.turns == self.n * self.rules.turn_limit:
            self.seen["turn limit"] += 1
            return self.end_round()
        if self.closer is not None and self.last_turns == 0:
            return self.end_round()
        if not self.stock:
            self.stock, self.reshuffled = self.shuffled()[1], True
            assert sorted(self.stock) == sorted(card for pile in self.piles for card in pile[:-1])
            self.piles = [pile[-1:] for pile in self.piles]
            self.seen["reshuffle"] += 1
        self.mover, self.phase = (self.mover + 1) % self.n, "DRAW"

    def end_round(self):
        self.up = [[True] * 10 for _ in range(self.n)]
        scores = [score(grid, self.rules) for grid in self.grids]
        self.history.append((self.grids, scores, self.closer))
        self.totals = [total + each for total, each in zip(self.totals, scores, strict=True)]
        played, rules = len(self.history), self.rules
        reached = max(map(abs, self.totals)) >= rules.target or played == rules.max_rounds
        if played == rules.rounds or (rules.rounds is None and reached):
            self.phase = "OVER"
        else:
            self.round += 1
            self.deal()

    def view(self, seat):
        secret = [self.held] if self.from_stock and seat != self.mover else []
        slots = [
            list(zip(grid, up, strict=True)) for grid, up in zip(self.grids, self.up, strict=True)
        ]
        down = [card for grid in slots for card, up in grid if not up]
        stock = Counter(self.stock + secret)
        unseen = Counter(self.stock + secret + down)
        return {
            "current_player": self.mover,
            "round": self.round,
            "phase": self.phase,
            "grids": [card if up else -1 for grid in slots for card, up in grid],
            "discards": tuple(map(tuple, self.piles)),
            "held": None if secret else self.held,
            "unseen": [unseen[rank] for rank in range(14)],
            "stock_counts": [stock[rank] for rank in range(14)] if self.reshuffled else None,
            "stock_size": len(self.stock),
            "closer": self.closer,
            "turns": self.turns,
            "totals": tuple(self.totals),
            "legal_actions": self.legal() if seat == self.mover else [],
        }
