"""PPO for Ripple, and the training runs around it.

Start with `ppo.py`, which is the algorithm, and then `train.py`, which turns it into a run that can
be resumed.

- The algorithm: `ppo.py`, `buffer.py` (returns and minibatches), `policy.py` (networks as SB3
  policies), `optimiser.py`, and `base.py` (settings, games and zips, as SB3 expects them).
  `fast_path.py` has the same loss as compiled kernels.
- What it plays: `games.py`, `env_games.py`, `league.py` and `memory.py`.
- A run: `settings.py` declares every setting, and `specs.py` loads what they name. `run.py` has the
  loop, `evaluation.py` picks the best policy, and `folder.py`, `checkpoint.py` and `resuming.py`
  save and continue it.
- Several workers: `distributed.py` and `launch.py`.
- For a user's own SB3 training: `callbacks.py` and `onehot_policy.py`.
- The scripts that made the shipped data: `champion/`, `fit_luck.py`, `tune_heuristic.py`,
  `best_responses.py`, `freeze_opponents.py` and `freeze_positions.py`.
"""
