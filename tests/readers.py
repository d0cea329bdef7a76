"""A reader that knows a position only by its text, and a player that is built on it."""

import re

import numpy as np

from ripple_agents import load
from ripple_env import BatchGame, Rules, text
from ripple_env.core.cards import RANK_NAMES
from ripple_env.engine import state as s

PHASES = ["to turn up", "to draw", "to place", "to ripple", "is over"]


def rank(name):
    return -1 if name in ("?", None) else RANK_NAMES.index(name)


def cards_from(position):
    """The "cards" observation."""
    cards = np.zeros(s.TABLE_SIZE, np.int16)
    options, round_, turns = re.search(r"Game: (.*)\. Round (\d+), after (\d+)", position).groups()
    pairs = (option.split("=") for option in options.split(", "))
    rules = Rules(**{name: int(value) if value.isdigit() else value for name, value in pairs})
    me = int(re.search(r"Player (\d) \(you\)", position)[1])
    seats = cards[: s.UNSEEN].reshape(6, s.SEAT_SIZE)
    seats[:, : s.PILE_SIZE], cards[s.CLOSER] = -1, -1
    pattern = r"Player (\d).*: total (-?\d+)\.( Has gone out)?.* first: (.*)\.\n(.*\n.*)"
    for seat, total, is_out, pile, grid in re.findall(pattern, position):
        place = (int(seat) - me) % rules.players
        slots = [rank(name) for name in re.findall(r":(\S+)", grid)]
        pile = [] if pile == "empty" else [rank(name) for name in pile.split()]
        seats[place] = [*slots, *[*pile, -1, -1, -1][:3], len(pile), int(total), slots.count(-1)]
        if is_out:
            cards[s.CLOSER] = place
    for start, heading in ((s.UNSEEN, "Unseen cards"), (s.STOCK_COUNTS, "reshuffled stock")):
        for line in re.findall(f"{heading}: (.*)", position):
            for name, count in re.findall(r"(\w+) x(\d+)", line):
                cards[start + rank(name)] = int(count)
    decision = position.partition("\nLegal moves")[0].splitlines()[-1]
    mover = re.search(r"layer (\d)", decision)
    held = re.search(r"holding the (\w+)", decision)
    cards[s.PHASE] = [words in decision for words in PHASES].index(True)
    cards[s.MOVER] = (int(mover[1]) - me) % rules.players if mover else 0
    cards[s.OBSERVER], cards[s.HELD] = me, rank(held and held[1])
    cards[s.HELD_FROM_STOCK] = "from the stock" in decision
    cards[s.STOCK_SIZE] = int(re.search(r"Stock: (\d+)", position)[1])
    cards[s.RESHUFFLED], cards[s.TURNS] = "reshuffled" in position, int(turns)
    cards[s.ROUND :] = [
        *(int(round_) - 1, rules.players, rules.target, rules.rounds or 0),
        *(rules.match_by == "points", rules.block_party == "same", rules.five_pair_bonus),
        *(rules.ripple_start == "any", rules.turn_limit, rules.max_rounds),
    ]
    return cards


def as_greedy(chats, spec="greedy"):
    """Replies with the moves of a built-in policy."""
    policy, cards = load(spec), np.array([cards_from(chat[1]["content"]) for chat in chats])
    games = BatchGame.from_observations(cards, encoding=policy.encoding)
    actions = policy.act_batch(games.observe()).tolist()
    words = [text.moves(games.game(row).view())[action] for row, action in enumerate(actions)]
    return [f"Let me think.\n\n**Move:** {each}." for each in words]
