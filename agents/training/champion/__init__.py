"""How `champion-v2` is trained: policy iteration in self-play, with exact one-move backups.

Start with `__main__.py`, which has the loop. `self_play.py` values the likely moves, averaged over
every card that they could reveal. `styles.py` makes some seats play badly, and `tables.py` varies
the rules. `learning.py` fits the policy and the critic to those values.
"""
