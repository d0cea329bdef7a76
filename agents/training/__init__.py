"""Training: PPO in a league, its run folder, and the scripts that fit the shipped constants."""
