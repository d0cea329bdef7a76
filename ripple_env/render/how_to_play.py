"""Explain the rules to a person, under a game's own options.

`text/rulebook.py` has the rules for language models. Its wording is part of a frozen prompt.
"""

from ..core.rules import Rules


def how_to_play(rules: Rules) -> dict[str, str]:
    """Return a short paragraph for each part of the game, by its heading."""
    if rules.match_by == "rank":
        matching = "two cards of the same rank"
    else:
        matching = "two cards that are worth the same points, such as Q and K,"
    neighbours = "adjacent pairs"
    if rules.block_party == "same":
        neighbours += " that all match each other"
    start = "that" if rules.ripple_start == "match" else "any move into a face-down slot"
    return {
        "Goal": f"The lowest total wins. {_describe_length(rules)}",
        "Cards": (
            "Each player has ten face-down cards in two rows, and starts by turning up three. "
            "7, J and Joker score 0, A scores 1, Q and K score 10, and the rest score their number."
        ),
        "A turn": (
            "Draw from the stock, or take the top card of anyone's discard pile. Then discard that "
            "card, or put it face up in one of your slots and discard the card that comes out."
        ),
        "Pairs": f"A column of {matching} is a pair, and scores 0.",
        "Block Party": (
            f"Two {neighbours} subtract 20 points. Three subtract 40, four 60 and five "
            f"{rules.five_pair_bonus}."
        ),
        "Ripple": (
            f"You can complete a pair by replacing a face-down card. After {start}, if the card "
            "that comes out can complete a pair in a face-down slot, you may play it too, and so "
            "on."
        ),
        "Going out": (
            "Once a player has ten cards face up, everyone else has one more turn. Then all cards "
            f"are turned up and scored. That also happens after {rules.turn_limit} turns each."
        ),
    }


def describe_options(rules: Rules) -> list[str]:
    """Return a phrase for each rule that differs from its default, except the game's length."""
    phrases = {
        "match_by": "cards match by their points",
        "block_party": "a Block Party's pairs must all match",
        "five_pair_bonus": f"five pairs subtract {rules.five_pair_bonus}",
        "ripple_start": "any move into a face-down slot can start a ripple",
        "turn_limit": f"a turn limit of {rules.turn_limit}",
        "max_rounds": f"a round limit of {rules.max_rounds}",
    }
    default = Rules()
    return [
        text for name, text in phrases.items() if getattr(rules, name) != getattr(default, name)
    ]


def _describe_length(rules: Rules) -> str:
    if rules.rounds == 1:
        return "This game is a single round."
    if rules.rounds is not None:
        return f"The scores of {rules.rounds} rounds are added up."
    return (
        f"The rounds' scores are added up, until any total reaches {rules.target} or falls to "
        f"-{rules.target}."
    )
