"""The reference algorithms for the single-seat tasks, each a `learn` function in a file of its own.

Their settings are frozen with the shipped results.
"""
