"""How `champion-v1` is trained: policy iteration in self-play, with exact one-move backups.

`backups` values every legal move over every card that it could reveal. `self_play` turns those
values into targets, in games where `styles` makes some seats play badly. `learning` fits the policy
and the critic to them, and `__main__` is the command.
"""
