"""The reference algorithms for the self-play tasks, each a `learn` function in a file of its own.

Their settings are frozen with the shipped results, and studies' saved policies name these modules.
"""
