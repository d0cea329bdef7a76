"""Our network for "features", in three forms: compiled, in torch and in JAX.

    own slots ---> columns, mixed with their neighbours ---+
    each opponent's columns ---> that opponent ------------+--> trunk --> logits and values
    the table ---------------------------------------------+

Weights are shared across slots, columns and opponents. Rows are summed within a column, and so are
a column's two neighbours, so swapping a column's rows or mirroring a grid just moves the logits.
"""
