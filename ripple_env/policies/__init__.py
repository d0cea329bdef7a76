"""The policy interface, the two baselines, and the code that asks policies for moves.

Start with `protocol.py`, which says what a policy is. `seating.py` assigns policies to seats, and
`players.py` calls each kind of policy. `pool.py` and `opponents.py` choose an environment's
opponents.
"""
