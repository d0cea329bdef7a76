"""Tournaments: playing the games, the statistics, and the outputs."""
