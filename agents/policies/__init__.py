"""The built-in policies beyond the baselines, and the loading of any policy from its spec.

Start with `loading.py`, whose `load` turns a name, a file or a user's class into a policy.

- Scripted and searching: `heuristic.py` and `search.py`.
- Trained networks: `neural.py` (the compiled network and policy files), `champions.py` with
  `versions.py`, and `modular.py` (any torch module).
- Users' models: `sb3.py` with `sb3_inputs.py`, `text.py` with `journal.py`, and `pickled.py`.
- Opponents with habits: `habit_player.py`, `habits.py` and `move_features.py`. Their populations
  are `population.py`, `random_habits.py` and `suite_opponents.py`.
- Agents that adapt to them: `adaptive.py`, and `adaptive_v1.py` with `deviations.py`.
"""
