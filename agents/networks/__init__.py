"""The neural networks: the built-in ones, and the wrapper that lets a user's module train.

Start with `architectures.py`, which names each network that the trainer takes and that policy files
record, and then `trainable.py`, which is what the trainer needs of one.

- Built in: `slots/` for the "features" encoding, and `raw_cards.py` for "onehot". `two_seats.py` is
  the network of `OneHotPolicy`, and `planner.py` that of `td` and `alphazero`.
- A user's own: `own.py` validates it and bundles its source, `heads.py` adds the value heads,
  `signature.py` says how it is called, and `checks.py` tests it on the positions in `examples.py`.
"""
