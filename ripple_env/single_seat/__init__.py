"""What the Gymnasium and SB3 adapters share: one learner in each game, with built-in opponents.

Start with `games.py`. `settings.py` validates the keywords, and `results.py` makes
`info["result"]`.
"""
