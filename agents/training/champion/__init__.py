"""How `champion-v2` is trained: policy iteration in self-play, with exact one-move backups.

`self_play` values the likely moves over every card that they could reveal, in games where `styles`
makes some seats play badly. `learning` fits the policy and the critic to those values.
"""
