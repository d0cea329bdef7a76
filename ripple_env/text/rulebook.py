"""The rules in words."""

import functools

from ..core.cards import DECKS_BY_PLAYERS
from ..core.rules import Rules, rules_or_default


def rules(rules: Rules | None = None) -> str:
    """Return the rules in words, with every option as `rules` sets it.

    Args:
        rules: By default, `Rules()`.
    """
    return _write_rules(rules_or_default(rules))


@functools.lru_cache
def _write_rules(rules: Rules) -> str:
    matching = {
        "rank": "Cards match if they have the same rank.",
        "points": "Cards match if they score the same points.",
    }[rules.match_by]
    run = {"any": "of any ranks", "same": "that all match each other"}[rules.block_party]
    start = {"match": "a ripple move", "any": "any move into a face-down slot"}[rules.ripple_start]
    return f"""\
Ripple is a card game for {rules.players} players. The lowest total wins. {_game_length(rules)}
There are {DECKS_BY_PLAYERS[rules.players]} decks, each with four of every rank and two Jokers. \
7, J and Joker score 0, A scores 1, Q and K score 10, and the others score their number. {matching}
Each player has a discard pile, and ten face-down cards that nobody may look at. Slots 0 to 4 lie \
above slots 5 to 9, so the columns are 0/5, 1/6, 2/7, 3/8 and 4/9.
A column of two matching cards is a pair, and scores 0. Side-by-side pairs {run} are a Block \
Party: a run of two subtracts 20, three 40, four 60 and five {rules.five_pair_bonus}.
A round opens with each player turning up three cards. Players move in the order of their \
numbers, and the start moves on by one each round. A turn has these steps:
1. Draw from the stock, or take the top card of any pile.
2. Discard that card, or put it face up in any of your slots. The card that lay there comes out.
3. A ripple move puts a card into a face-down slot whose column has a face-up card that matches \
it. After {start}, if the card that came out has a ripple move, you may make it, and so on. The \
last card to come out goes on your pile.
The first to end a turn with ten cards face up goes out. Everyone else has one more turn, and then \
all cards are turned up and scored. If nobody has gone out after {rules.turn_limit} turns each, \
they are scored as they lie. An empty stock is refilled by shuffling the piles, all but their top \
cards."""


def _game_length(rules: Rules) -> str:
    if rules.rounds is not None:
        return f"The game lasts {rules.rounds} round{'' if rules.rounds == 1 else 's'}."
    return (
        f"The rounds' scores add up, and the game ends after a round in which any total reaches "
        f"{rules.target} or falls to -{rules.target}, or after round {rules.max_rounds}."
    )
