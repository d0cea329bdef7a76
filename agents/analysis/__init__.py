"""Analyse games: what each move was worth, and how lucky each card was.

Values are exact on a round's last turn (`last_turn.py`), and come from the champion's critic before
it. Start with `analyst.py`, which combines the two, and then `review.py`, which goes through a
game. `rollouts.py` and `precision.py` check the critic before a move is called a mistake.
"""
