"""The built-in network for "features", in three forms: compiled kernels, torch and JAX.

    own slots ---> columns, mixed with their neighbours ---+
    each opponent's columns ---> that opponent ------------+--> trunk --> logits and values
    the table ---------------------------------------------+

Weights are shared across slots, columns and opponents. Rows are summed within a column, and so are
a column's two neighbours, so swapping a column's rows or mirroring a grid just moves the logits.

Version 0 knows of an opponent only whether it is the next or the previous one, so it cannot tell
the middle seats of a big table apart. Version 1 adds each one's place in the turn order, and what
the seats that move before it hold. It also gives their columns as many units as the observer's.

Start with `layers.py`, which lists the layers, and `in_jax.py`, the shortest form. `in_torch.py` is
what trains. The compiled form is `compiled.py`, which calls `forward.py` and `backward.py`.
"""
